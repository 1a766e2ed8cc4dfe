"""Tasks that have stopped doing their work, though their runs are green."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from opskit.analysis.facts import Facts
from opskit.analysis.facts.passes import work_by_run
from opskit.analysis.facts.skips import Skip
from opskit.history.frames import isin, left_join, rows_of
from opskit.history.schema import RUN_KEY, TASK_KEY

# A level that has held for this long is the task's usual one.
NEW_NORMAL_AFTER = pd.Timedelta(days=14)
# From this age, a history of two weeks no longer holds much of what came before.
NEARLY_NORMAL_AFTER = pd.Timedelta(days=10)
# An idle run takes at most a tenth of the usual time, and saves at least this many seconds.
_TIMES_FASTER = 10
_LEAST_SAVED = 20
# A run that takes this many times as long as an idle one did some work.
_TIMES_IDLE = 5
_LEAST_RUNS_BEFORE = 4
_DAILY = pd.Timedelta(hours=20)
_WEEKLY = pd.Timedelta(days=6)
_MOST_CHANCE = 1e-6
_LEAST_AFTER_A_REST = 4
# In days: of each week, and in a row.
_MOST_DAYS_OFF = 2
_LONGEST_HOLIDAY = 2


class IdleTask(NamedTuple):
    """A task did no work in `run_ids`, which are the DAG's last green runs. Its lengths matter only if it was fast."""

    dag_id: str
    task_id: str
    how: Literal["fast", "skipped", "no_copies", "no_update"]
    run_ids: list[str]
    first_due_at: pd.Timestamp
    since: pd.Timestamp
    runs_before: int  # in which it worked
    usual: pd.Timedelta = pd.Timedelta(0)
    now: pd.Timedelta = pd.Timedelta(0)
    asset: str = ""  # that it no longer updates


def idle_tasks(facts: Facts) -> Iterator[IdleTask]:
    """Each task is judged by its own record, so one that often has nothing to do must be idle for far longer."""
    runs = comparable_runs(facts)
    work = work_by_run(facts.h, runs, _suspects(facts, runs))
    for _, own in work.groupby(TASK_KEY, sort=False):
        if idle := _judge(facts, own):
            yield idle


def has_worked_since(facts: Facts, dag_id: str, task_id: str, since: pd.Timestamp) -> bool:
    """Whether a task that was idle at `since` did work in the DAG's last green run."""
    runs = rows_of(comparable_runs(facts), dag_id)
    tasks = rows_of(facts.h.tasks, dag_id, task_id=task_id)
    work = work_by_run(facts.h, runs, tasks)
    before = work.seconds[work.ended_at < since]
    seconds = work.seconds[work.ended_at >= since]
    if seconds.empty:
        return False
    # Once the idle runs have been re-run, only the run before them is left to compare with.
    is_as_before = len(before) and 0 < before.iloc[-1] < _TIMES_IDLE * seconds.iloc[-1]
    least = seconds.min()
    return bool(is_as_before or seconds.iloc[-1] > max(_TIMES_IDLE * least, least and least + _LEAST_SAVED))


def comparable_runs(facts: Facts) -> pd.DataFrame:
    """The green runs. A run by hand may have been given less to do, so it counts only in a DAG that has no others."""
    runs = facts.runs
    runs = runs[runs.is_regular & runs.has_tasks & (runs.outcome == "success") & runs.due_at.notna()]
    is_manual = runs.run_type == "manual"
    return runs[~is_manual | ~isin(runs, runs[~is_manual], ["dag_id"])]


def _suspects(facts: Facts, runs: pd.DataFrame) -> pd.DataFrame:
    """The tasks that were skipped, mapped or far quicker than they can be in the last run. Most tasks are none."""
    instances = facts.h.task_instances
    last_runs = runs.drop_duplicates("dag_id", keep="last")
    latest = instances[isin(instances, last_runs[~last_runs.dag_id.isin(facts.fleet.paused_or_removed)], RUN_KEY)]
    longest = left_join(latest, instances.groupby(TASK_KEY, as_index=False).duration.max(), TASK_KEY, "duration")
    is_quick = (longest >= latest.duration * _TIMES_FASTER) & (longest.dt.total_seconds() >= _LEAST_SAVED)
    return latest.loc[is_quick | (latest.state == "skipped") | (latest.map_index >= 0), TASK_KEY]


def _judge(facts: Facts, work: pd.DataFrame) -> IdleTask | None:
    seconds = work.seconds.to_numpy()
    has_worked = seconds > _TIMES_IDLE * seconds[-1]
    if not has_worked.any():
        return None
    # Idle runs differ among themselves: one takes a second, the next seven, and the next is skipped.
    has_worked &= ~_is_quick(seconds, float(np.median(seconds[has_worked])))
    split = int(np.flatnonzero(has_worked)[-1]) + 1
    usual = float(np.median(seconds[has_worked]))
    idle = seconds[split:]
    now = float(np.median(idle[idle > 0])) if idle.any() else 0
    if now and not _is_quick(now, usual):
        return None
    age = facts.h.as_of - work.ended_at.iloc[split]
    due = pd.DatetimeIndex(work.due_at).tz_convert(facts.h.timezone)
    if age > NEW_NORMAL_AFTER or not is_out_of_character(has_worked[:split], due, age):
        return None
    first, last = work.iloc[split], work.iloc[-1]
    skip = None if now else facts.skip_of(last.dag_id, last.run_id, last.task_id)
    if skip and skip.cause == "branch" and _has_worked_instead(facts, work.iloc[split - 1], last, usual):
        return None
    has_no_input = skip == Skip("no_input", last.task_id)
    return IdleTask(
        last.dag_id,
        last.task_id,
        "fast" if now else "no_copies" if has_no_input else "skipped",
        run_ids=work.run_id[split:].tolist(),
        first_due_at=first.due_at,
        since=first.ended_at,
        runs_before=int(has_worked.sum()),
        usual=pd.Timedelta(seconds=usual),
        now=pd.Timedelta(seconds=now),
    )


def _is_quick(seconds: np.ndarray | float, usual: float) -> np.ndarray:
    return np.asarray(seconds <= min(usual / _TIMES_FASTER, usual - _LEAST_SAVED))


def _has_worked_instead(facts: Facts, before: pd.Series, last: pd.Series, usual: float) -> bool:
    """Whether the tasks that were skipped in the run `before` did real work in the `last` one."""
    instances = rows_of(facts.h.task_instances, last.dag_id)
    other_side = instances.task_id[(instances.run_id == before.run_id) & (instances.state == "skipped")]
    took = instances.duration[(instances.run_id == last.run_id) & instances.task_id.isin(other_side)].sum()
    return bool(took.total_seconds() > max(usual / _TIMES_FASTER, _LEAST_SAVED))


def is_out_of_character(worked_before: np.ndarray, due: pd.DatetimeIndex, age: pd.Timedelta) -> bool:
    """Whether the idle runs that follow `worked_before` are more than the task's own record explains."""
    earlier = due[: len(worked_before)]
    idle = due[len(worked_before) :]
    if not _has_record_of_work(earlier[worked_before], age):
        return False
    is_first_weekend = idle[0].day_of_week >= 5 and idle[0].day_of_week not in earlier.day_of_week
    if is_first_weekend and idle[-1] - idle[0] < pd.Timedelta(days=3):
        return False
    if worked_before.all():
        # One empty hour is common, but one empty day has already cost that day.
        period = (idle[0] - earlier[0]) / len(earlier)
        return len(idle) >= (3 if period < _DAILY else 1 if len(earlier) >= 10 or period >= _WEEKLY else 2)
    if _breaks_a_habit(worked_before, earlier, idle):
        return True
    longest_rest = np.diff(np.flatnonzero(np.concatenate([[True], worked_before]))).max() - 1
    was_idle = ~worked_before
    chance_of_staying_idle = ((was_idle[:-1] & was_idle[1:]).sum() + 1) / (was_idle.sum() + 2)
    return bool(len(idle) > 3 * longest_rest and chance_of_staying_idle ** len(idle) < _MOST_CHANCE)


def _has_record_of_work(worked_on: pd.DatetimeIndex, age: pd.Timedelta) -> bool:
    """As the window moves on it holds fewer runs that worked. At a month's turn, those may be a monthly job's."""
    if age < NEARLY_NORMAL_AFTER:
        return len(worked_on) >= _LEAST_RUNS_BEFORE
    if ((worked_on.day <= 3) | (worked_on.days_in_month - worked_on.day < 3)).all():
        return len(set(worked_on.date)) >= _LEAST_RUNS_BEFORE
    return len(worked_on) >= 2


def _breaks_a_habit(worked_before: np.ndarray, earlier: pd.DatetimeIndex, idle: pd.DatetimeIndex) -> bool:
    """Whether a task that rested only on its days off, or only once, has stayed idle for longer than a holiday."""
    days_off = np.setdiff1d(earlier.day_of_week, earlier.day_of_week[worked_before])
    other_rests = (~worked_before & ~earlier.day_of_week.isin(days_off)).sum()
    if not len(days_off):
        return bool(other_rests == 1 and len(idle) >= _LEAST_AFTER_A_REST)
    working_days = idle[~idle.day_of_week.isin(days_off)].normalize().nunique()
    return bool(len(days_off) <= _MOST_DAYS_OFF and not other_rests and working_days > _LONGEST_HOLIDAY)
