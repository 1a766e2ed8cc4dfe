"""Each failure, and when it was made good."""

from __future__ import annotations

from typing import Annotated, Literal, NamedTuple

import numpy as np
import pandas as pd

from opskit.analysis.facts.graph import TaskGraph
from opskit.analysis.facts.runs import cleared_timeouts
from opskit.history import History
from opskit.history.frames import (
    conform,
    get_indexer,
    is_named,
    isin,
    left_join,
    read_rows,
    rows_of,
    slices_by_dag,
    stack,
)
from opskit.history.instants import NEVER, floats, instants, instants_of, micros, moments
from opskit.history.keys import RunKey
from opskit.history.schema import (
    ATTEMPT_KEY,
    DONE_STATES,
    FAILED_STATES,
    NAME,
    OPEN_RUN_STATES,
    RUN_KEY,
    RUN_TASK,
    Count,
    Flag,
    MaybeName,
    MaybeTime,
    Name,
    Time,
    columns_of,
)
from opskit.support.groups import grouped

How = Literal[
    "failed",
    "stopped",  # the task is upstream_failed, though none failed
    "undone",  # the run is green, though the task never ended
    "empty",  # the run is green, though it has no task
    "no_task",  # the run failed, though no task did
    "timed_out",  # the run did, and has been cleared since
    "unread",  # the run failed, and its tasks could not be read
]


class Failure(NamedTuple):
    """A task that failed in a run, or a run that did with no task to blame.

    Downstream casualties are only counted, in `stopped`. `recovered_at` is the first success of the same thing in
    that run, after a clear, or in one that was both due and done later. `made_good_at` counts only the same interval.
    """

    dag_id: Name
    run_id: Name
    task_id: MaybeName
    how: Annotated[How, NAME]
    failed_at: Time
    due_at: Time
    run_state: Name
    is_backfill: Flag
    is_cleared: Flag
    tries: Count
    copies: Count
    of_copies: Count  # 0 for a task that is not mapped
    stopped: Count
    recovered_at: MaybeTime
    made_good_at: MaybeTime

    @property
    def was_overtaken(self) -> bool:
        """Whether a later run passed while its own work was still undone."""
        return bool(self.recovered_at) and (not self.made_good_at or self.recovered_at < self.made_good_at)

    @property
    def is_hidden(self) -> bool:
        return self.run_state == "success" and not self.is_cleared


class _FailedTask(NamedTuple):
    dag_id: str
    run_id: str
    task_id: str | None
    ended_at: pd.Timestamp | None


def failures(h: History, runs: pd.DataFrame, graph: TaskGraph, final_tries: pd.DataFrame) -> list[Failure]:
    """Every failure in the run table, in the order in which their runs were due."""
    unwell = h.task_instances[~h.task_instances.state.isin([*DONE_STATES, "unknown"])]
    failed, stopped = (unwell[unwell.state == state] for state in FAILED_STATES)
    unexplained = _unexplained(h, unwell[~isin(unwell, failed, RUN_KEY)])
    tasks = (
        stack([failed.assign(how="failed"), unexplained, final_tries.assign(how="failed")])
        .groupby(RUN_TASK, as_index=False)
        .agg(
            how=("how", "last"),
            ended_at=("ended_at", "min"),
            tries=("try_number", "max"),
            copies=("map_index", "nunique"),
        )
    )
    found = stack([tasks, _whole_runs(h, runs, stack([failed[RUN_KEY], unexplained[RUN_KEY]]))])
    found = found.reindex(columns=list(tasks))
    run = runs.take(get_indexer(found, runs, RUN_KEY)).set_axis(found.index)
    mapped = h.task_instances[(h.task_instances.map_index >= 0) & (h.task_instances.state != "removed")]
    sizes = mapped[isin(mapped, tasks, RUN_TASK)].groupby(RUN_TASK, as_index=False).size()
    found = conform(
        found.fillna({"tries": 0, "copies": 0}).assign(
            failed_at=found.ended_at.astype(run.ended_at.dtype).fillna(run.ended_at).fillna(h.as_of),
            of_copies=left_join(found, sizes, RUN_TASK, "size").fillna(0),
            due_at=run.due_at.fillna(h.as_of),
            run_state=run.state,
            is_backfill=~run.is_regular,
            is_cleared=(isin(found, final_tries, RUN_TASK) & ~isin(found, failed, RUN_TASK))
            | (found.how == "timed_out"),
            stopped=_count_stopped(found.assign(ended_at=run.ended_at), stopped, graph),
        )[isin(found, h.runs, RUN_KEY)],
        columns_of(Failure),
    )
    found["recovered_at"], found["made_good_at"] = map(moments, _recoveries(h, runs, found))
    return read_rows(found.sort_values(["due_at", "failed_at"], kind="stable"), Failure)


def outlasted_timeout(h: History, failure: Failure) -> pd.Timedelta | None:
    """The DAG's `dagrun_timeout`, if the run was at least that long."""
    run = rows_of(h.runs, failure.dag_id, run_id=failure.run_id)
    limits = rows_of(h.dags, failure.dag_id).dagrun_timeout.dropna()
    return next((limit for limit in limits if (run.ended_at - run.started_at >= limit).any()), None)


def had_passed(h: History, failure: Failure) -> bool:
    """Whether the task is failed though its last try succeeded. Only a store still has that try as it ended."""
    instances, tries = (
        rows_of(table, failure.dag_id, run_id=failure.run_id, task_id=failure.task_id)
        for table in (h.task_instances, h.attempts)
    )
    return bool(isin(instances[instances.state == "failed"], tries[tries.state == "success"], ATTEMPT_KEY).any())


def _count_stopped(found: pd.DataFrame, stopped: pd.DataFrame, graph: TaskGraph) -> list[int]:
    """For each failure, how many tasks downstream of it are upstream_failed. With no graph, all in its run count."""
    casualties = grouped(zip(map(RunKey, stopped.dag_id, stopped.run_id), stopped.task_id, strict=True))
    counts = []
    for row in read_rows(found, _FailedTask):
        tasks = set(casualties.get(RunKey.of(row), ()))
        if tasks and row.task_id and graph.of(row.dag_id, row.ended_at).rules:
            tasks &= graph.descendants(row.dag_id, [row.task_id], row.ended_at)
        counts.append(len(tasks - {row.task_id}))
    return counts


def _unexplained(h: History, unwell: pd.DataFrame) -> pd.DataFrame:
    """In each run that ended with no failed task, the first task that still did not do its work."""
    run_state = left_join(unwell, h.runs, RUN_KEY, "state")
    is_stopped = unwell.state == "upstream_failed"
    rows = unwell.assign(how=np.where(is_stopped, "stopped", "undone"))
    rows = rows[(run_state == "success") | (is_stopped & ~run_state.isin(OPEN_RUN_STATES))]
    rows = rows[[not h.coverage.is_blind("task_instances", dag_id) for dag_id in rows.dag_id]] if len(rows) else rows
    if rows.empty:
        return rows
    followers = rows[RUN_TASK].rename(columns={"task_id": "upstream_task_id"}).merge(h.edges[h.edges.kind == "task"])
    return rows[~isin(rows, followers, RUN_TASK)].drop_duplicates(RUN_KEY)


def _whole_runs(h: History, runs: pd.DataFrame, blamed: pd.DataFrame) -> pd.DataFrame:
    failed = h.runs[(h.runs.state == "failed") & ~isin(h.runs, blamed, RUN_KEY)]
    how = ["unread" if h.coverage.is_blind("task_instances", dag_id) else "no_task" for dag_id in failed.dag_id]
    cleared = cleared_timeouts(h)
    failed = failed[RUN_KEY].assign(how=how, ended_at=left_join(failed, cleared, RUN_KEY, "ended_at"))
    cleared = cleared[~isin(cleared, failed, RUN_KEY) & ~isin(cleared, blamed, RUN_KEY)]
    return stack([failed, cleared.assign(how="timed_out"), runs.loc[runs.is_empty, RUN_KEY].assign(how="empty")])


def _recoveries(h: History, run_table: pd.DataFrame, found: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    passes = _Passes(h, run_table)
    recovered_at = np.full(len(found), np.nan)
    made_good_at = np.full(len(found), np.nan)
    own_run = get_indexer(found, h.runs, RUN_KEY)
    logical_dates = floats(h.runs.logical_date)
    failed_at = floats(found.failed_at)
    due_at = floats(found.due_at)
    is_backfill = found.is_backfill.to_numpy()
    is_deleted = h.runs.is_deleted.to_numpy()
    tasks = zip(found.dag_id.tolist(), found.task_id.tolist(), strict=True)
    by_task = grouped((task, place) for place, task in enumerate(tasks))
    for (dag_id, task_id), group in by_task.items():
        runs = passes.runs_of[dag_id]
        (due, passed_at, done_at, of_backfill) = passes.of(dag_id, task_id)
        for place in group:
            # A backfill works on other dates, so it says nothing about the regular runs.
            counts = (due >= due_at[place]) & (passed_at >= failed_at[place]) & (is_backfill[place] | ~of_backfill)
            # Nor does a run that Airflow has lost, as in a restore, about a failure that it still has.
            counts &= is_deleted[own_run[place]] | ~is_deleted[runs]
            recovered_at[place] = np.fmin.reduce(passed_at[counts], initial=np.nan)
            is_same = logical_dates[runs] == logical_dates[own_run[place]]
            is_same[own_run[place] - runs.start] = True
            made_good_at[place] = np.fmin.reduce(done_at[is_same], initial=np.nan)
    return _dated_by_earlier_runs(h, found, instants_of(recovered_at)), instants_of(made_good_at)


def _dated_by_earlier_runs(h: History, found: pd.DataFrame, recovered_at: np.ndarray) -> np.ndarray:
    """Good runs from before the window come without their tasks, so they can date a recovery but not prove one."""
    if not h.earlier or found.empty:
        return recovered_at
    good = h.earlier.runs[~h.earlier.is_whole & (h.earlier.runs.run_type != "backfill")].dropna(subset="ended_at")
    good = good[["dag_id", "due_at", "ended_at"]].astype({"dag_id": str}).sort_values("due_at")
    after = found[["dag_id"]].astype(str).assign(due_at=found[["due_at", "failed_at"]].max(axis=1))
    after = after.sort_values("due_at")
    next_good = pd.merge_asof(after, good, on="due_at", by="dag_id", direction="forward").set_axis(after.index)
    return np.where(np.isnat(recovered_at), NEVER, np.fmin(recovered_at, instants(next_good.ended_at.sort_index())))


class _Passes:
    """When each task passed in each run, in microseconds. NaN is never."""

    def __init__(self, h: History, runs: pd.DataFrame) -> None:
        rows = h.task_instances
        self.runs_of = slices_by_dag(runs)
        self._rows_of = slices_by_dag(rows)
        self._run = get_indexer(rows, runs, RUN_KEY)
        self._task = rows.task_id.array
        self._due = floats(runs.due_at.fillna(h.as_of))
        self._is_backfill = ~runs.is_regular.to_numpy()
        run_ended = np.append(floats(runs.ended_at.fillna(h.as_of)), micros(h.as_of))
        self._has_worked = (rows.state == "success").to_numpy()
        self._is_present = (rows.state != "removed").to_numpy()
        self._is_undone = ~rows.state.isin(DONE_STATES).to_numpy()
        # A task that was marked successful by hand keeps the dates of its failed try.
        is_marked = isin(rows, h.attempts[h.attempts.state == "failed"], ATTEMPT_KEY) | rows.ended_at.isna()
        self._ended = np.where(is_marked, run_ended[self._run], floats(rows.ended_at))
        is_green = (runs.state == "success") & runs.has_tasks
        self._green_at = np.where(is_green, run_ended[:-1], np.nan)

    def of(self, dag_id: str, task_id: str | None) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """For each run of the DAG: its due time, when the task passed in it, the same or when it was skipped in a green
        run, and whether it is a backfill."""
        runs = self.runs_of[dag_id]
        own = self._rows_of[dag_id]
        # A green run without the task shows that the task is gone, and its failure with it.
        passed_at = self._green_at[runs].copy()
        is_its_row = is_named(self._task, own, task_id) & self._is_present[own] & (self._run[own] >= 0)
        rows = own.start + np.flatnonzero(is_its_row)
        worked = rows[self._has_worked[rows]]
        undone = rows[self._is_undone[rows]]
        passed_at[self._run[rows] - runs.start] = np.nan
        np.fmax.at(passed_at, self._run[worked] - runs.start, self._ended[worked])
        done_at = np.where(np.isnan(passed_at), self._green_at[runs], passed_at)
        passed_at[self._run[undone] - runs.start] = done_at[self._run[undone] - runs.start] = np.nan
        return self._due[runs], passed_at, done_at, self._is_backfill[runs]
