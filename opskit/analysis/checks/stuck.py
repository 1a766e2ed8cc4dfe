"""stuck: a task that has been in its state far longer than is normal for it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from opskit.analysis.checks.finding import Finding
from opskit.analysis.run_view import Instance, RunView, micros, moment_of, run_views
from opskit.analysis.waits import Pools, slot_use
from opskit.history import History
from opskit.history.frames import lookup, rows_of
from opskit.history.schema import OPEN_RUN_STATES, RUN_KEY
from opskit.times import format_length
from opskit.words import count, some

LEAST_WAIT = pd.Timedelta(minutes=15)
TIMES_NORMAL = 3
LEAST_SAMPLES = 3
# With no normal to go by, only this long is too long.
WITHOUT_NORMAL = pd.Timedelta(hours=12)
_WAITING = ("none", "scheduled")
_DOING = {
    "running": "running",
    "queued": "queued",
    "up_for_retry": "waiting to retry",
    "none": "ready",
    "scheduled": "waiting for a slot",
}


@dataclass(frozen=True)
class Pending:
    view: RunView
    instance: Instance
    since: pd.Timestamp
    normal: pd.Series  # how long it has taken in this state before

    @property
    def limit(self) -> pd.Timedelta:
        if len(self.normal) < LEAST_SAMPLES:
            return LEAST_WAIT if self.instance.state in (*_WAITING, "queued") else WITHOUT_NORMAL
        usual = self.normal.median()
        return max(TIMES_NORMAL * usual, 1.5 * self.normal.quantile(0.95), usual + LEAST_WAIT)


def check(h: History) -> Iterator[Finding]:
    pools, use = Pools(h), _Progress(h)
    switched_off = set(h.dags.dag_id[h.dags.is_paused | ~h.dags.is_active])
    pending: list[Pending] = []
    for dag_id, runs in h.runs[h.runs.state.isin(OPEN_RUN_STATES)].groupby("dag_id"):
        views = run_views(h, runs[runs.state == "running"])
        # A paused DAG's tasks are meant to wait.
        pending += [
            p for p in _pending(h, dag_id, views) if dag_id not in switched_off or p.instance.state == "running"
        ]
        waiting = runs[(runs.state == "queued") & (runs[["due_at", "queued_at"]].max(axis=1) < h.as_of - LEAST_WAIT)]
        if (
            len(waiting)
            and not views
            and dag_id not in switched_off
            and not rows_of(h.runs, dag_id).ended_at.max() > h.as_of - LEAST_WAIT
        ):
            since = waiting[["due_at", "queued_at"]].max(axis=1).min()
            queued = f"{count(len(waiting), 'run')} queued for {format_length(h.as_of - since)}"
            summary = f"{dag_id}: {queued}, and none is running."
            yield Finding("stuck", "critical", summary, dag_id, waiting.run_id.iloc[0], since=since)

    overdue = [p for p in pending if h.as_of - p.since > p.limit]
    waiters = defaultdict(list)
    for one in (p for p in pending if p.instance.state in _WAITING):
        waiters[one.instance.pool].append(one)
    for pool, queue in waiters.items():
        slots = pools.slots.get(pool or "")
        if pool is None or slots is None or (slots and use.in_use(pool) < slots):
            continue
        holders = [p for p in overdue if p.instance.pool == pool and p.instance.state in ("running", "queued")]
        is_dry = not slots or (any(p in overdue for p in queue) and use.last_start("pool", pool) < h.as_of - LEAST_WAIT)
        overdue = [p for p in overdue if p not in queue and (p not in holders or not is_dry)]
        if is_dry:
            yield _blocked_pool(h, pool, slots, holders, queue, use)

    by_task = defaultdict(list)
    for one in overdue:
        # Waiting behind the DAG's own limit on tasks is not being stuck while others keep starting.
        if one.instance.state not in _WAITING or use.last_start("dag_id", one.view.run.dag_id) < h.as_of - LEAST_WAIT:
            by_task[one.view.run.dag_id, one.instance.task_id].append(one)
    for (dag_id, task_id), group in by_task.items():
        first = min(group, key=lambda p: p.since)
        doing = _DOING.get(first.instance.state, "waiting") if not first.instance.is_sensor else "waiting"
        normal = (
            f"usually {format_length(first.normal.median())}, over {count(len(first.normal), 'run')}"
            if len(first.normal) >= LEAST_SAMPLES
            else "too few runs to know its normal"
        )
        others = f" So are {len(group) - 1:,} more of it." if len(group) > 1 else ""
        summary = f"{dag_id}: {task_id} has been {doing} for {format_length(h.as_of - first.since)} ({normal}).{others}"
        yield Finding(
            "stuck", "critical", summary, dag_id, first.view.run.run_id, task_id, since=first.since + first.limit
        )


class _Progress:
    def __init__(self, h: History) -> None:
        self._h = h

    @cached_property
    def _recent(self) -> pd.DataFrame:
        return self._h.attempts[self._h.attempts.started_at >= self._h.as_of - LEAST_WAIT]

    def last_start(self, column: str, name: str) -> pd.Timestamp:
        starts = self._recent.started_at[self._recent[column] == name]
        return starts.max() if len(starts) else self._h.as_of - 2 * LEAST_WAIT

    def holding(self, pool: str) -> pd.DataFrame:
        return (use := slot_use(self._h, pool))[use.is_open]

    def in_use(self, pool: str) -> int:
        # Airflow's own count includes DAGs that this History does not hold.
        row = self._h.pools[self._h.pools.pool == pool]
        return max(int(self.holding(pool).slots.sum()), int(row[["running", "queued"]].sum().sum()))


def _pending(h: History, dag_id: str, views: list[RunView]) -> Iterator[Pending]:
    under_way = [(view, instance) for view in views for instance in view.under_way()]
    tries = rows_of(h.attempts, dag_id)
    tries = tries[tries.task_id.isin({instance.task_id for _, instance in under_way}) & (tries.state == "success")]
    tries = tries.assign(offset=tries.started_at - lookup(tries, rows_of(h.runs, dag_id), RUN_KEY, "started_at"))
    past, none = dict(list(tries.groupby("task_id"))), tries[:0]
    for view, instance in under_way:
        before, last = past.get(instance.task_id, none), instance.tries[-1] if instance.tries else None
        run_start = micros(view.run.started_at or h.as_of)
        if last and last.start and last.state not in ("failed", "success", "skipped"):
            # Over REST, a rescheduled sensor's own dates are only those of its last poke.
            gate = (
                view.gate(instance, last.begun) if instance.state == "up_for_reschedule" and last.number <= 1 else None
            )
            began = (
                (gate[1] if gate else run_start)
                if instance.state == "up_for_reschedule" and last.queued
                else last.start
            )
            normal = (
                before.duration
                if began == last.start
                else before.duration + before.offset - (began - run_start) * pd.Timedelta(1, "us")
            )
        elif instance.state == "queued" and last:
            began, normal = last.begun, (before.started_at - before.queued_at).dropna()
        elif instance.state == "up_for_retry":
            began, normal = instance.settled or run_start, none.duration
        else:
            gate = view.gate(instance, micros(h.as_of))
            began = max(gate[1] if gate else 0, run_start, (last.end or 0) if last else 0)
            # A task that always starts late in its run, behind a busy pool say, is not stuck until later than that.
            normal = before.offset.dropna() - (began - run_start) * pd.Timedelta(1, "us")
        yield Pending(view, instance, moment_of(began), normal.clip(lower=pd.Timedelta(0)))


def _blocked_pool(
    h: History, pool: str, slots: int, holders: list[Pending], queue: list[Pending], use: _Progress
) -> Finding:
    holding, since = use.holding(pool), min(one.since for one in queue)
    dags = [one.view.run.dag_id for one in (*holders, *queue)]
    names = some(f"{one.view.run.dag_id}.{one.instance.task_id}" for one in queue)
    if not slots:
        held = "has no slots"
    elif holders:
        held = f"is held by {count(len(holders), 'stuck task')} of {some(one.view.run.dag_id for one in holders)}"
    else:
        held = f"is held by {some(holding.dag_id) or 'DAGs that were not loaded'}"
    summary = f"Pool {pool} {held}, with {len(queue):,} waiting for up to {format_length(h.as_of - since)}: {names}."
    blamed = (holders or queue)[0]
    run, task_id = blamed.view.run, blamed.instance.task_id
    return Finding(
        "stuck",
        "critical",
        summary,
        run.dag_id,
        run.run_id,
        task_id,
        since,
        subject=f"pool {pool}",
        dags=tuple(dict.fromkeys(dags)),
    )
