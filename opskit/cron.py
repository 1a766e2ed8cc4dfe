"""When a cron expression fires, with Airflow's handling of daylight saving."""

from __future__ import annotations

import datetime as dt
from functools import lru_cache

import numpy as np
import pandas as pd
from croniter import CroniterError, croniter

_PRESETS = {"@quarterly": "0 0 1 */3 *"}  # Airflow's own; croniter knows the others
_ONE_DAY = dt.timedelta(days=1)


def _steps(expression: str, start: dt.datetime) -> croniter:
    return croniter(_PRESETS.get(expression, expression), start, ret_type=dt.datetime)


@lru_cache(maxsize=1024)
def is_cron(text: str) -> bool:
    """Whether `text` is a five-field expression or a preset that fires at some time."""
    if len(text.split()) != 5 and not text.startswith("@"):
        return False
    try:
        _steps(text, dt.datetime(2024, 1, 1)).get_next()
    except (CroniterError, ValueError):
        return False
    return True


@lru_cache(maxsize=1024)
def _wall_times(expression: str, first_day: dt.date, last_day: dt.date) -> pd.DatetimeIndex:
    """The wall-clock ticks of those days, and two more on each side."""
    start, end = (dt.datetime.combine(day, dt.time()) for day in (first_day, last_day))
    backward = _steps(expression, start)
    found = [backward.get_prev(), backward.get_prev()][::-1]
    forward = _steps(expression, found[-1])
    while found[-2] <= end:
        found.append(forward.get_next())
    return pd.DatetimeIndex(found).as_unit("us")


def ticks_around(expression: str, zone: str, start: pd.Timestamp, end: pd.Timestamp) -> pd.DatetimeIndex:
    """The UTC ticks from the last one before `start` to the first one after `end`."""
    wall = _wall_times(expression, start.date() - _ONE_DAY, end.date() + 2 * _ONE_DAY)
    first, second = (wall.tz_localize(zone, np.full(len(wall), fold), "NaT") for fold in (True, False))
    if wall.hour.nunique() == 24:
        # Every hour: both passes of a repeated hour fire, and a skipped hour does not.
        ticks = first.append(second).dropna().tz_convert("UTC")
    else:
        # A repeated time fires on its second pass, and a skipped 02:30 fires at 03:30.
        skipped = wall[second.isna()].to_pydatetime()
        moved = pd.to_datetime([time.replace(tzinfo=second.tz).astimezone(dt.UTC) for time in skipped], utc=True)
        ticks = second.dropna().tz_convert("UTC").append(moved.as_unit("us"))
    ticks = ticks.unique().sort_values()
    return ticks[max(ticks.searchsorted(start) - 1, 0) : ticks.searchsorted(end, "right") + 1]
