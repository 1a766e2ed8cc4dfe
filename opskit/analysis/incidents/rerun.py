"""The commands that make good an incident."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from opskit.analysis.findings.checks.absent import MissingRuns
from opskit.analysis.findings.checks.gaps import Unfilled
from opskit.analysis.findings.checks.late import Late
from opskit.analysis.findings.finding import Finding
from opskit.analysis.incidents.grouping import Outage
from opskit.analysis.incidents.undone import Blamed, BrokenRuns
from opskit.analysis.schedules.gaps import Hole
from opskit.analysis.slas.judge import Remedy, SlaResult
from opskit.history import History
from opskit.history.cron import ticks_around
from opskit.history.frames import read_rows, rows_of
from opskit.history.schema import Attempt, Dag, Run
from opskit.scheduler.plan import Signal
from opskit.support.airflow import commands
from opskit.support.airflow.clearing import Clearing
from opskit.support.airflow.releases import release_of


class Broken(NamedTuple):
    """A task that failed in a run and was not made good. Without a task, the run failed with none to blame."""

    dag_id: str
    run_id: str
    task_id: str | None


def cut_off_tasks(h: History, dag_id: str, run_id: str) -> list[str]:
    """The first tasks that a failed run left undone."""
    run = BrokenRuns(h, dag_id, {run_id: {None}})
    undone = run.cut_off_tasks()
    return sorted(undone - run.graph.after(undone))


def to_mend(h: History, finding: Finding) -> list[str]:
    """None where a re-run is no cure, or Airflow has only put the runs off."""
    match finding:
        case Outage():
            failures = (failure for episode in finding.failing for failure in episode.failures)
            undone = (f for f in failures if not (f.is_cleared or f.recovered_at or f in finding.callers))
            return to_clear(h, (Broken(*failure[:3]) for failure in undone))
        case Late(until=None, result=SlaResult(remedy=Remedy(subject=Signal(dag_id, run_id)))):
            # Later runs have passed, so no open failure stands for the one that its deadline needs.
            failed = rows_of(h.task_instances, dag_id, run_id=run_id, state="failed").task_id.unique()
            return to_clear(h, (Broken(dag_id, run_id, task_id) for task_id in failed))
        case Unfilled():
            return next(to_fill([finding.holes]))
        case MissingRuns(is_meant=False, dag_id=str(dag_id)):
            return [command for lapse in finding.lapses for command in to_backfill(h, dag_id, lapse.due)]
    return []


def to_clear(h: History, broken: Iterable[Broken]) -> list[str]:
    """In the order of `broken`, which has causes before their casualties."""
    by_dag = _blamed(broken).items()
    return [command for dag_id, blamed in by_dag for command in _clear(h, dag_id, BrokenRuns(h, dag_id, blamed))]


def _blamed(broken: Iterable[Broken]) -> dict[str, dict[str, Blamed]]:
    blamed: dict[str, dict[str, Blamed]] = defaultdict(lambda: defaultdict(set))
    for dag_id, run_id, task_id in broken:
        blamed[dag_id][run_id].add(task_id)
    return blamed


def _clear(h: History, dag_id: str, runs: BrokenRuns) -> list[str]:
    # Where tasks were not read, what else a command would clear is unknown.
    if h.coverage.is_blind("task_instances", dag_id) or h.source.what_if:
        return []
    markers = frozenset(task.task_id for task in runs.tasks.values() if task.operator == "ExternalTaskMarker")
    clearing = Clearing(release_of(h.source.version), h.source.url, dag_id, runs.graph, markers)
    return clearing.commands(list(runs.to_clear()))


def to_fill(gaps: Sequence[Sequence[Hole]]) -> Iterator[list[str]]:
    """For each set of one DAG's holes: clears their runs, then creates those that Airflow lacks and will not create."""
    h, dag_id = gaps[0][0].h, gaps[0][0].dag_id
    failures = (f for holes in gaps for hole in holes if hole.run and not hole.run.is_deleted for f in hole.failures)
    blamed = _blamed(Broken(f.dag_id, f.run_id, f.task_id) for f in failures if not f.is_cleared)[dag_id]
    runs = BrokenRuns(h, dag_id, blamed) if blamed else None
    for holes in gaps:
        own = {hole.run.run_id for hole in holes if hole.run and hole.run.run_id in blamed}
        found = _clear(h, dag_id, runs.only(own)) if runs and own else []
        for hole in holes:
            if not hole.run and (hole.is_left_behind or not h.dag(dag_id).is_paused):
                found += to_backfill(h, dag_id, hole.due)
            elif hole.run and hole.run.is_deleted and hole.run.logical_date:
                found += _create(h, dag_id, [hole.run.logical_date])
        yield found


def to_backfill(h: History, dag_id: str, due: Sequence[pd.Timestamp]) -> list[str]:
    """Creates the runs that were `due` one after another and never made."""
    return _create(h, dag_id, _logical_dates(h, dag_id, due))


def _create(h: History, dag_id: str, logical_dates: list[pd.Timestamp]) -> list[str]:
    if h.source.what_if:
        return []
    taken = set(rows_of(h.runs, dag_id).query("not is_deleted").logical_date)
    release, depends_on_past = release_of(h.source.version), bool(rows_of(h.tasks, dag_id).depends_on_past.any())
    # A backfill would take over a run that someone has made for one of these dates.
    stretches = itertools.groupby(logical_dates, taken.__contains__)
    free = [list(dates) for is_taken, dates in stretches if not is_taken]
    return [commands.backfill(release, dag_id, dates[0], dates[-1], depends_on_past=depends_on_past) for dates in free]


def _logical_dates(h: History, dag_id: str, due: Sequence[pd.Timestamp]) -> list[pd.Timestamp]:
    """Those of runs `due` then, going by the last scheduled run. None where the timetable is not understood."""
    [dag], runs = read_rows(rows_of(h.dags, dag_id), Dag), rows_of(h.runs, dag_id)
    before = read_rows(runs[(runs.run_type == "scheduled") & (runs.due_at < due[0])].tail(1), Run)
    if not before or dag.schedule_kind not in ("cron", "interval"):
        return []
    logical_date, due_at = before[0].logical_date, before[0].due_at
    if logical_date == due_at:
        return list(due)
    if not logical_date or not due_at or _tick_before(dag, due_at) not in (None, logical_date):
        return []
    # With data intervals, a run's logical date is the due time of the run before it.
    return [_tick_before(dag, due[0]) or due_at, *due[:-1]]


def _tick_before(dag: Dag, tick: pd.Timestamp) -> pd.Timestamp | None:
    """None if `tick` is not one in the DAG's zone, which a source may not tell."""
    if dag.interval or not dag.schedule:
        return tick - dag.interval if dag.interval else None
    ticks = ticks_around(dag.schedule, dag.timezone or "UTC", tick, tick)
    return ticks[0] if tick in ticks else None


def to_test(h: History, failed: Attempt) -> str | None:
    """Tries a fix of that task alone, away from every real run."""
    [run] = read_rows(rows_of(h.runs, failed.dag_id, run_id=failed.run_id), Run)
    # A test is a manual run, which would get the data interval before this one's, and has nothing to map over.
    has_interval = run.run_type in ("scheduled", "backfill") and run.logical_date != run.due_at
    if has_interval or failed.map_index >= 0 or h.source.what_if:
        return None
    return commands.test(release_of(h.source.version), run.dag_id, failed.task_id, run.logical_date)
