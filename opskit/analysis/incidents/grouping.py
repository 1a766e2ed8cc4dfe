"""One incident for each cause, with everything that followed from it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import pandas as pd

from opskit.analysis.evidence import Evidence
from opskit.analysis.facts.failures import Failure
from opskit.analysis.facts.graph import TaskGraph
from opskit.analysis.facts.phases import Holder
from opskit.analysis.facts.queues import IdleQueue
from opskit.analysis.findings.checks.absent import MissingRuns
from opskit.analysis.findings.checks.failed import FAILED, HIDDEN_FAILURE, Failed
from opskit.analysis.findings.checks.gaps import GapFinding
from opskit.analysis.findings.checks.gone import DagGone
from opskit.analysis.findings.checks.late import Late, Miss
from opskit.analysis.findings.checks.no_work import NoWork
from opskit.analysis.findings.checks.paused import Paused
from opskit.analysis.findings.checks.platform import UNHEALTHY, Unhealthy, Unimportable
from opskit.analysis.findings.checks.stuck import STUCK, Stuck, StuckTask
from opskit.analysis.findings.finding import Finding, Key, Severity
from opskit.analysis.incidents.awaited import AwaitedRun, awaited_by_all
from opskit.analysis.incidents.callers import callers_among
from opskit.analysis.incidents.causes import Cause
from opskit.analysis.incidents.streaks import FailureStreak
from opskit.analysis.incidents.upstream_causes import Suspects, UpstreamCauses
from opskit.diagnosis import Log
from opskit.history import History
from opskit.history.frames import rows_of
from opskit.history.keys import RunKey, TaskKey, TaskRunKey
from opskit.history.schema import Attempt
from opskit.support.groups import grouped


@dataclass(frozen=True, kw_only=True, eq=False)
class FailureGroup(Finding):
    """All the failures of one cause. It is about the first of them; `failing` are those that are still a finding.

    The work of a failure in `callers` is done again by re-running that casualty. If all are sensors that ran
    out of time, `awaited` is what the first waited for. `runs_awaited` are the runs that any failing sensor needs.
    """

    cause: Cause
    failing: tuple[FailureStreak, ...]
    callers: Mapping[Failure, Attempt]
    awaited: AwaitedRun | None
    runs_awaited: frozenset[RunKey]

    @property
    def key(self) -> Key:
        return Key(FAILED.name, self.dag_id, self.task_id, self.cause.direct[0].first.run_id)

    @property
    def starts(self) -> dict[Key, pd.Timestamp | None]:
        streaks = reversed(self.failing or self.cause.streaks)
        return {Key(FAILED.name, streak.first.dag_id, streak.first.task_id): streak.since for streak in streaks}

    @property
    def present_log(self) -> Log | None:
        """The latest that gives a cause, of the first task that still fails. A re-run has to get past that one."""
        streaks = (*(streak for streak in self.cause.direct if not streak.until), self.cause.direct[0])
        logs = (log for streak in streaks for log in (streak.latest_log, streak.log))
        return None if self.until else next((log for log in logs if log and log.exception), None)


@dataclass(eq=False)
class Incident:
    """The finding at the `head` of a chain of causes, and its `effects`. `dags` are all that it affects or may."""

    head: Finding
    dags: set[str]
    effects: list[Finding] = field(default_factory=list)

    @classmethod
    def of(cls, finding: Finding, graph: TaskGraph) -> Incident:
        """The finding as an incident of its own, which affects the DAGs that need the task or DAGs it is about."""
        tasks = (TaskKey(dag_id, finding.task_id if dag_id == finding.dag_id else None) for dag_id in finding.all_dags)
        dags = graph.dags_needing(tasks) if finding.kind.explains_downstream else set(finding.all_dags)
        went_ahead = finding.went_ahead if isinstance(finding, GapFinding) else ()
        return cls(finding, dags.union(run.dag_id for run in went_ahead))

    @property
    def at_cause(self) -> list[Finding]:
        """The head, and the findings that share its cause rather than follow from it."""
        shared = self.head.shared_cause
        return [self.head, *(effect for effect in self.effects if shared and effect.shared_cause == shared)]

    @property
    def own(self) -> frozenset[Key]:
        """The keys of the troubles at its cause."""
        return frozenset(key for finding in self.at_cause for key in finding.starts)

    @property
    def members(self) -> frozenset[Key]:
        return frozenset(key for finding in (self.head, *self.effects) for key in finding.starts)

    @property
    def dags_at_cause(self) -> tuple[str, ...]:
        if isinstance(self.head, FailureGroup):
            return tuple(dict.fromkeys(streak.first.dag_id for streak in self.head.cause.direct))
        return tuple(dict.fromkeys(dag_id for finding in self.at_cause for dag_id in finding.all_dags))

    @property
    def severity(self) -> Severity:
        if self.head.until:
            return "info"
        return "critical" if any(e.severity == "critical" and not e.until for e in self.effects) else self.head.severity

    @property
    def deadlines(self) -> list[Late]:
        return [finding for finding in (self.head, *self.effects) if isinstance(finding, Late)]

    @property
    def relapse_key(self) -> tuple[object, ...] | None:
        """The same for each time that one task failed with one error and recovered, and nothing else came of it."""
        head = self.head
        if not (isinstance(head, FailureGroup) and head.until and len(head.cause.streaks) == 1) or self.effects:
            return None
        return head.kind, head.dag_id, head.task_id, head.cause.direct[0].signature

    def act_by(self, now: pd.Timestamp) -> pd.Timestamp | None:
        """For the first deadline that can still be saved, or else for the last that could have been."""
        times = [late.result.act_by for late in self.deadlines if late.result.act_by and not late.until]
        return min((time for time in times if time >= now), default=max(times, default=None))


def gather(findings: Iterable[Finding], causes: Iterable[Cause], evidence: Evidence) -> list[Incident]:
    """Makes an incident of each cause of failure. Every other finding joins the incident that explains it, if any."""
    findings = list(findings)
    still_failing = {TaskKey.of(f): f for f in findings if isinstance(f, Failed) and not f.until}
    symptoms = [finding for finding in findings if not isinstance(finding, Failed)]
    upstream = UpstreamCauses(evidence, (miss.result for f in symptoms if isinstance(f, Late) for miss in f.misses))
    gathered = _Gathered(evidence)
    for cause in causes:
        if incident := _incident_of_failures(cause, still_failing, evidence):
            gathered.add(incident)

    for finding in sorted(symptoms, key=lambda finding: _causes_first(finding, upstream, evidence.graph)):
        if not isinstance(finding, Late):
            incident = gathered.sharing_cause_of(finding) or gathered.cause_of(finding, upstream.of_waiting(finding))
            gathered.place(finding, incident)
            continue
        # Each night's miss may have a cause of its own.
        by_cause: dict[Incident | None, list[Miss]] = defaultdict(list)
        for miss in finding.misses:
            alone = Late.of([miss], evidence.h.as_of)
            by_cause[gathered.cause_of(alone, upstream.of_deadline(miss.result))].append(miss)
        for incident, misses in by_cause.items():
            gathered.place(Late.of(misses, evidence.h.as_of), incident)
    for incident in list(gathered.incidents):
        if holder := _given_up_on(incident.head, evidence):
            suspects = Suspects(set(), {TaskRunKey.of(holder)} | upstream.of_waiting(holder).awaited)
            gathered.merge(incident, gathered.cause_of(incident.head, suspects))
        elif isinstance(incident.head, FailureGroup):
            gathered.merge(incident, gathered.idle_queue_behind(incident.head))
    return gathered.incidents


def _given_up_on(finding: Finding, evidence: Evidence) -> Holder | None:
    """What a sensor waited for until it failed or, with `soft_fail`, was skipped."""
    if isinstance(finding, NoWork):
        awaited = evidence.sensors.awaited(finding.idle.dag_id, finding.idle.run_ids[-1], finding.task_id)
        return awaited.holder if awaited and not awaited.done else None
    return finding.awaited.holder if isinstance(finding, FailureGroup) and finding.awaited else None


def _causes_first(finding: Finding, upstream: UpstreamCauses, graph: TaskGraph) -> tuple[int, ...]:
    """A sort key that puts what is waited for before what waits, which then finds its cause already there."""
    depth = finding.kind.depth
    reach = len(graph.downstream_dags(finding.all_dags[:1]))
    if isinstance(finding, Stuck | MissingRuns):  # either can wait for the other
        runs_awaited = set(map(RunKey.of, upstream.of_waiting(finding).awaited))
        return STUCK.depth, len(runs_awaited), depth, -reach
    return depth, 0, depth, 0 if finding.shared_cause else -reach


class _Candidate(NamedTuple):
    """A finding that may explain others, the `incident` that it is part of, and a task or run that it is `about`."""

    finding: Finding
    incident: Incident
    about: TaskRunKey | None  # None for one that halts every DAG


class _Gathered:
    """The incidents so far, with each of their findings filed under the runs that it is about."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self.incidents: list[Incident] = []
        self._halting_every_dag: list[_Candidate] = []
        self._by_run: dict[RunKey, list[_Candidate]] = defaultdict(list)
        self._by_shared_cause: dict[Hashable, Incident] = {}

    def add(self, incident: Incident) -> None:
        self.incidents.append(incident)
        self._file(incident.head, incident)

    def place(self, finding: Finding, incident: Incident | None) -> None:
        """Makes the finding an effect of the incident, or with none, an incident of its own."""
        if not incident:
            self.add(Incident.of(finding, self._evidence.graph))
            return
        incident.effects.append(finding)
        is_at_cause = finding.shared_cause and finding.shared_cause == incident.head.shared_cause
        incident.dags.update(Incident.of(finding, self._evidence.graph).dags if is_at_cause else finding.all_dags)
        self._file(finding, incident)
        # A trouble can show before its cause is on record. A vanished DAG's date is when it was last seen well.
        shown_at = None if isinstance(finding, DagGone) else finding.since
        if shown_at and incident.head.since and shown_at < incident.head.since:
            incident.head = replace(incident.head, since=shown_at)

    def merge(self, incident: Incident, into: Incident | None) -> None:
        """Makes the whole of one incident an effect of another, if there is another."""
        # The other may have been merged already, as when one sensor waited for another.
        into = into and next(one for one in self.incidents if one is into or into.head in one.effects)
        if into and into is not incident:
            self.incidents.remove(incident)
            into.effects += [incident.head, *incident.effects]
            into.dags |= incident.dags

    def sharing_cause_of(self, finding: Finding) -> Incident | None:
        """The incident of the first finding with the same cause.

        A pause belongs to the failure that led to it, and a DAG that has gone to a DAG processor that is down.
        """
        if isinstance(finding, DagGone) and not finding.broken_file:
            processor = Key(UNHEALTHY.name, subject="dag_processor")
            if incident := next((one for one in self.incidents if one.head.key == processor), None):
                return incident
        if isinstance(finding, Paused) and not finding.until:
            failing = (one for one in self.incidents if isinstance(one.head, FailureGroup) and not one.head.until)
            return next((one for one in failing if _was_failing_before(one.head, finding)), None)
        return self._by_shared_cause.get(finding.shared_cause)

    def idle_queue_behind(self, group: FailureGroup) -> Incident | None:
        """The incident of the queue in which these tasks waited until Airflow failed them, if it is idle still."""
        streaks = group.cause.direct
        if group.until or not all(e.first_event and e.first_event.event.startswith("stuck in queued") for e in streaks):
            return None
        instances = self._evidence.h.task_instances
        names = {
            name
            for first in (streak.first for streak in streaks)
            for name in rows_of(instances, first.dag_id, run_id=first.run_id, task_id=first.task_id).queue
        }
        for queue, incident in self._by_shared_cause.items():
            if isinstance(queue, IdleQueue) and queue.name in names and not queue.has_served_since(streaks[0].since):
                return incident
        return None

    def cause_of(self, effect: Finding, suspects: Suspects) -> Incident | None:
        """Of the incidents that explain the effect, the one nearest to the root of things."""
        own_runs = set(map(RunKey.of, suspects.own))
        needed = grouped((RunKey.of(task), task.task_id) for task in suspects.own | suspects.awaited)
        candidates = [*self._halting_every_dag, *(c for run in sorted(needed, key=str) for c in self._by_run[run])]
        explaining = [one.incident for one in candidates if self._explains(one, effect, own_runs, needed)]
        return min(explaining, key=lambda incident: incident.head.kind.depth, default=None)

    def _explains(
        self, candidate: _Candidate, effect: Finding, own_runs: set[RunKey], needed: Mapping[RunKey, list[str | None]]
    ) -> bool:
        """The rule by which one finding accounts for another. `needed` has the tasks that the effect waited for."""
        cause, incident, about = candidate
        is_in_own_run = about is not None and RunKey.of(about) in own_runs
        # A sensor that gave up was stuck until it did.
        kind = STUCK if isinstance(effect, FailureGroup | NoWork) and not own_runs else effect.kind
        if kind.name not in (cause.kind.explains_own if is_in_own_run else cause.kind.explains_downstream):
            return False
        if incident.head.until and not effect.until:  # what is over does not explain what goes on
            return False
        graph = self._evidence.graph
        is_needed = not about or graph.can_hold_up(str(about.dag_id), about.task_id, needed[RunKey.of(about)])
        if not (is_needed or _is_in_step(cause, effect)):
            return False
        return _came_first(self._evidence.h, cause, effect, is_about_a_run=bool(about and about.run_id))

    def _file(self, finding: Finding, incident: Incident) -> None:
        if finding.shared_cause:
            self._by_shared_cause.setdefault(finding.shared_cause, incident)
        if finding.halts_every_dag:
            self._halting_every_dag.append(_Candidate(finding, incident, None))
        for about in dict.fromkeys(self._subjects(finding)):
            self._by_run[RunKey.of(about)].append(_Candidate(finding, incident, about))

    def _subjects(self, finding: Finding) -> Iterable[TaskRunKey]:
        """The tasks, runs or missing runs that the finding is about."""
        match finding:
            case FailureGroup():
                return (TaskRunKey.of(failure) for streak in finding.cause.streaks for failure in streak.failures)
            case Late():
                run_ids = filter(None, (miss.result.run_id for miss in finding.misses))
                return (TaskRunKey(finding.dag_id, run_id, None) for run_id in run_ids)
            case NoWork():
                return (TaskRunKey(finding.dag_id, run_id, finding.task_id) for run_id in [*finding.idle.run_ids, None])
            case Paused():
                held = (view.run.run_id for view in self._evidence.open_runs.get(str(finding.dag_id), ()))
                return (TaskRunKey(finding.dag_id, run_id, None) for run_id in [*held, None])
            case Stuck():
                task_id = finding.task_id if isinstance(finding, StuckTask) else None
                return (TaskRunKey(run.dag_id, run.run_id, task_id) for run in finding.runs)
            case Unhealthy() if not finding.halts_every_dag:
                waits = (chain.wait for chain in self._evidence.chains.every)
                return (TaskRunKey.of(wait) for wait in waits if wait.reason == finding.part.component)
        return (TaskRunKey(dag_id, None, None) for dag_id in finding.all_dags)


def _was_failing_before(failures: Finding, pause: Paused) -> bool:
    """A run by hand that fails during a pause did not lead to it."""
    began = max(filter(None, [pause.since, pause.pause.at]))
    starts = (since for key, since in failures.starts.items() if key.dag_id == pause.dag_id)
    return any(not (pause.missed and since and since > began) for since in starts)


def _is_in_step(one: Finding, other: Finding) -> bool:
    """Tasks that are stuck side by side in one run are one trouble, though neither needs the other."""
    return isinstance(one, Stuck) and isinstance(other, Stuck)


def _came_first(h: History, cause: Finding, effect: Finding, *, is_about_a_run: bool) -> bool:
    """Whether the times allow it to be the cause. A run stays late after its trouble is over, but a DAG does not."""
    # An import error is dated from when it was noticed, which is after it took its DAGs away.
    if not effect.since or (isinstance(cause, Unimportable) and isinstance(effect, DagGone)):
        return True
    has_begun = not cause.since or cause.since <= effect.since
    if (
        isinstance(cause, FailureGroup) and not has_begun
    ):  # a task that overran a deadline and then failed is one trouble
        failed = [e.first.task_id for e in cause.cause.streaks if e.run == (effect.dag_id, effect.run_id)]
        tries = rows_of(h.attempts, str(effect.dag_id), run_id=effect.run_id)
        has_begun = bool((tries.started_at[tries.task_id.isin(failed)] <= effect.since).any())
    if not cause.until:
        return has_begun and (is_about_a_run or not effect.until)
    return has_begun and (is_about_a_run or effect.since <= cause.until)


def _incident_of_failures(cause: Cause, findings: Mapping[TaskKey, Failed], evidence: Evidence) -> Incident | None:
    """The incident of one cause. `findings` are those of the tasks that are still failing."""
    streaks = cause.streaks
    first = cause.direct[0]
    # A switched-off DAG's old failure is in no finding, and so in no incident.
    failing = [e for e in streaks if not e.until and TaskKey.of(e.first) in findings]
    ends = [streak.until for streak in streaks if streak.until]
    if not failing and len(ends) < len(streaks):
        return None
    is_critical = any(findings[TaskKey.of(e.first)].severity == "critical" for e in failing)
    unrecovered = (one for streak in failing for one in streak.failures if not one.recovered_at)
    awaited = (evidence.sensors.awaited(one.dag_id, one.run_id, one.task_id) for one in unrecovered)
    head = FailureGroup(
        kind=HIDDEN_FAILURE if all(streak.failures[-1].is_hidden for streak in streaks) else FAILED,
        severity="critical" if is_critical else "warning",
        dag_id=first.first.dag_id,
        run_id=first.failures[-1].run_id,
        task_id=first.first.task_id,
        since=first.since,
        until=None if failing else max(ends),
        dags=tuple(streak.first.dag_id for streak in streaks),
        cause=cause,
        failing=tuple(failing),
        callers=callers_among(evidence, cause.casualties, failing),
        awaited=awaited_by_all(evidence, cause.direct),
        runs_awaited=frozenset(RunKey.of(one.holder) for one in awaited if one and not one.done),
    )
    return Incident(head, evidence.graph.dags_needing(TaskKey.of(streak.first) for streak in streaks))


def as_seen_from(dags: Collection[str], incident: Incident, evidence: Evidence) -> Incident:
    """An outage is over for a team once all that reached it has recovered, though it lasts for others."""
    head = incident.head
    upstream = evidence.graph.upstream_dags(dags)
    if not isinstance(head, FailureGroup) or head.until:
        return incident
    own = [streak for streak in head.cause.streaks if streak.first.dag_id in upstream]
    effects = [effect for effect in incident.effects if not upstream.isdisjoint(effect.all_dags)]
    if not own or not (all(streak.until for streak in own) and all(effect.until for effect in effects)):
        return incident
    over = _incident_of_failures(Cause(own, [], ()), {}, evidence)
    return replace(over, effects=effects) if over else incident
