"""One incident for each cause, with everything that followed from it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import pandas as pd

from opskit.analysis.evidence import Evidence
from opskit.analysis.failures import Failure
from opskit.analysis.findings.checks.absent import DagGone, MissingRuns
from opskit.analysis.findings.checks.failed import FAILED, HIDDEN_FAILURE, Failed
from opskit.analysis.findings.checks.late import Late
from opskit.analysis.findings.checks.platform import Unhealthy, Unimportable
from opskit.analysis.findings.checks.stuck import STUCK, Stuck, StuckTask
from opskit.analysis.findings.finding import Finding, Key, Severity
from opskit.analysis.fleet import Fleet
from opskit.analysis.incidents.callers import callers_among
from opskit.analysis.incidents.causes import Cause
from opskit.analysis.incidents.episodes import Episode
from opskit.analysis.incidents.trails import Part, Trail, Trails
from opskit.analysis.waits.wait import Place
from opskit.diagnosis import Log
from opskit.history import History
from opskit.history.frames import rows_of
from opskit.history.schema import Attempt
from opskit.support.groups import grouped


@dataclass(frozen=True, kw_only=True, eq=False)
class Outage(Finding):
    """All the failures of one cause. It is about the first of them; `failing` are those that are still a finding.

    The work of a failure in `callers` is done again by re-running that casualty.
    """

    cause: Cause
    failing: tuple[Episode, ...]
    callers: Mapping[Failure, Attempt]

    @property
    def key(self) -> Key:
        return Key(FAILED.name, self.dag_id, self.task_id, self.cause.direct[0].first.run_id)

    @property
    def present_log(self) -> Log | None:
        """The latest that gives a cause, of the first task that still fails. A re-run has to get past that one."""
        episodes = (*(episode for episode in self.cause.direct if not episode.until), self.cause.direct[0])
        logs = (log for episode in episodes for log in (episode.latest_log, episode.log))
        return None if self.until else next((log for log in logs if log and log.exception), None)


@dataclass(eq=False)
class Incident:
    """`own` are the keys of the findings that `head` stands for. `dags` are all that it affects or may."""

    head: Finding
    own: frozenset[Key]
    dags: set[str]
    effects: list[Finding] = field(default_factory=list)

    @classmethod
    def of(cls, finding: Finding, fleet: Fleet) -> Incident:
        dags = fleet.with_downstream(finding.all_dags) if finding.kind.explains_downstream else set(finding.all_dags)
        return cls(finding, frozenset([finding.key]), dags)

    @property
    def members(self) -> frozenset[Key]:
        return self.own | {effect.key for effect in self.effects}

    @property
    def dags_at_cause(self) -> tuple[str, ...]:
        if isinstance(self.head, Outage):
            return tuple(dict.fromkeys(episode.first.dag_id for episode in self.head.cause.direct))
        return self.head.all_dags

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
        if not (isinstance(head, Outage) and head.until and len(head.cause.episodes) == 1) or self.effects:
            return None
        return head.kind, head.dag_id, head.task_id, head.cause.direct[0].signature

    def act_by(self, now: pd.Timestamp) -> pd.Timestamp | None:
        """For the first deadline that can still be saved, or else for the last that could have been."""
        times = [late.result.act_by for late in self.deadlines if late.result.act_by and not late.until]
        return min((time for time in times if time >= now), default=max(times, default=None))


def gather(findings: Iterable[Finding], causes: Iterable[Cause], evidence: Evidence) -> list[Incident]:
    """Each finding goes to the deepest cause on the trail of its waits, or else is an incident of its own."""
    findings, fleet, now = list(findings), evidence.fleet, evidence.h.as_of
    failing = {(f.dag_id, f.task_id): f for f in findings if isinstance(f, Failed) and not f.until}
    trails = Trails(evidence, (one.result for f in findings if isinstance(f, Late) for one in f.misses))
    known = _Gathered(evidence)
    for cause in causes:
        for outage in _outage(cause, failing, evidence):
            known.add(outage)

    def rank(finding: Finding) -> tuple[int, ...]:
        """What is waited for comes first, so that what waits finds its cause already there."""
        depth, reach = finding.kind.depth, len(fleet.with_downstream(finding.all_dags[:1]))
        if isinstance(finding, Stuck | MissingRuns):  # either can wait for the other
            return STUCK.depth, len({part[:2] for part in trails.of_waiting(*_subject(finding)).awaited}), depth, -reach
        return depth, 0, depth, -reach

    for finding in sorted((finding for finding in findings if not isinstance(finding, Failed)), key=rank):
        if not isinstance(finding, Late):
            known.place(finding, known.cause_of(finding, trails.of_waiting(*_subject(finding))))
            continue
        caused = ((known.cause_of(Late.of([one], now), trails.of_deadline(one.result)), one) for one in finding.misses)
        for incident, misses in grouped(caused).items():
            known.place(Late.of(misses, now), incident)
    return known.incidents


def _subject(finding: Finding) -> tuple[str | None, str | None, str | None]:
    return finding.dag_id, finding.run_id, finding.task_id


class _Gathered:
    """The incidents so far, with each of their findings filed under the runs that it is about, and its task there."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self.incidents: list[Incident] = []
        self._at: dict[Place | None, list[tuple[Finding, str | None, Incident]]] = defaultdict(list)

    def add(self, incident: Incident) -> None:
        self.incidents.append(incident)
        self._file(incident.head, incident)

    def place(self, finding: Finding, incident: Incident | None) -> None:
        if not incident:
            self.add(Incident.of(finding, self._evidence.fleet))
            return
        incident.effects.append(finding)
        incident.dags.update(finding.all_dags)
        self._file(finding, incident)
        # A trouble can show before its cause is on record. A vanished DAG's date is when it was last seen well.
        shown_at = None if isinstance(finding, DagGone) else finding.since
        if shown_at and incident.head.since and shown_at < incident.head.since:
            incident.head = replace(incident.head, since=shown_at)

    def cause_of(self, effect: Finding, trail: Trail) -> Incident | None:
        h, fleet, own = self._evidence.h, self._evidence.fleet, {part[:2] for part in trail.own}
        needed = grouped((part[:2], part[2]) for part in trail.own | trail.awaited)
        fitting = [
            incident
            for place in (None, *sorted(needed, key=str))
            for cause, task_id, incident in self._at.get(place, ())
            if effect.kind.name in (cause.kind.explains_own if place in own else cause.kind.explains_downstream)
            and (effect.until or not incident.head.until)
            and (not place or _is_in_step(cause, effect) or fleet.can_hold_up(str(place[0]), task_id, needed[place]))
            and _came_first(h, cause, effect, is_about_a_run=bool(place and place[1]))
        ]
        return min(fitting, key=lambda incident: incident.head.kind.depth, default=None)

    def _file(self, finding: Finding, incident: Incident) -> None:
        if finding.halts_every_dag:
            self._at[None].append((finding, None, incident))
        for dag_id, run_id, task_id in dict.fromkeys(self._parts(finding)):
            self._at[dag_id, run_id].append((finding, task_id, incident))

    def _parts(self, finding: Finding) -> Iterable[Part]:
        match finding:
            case Outage():
                return (failure[:3] for episode in finding.cause.episodes for failure in episode.failures)
            case Late():
                runs = filter(None, (one.result.run_id for one in finding.misses))
                return ((finding.dag_id, run_id, None) for run_id in runs)
            case Stuck():
                return ((*run, finding.task_id if isinstance(finding, StuckTask) else None) for run in finding.runs)
            case Unhealthy() if not finding.halts_every_dag:
                return (c.wait[:3] for c in self._evidence.chains.every if c.wait.reason == finding.part.component)
        return ((dag_id, None, None) for dag_id in finding.all_dags)


def _is_in_step(one: Finding, other: Finding) -> bool:
    """Tasks that are stuck side by side in one run are one trouble, though neither needs the other."""
    return isinstance(one, Stuck) and isinstance(other, Stuck)


def _came_first(h: History, cause: Finding, effect: Finding, *, is_about_a_run: bool) -> bool:
    """A run stays late after its trouble is over, but a DAG does not."""
    # An import error is dated from when it was noticed, which is after it took its DAGs away.
    if not effect.since or (isinstance(cause, Unimportable) and isinstance(effect, DagGone)):
        return True
    has_begun = not cause.since or cause.since <= effect.since
    if isinstance(cause, Outage) and not has_begun:  # a task that overran a deadline and then failed is one trouble
        failed = [e.first.task_id for e in cause.cause.episodes if e.run == (effect.dag_id, effect.run_id)]
        tries = rows_of(h.attempts, str(effect.dag_id), run_id=effect.run_id)
        has_begun = bool((tries.started_at[tries.task_id.isin(failed)] <= effect.since).any())
    if not cause.until:
        return has_begun and (is_about_a_run or not effect.until)
    return has_begun and (is_about_a_run or effect.since <= cause.until)


def _outage(
    cause: Cause, findings: dict[tuple[str | None, str | None], Failed], evidence: Evidence
) -> Iterator[Incident]:
    episodes, first = cause.episodes, cause.direct[0]
    # A switched-off DAG's old failure is in no finding, and so in no incident.
    failing = [e for e in episodes if not e.until and (e.first.dag_id, e.first.task_id) in findings]
    ends = [episode.until for episode in episodes if episode.until]
    if not failing and len(ends) < len(episodes):
        return
    is_critical = any(findings[e.first.dag_id, e.first.task_id].severity == "critical" for e in failing)
    head = Outage(
        kind=HIDDEN_FAILURE if all(episode.failures[-1].is_hidden for episode in episodes) else FAILED,
        severity="critical" if is_critical else "warning",
        dag_id=first.first.dag_id,
        run_id=first.failures[-1].run_id,
        task_id=first.first.task_id,
        since=first.since,
        until=None if failing else max(ends),
        dags=tuple(episode.first.dag_id for episode in episodes),
        cause=cause,
        failing=tuple(failing),
        callers=callers_among(evidence, cause.casualties, failing),
    )
    own = frozenset(Key(FAILED.name, e.first.dag_id, e.first.task_id) for e in failing or episodes)
    yield Incident(head, own, evidence.fleet.with_downstream(head.all_dags))


def as_seen_from(dags: Collection[str], incident: Incident, evidence: Evidence) -> Incident:
    """An outage is over for a team once all that reached it has recovered, though it lasts for others."""
    head, upstream = incident.head, evidence.fleet.with_upstream(dags)
    if not isinstance(head, Outage) or head.until:
        return incident
    own = [episode for episode in head.cause.episodes if episode.first.dag_id in upstream]
    effects = [effect for effect in incident.effects if not upstream.isdisjoint(effect.all_dags)]
    if not own or not (all(episode.until for episode in own) and all(effect.until for effect in effects)):
        return incident
    return replace(next(_outage(Cause(own, [], ()), {}, evidence)), effects=effects)
