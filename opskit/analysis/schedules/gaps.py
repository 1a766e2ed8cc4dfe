"""Due times whose work never succeeded. `Coverage.gaps` is another thing: spans that are not on record."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from opskit.analysis.failures import Failure, failures
from opskit.analysis.fleet import Fleet, RunOutcome, has_tasks, with_outcomes
from opskit.analysis.schedules.absences import Absence, Absences
from opskit.analysis.schedules.timetables import Schedules
from opskit.history import History
from opskit.history.frames import among, read_rows, rows_of, stack
from opskit.history.gap_rules import what_matters
from opskit.history.schema import OPEN_RUN_STATES, RUN_KEY, Edge, Run
from opskit.history.silences import Ack
from opskit.history.tries import before_clear
from opskit.support.groups import grouped

_INTERVAL = ["dag_id", "logical_date"]


@dataclass(frozen=True, eq=False)
class Hole:
    """One due time with a `run` that has not done its work, or several in a row with none. `h` holds its rows.

    It `is_left_behind` once later runs have passed, so that no open failure or missing run stands for it.
    """

    h: History
    dag_id: str
    due: Sequence[pd.Timestamp]
    next_due_at: pd.Timestamp | None
    matters: bool | None
    is_left_behind: bool
    run: Run | None = None
    failures: tuple[Failure, ...] = ()
    absence: Absence | None = None
    accepted: Ack | None = None

    @property
    def since(self) -> pd.Timestamp:
        return min((failure.failed_at for failure in self.failures), default=self.due[0])

    @property
    def is_being_filled(self) -> bool:
        return bool(self.run and self.run.state in OPEN_RUN_STATES and all(f.is_cleared for f in self.failures))


def stretches(holes: Iterable[Hole]) -> Iterator[list[Hole]]:
    """Each gap: holes of one DAG with no other due time between them."""
    gap: list[Hole] = []
    for hole in holes:
        if gap and (gap[-1].next_due_at, gap[-1].matters, gap[-1].accepted) != (
            hole.due[0],
            hole.matters,
            hole.accepted,
        ):
            yield gap
            gap = []
        gap.append(hole)
    yield from [gap] if gap else []


class Gaps:
    def __init__(
        self, h: History, fleet: Fleet, schedules: Schedules, absences: Absences, failed: Sequence[Failure]
    ) -> None:
        self._h, self._fleet, self._schedules, self._absences, self._failed = h, fleet, schedules, absences, failed
        self._matters = what_matters(h.dags, h.tasks, h.gap_rules)

    def do_matter(self, dag_id: str) -> bool:
        return dag_id in self._matters and bool(self._matters[dag_id].failed)

    @cached_property
    def that_matter(self) -> dict[str, list[Hole]]:
        """By DAG, upstream ones first, and then in order of time. Those that someone has accepted are left out."""
        return self._by_dag(hole for hole in self._mattering if not hole.accepted)

    @cached_property
    def accepted(self) -> dict[str, list[Hole]]:
        return self._by_dag(hole for hole in self._mattering if hole.accepted)

    @cached_property
    def _mattering(self) -> list[Hole]:
        found = self._holes(set(filter(self.do_matter, self._matters)))
        return [self._with_its_ack(hole) for hole in found if hole.matters]

    @cached_property
    def every(self) -> dict[str, list[Hole]]:
        """Like `that_matter`, with the others."""
        return self._by_dag(map(self._with_its_ack, self._holes(set(self._matters))))

    def _with_its_ack(self, hole: Hole) -> Hole:
        acks = (a for a in self._h.silences.acks if a.accepts(hole.dag_id, hole.due) and a.holds_at(self._h.as_of))
        return replace(hole, accepted=ack) if (ack := next(acks, None)) else hole

    def went_ahead(self, holes: Sequence[Hole]) -> list[RunOutcome]:
        """For each of one DAG's holes, the run of each DAG that depends on it which succeeded without its work."""
        found = []
        for link in self._consumers.get(holes[0].dag_id, ()):
            runs = rows_of(self._green_runs, link.dag_id)
            # Enough for each hole's own span, and for the first run after the last.
            stop = runs.due_at.searchsorted(holes[-1].next_due_at or self._h.as_of, "right") + 1
            green = read_rows(runs[runs.due_at.searchsorted(holes[0].due[0]) : stop], RunOutcome)
            for hole in holes:
                if hole.due[0] >= self._h.coverage.since and not _has_given(hole, link):
                    later = [run for run in green if run.due_at >= hole.due[0]]
                    during = [run for run in later if not hole.next_due_at or run.due_at < hole.next_due_at]
                    # An asset's consumer has no run for the interval, and goes on at the next update.
                    found += during or later[: link.kind == "asset"]
        return list(dict.fromkeys(found))

    @cached_property
    def _green_runs(self) -> pd.DataFrame:
        runs = with_outcomes(self._h, self._h.runs[self._h.runs.dag_id.isin(self._fleet.links)])
        return runs.loc[(runs.outcome == "success") & runs.due_at.notna(), list(RunOutcome._fields)]

    @cached_property
    def _consumers(self) -> dict[str, list[Edge]]:
        links = (link for own in self._fleet.links.values() for link in own)
        return grouped((link.upstream_dag_id, link) for link in links if link.dag_id != link.upstream_dag_id)

    def _by_dag(self, holes: Iterable[Hole]) -> dict[str, list[Hole]]:
        found = grouped((hole.dag_id, hole) for hole in sorted(holes, key=lambda hole: hole.due[0]))
        order = sorted(found, key=lambda dag_id: (len(self._fleet.with_upstream([dag_id])), dag_id))
        return {dag_id: found[dag_id] for dag_id in order}

    @cached_property
    def _outline(self) -> tuple[History, Schedules, list[Failure]] | None:
        if not (outline := self._h.own_outline()):
            return None
        # The window has every task row, and so knows better what became of its own failures.
        known = {failure[:2] for failure in self._failed}
        older = [failure for failure in failures(outline) if failure[:2] not in known]
        return outline, Schedules(outline, Fleet(outline)), [*older, *self._failed]

    def _holes(self, dag_ids: set[str]) -> Iterator[Hole]:
        if dag_ids and self._outline:
            outlined = dag_ids.intersection(self._outline[0].dags.dag_id)
            yield from self._holes_in(*self._outline, outlined)
            dag_ids = dag_ids - outlined
        if dag_ids:
            yield from self._holes_in(self._h, self._schedules, self._failed, dag_ids)

    def _holes_in(
        self, h: History, schedules: Schedules, failed: Sequence[Failure], dag_ids: set[str]
    ) -> Iterator[Hole]:
        by_run = grouped((failure[:2], failure) for failure in failed if failure.dag_id in dag_ids)
        for run, due_at in _unfinished(h, schedules, dag_ids, pd.DataFrame(list(by_run), columns=RUN_KEY)):
            own = tuple(by_run.get((run.dag_id, run.run_id), ()))
            is_left_behind = all(f.recovered_at for f in own) and (not own or any(f.was_overtaken for f in own))
            matters, next_due_at = self._matters[run.dag_id].failed, schedules.next_after(run.dag_id, due_at)
            if not own:  # so it stands in for a run that was missing
                matters = self._matters[run.dag_id].missing
            yield Hole(h, run.dag_id, [due_at], next_due_at, matters, is_left_behind, run, own)
        for dag_id in dag_ids:
            dag, matters = self._fleet.dags[dag_id], self._matters[dag_id].missing
            for lapse in (lapse for lapse in schedules.lapses[dag_id] if lapse.is_certain):
                # Airflow is yet to create the runs that it holds back, and owes none to a DAG that is gone.
                if lapse.is_open and (not dag.is_active or self._absences.held_back(dag, lapse)):
                    continue
                absence = self._absences.of_lapse(dag, lapse) if lapse.due[0] >= self._h.coverage.since else None
                next_due_at = schedules.next_after(dag_id, lapse.due[-1])
                yield Hole(h, dag_id, lapse.due, next_due_at, matters, not lapse.is_open, absence=absence)


def _unfinished(
    h: History, schedules: Schedules, dag_ids: set[str], failed: pd.DataFrame
) -> Iterator[tuple[Run, pd.Timestamp]]:
    """For each due time that no run has made good, its run as Airflow has it now."""
    runs, stand_ins = h.runs[h.runs.dag_id.isin(dag_ids)], schedules.stand_ins
    under_way = stand_ins[stand_ins.dag_id.isin(dag_ids) & stand_ins.state.isin(OPEN_RUN_STATES)]
    if len(under_way):  # a backfill may also be redoing a run that had succeeded
        tries = h.attempts[among(h.attempts, under_way, RUN_KEY)]
        under_way = under_way[~among(under_way, tries[before_clear(tries, h.runs)], RUN_KEY)]
    owed = stack([runs[(runs.run_type == "scheduled") & runs.due_at.notna()], stand_ins])
    owed = owed[among(owed, failed, RUN_KEY) | among(owed, under_way, RUN_KEY)]
    # A run that was deleted may have been made again, under another name.
    alike = with_outcomes(h, runs[among(runs, owed, _INTERVAL)])
    is_empty = among(alike, failed, RUN_KEY) & ~has_tasks(h, alike)
    good, alike = alike[(alike.outcome == "success") & ~is_empty], alike[alike.logical_date.notna()]
    # A run with no logical date answers only for itself.
    owed = owed[~among(owed, good, RUN_KEY) & ~among(owed, good[good.logical_date.notna()], _INTERVAL)]
    present = {(run.dag_id, run.logical_date): run for run in read_rows(alike[~alike.is_deleted], Run)}
    for run in read_rows(owed, Run):
        yield present.get((run.dag_id, run.logical_date), run) if run.is_deleted else run, run.due_at


def _has_given(hole: Hole, link: Edge) -> bool:
    """Whether the one task that the link is to did its work all the same."""
    if not hole.run or not link.upstream_task_id:
        return False
    states = rows_of(hole.h.task_instances, hole.dag_id, run_id=hole.run.run_id, task_id=link.upstream_task_id).state
    return bool(len(states) and (states == "success").all())
