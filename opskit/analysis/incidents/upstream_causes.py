"""The runs and tasks that a symptom leads back to, found by following what it waited for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from opskit.analysis.evidence import Evidence
from opskit.analysis.facts.assets import TOGETHER
from opskit.analysis.facts.phases import Holder, WaitReason
from opskit.analysis.facts.runs import runs_with_keys
from opskit.analysis.findings.checks.absent import Starved
from opskit.analysis.findings.finding import Finding
from opskit.analysis.forecast.landings import chain_of
from opskit.analysis.slas.judge import SlaResult
from opskit.history.frames import read_rows, rows_of
from opskit.history.instants import SECOND, length_of, micros
from opskit.history.keys import RunKey, TaskRunKey
from opskit.history.schema import Attempt
from opskit.support.groups import reachable

# A shorter wait is not what made a run late.
_SHORTEST_CAUSE = 300 * SECOND
_FOLLOWED: tuple[WaitReason, ...] = ("past_run", "run_limit", "upstream_dag", "asset")
_MOST_STEPS = 6


class Suspects(NamedTuple):
    """Where the cause of a symptom may lie: in its `own` run, or in the tasks and runs that it `awaited`."""

    own: set[TaskRunKey]
    awaited: set[TaskRunKey]


class UpstreamCauses:
    """Finds the suspects for anything that is waiting now, and for the deadlines in `results`."""

    def __init__(self, evidence: Evidence, results: Iterable[SlaResult]) -> None:
        self._evidence = evidence
        self._h = evidence.h
        results = list(results)
        late = set(map(RunKey.of, results))
        runs = runs_with_keys(self._h.runs, late).dropna(subset="due_at")
        self._due = dict(zip(map(RunKey, runs.dag_id, runs.run_id), runs.due_at, strict=True))
        self._triggers = {_deadline_key(result): self._triggers_of(result) for result in results}
        triggering = {RunKey.of(task) for tasks in self._triggers.values() for task in tasks}
        self._awaited = self._long_waits_from(late | triggering)
        self._runs_awaited = {run: set(map(RunKey.of, tasks)) for run, tasks in self._awaited.items()}

    def of_waiting(self, subject: Finding | SlaResult | Holder) -> Suspects:
        """What the subject's task, run or missing run is waiting behind now."""
        evidence = self._evidence
        dag_id = subject.dag_id
        chains = evidence.chains.ahead_of(dag_id, subject.run_id, subject.task_id) if dag_id else []
        awaited = {TaskRunKey.of(link.holders[0]) for chain in chains for link in chain.links if link.holders}
        # A failed producer is known at once, before the wait for its asset has lasted long enough to have a chain.
        if dag_id and dag_id in evidence.fleet.dags and not subject.run_id:
            lacks = evidence.assets.lacking(dag_id, micros(self._h.as_of))
            awaited |= {TaskRunKey.of(lack.holder) for lack in lacks if lack.failed_at}
            if isinstance(subject, Starved):  # its producers may have a run that is stuck or idle, or no run at all
                producers = {TaskRunKey.of(lack.holder) for lack in lacks if lack.holder.dag_id}
                awaited |= producers | {task._replace(run_id=None) for task in producers}
        return Suspects({TaskRunKey.of(subject)}, awaited)

    def of_deadline(self, result: SlaResult) -> Suspects:
        """What the deadline's run waited for, is waiting for, or is expected to, and what those waited for in turn."""
        run = RunKey.of(result)
        awaited = self._awaited.get(run, set()) | self._triggers[_deadline_key(result)]
        for further in reachable(set(map(RunKey.of, awaited)), self._runs_awaited):
            awaited |= self._awaited.get(further, set())
        if result.is_open:
            awaited |= self.of_waiting(result).awaited
        awaited |= {TaskRunKey.of(hold.holder) for hold in chain_of(result.hold)}
        own = {TaskRunKey.of(result)}
        if result.deadline and self._due.get(run, result.deadline) > result.deadline:
            own.add(TaskRunKey(result.dag_id, None, None))  # by the deadline, the run was still missing
        return Suspects(own, awaited)

    def _triggers_of(self, result: SlaResult) -> set[TaskRunKey]:
        """The tasks that had yet to trigger the DAG, if the time until they did counts against the deadline."""
        evidence = self._evidence
        links = evidence.graph.links_to.get(result.dag_id)
        if not (links and result.deadline and result.target.promise.cron):
            return set()
        at = min(result.deadline, self._due.get(RunKey.of(result), result.deadline))
        found = {TaskRunKey.of(lack.holder) for lack in evidence.assets.lacking(result.dag_id, micros(at) - TOGETHER)}
        run = rows_of(evidence.runs, result.dag_id, run_id=result.run_id)
        if callers := read_rows(self._h.attempts.take(run.triggering_try[run.triggering_try >= 0]), Attempt):
            found.add(TaskRunKey.of(callers[0]))
        # Until a run has been triggered, it waits for the latest run of each DAG that can trigger it.
        for link in (link for link in links if link.kind == "trigger" and not callers):
            runs = rows_of(self._h.runs, link.upstream_dag_id)
            latest = runs.run_id[runs.due_at <= at].tail(1)
            found |= {TaskRunKey(link.upstream_dag_id, run_id, link.upstream_task_id) for run_id in latest}
        return found | {TaskRunKey(task.dag_id, None, None) for task in found}

    def _long_waits_from(self, keys: set[RunKey]) -> dict[RunKey, set[TaskRunKey]]:
        """What each of these runs waited long for, and each run so found in turn."""
        spans = self._evidence.spans
        candidates = self._runs_that_may_have_waited()
        awaited: dict[RunKey, set[TaskRunKey]] = defaultdict(set)
        seen: set[RunKey] = set()
        for _ in range(_MOST_STEPS):
            if not (new := keys - seen) or candidates.empty:
                break
            seen |= new
            for wait in spans.of(runs_with_keys(candidates, new)).waits(_FOLLOWED):
                if wait.until - wait.since >= _SHORTEST_CAUSE:
                    awaited[RunKey.of(wait)].update(map(TaskRunKey.of, spans.held_by(wait)))
            keys = {RunKey.of(task) for tasks in awaited.values() for task in tasks}
        return awaited

    def _runs_that_may_have_waited(self) -> pd.DataFrame:
        """Those that started late, or whose DAG has a sensor or looks to the past. The others need no spans."""
        h = self._h
        runs = self._evidence.runs
        sensing = h.edges.dag_id[h.edges.kind == "sensor"]
        looking_back = h.tasks.dag_id[h.tasks.depends_on_past.fillna(False)]
        started_late = ~(runs.started_at - runs.due_at < length_of(_SHORTEST_CAUSE))
        return runs[started_late | runs.dag_id.isin({*sensing, *looking_back})]


def _deadline_key(result: SlaResult) -> tuple[int, str | None, pd.Timestamp | None]:
    return result.series, result.run_id, result.deadline
