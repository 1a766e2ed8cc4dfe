"""Dropping the history and logs that are older than `keep_history`.

What stays is what a load from the cutoff would read: the runs since then, each DAG's latest runs, and the earlier
runs that open trouble and gaps reach back to. So no later window has another answer than it would have had.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from opskit.config import Settings
from opskit.history import History, Window
from opskit.history.frames import isin, left_join, read_rows
from opskit.history.gap_rules import GapRule
from opskit.history.logs import TryKey
from opskit.history.schema import EVENT_TIMES, RUN_KEY, TABLES_WITH_A_PAST
from opskit.history.times import ONE_DAY, now
from opskit.history.window import BEGINNING
from opskit.store import asset_events
from opskit.store.delta import Snapshot, Transaction
from opskit.store.layout import monday_of, task_part
from opskit.store.logs import StoredLogs
from opskit.store.parquet import ACTIVE_UNTIL, PARTITION

DROPPED_BEFORE = "dropped_before"
_WEEK = pd.Timedelta(days=7)
_DATED_BY = EVENT_TIMES | {f"past_{name}": "replaced_at" for name in TABLES_WITH_A_PAST}


class Retention(NamedTuple):
    length: pd.Timedelta
    gap_rules: Sequence[GapRule]

    @classmethod
    def of(cls, settings: Settings) -> Retention | None:
        """Nothing is dropped while the settings have a mistake, which may be in the rule that makes a gap matter."""
        if not settings.keep_history or settings.mistakes:
            return None
        return cls(pd.Timedelta(seconds=settings.keep_history), settings.gap)


def dropped_before(state: Mapping[str, Any]) -> pd.Timestamp:
    """The time before which the store is not whole on purpose, and so neither answers nor asks Airflow."""
    return pd.Timestamp(state.get(DROPPED_BEFORE, BEGINNING)).tz_convert("UTC").as_unit("us")


def drop_old(
    store: Transaction, retention: Retention, read: Callable[[Window, Sequence[GapRule], Snapshot], History]
) -> None:
    """The cutoff is a Monday, so that the work is done once a week and on whole partitions."""
    present = min(now(), pd.Timestamp(store.state["synced_at"]))  # either clock may be ahead
    if not _cutoff(store, retention, present):
        return
    # So may both, as SQLite has only this machine's. What was dropped by that would not come back.
    ends = store.rows("runs", only=["ended_at"]).ended_at.dropna()
    if not (cutoff := _cutoff(store, retention, min([present, *ends.nlargest(1) + ONE_DAY]))):
        return

    # A short window reaches back at least as far as a longer one with the same start, and needs less memory.
    h = read(Window(cutoff, cutoff + _WEEK, latest_runs=True), retention.gap_rules, store)
    needed = h.with_earlier_runs()
    _drop_runs(store, h, needed.runs, cutoff)
    _drop_events(store, store.rows("runs", only=["dag_id", "due_at"]), cutoff)
    _move_coverage(store, h, cutoff)
    state = store.state | {DROPPED_BEFORE: cutoff}
    if held := asset_events.Held.of(state):
        state[asset_events.TABLE] = [max(moment, cutoff) for moment in held]
    store.publish(state, tidies=True)

    tries = needed.attempts.dropna(subset="ended_at")
    logs = StoredLogs(store.delta_store.location)
    logs.drop_before(cutoff, spared=zip(read_rows(tries, TryKey), tries.ended_at, strict=True))
    store.delta_store.remove_empty_folders()


def _cutoff(store: Transaction, retention: Retention, present: pd.Timestamp) -> pd.Timestamp | None:
    """None if the store has nothing more to drop."""
    if retention.length >= present - BEGINNING or not store.state["since"]:
        return None
    [monday] = monday_of(pd.Series([present - retention.length]))
    cutoff = pd.Timestamp(monday, tz="UTC").as_unit("us")
    return cutoff if cutoff > max(dropped_before(store.state), pd.Timestamp(store.state["since"])) else None


def _drop_runs(store: Transaction, h: History, kept_whole: pd.DataFrame, cutoff: pd.Timestamp) -> None:
    """An earlier run that passed keeps its own row, which shows that it is no gap, but not those of its tasks."""
    runs = store.rows("runs", only=[*RUN_KEY, ACTIVE_UNTIL, PARTITION])
    old = runs[(runs.active_until < cutoff) & ~isin(runs, kept_whole, RUN_KEY)]
    for week, of_week in old.groupby(PARTITION):
        for name in ("task_instances", "other_attempts"):
            _drop_rows(store, name, set(task_part(of_week)), of_week)
        unneeded = of_week[~isin(of_week, h.earlier.runs, RUN_KEY)] if h.earlier else of_week
        _drop_rows(store, "runs", {str(week)}, unneeded)


def _drop_rows(store: Transaction, name: str, parts: set[str], runs: pd.DataFrame) -> None:
    rows = store.rows(name, parts)
    if (is_dropped := isin(rows, runs, RUN_KEY)).any():
        store.replace(name, rows[~is_dropped], parts)


def _drop_events(store: Transaction, kept_runs: pd.DataFrame, cutoff: pd.Timestamp) -> None:
    """What happened to a DAG is kept from its oldest run on, as that run's graph or a pause after it may be needed."""
    oldest = kept_runs.groupby("dag_id", as_index=False).due_at.min()
    for name, column in _DATED_BY.items():
        weeks = {file.part for file in store.files(name) if file.part and file.part < f"{cutoff:%Y-%m-%d}"}
        rows = store.rows(name, weeks if name == asset_events.TABLE else None)
        is_dropped = rows[column] < cutoff
        if name != asset_events.TABLE and "dag_id" in rows:
            is_dropped &= rows[column] < left_join(rows, oldest, ["dag_id"], "due_at")
        if is_dropped.any():
            store.replace(name, rows[~is_dropped], weeks or None)


def _move_coverage(store: Transaction, h: History, cutoff: pd.Timestamp) -> None:
    """A run that is absent from before a DAG's new start is not known to have been missed."""
    covered = store.rows("coverage")
    earlier = h.earlier.since if h.earlier else {}
    starts = pd.Series([earlier.get(dag_id, cutoff) for dag_id in covered.dag_id], covered.index, covered.since.dtype)
    starts = starts.clip(upper=cutoff)
    store.replace("coverage", covered.assign(since=covered.since.mask(covered.since < starts, starts)))
