"""Pools, and Airflow's limits on a DAG's runs and tasks: when each was reached, and who held it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from opskit.analysis.waits.periods import ALWAYS, Periods
from opskit.analysis.waits.spans import Standby, defined_as, is_parked
from opskit.analysis.waits.wait import Holder, Wait, WaitReason
from opskit.history import History
from opskit.history.frames import lookup, places, read_rows, stack
from opskit.history.instants import floats, micros
from opskit.history.schema import RUN_KEY, RUN_TASK, TASK_KEY, Pool
from opskit.history.tries import begun_at, is_approval, never_started
from opskit.support.airflow.releases import counting_of
from opskit.support.errors import InputError

_ACTIVE_STATES = ("running", "queued", "restarting", "deferred", "awaiting_input")
_MOST_HOLDERS = 100


def _active(h: History) -> pd.DataFrame:
    """Each try, with its `slots` and when it `took` and `freed` them. One that `is_parked` gave them up in between."""
    columns = [*RUN_TASK, "state", "queued_at", "started_at", "ended_at", "hostname", "pool", "pool_slots", "operator"]
    tries = stack([h.attempts[columns], never_started(h.task_instances)[columns]])
    is_open = tries.ended_at.isna() & tries.state.isin(_ACTIVE_STATES)
    freed = tries.ended_at.fillna(lookup(tries[tries.ended_at.isna()], h.runs, RUN_KEY, "ended_at"))
    tries = tries.assign(
        took=begun_at(tries),
        freed=freed.mask(is_open, h.as_of),
        slots=tries.pool_slots.fillna(1).astype("int64"),
        is_open=is_open,
        is_parked=is_parked(h, tries) | is_approval(tries),
    )
    return tries[tries.freed >= tries.took]


def concurrency(h: History, by: str = "pool") -> pd.DataFrame:
    """Slots in use over time for each pool, or tasks for each DAG with by="dag_id", beside the `limit`.

    Each row gives the number `in_use` from its moment `at` until the next row's.
    """
    if by not in ("pool", "dag_id"):
        raise InputError(f'by must be "pool" or "dag_id", not {by!r}.')
    use = _active(h).query("not is_parked")
    use = use.assign(slots=use.slots if by == "pool" else 1)
    ended = use[~use.is_open]
    changes = pd.concat(
        [use[[by]].assign(at=use.took, change=use.slots), ended[[by]].assign(at=ended.freed, change=-ended.slots)]
    )
    steps = changes.groupby([by, "at"]).change.sum().groupby(by).cumsum().rename("in_use").reset_index()
    limit = lookup(steps, h.pools, [by], "slots") if by == "pool" else lookup(steps, h.dags, [by], "max_active_tasks")
    return steps.assign(limit=limit.mask(limit < 0))


class Reached(NamedTuple):
    """The `periods` in which a limit was reached, and for each span its key among them, or -1."""

    reason: WaitReason
    periods: Periods
    keys: np.ndarray


class _Holds(NamedTuple):
    """Who held one pool or one DAG's limits, in the order in which they `took` it."""

    took: np.ndarray
    freed: np.ndarray
    last_freed: np.ndarray  # by any so far
    is_parked: np.ndarray
    run_ids: np.ndarray
    task_ids: np.ndarray
    holder: np.ndarray  # a position in `holders`
    holders: list[Holder]


class Occupancy:
    def __init__(self, h: History) -> None:
        self._h, self.counting = h, counting_of(h.source.version)
        self.slots: dict[str, int] = {
            pool.pool: pool.slots for pool in read_rows(h.pools, Pool) if pool.slots is not None and pool.slots >= 0
        }
        self._holds = cache(self._read_holds)

    @cached_property
    def _tries(self) -> pd.DataFrame:
        return _active(self._h)

    @cached_property
    def _runs(self) -> pd.DataFrame:
        runs = self._h.runs[~((self._h.runs.run_type == "backfill") & self.counting.backfills_apart)]
        freed = runs.ended_at.mask(runs.state == "running", self._h.as_of)
        runs = runs.assign(took=runs.started_at, freed=freed, task_id=None, is_parked=False)
        return runs[runs.freed >= runs.took]

    def reached(self, spans: pd.DataFrame) -> Iterator[Reached]:
        """Each limit on `spans`, in the order in which the scheduler tests them."""
        h, is_run, since = self._h, (spans.standby == Standby.DUE).to_numpy(), spans.since.to_numpy()
        is_task = spans.standby.isin([Standby.READY, Standby.RETRY]).to_numpy()
        if not (is_task | is_run).any():
            return

        def room(table: str, key: list[str], column: str, applies: np.ndarray) -> np.ndarray:
            limits = lookup(*defined_as(h, table, spans, since), [*key, "version"], column)
            return np.where(applies, limits.to_numpy(float, na_value=np.nan), np.nan)

        is_backfill = (lookup(spans, h.runs, RUN_KEY, "run_type") == "backfill").to_numpy()
        is_limited_run = is_run & ~(is_backfill & self.counting.backfills_apart)
        slots = spans.pool.map(self.slots).to_numpy(float, na_value=np.nan)
        free = np.where(is_task, slots - spans.pool_slots.to_numpy(float, na_value=1) + 1, np.nan)
        of_dag = RUN_KEY if self.counting.tasks_by_run else ["dag_id"]
        limits: list[tuple[WaitReason, list[str], np.ndarray]] = [
            ("run_limit", ["dag_id"], room("dags", ["dag_id"], "max_active_runs", is_limited_run)),
            ("pool", ["pool"], free),
            ("dag_limit", of_dag, room("dags", ["dag_id"], "max_active_tasks", is_task)),
            ("task_limit", TASK_KEY, room("tasks", TASK_KEY, "max_active_tis_per_dag", is_task)),
            ("task_limit", RUN_TASK, room("tasks", TASK_KEY, "max_active_tis_per_dagrun", is_task)),
        ]
        for reason, key, rooms in limits:
            for least in np.unique(rooms[~np.isnan(rooms)]):
                keys = np.full(len(spans), -1)
                waiting = spans[rooms == least]
                keys[rooms == least] = places(waiting, waiting, key)
                if least > 0:
                    yield Reached(reason, self._crowded(reason, key, waiting, int(least)), keys)
                else:  # whatever got through did so while the limit was another
                    is_open = (keys >= 0) & (spans.until.to_numpy() >= micros(h.as_of))
                    yield Reached(reason, ALWAYS, np.where(is_open, 0, -1))

    def full_of_strangers(self, spans: pd.DataFrame) -> np.ndarray:
        """Whether Airflow's own count, which includes DAGs that were not loaded, has each one's pool full now."""
        pools = self._h.pools
        is_full = (pools.slots > 0) & (pools.running.fillna(0) + pools.queued.fillna(0) >= pools.slots)
        full = [pool for pool in pools.pool[is_full.fillna(False)] if not self._is_full_of_ours(pool)]
        return np.asarray(spans.pool.isin(full))

    def _is_full_of_ours(self, pool: str) -> bool:
        tries = self._tries
        return bool(tries.slots[(tries.pool == pool) & tries.is_open & ~tries.is_parked].sum() >= self.slots[pool])

    def _crowded(self, reason: WaitReason, key: list[str], waiting: pd.DataFrame, least: int) -> Periods:
        use = self._runs if reason == "run_limit" else self._tries
        took, freed = floats(use.took), floats(use.freed)
        counts = (took < waiting.until.max()) & (freed > waiting.since.min())
        counts &= ~use.is_parked.to_numpy() | (reason == "task_limit" and self.counting.parked_tasks)
        held = Periods(places(use.loc[counts, key], waiting, key), took[counts], freed[counts])
        weights = use.slots.to_numpy()[counts] if reason == "pool" else np.ones(counts.sum(), int)
        return held.only(held.key >= 0).crowded(weights[held.key >= 0], least)

    def holders(self, wait: Wait, since: int) -> tuple[Holder, ...]:
        """Who held the limit between `since` and the end of `wait`, the longest first."""
        column, name = ("pool", wait.pool) if wait.reason == "pool" else ("dag_id", wait.dag_id)
        holds = self._holds(column, name, of_runs=wait.reason == "run_limit")
        near = slice(holds.last_freed.searchsorted(since, "right"), holds.took.searchsorted(wait.until))
        held = np.minimum(holds.freed[near], wait.until) - np.maximum(holds.took[near], since)
        counts = (held > 0) & (~holds.is_parked[near] | (wait.reason == "task_limit" and self.counting.parked_tasks))
        if wait.reason == "task_limit":
            counts &= holds.task_ids[near] == wait.task_id
        if self._is_per_run(wait):
            counts &= holds.run_ids[near] == wait.run_id
        found, place = np.unique(holds.holder[near][counts], return_inverse=True)
        longest_first = found[np.argsort(-np.bincount(place, held[counts]), kind="stable")]
        return tuple(holds.holders[one] for one in longest_first[:_MOST_HOLDERS])

    def _is_per_run(self, wait: Wait) -> bool:
        if wait.reason == "task_limit":
            return (wait.dag_id, wait.task_id) not in self._limited_across_runs
        return wait.reason == "dag_limit" and self.counting.tasks_by_run

    @cached_property
    def _limited_across_runs(self) -> set[tuple[str, str]]:
        tasks = self._h.tasks[self._h.tasks.max_active_tis_per_dag.notna()]
        return set(zip(tasks.dag_id, tasks.task_id, strict=True))

    def _read_holds(self, column: str, name: str, *, of_runs: bool) -> _Holds:
        use = self._runs if of_runs else self._tries
        use = use[use[column] == name].sort_values("took")
        last, holder = np.unique(places(use, use, RUN_TASK), return_inverse=True)
        holders = list(map(Holder, *(use[name].take(last).tolist() for name in RUN_TASK)))
        freed = floats(use.freed)
        is_parked, run_ids, task_ids = (use[name].to_numpy() for name in ("is_parked", "run_id", "task_id"))
        last_freed = np.maximum.accumulate(freed)
        return _Holds(floats(use.took), freed, last_freed, is_parked, run_ids, task_ids, holder, holders)
