"""Pools, and Airflow's limits on a DAG's runs and tasks: when each was reached, and who held it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from opskit.analysis.facts.definitions import setting_at
from opskit.analysis.facts.periods import ALWAYS, Periods
from opskit.analysis.facts.phases import Holder, Wait
from opskit.analysis.facts.pool_sizes import pool_sizes
from opskit.analysis.facts.tries import WHEREABOUTS, whereabouts_of
from opskit.analysis.facts.usual import LEAST_DELAY
from opskit.history import History
from opskit.history.frames import get_indexer, isin, left_join, read_rows, stack
from opskit.history.instants import HANDOVER, floats
from opskit.history.keys import TaskKey
from opskit.history.schema import RUN_KEY, RUN_TASK, TASK_KEY, Pool
from opskit.history.tries import begun_at, first_try_at, never_started
from opskit.scheduler.limits import Limit, LimitRules

_ACTIVE_STATES = ("running", "queued", "restarting", "deferred", "awaiting_input")
_MOST_HOLDERS = 100


class Reached(NamedTuple):
    """The `periods` in which a limit was reached, and for each span its key among them, or -1."""

    reason: Limit
    periods: Periods
    keys: np.ndarray
    is_inferred: bool = False  # the limit was then larger than it is on record as being


class _Holds(NamedTuple):
    """Who took up room under one limit of one pool or DAG, in the order in which they `took` it."""

    took: np.ndarray
    freed: np.ndarray
    last_freed: np.ndarray  # by any so far
    run_ids: np.ndarray
    task_ids: np.ndarray
    holder: np.ndarray  # a position in `holders`
    holders: list[Holder]


def missing_pools(h: History) -> set[str]:
    """The pools that scheduled tasks name, that Airflow does not list, and that have let nothing through lately."""
    if h.pools.empty or h.coverage.is_rewound:
        return set()
    instances = h.task_instances
    unlisted = set(instances.pool[instances.state == "scheduled"].dropna()).difference(h.pools.pool)
    return unlisted and unlisted.difference(h.attempts.pool[h.attempts.queued_at > h.as_of - LEAST_DELAY])


def _peak_to_come(steps: Periods, load: np.ndarray) -> np.ndarray:
    """For each step, the highest load from then until the stretch of steps ends. The limit had room for that much."""
    # A slot that is handed over can seem to be held twice for a moment.
    lasting = np.where(steps.end - steps.start > HANDOVER, load, 0)
    is_first = np.ones(len(load), bool)
    is_first[1:] = (steps.key[1:] != steps.key[:-1]) | (steps.start[1:] > steps.end[:-1])
    return np.asarray(pd.Series(lasting[::-1]).groupby(is_first.cumsum()[::-1]).cummax().to_numpy()[::-1])


class Occupancy:
    """How full each pool and limit was over time.

    `slots` are the present sizes of the pools that have a limit. One that tasks wait for and Airflow lacks has none.
    """

    def __init__(self, h: History, runs: pd.DataFrame) -> None:
        self._h = h
        self._runs = runs
        self.rules = LimitRules.of(h.source.version)
        pools = read_rows(h.pools, Pool)
        self.slots = {pool.pool: pool.slots for pool in pools if pool.slots is not None and pool.slots >= 0}
        self.slots |= dict.fromkeys(missing_pools(h), 0)
        self.pools_including_deferred = frozenset(pool.pool for pool in pools if pool.include_deferred)
        self.users = cache(self._read_users)
        self._holds = cache(self._read_holds)

    def counts(self, tries: pd.DataFrame, limit: Limit) -> np.ndarray:
        """Whether each try, once started, takes up room under the limit."""
        by_flag_and_place = [
            [self.rules.counts_try(limit, place, pool_includes_deferred=flag) for place in WHEREABOUTS]
            for flag in (False, True)
        ]
        includes_deferred = tries.pool.isin(self.pools_including_deferred).to_numpy(int)
        return np.asarray(np.array(by_flag_and_place)[includes_deferred, tries.whereabouts.array.codes])

    def _read_users(self, limit: Limit) -> pd.DataFrame:
        """The tries or runs that count against the limit, each with its `weight` and when it `took` and `freed` it."""
        if limit == "run_limit":
            runs = self._runs[self._runs.counts_against_limit]
            freed = runs.ended_at.mask(runs.state == "running", self._h.as_of)
            lives = stack([runs.assign(took=runs.started_at, freed=freed), self._lives_before_a_clear(runs)])
            return lives[lives.freed >= lives.took].assign(task_id=None, weight=1)
        tries = self._tries[self.counts(self._tries, limit)]
        return tries.assign(weight=tries.pool_slots.fillna(1).astype("int64") if limit == "pool" else 1)

    def _lives_before_a_clear(self, runs: pd.DataFrame) -> pd.DataFrame:
        """A clear overwrites a run's start, so its first try stands for that."""
        cleared = runs[runs.first_ended_at.notna()]
        tries = self._h.attempts[isin(self._h.attempts, cleared, RUN_KEY)]
        return cleared.assign(took=first_try_at(cleared, tries), freed=cleared.first_ended_at)

    @cached_property
    def _tries(self) -> pd.DataFrame:
        h = self._h
        columns = [
            *RUN_TASK,
            "state",
            "queued_at",
            "started_at",
            "ended_at",
            "hostname",
            "pool",
            "pool_slots",
            "operator",
        ]
        tries = stack([h.attempts[columns], never_started(h.task_instances)[columns]])
        is_open = tries.ended_at.isna() & tries.state.isin(_ACTIVE_STATES)
        freed = tries.ended_at.fillna(left_join(tries[tries.ended_at.isna()], h.runs, RUN_KEY, "ended_at"))
        tries = tries[[*RUN_TASK, "pool", "pool_slots"]].assign(
            took=begun_at(tries),
            freed=freed.mask(is_open, h.as_of),
            is_open=is_open,
            whereabouts=whereabouts_of(h, tries),
        )
        return tries[tries.freed >= tries.took]

    def load_over_time(self, limit: Literal["pool", "dag_limit"]) -> pd.DataFrame:
        """For each pool or DAG, how much was `in_use` from each moment `at` until the next, beside its `limit`."""
        by, table, column = ("pool", "pools", "slots") if limit == "pool" else ("dag_id", "dags", "max_active_tasks")
        users = self.users(limit)
        ended = users[~users.is_open]
        changes = pd.concat(
            [
                users[[by]].assign(at=users.took, change=users.weight),
                ended[[by]].assign(at=ended.freed, change=-ended.weight),
            ]
        )
        steps = changes.groupby([by, "at"]).change.sum().groupby(by).cumsum().rename("in_use").reset_index()
        size = left_join(steps, getattr(self._h, table), [by], column)
        return steps.assign(limit=size.mask(size < 0))

    def reached(self, spans: pd.DataFrame) -> Iterator[Reached]:
        """Each limit on `spans`, in the order in which the scheduler tests them."""
        is_run = ((spans.phase == "due") & spans.counts_against_limit).to_numpy()
        is_task = spans.phase.isin(["ready", "retry_wait"]).to_numpy()

        def setting(table: str, column: str, applies: np.ndarray) -> np.ndarray:
            sizes = np.full(len(spans), np.nan)
            if applies.any() and any(getattr(self._h, name)[column].notna().any() for name in (table, f"past_{table}")):
                found = setting_at(self._h, table, column, spans[applies], spans.since.to_numpy()[applies])
                sizes[applies] = found.to_numpy(float, na_value=np.nan)
            return sizes

        pool_size = np.where(is_task, spans.pool.map(self._largest_sizes).to_numpy(float, na_value=np.nan), np.nan)
        of_dag = RUN_KEY if self.rules.max_active_tasks_is_per_run else ["dag_id"]
        # For each limit: what shares it, and its size for each span.
        limits: list[tuple[Limit, list[str], np.ndarray]] = [
            ("run_limit", ["dag_id"], setting("dags", "max_active_runs", is_run)),
            ("pool", ["pool"], pool_size),
            ("dag_limit", of_dag, setting("dags", "max_active_tasks", is_task)),
            ("task_limit", TASK_KEY, setting("tasks", "max_active_tis_per_dag", is_task)),
            ("task_limit", RUN_TASK, setting("tasks", "max_active_tis_per_dagrun", is_task)),
        ]
        for limit, key, sizes in limits:
            needs = spans.pool_slots.to_numpy(int, na_value=1) if limit == "pool" else np.ones(len(spans), int)
            for size in np.unique(sizes[~np.isnan(sizes)]):
                for need in np.unique(needs[sizes == size]):
                    is_alike = (sizes == size) & (needs == need)
                    keys = np.full(len(spans), -1)
                    waiting = spans.loc[is_alike, [*key, "since"]]
                    keys[is_alike] = get_indexer(waiting, waiting, key)
                    if need <= size:
                        full, overfull = self._without_room(limit, key, waiting, int(size), int(need))
                        yield Reached(limit, full, keys)
                        yield Reached(limit, overfull, keys, is_inferred=True)
                    else:  # whatever got through did so while the limit was another
                        yield Reached(limit, ALWAYS, np.where((keys >= 0) & spans.is_open, 0, -1))

    @cached_property
    def _sizes(self) -> pd.DataFrame:
        """Each size that a store has seen a pool have, from when it `took` effect until it was `freed`."""
        h = self._h
        sizes = pool_sizes(h.pools[h.pools.pool.isin(h.past_pools.pool)], h.past_pools, h.as_of)
        return sizes.rename(columns={"since": "took", "until": "freed"})

    @cached_property
    def _largest_sizes(self) -> dict[str, int]:
        return self.slots | (self._sizes.groupby("pool").slots.max().to_dict() if len(self._h.past_pools) else {})

    @cached_property
    def _withheld(self) -> pd.DataFrame:
        """While a pool was smaller than at its largest, the slots that it lacked count as taken."""
        if self._h.past_pools.empty:
            return pd.DataFrame()
        sizes = self._sizes
        return sizes.assign(weight=sizes.groupby("pool").slots.transform("max") - sizes.slots).drop(columns="slots")

    def _without_room(
        self, limit: Limit, key: list[str], waiting: pd.DataFrame, size: int, need: int
    ) -> tuple[Periods, Periods]:
        """When the limit had no room for so many more: while it had that `size`, and while it was evidently larger."""
        users = self.users(limit)
        if limit == "pool" and len(self._withheld):
            users = stack([users[list(self._withheld)], self._withheld])
        held = Periods(get_indexer(users, waiting, key), floats(users.took), floats(users.freed))
        is_near = (held.key >= 0) & (held.end > waiting.since.min())
        held = held.only(is_near)
        steps, load = held.steps_from(users.weight.to_numpy()[is_near], size - need + 1)
        actual = np.maximum(size, _peak_to_come(steps, load))
        is_full = load + need > actual
        return steps.only(is_full & (actual == size)).bridged(0), steps.only(is_full & (actual > size)).bridged(0)

    def is_full_of_other_dags(self, spans: pd.DataFrame) -> np.ndarray:
        """Whether Airflow's own count, which includes DAGs that were not loaded, has each one's pool full now."""
        pools = self._h.pools
        is_full = (pools.slots > 0) & (pools.running.fillna(0) + pools.queued.fillna(0) >= pools.slots)
        full = [pool for pool in pools.pool[is_full.fillna(False)] if not self._is_full_of_loaded_dags(pool)]
        return np.asarray(spans.pool.isin(full))

    def _is_full_of_loaded_dags(self, pool: str) -> bool:
        users = self.users("pool")
        return bool(users.weight[(users.pool == pool) & users.is_open].sum() >= self.slots[pool])

    def holders(self, wait: Wait, since: int) -> tuple[Holder, ...]:
        """Who held the limit between `since` and the end of `wait`, the longest first."""
        holds = self._holds(wait.reason, wait.pool if wait.reason == "pool" else wait.dag_id)
        near = slice(holds.last_freed.searchsorted(since, "right"), holds.took.searchsorted(wait.until))
        held = np.minimum(holds.freed[near], wait.until) - np.maximum(holds.took[near], since)
        counts = held > 0
        if wait.reason == "task_limit":
            counts &= holds.task_ids[near] == wait.task_id
        if self._is_per_run(wait):
            counts &= holds.run_ids[near] == wait.run_id
        found, which = np.unique(holds.holder[near][counts], return_inverse=True)
        longest_first = found[np.argsort(-np.bincount(which, held[counts]), kind="stable")]
        return tuple(holds.holders[one] for one in longest_first[:_MOST_HOLDERS])

    def _is_per_run(self, wait: Wait) -> bool:
        if wait.reason == "task_limit":
            return TaskKey.of(wait) not in self._limited_across_runs
        return wait.reason == "dag_limit" and self.rules.max_active_tasks_is_per_run

    @cached_property
    def _limited_across_runs(self) -> set[TaskKey]:
        tasks = self._h.tasks[self._h.tasks.max_active_tis_per_dag.notna()]
        return set(map(TaskKey, tasks.dag_id, tasks.task_id))

    def _read_holds(self, limit: Limit, name: str) -> _Holds:
        users = self.users(limit)
        users = users[users["pool" if limit == "pool" else "dag_id"] == name].sort_values("took")
        last, holder = np.unique(get_indexer(users, users, RUN_TASK), return_inverse=True)
        holders = list(map(Holder, *(users[column].take(last).tolist() for column in RUN_TASK)))
        freed = floats(users.freed)
        run_ids = users.run_id.to_numpy()
        task_ids = users.task_id.to_numpy()
        return _Holds(floats(users.took), freed, np.maximum.accumulate(freed), run_ids, task_ids, holder, holders)
