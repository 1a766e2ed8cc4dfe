"""How long each unfinished task has been in its state, beside how long is normal for it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import pandas as pd

from opskit.analysis.runs.view import Instance, RunView
from opskit.history import History
from opskit.history.frames import lookup, rows_of
from opskit.history.instants import length_of, micros, moment_of
from opskit.history.schema import ENDED_TRY_STATES, RUN_KEY

LEAST_WAIT = pd.Timedelta(minutes=15)
TIMES_NORMAL = 3
LEAST_SAMPLES = 3
# With no normal to go by, only this long is too long.
WITHOUT_NORMAL = pd.Timedelta(hours=12)
_TRIES_IN_A_LOOP = 5

Doing = Literal["ready", "scheduled", "queued", "running", "waiting", "poking", "up_for_retry", "retrying"]
_DOING: dict[str, Doing] = {
    "queued": "queued",
    "up_for_retry": "up_for_retry",
    "none": "ready",
    "scheduled": "scheduled",
}


@dataclass(frozen=True, eq=False)
class Pending:
    """The copies of one task, in one run, that are `doing` the same. `began` is when each started to."""

    h: History
    view: RunView
    task_id: str
    pool: str | None
    state: str
    doing: Doing
    began: list[int]

    @property
    def dag_id(self) -> str:
        return self.view.run.dag_id

    @property
    def is_waiting(self) -> bool:
        """For the scheduler, rather than for anything of its own."""
        return self.state in ("none", "scheduled")

    @cached_property
    def since(self) -> pd.Timestamp:
        return moment_of(min(self.began))

    @cached_property
    def overdue(self) -> int:
        """How many of the copies are past the limit."""
        if self.h.as_of - self.since <= LEAST_WAIT:
            return 0
        latest = micros(self.h.as_of - self.limit)
        return sum(began < latest for began in self.began)

    @cached_property
    def normal(self) -> pd.Series:
        """How long this took before, by when it did."""
        h, run = self.h, self.view.run
        tries = rows_of(h.attempts, run.dag_id, task_id=self.task_id, state="success")
        tries = tries[:0] if self.doing == "up_for_retry" else tries
        # A task that always starts late in its run, behind a busy pool say, is not overdue until later than that.
        run_started_at = lookup(tries, rows_of(h.runs, run.dag_id), RUN_KEY, "started_at")
        wait = tries.started_at - run_started_at - length_of(min(self.began) - micros(run.started_at or h.as_of))
        by_doing = {"ready": wait, "scheduled": wait, "poking": wait + tries.duration}
        by_doing["queued"] = tries.started_at - tries.queued_at
        lengths = by_doing.get(self.doing, tries.duration).set_axis(pd.DatetimeIndex(tries.started_at))
        return lengths.dropna().clip(lower=pd.Timedelta(0))

    @cached_property
    def limit(self) -> pd.Timedelta:
        if self.doing == "up_for_retry":
            delays = rows_of(self.h.tasks, self.dag_id, task_id=self.task_id).retry_delay.dropna()
            # With exponential backoff, which is not on record, each wait may be twice the one before.
            tries = max(len(instance.tries) for instance in self.view.tasks[self.task_id])
            return (
                delays.max() * 2 ** min(max(tries, 1), _TRIES_IN_A_LOOP) + LEAST_WAIT if len(delays) else WITHOUT_NORMAL
            )
        if len(normal := self.normal) < LEAST_SAMPLES:
            return LEAST_WAIT if self.is_waiting or self.doing == "queued" else WITHOUT_NORMAL
        # A task may always be long at this hour, or on this day of the week.
        alike = (
            normal[normal.index.hour == self.since.hour],
            normal[normal.index.day_of_week == self.since.day_of_week],
        )
        long_but_normal = max([normal.quantile(0.95), *(lengths.median() for lengths in alike if len(lengths))])
        return max(TIMES_NORMAL * normal.median(), 1.5 * long_but_normal, normal.median() + LEAST_WAIT)


def pending(h: History, view: RunView) -> Iterator[Pending]:
    """The tasks under way in a run."""
    now, run_start = micros(h.as_of), micros(view.run.started_at or h.as_of)
    ready_at: dict[str, int] = {}
    groups: dict[tuple[str, str | None, str, Doing], list[int]] = defaultdict(list)
    for instance in view.under_way():
        if instance.task_id not in ready_at:
            ready_at[instance.task_id] = view.ready_at(instance, now)
        doing, began = _doing(instance, ready_at[instance.task_id], run_start)
        groups[instance.task_id, instance.pool, instance.state, doing].append(began)
    return (Pending(h, view, *key, began) for key, began in groups.items())


def _doing(instance: Instance, ready: int, run_start: int) -> tuple[Doing, int]:
    last = instance.tries[-1] if instance.tries else None
    retried = [one for one in instance.tries if not one.is_last and one.begun >= run_start]
    if len(retried) >= _TRIES_IN_A_LOOP:
        return "retrying", retried[0].begun
    if last and last.start and last.state not in ENDED_TRY_STATES:
        if instance.state == "up_for_reschedule" and last.queued:  # this source has only its last poke
            return "poking", ready
        return "running" if instance.state == "running" and not instance.is_sensor else "waiting", last.start
    doing = _DOING.get(instance.state, "poking")
    if instance.state == "queued" and last:
        return doing, last.begun
    if instance.state == "up_for_retry":
        return doing, instance.settled or ready
    return doing, max(ready, (last.end or 0) if last else 0)
