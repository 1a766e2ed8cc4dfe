"""When a cron expression fires, with Airflow's handling of daylight saving."""

from __future__ import annotations

import datetime as dt
import itertools
import re
from functools import lru_cache

import numpy as np
import pandas as pd
from croniter import CroniterError, croniter

from opskit.history.instants import instant, instants, moments

_PRESETS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@quarterly": "0 0 1 */3 *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_ONE_DAY = dt.timedelta(days=1)


def _steps(expression: str, start: dt.datetime) -> croniter:
    return croniter(_PRESETS.get(expression, expression), start, ret_type=dt.datetime)


@lru_cache(maxsize=1024)
def is_cron(text: str) -> bool:
    """Whether `text` is a five-field expression or a preset that fires at some time."""
    if len(text.split()) != 5 and text not in _PRESETS:
        return False
    try:
        _steps(text, dt.datetime(2024, 1, 1)).get_next()
    except (CroniterError, ValueError):
        return False
    return True


@lru_cache(maxsize=4096)
def _times_of_day(minute: str, hour: str) -> np.ndarray:
    midnight = dt.datetime(2024, 1, 1)
    every_day = _steps(f"{minute} {hour} * * *", midnight - dt.timedelta(seconds=1))
    times = itertools.takewhile(lambda tick: tick < midnight + _ONE_DAY, iter(every_day.get_next, None))
    return np.array([time - midnight for time in times], "m8[us]")


@lru_cache(maxsize=256)
def _days(calendar: str, first_day: dt.date, last_day: dt.date) -> np.ndarray:
    """Those of these days that have ticks, and two more on each side."""
    start, end = (dt.datetime.combine(day, dt.time()) for day in (first_day, last_day))
    backward = _steps(f"0 0 {calendar}", start)
    days = [backward.get_prev(), backward.get_prev()][::-1]
    forward = _steps(f"0 0 {calendar}", days[-1])
    while days[-2] <= end:
        days.append(forward.get_next())
    return np.array(days, "M8[us]")


@lru_cache(maxsize=1024)
def _ticks_of_days(expression: str, zone: str, first_day: dt.date, last_day: dt.date) -> np.ndarray:
    # croniter is slow by the tick, so it finds the days and one day's times, and the rest is arithmetic.
    minute, hour, calendar = _PRESETS.get(expression, expression).split(maxsplit=2)
    times = (_days(calendar, first_day, last_day)[:, None] + _times_of_day(minute, hour)).ravel()
    if zone == "UTC":
        return np.asarray(times)
    wall = pd.DatetimeIndex(times)
    first, second = (wall.tz_localize(zone, np.full(len(wall), fold), "NaT") for fold in (True, False))
    if wall.hour.nunique() == 24:
        # Every hour: both passes of a repeated hour fire, and a skipped hour does not.
        return np.union1d(instants(first.dropna()), instants(second.dropna()))
    # A repeated time fires on its second pass, and a skipped 02:30 fires at 03:30.
    skipped = wall[second.isna()].to_pydatetime()
    moved = pd.to_datetime([time.replace(tzinfo=second.tz).astimezone(dt.UTC) for time in skipped], utc=True)
    return np.union1d(instants(second.dropna()), instants(moved))


def tick_instants(expression: str, zone: str, start: np.datetime64, end: np.datetime64) -> np.ndarray:
    """The UTC ticks from the last one before `start` to the first one after `end`."""
    first_day, last_day = (time.astype("M8[D]").item() for time in (start, end))
    ticks = _ticks_of_days(expression, zone, first_day - _ONE_DAY, last_day + 2 * _ONE_DAY)
    return ticks[max(ticks.searchsorted(start) - 1, 0) : ticks.searchsorted(end, "right") + 1]


def ticks_around(expression: str, zone: str, start: pd.Timestamp, end: pd.Timestamp) -> pd.DatetimeIndex:
    return moments(tick_instants(expression, zone, instant(start), instant(end)))


def ticks_a_day(expression: str) -> int:
    """On a day that has any."""
    return len(_times_of_day(*_PRESETS.get(expression, expression).split()[:2]))


def moved_by(expression: str, length: pd.Timedelta) -> str | None:
    """The expression that fires that much later, if there is one."""
    minute, hour, calendar = _PRESETS.get(expression, expression).split(maxsplit=2)
    times = pd.to_timedelta(_times_of_day(minute, hour)) + length
    parts = times.components
    minutes, hours = sorted(set(parts.minutes)), sorted(set(parts.hours))
    if len(minutes) * len(hours) != len(times) or parts.seconds.any():
        return None
    if parts.days.any() and calendar.split() != ["*"] * 3:  # of other days, only those of the week can be moved
        if calendar.split()[:2] != ["*"] * 2 or parts.days.nunique() > 1 or re.search("[#lL]", calendar):
            return None
        weekdays = {(int(day) + parts.days[0]) % 7 for day in croniter.expand(f"0 0 {calendar}")[0][4] if day != "*"}
        calendar = f"* * {','.join(map(str, sorted(weekdays))) or '*'}"
    return f"{','.join(map(str, minutes))} {'*' if len(hours) == 24 else ','.join(map(str, hours))} {calendar}"
