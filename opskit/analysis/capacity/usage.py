"""Slot time and waiting, added up by team, DAG, task, pool or queue. Times are microseconds."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from opskit.analysis.facts import Facts
from opskit.analysis.facts.phases import LIMITS, STARTED_PHASES
from opskit.history.frames import get_indexer, left_join
from opskit.history.instants import SECOND
from opskit.history.schema import TASK_KEY

GROUPINGS = ("owner", "tag", "dag_id", "task_id", "pool", "queue")
NOBODY = "(none)"
HOUR = 3600 * SECOND
# The waits that more slots or workers would have shortened.
_FOR_CAPACITY = (*LIMITS, "worker")


def slot_spans(facts: Facts, edges: np.ndarray) -> pd.DataFrame:
    """The spans in which a task held slots or `is_waiting` for room, cut into each `period` between `edges`."""
    timeline = facts.spans.of(facts.runs)
    spans = timeline.spans
    is_waiting = spans.reason.isin(_FOR_CAPACITY) & spans.task_id.notna()
    is_wanted = ((spans.slots > 0) | is_waiting) & (spans.until > np.maximum(spans.since, edges[0]))
    spans = spans[is_wanted & (spans.since < edges[-1])]
    rows = spans[[*TASK_KEY, "pool", "slots"]].assign(
        queue=timeline.table.tries.queue.array.take(spans.of_try.to_numpy()),
        is_waiting=is_waiting.loc[spans.index],
        waits_for_pool=spans.reason == "pool",
        has_failed=spans.state == "failed",
        is_sensing=spans.phase.isin(set(STARTED_PHASES) - {"running"}),
    )
    since = np.maximum(spans.since.to_numpy(), edges[0])
    until = np.minimum(spans.until.to_numpy(), edges[-1])
    first = edges.searchsorted(since, "right") - 1
    pieces = edges.searchsorted(until) - first
    whole = np.repeat(np.arange(len(rows)), pieces)
    period = first[whole] + np.arange(len(whole)) - (np.cumsum(pieces) - pieces)[whole]
    rows = rows.take(whole).reset_index(drop=True)
    return rows.assign(
        period=period, since=np.maximum(since[whole], edges[period]), until=np.minimum(until[whole], edges[period + 1])
    )


def usage_by(facts: Facts, spans: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """One row for each group and `period` of the `slot_spans` that had any."""
    rows = _with_teams(facts, spans.assign(span=spans.index), by)
    key = [*by, "period"]
    group = rows.groupby(key, dropna=False).ngroup().to_numpy()
    hours = (rows.until - rows.since) / HOUR
    slot_hours = hours * rows.slots
    # A pool or a queue holds up only itself, so there the others are other DAGs.
    teams = [name for name in by if name not in ("pool", "queue")] or ["dag_id"]
    sums = rows[key].assign(
        slot_hours=slot_hours,
        failed=slot_hours * rows.has_failed,
        sensing=slot_hours * rows.is_sensing,
        waiting_hours=hours * rows.is_waiting,
        waiting_caused_hours=_waiting_caused(spans, rows, teams) / HOUR,
    )
    table = sums.groupby(key, dropna=False, as_index=False).sum()
    steps = _steps(group, rows.since.to_numpy(), rows.until.to_numpy(), slots=rows.slots.to_numpy())
    return table.assign(peak_slots=steps.slots.groupby(steps.key).max().to_numpy())


def _with_teams(facts: Facts, rows: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """Several owners are one group, so that their hours add up. A DAG counts under each of its tags."""
    if "owner" in by:
        tasks = rows[TASK_KEY].drop_duplicates()
        owners = [", ".join(facts.fleet.owners(*task)) or NOBODY for task in tasks.itertuples(index=False)]
        rows = rows.assign(owner=pd.Categorical(owners).take(get_indexer(rows, tasks, TASK_KEY)))
    if "tag" in by:
        pairs = [(dag.dag_id, tag) for dag in facts.fleet.dags.values() for tag in dag.tags or ()]
        tags = pd.DataFrame(pairs, columns=["dag_id", "tag"]).astype({"dag_id": rows.dag_id.dtype})
        rows = rows.merge(tags, on="dag_id", how="left").fillna({"tag": NOBODY})
    return rows


def _steps(key: np.ndarray, since: np.ndarray, until: np.ndarray, **weights: np.ndarray) -> pd.DataFrame:
    """For each key, the sum of each weight from every moment `at` which it changes. Ends come before starts."""
    keys = np.tile(key, 2)
    times = np.concatenate([until, since])
    order = np.lexsort((times, keys))
    sums = {name: np.concatenate([-own.astype(int), own.astype(int)])[order].cumsum() for name, own in weights.items()}
    return pd.DataFrame({"key": keys[order], "at": times[order], **sums})


def _waiting_caused(spans: pd.DataFrame, rows: pd.DataFrame, teams: list[str]) -> np.ndarray:
    """For each of `rows`, its part of what other teams waited for its pool, by its share of the slots then held."""
    caused = np.zeros(len(rows))
    for pool in spans.pool[spans.waits_for_pool].unique():
        is_in_pool = (rows.pool == pool).to_numpy()
        own = rows[is_in_pool]
        load = _steps_of(spans[spans.pool == pool], None)
        # How long one slot has been the whole of the pool's load, up to each moment.
        share_of_time = np.cumsum(np.append(0, np.diff(load["at"]) / np.maximum(load.slots[:-1], 1)))
        team = own.groupby(teams, dropna=False).ngroup().to_numpy()
        by_all = _integral(load, share_of_time, np.zeros(len(own), int), own)
        of_teams = _steps_of(own, team)
        by_own_team = _integral(of_teams, share_of_time[load["at"].searchsorted(of_teams["at"])], team, own)
        caused[is_in_pool] = own.slots * (by_all - by_own_team).clip(0)
    return caused


def _steps_of(spans: pd.DataFrame, key: np.ndarray | None) -> pd.DataFrame:
    weights = {"slots": spans.slots.to_numpy(), "waiting": spans.waits_for_pool.to_numpy()}
    keys = np.zeros(len(spans), int) if key is None else key
    return _steps(keys, spans.since.to_numpy(), spans.until.to_numpy(), **weights)


def _integral(steps: pd.DataFrame, clock: np.ndarray, key: np.ndarray, spans: pd.DataFrame) -> np.ndarray:
    """Over each span, the sum of how many of its key were `waiting`, times the advance of `clock` at the steps."""
    steps = steps.assign(total=np.cumsum(np.append(0, steps.waiting[:-1] * np.diff(clock))))
    ends = (pd.DataFrame({"key": key, "at": spans[name].to_numpy()}) for name in ("since", "until"))
    start, end = (left_join(moments, steps, ["key", "at"], "total").to_numpy() for moments in ends)
    return np.asarray(end - start)


def load_by_hour(spans: pd.DataFrame) -> pd.DataFrame:
    """Of `slot_spans` cut at each hour: for each pool and `period`, the `mean` and the `peak` of the slots in use."""
    key = ["pool", "period"]
    group = spans.groupby(key, dropna=False).ngroup().to_numpy()
    steps = _steps(group, spans.since.to_numpy(), spans.until.to_numpy(), slots=spans.slots.to_numpy())
    hours = (spans.until - spans.since) / HOUR
    sums = spans[key].assign(mean=hours * spans.slots, waiting=hours * spans.waits_for_pool)
    table = sums.groupby(key, dropna=False, as_index=False).sum()
    return table.assign(peak=steps.slots.groupby(steps.key).max().to_numpy())
