"""Where the capacity goes: `usage` by team or task, and `concurrency` over time."""

from __future__ import annotations

import re
from collections.abc import Sequence
from math import isfinite
from numbers import Real

import numpy as np
import pandas as pd

from opskit.analysis.capacity.usage import GROUPINGS, HOUR, NOBODY, slot_spans, usage_by
from opskit.analysis.facts import Facts
from opskit.answers.troubles import evidence_of
from opskit.history import History
from opskit.history.instants import micros, moments
from opskit.history.times import ONE_DAY, Length, parse_length
from opskit.support.errors import InputError, suggestion

_ALIASES = {"team": "owner", "dag": "dag_id", "task": "task_id", "tags": "tag"}
_PERIODS = {"hour": "h", "h": "h", "day": "D", "d": "D", "week": "W-MON", "w": "W-MON", "month": "MS", "ms": "MS"}
_MOST_PERIODS = 10_000


def usage(
    h: History, by: str | Sequence[str] | None = "owner", every: Length | None = None, *, price: float | None = None
) -> pd.DataFrame:
    """Who used the slots, most first: `slot_hours`, the shares lost to failed tries and sensors, waiting and the peak.

    Args:
        h: A History, from `opskit.load`.
        by: "owner", "tag", "dag_id", "task_id", "pool" or "queue", a list of them, or None for the whole fleet.
        every: "day", "week", "month" or a length such as "6h", for a row for each `period`.
        price: That of a slot-hour. It adds a `cost`.

    Example:
        opskit.usage(h, by=["owner", "pool"], every="week", price=0.05)
    """
    facts = evidence_of(h)
    return usage_table(facts, h.coverage.since, _groupings(by), every, _price(price))


def usage_table(
    facts: Facts, since: pd.Timestamp, by: list[str], every: Length | None = None, price: float | None = None
) -> pd.DataFrame:
    """`usage` from `since` on."""
    h = facts.h
    starts = _period_starts(h, since, every) if every is not None else np.array([micros(since)])
    edges = np.append(np.maximum(starts, micros(since)), micros(h.as_of))
    spans = slot_spans(facts, edges)
    sums = usage_by(facts, spans, by)
    of_period = ((spans.until - spans.since) * spans.slots).groupby(spans.period).sum() / HOUR
    table = sums[by].astype(object).fillna(NOBODY).astype(str)
    if every is not None:
        table["period"] = moments(starts[sums.period]).tz_convert(h.timezone)
    table = table.assign(
        slot_hours=sums.slot_hours,
        share=(sums.slot_hours / sums.period.map(of_period)).fillna(0),
        failed_share=sums.failed / sums.slot_hours,
        sensor_share=sums.sensing / sums.slot_hours,
        waiting_hours=sums.waiting_hours,
        waiting_caused_hours=sums.waiting_caused_hours,
        peak_slots=sums.peak_slots,
    )
    if price is not None:
        table["cost"] = table.slot_hours * price
    return table.take(np.lexsort((-table.slot_hours, sums.period))).reset_index(drop=True)


def _groupings(by: object) -> list[str]:
    names = by if isinstance(by, list | tuple) else [] if by is None else [by]
    found = []
    for name in names:
        column = _ALIASES.get(text := str(name).strip().lower(), text)
        if column not in GROUPINGS:
            known = ", ".join(map(repr, GROUPINGS))
            raise InputError(f"by must be None, or one or more of {known}; not {name!r}.{suggestion(text, GROUPINGS)}")
        # Tasks of different DAGs may have one name.
        found += ["dag_id", column] if column == "task_id" else [column]
    return list(dict.fromkeys(found))


def _price(price: object) -> float | None:
    if price is None:
        return None
    if not isinstance(price, Real) or isinstance(price, bool) or not (isfinite(price) and float(price) >= 0):
        raise InputError(f"price must be a number, the cost of one slot for an hour, not {price!r}.")
    return float(price)


def _period_starts(h: History, since: pd.Timestamp, every: Length) -> np.ndarray:
    """The start of each period that the History touches. Days, weeks and months begin at midnight in its zone."""
    midnight = since.tz_convert(h.timezone).tz_localize(None).normalize()
    if re.fullmatch(r"\d+ ?M", str(every).strip()):
        raise InputError(f'every={every!r} could be months or minutes. Write "month", or a length such as "30 min".')
    step = _PERIODS.get(str(every).strip().lower())
    if step in (None, "h"):
        try:
            step = parse_length("1h" if step else every)
        except InputError:
            raise InputError(
                f'every must be "hour", "day", "week", "month" or a length such as "6h", not {every!r}.'
            ) from None
        if (h.as_of - since) / step > _MOST_PERIODS:
            raise InputError(f"every={every!r} makes over {_MOST_PERIODS:,} periods. Choose a longer one.")
    is_whole_days = isinstance(step, str) or not step % ONE_DAY
    first = pd.tseries.frequencies.to_offset(step).rollback(midnight)
    if is_whole_days:
        days = pd.date_range(first, h.as_of.tz_localize(None) + ONE_DAY, freq=step)
        starts = days.tz_localize(h.timezone, ambiguous=np.ones(len(days), bool), nonexistent="shift_forward")
    else:
        starts = pd.date_range(
            first.tz_localize(h.timezone, True, "shift_forward").tz_convert("UTC"), h.as_of, freq=step
        )
    times = starts[starts < h.as_of].as_unit("us").asi8
    return np.asarray(times[max(times.searchsorted(micros(since), "right") - 1, 0) :])


def concurrency(h: History, by: str = "pool") -> pd.DataFrame:
    """How many slots were in use over time, beside the `limit`.

    Each row gives the number `in_use` from its moment `at` until the next row's.

    Args:
        h: A History, from `opskit.load`.
        by: "pool" for the slots of each pool, or "dag_id" for the tasks of each DAG.

    Example:
        opskit.concurrency(h).groupby("pool").in_use.max()
    """
    if by not in ("pool", "dag_id"):
        raise InputError(f'by must be "pool" or "dag_id", not {by!r}.')
    return Facts(h).limits.load_over_time("pool" if by == "pool" else "dag_limit")
