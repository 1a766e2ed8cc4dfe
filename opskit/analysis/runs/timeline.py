"""How each task of a run spent its time."""

from __future__ import annotations

from typing import NamedTuple

import pandas as pd

from opskit.analysis.runs.view import earlier_successes
from opskit.history import History
from opskit.history.frames import among, conform, lookup, read_rows, rows_of, stack
from opskit.history.schema import INSTANCE_KEY, RUN_KEY, TEXT, TIME, Run
from opskit.history.tries import begun_at, never_started

# Of the states that several copies or tasks are in, the first here stands for all of them.
_MOST_TELLING_FIRST = (
    "failed", "upstream_failed", "up_for_retry", "running", "restarting", "deferred", "up_for_reschedule",
    "awaiting_input", "queued", "scheduled", "none", "success", "skipped", "removed",
)  # fmt: skip


def rank_of(state: str) -> int:
    return _MOST_TELLING_FIRST.index(state if state in _MOST_TELLING_FIRST else "running")


class TryPhase(NamedTuple):
    task_id: str
    map_index: int
    try_number: int
    phase: str
    state: str
    start: pd.Timestamp
    end: pd.Timestamp
    is_open: bool
    hostname: str | None


class WholeTask(NamedTuple):
    """A task in one run, with all its mapped copies as one."""

    run_id: str
    task_id: str
    state: str
    is_mapped: bool
    done: int
    copies: int
    try_number: int
    started_at: pd.Timestamp | None
    ended_at: pd.Timestamp | None


def whole_tasks(instances: pd.DataFrame) -> list[WholeTask]:
    marked = instances.assign(
        is_mapped=instances.map_index >= 0,
        done=instances.state.isin(["success", "skipped"]),
        copies=instances.state != "removed",
    )
    ranked = marked.sort_values("state", key=lambda states: states.map(rank_of).astype(int))
    folded = ranked.groupby(["run_id", "task_id"], as_index=False).agg(
        {
            "state": "first",
            "is_mapped": "any",
            "done": "sum",
            "copies": "sum",
            "try_number": "max",
            "started_at": "min",
            "ended_at": "max",
        }
    )
    return read_rows(folded, WholeTask)


def timeline(h: History, run: Run) -> list[TryPhase]:
    """Each `phase` of each try, by its start: queued, running or retry_wait. Open ones end at `as_of`."""
    instances, attempts = (rows_of(rows, run.dag_id, run_id=run.run_id) for rows in (h.task_instances, h.attempts))
    tries = stack([attempts, never_started(instances)]).sort_values([*INSTANCE_KEY, "try_number"])
    next_begins = tries.assign(at=begun_at(tries)).groupby(INSTANCE_KEY)["at"].shift(-1)
    will_retry = instances[instances.state.isin(["up_for_retry", "scheduled"])]
    waits = next_begins.notna() | among(tries, will_retry, INSTANCE_KEY)
    phases = pd.concat([
        tries.assign(phase="queued", start=tries.queued_at, end=tries.started_at.fillna(tries.ended_at)),
        tries.assign(phase="running", start=tries.started_at, end=tries.ended_at),
        tries.assign(phase="retry_wait", start=tries.ended_at.where(waits), end=next_begins),
    ])  # fmt: skip
    phases = phases[phases.start.notna()]
    # A run that timed out leaves its tasks without an end.
    end = phases.end.fillna(run.ended_at or h.as_of)
    phases = phases.assign(
        is_open=phases.end.isna() & (not run.ended_at), end=end.mask(end < phases.start, phases.start)
    )
    return read_rows(phases.sort_values(["start", "task_id", "map_index"]), TryPhase)


def typical_times(h: History, run: Run, most_runs: int) -> pd.DataFrame:
    """When each task would have started and ended, had this run gone like the median of the last good ones."""
    earlier = earlier_successes(h, run, most_runs)
    tries = rows_of(h.attempts, run.dag_id, state="success")
    tries = tries[tries.run_id.isin(earlier.run_id)]
    usual = tries.assign(offset=tries.started_at - lookup(tries, earlier, RUN_KEY, "due_at"))
    usual = usual.groupby("task_id", as_index=False)[["offset", "duration"]].median()
    if run.due_at:
        usual = usual.assign(start=usual.offset + run.due_at, end=usual.offset + usual.duration + run.due_at)
    return conform(usual, {"task_id": TEXT, "start": TIME, "end": TIME}).dropna()
