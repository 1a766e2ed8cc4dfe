"""The runs that a symptom leads back to, by following what it waited for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import pandas as pd

from opskit.analysis.evidence import Evidence
from opskit.analysis.predictions.landings import chain_of
from opskit.analysis.runs.view import runs_at
from opskit.analysis.slas.judge import SlaResult
from opskit.analysis.waits.assets import TOGETHER
from opskit.analysis.waits.wait import Place, WaitReason
from opskit.history.frames import rows_of
from opskit.history.instants import SECOND, micros
from opskit.support.groups import reachable

# A shorter wait is not what made a run late.
_TELLING_WAIT = 300 * SECOND
_FOLLOWED: tuple[WaitReason, ...] = ("past_run", "run_limit", "upstream_dag", "asset")
_MOST_STEPS = 6


Part: TypeAlias = tuple[str | None, str | None, str | None]  # a Place, and a task of it or None for all


class Trail(NamedTuple):
    own: set[Part]
    awaited: set[Part]


class Trails:
    def __init__(self, evidence: Evidence, results: Iterable[SlaResult]) -> None:
        """Prepares to follow the deadlines in `results`, and anything that is waiting now."""
        self._evidence, self._h = evidence, evidence.h
        self._awaited: dict[Place, set[Part]] = defaultdict(set)
        results = list(results)
        places = {(result.dag_id, result.run_id) for result in results}
        late = runs_at(self._h, places).dropna(subset="due_at")
        self._due = dict(zip(zip(late.dag_id, late.run_id, strict=True), late.due_at, strict=True))
        self._triggers = {result[:6]: self._triggers_of(result) for result in results}
        self._read_waits(places.union(part[:2] for parts in self._triggers.values() for part in parts))
        self._runs_awaited = {run: {part[:2] for part in parts} for run, parts in self._awaited.items()}

    def of_waiting(self, dag_id: str | None, run_id: str | None, task_id: str | None) -> Trail:
        chains = self._evidence.chains.ahead_of(dag_id, run_id, task_id) if dag_id else []
        # A failed producer is known at once, before the wait for its asset has lasted long enough to have a chain.
        is_unborn = dag_id in self._evidence.fleet.dags and not run_id
        lacks = self._evidence.waits.assets.lacking(str(dag_id), micros(self._h.as_of)) if is_unborn else []
        failed = {lack.holder[:3] for lack in lacks if lack.failed_at}
        holders = (holder[:3] for chain in chains for link in chain.links for holder in link.holders[:1])
        return Trail({(dag_id, run_id, task_id)}, failed.union(holders))

    def of_deadline(self, result: SlaResult) -> Trail:
        place, triggers = (result.dag_id, result.run_id), self._triggers[result[:6]]
        first = self._awaited.get(place, set()) | triggers
        further = reachable([part[:2] for part in first], self._runs_awaited)
        awaited = first.union(*(self._awaited.get(run, ()) for run in further))
        if result.is_open:
            awaited |= self.of_waiting(*place, result.task_id).awaited
        awaited |= {hold.holder[:3] for hold in chain_of(result.hold)}
        came_too_late = result.deadline and self._due.get(place, result.deadline) > result.deadline
        own: set[Part] = {(*place, result.task_id)}
        return Trail(own | {(result.dag_id, None, None)} if came_too_late else own, awaited)

    def _triggers_of(self, result: SlaResult) -> set[Part]:
        """The runs that had yet to trigger the DAG, if the time until they did counts against the deadline."""
        links = self._evidence.fleet.links.get(result.dag_id)
        if not (links and result.deadline and result.target.promise.cron):
            return set()
        at = min(result.deadline, self._due.get((result.dag_id, result.run_id), result.deadline))
        found = {lack.holder[:3] for lack in self._evidence.waits.assets.lacking(result.dag_id, micros(at) - TOGETHER)}
        for link in (link for link in links if link.kind == "trigger"):
            runs = rows_of(self._h.runs, link.upstream_dag_id)
            latest = runs.run_id[runs.due_at <= at].tail(1)
            found |= {(link.upstream_dag_id, run_id, link.upstream_task_id) for run_id in latest}
        return found | {(dag_id, None, None) for dag_id, _, _ in found}

    def _read_waits(self, places: set[Place]) -> None:
        h, waits, seen = self._h, self._evidence.waits, set[Place]()
        bound = [h.edges[h.edges.kind == "sensor"], h.tasks[h.tasks.depends_on_past.fillna(False)]]
        started_late = ~(h.runs.started_at - h.runs.due_at < pd.Timedelta(_TELLING_WAIT, "us"))
        runs = h.runs[started_late | h.runs.dag_id.isin({dag_id for rows in bound for dag_id in rows.dag_id})]
        for _ in range(_MOST_STEPS):
            if not (new := places - seen) or runs.empty:
                return
            seen |= new
            for wait in waits.of(runs[runs.index.isin(runs_at(h, new).index)], _FOLLOWED):
                if wait.until - wait.since >= _TELLING_WAIT:
                    self._awaited[wait[:2]].update(holder[:3] for holder in waits.held_by(wait))
            places = {part[:2] for parts in self._awaited.values() for part in parts}
