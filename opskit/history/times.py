"""Times, lengths of time and zones: as people type them, and as they read them."""

from __future__ import annotations

import datetime as dt
import re
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import pandas as pd

from opskit.support.errors import InputError, suggestion
from opskit.support.text import format_seconds

Moment = str | dt.date | dt.datetime
Length = str | dt.timedelta
ONE_DAY = pd.Timedelta(days=1)

_UNIT_SECONDS = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w wk week weeks",
    }.items()
    for name in names.split()
}
_AMOUNT = re.compile(r"(\d+(?:\.\d+)?|\.\d+)\s*([a-z]+)(?:[\s,]|and)*")
_WHOLE_DATE = r"(\d{4}([-/.]\d\d?[-/.]\d\d?|\d{4})|(\d\d? [A-Za-z]{3,}|[A-Za-z]{3,} \d\d?),? \d{4})(?!\d)"
_PRINTED = re.compile(
    r"(\d\d? [A-Za-z]{3,})( \d{4})?(?: (\d\d?:\d\d(?::\d\d)?)(?: ([A-Z][A-Za-z]{2,4}|[+-]\d{2,4}))?)?"
)
_LONGEST = dt.timedelta(days=36500)


def parse_length(value: Length) -> pd.Timedelta:
    """A positive length of time, from a timedelta or text such as "90 min", "1h30m" or "01:30:00"."""
    text = str(value).strip().lower()
    amounts = _AMOUNT.findall(text)
    if isinstance(value, dt.timedelta):
        seconds = value.total_seconds()
    elif clock := re.fullmatch(r"(\d+):([0-5]\d):([0-5]\d)", text):
        seconds = int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3])
    elif amounts and not _AMOUNT.sub("", text) and all(unit in _UNIT_SECONDS for _, unit in amounts):
        seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in amounts)
    else:
        raise InputError(f'{value!r} is not a length of time with units, such as "45 min" or "1h30m".')
    if not 0 < seconds <= _LONGEST.total_seconds():
        raise InputError(f"{value!r} must be longer than zero and at most 100 years.")
    return pd.Timedelta(dt.timedelta(seconds=seconds))


def parse_moment(value: Moment, zone: str, present: pd.Timestamp | None = None) -> pd.Timestamp:
    """A UTC time. One given without an offset is read in `zone`.

    Given a `present`, a missing year is the nearest, and a bare time of day is the latest such.
    """
    text = str(value).strip()
    if present and re.fullmatch(r"\d\d?:\d\d(:\d\d)?", text):
        today = present.tz_convert(zone).date()
        latest = parse_moment(f"{today} {text}", zone)
        return latest if latest <= present else parse_moment(f"{today - dt.timedelta(1)} {text}", zone)
    if (printed := _PRINTED.fullmatch(text)) and (printed[2] or present):
        text = _with_year_and_offset(printed, zone, present)
    unreadable = InputError(f'{value!r} is not a date or time, year first, such as "2026-01-15 06:10".')
    # The year comes first unless the month is in words: 01/02/2026 is January to some and February to others.
    if not re.match(_WHOLE_DATE, text):
        raise unreadable
    try:
        # The parser would read "UTC+9" the POSIX way, as nine hours behind.
        moment = pd.Timestamp(re.sub(r"\s*(UTC|GMT)(?=[+-])", "", text))
    except ValueError:
        raise unreadable from None
    if moment.tzinfo is None:
        is_date = moment == moment.normalize()
        try:
            moment = moment.tz_localize(zone, True, "shift_forward") if is_date else moment.tz_localize(zone)
        except ValueError:
            raise InputError(
                f"{value!r} is skipped or repeated by daylight saving in {zone}. Add its UTC offset."
            ) from None
    return moment.tz_convert("UTC").as_unit("us")


def _with_year_and_offset(printed: re.Match[str], zone: str, present: pd.Timestamp | None) -> str:
    """What `format_moment` wrote, in full. A zone's short name means something only within that zone."""
    day, year, clock, short_name = printed.groups("")
    years = [year] if year or not present else [present.year + step for step in (-1, 0, 1)]
    walls = pd.to_datetime([f"{day} {one} {clock}" for one in years], format="mixed", errors="coerce").dropna()
    if walls.empty:
        return ""
    wall = min(walls, key=lambda one: abs(one - present.tz_convert(None))) if present else walls[0]
    folds = (wall.to_pydatetime().replace(tzinfo=ZoneInfo(zone), fold=fold) for fold in (0, 1))
    if own := next((local for local in folds if local.tzname() == short_name), None):
        return str(own)
    return f"{wall} {short_name}".strip()


@cache
def _zones_by_lower_case() -> dict[str, str]:
    return {zone.lower(): zone for zone in available_timezones()}


def parse_zone(value: object) -> str:
    """The IANA name of a time zone, however it is capitalised."""
    zones = _zones_by_lower_case()
    name = str(value).strip().replace(" ", "_").lower()
    if name in zones:
        return zones[name]
    cities = [zone for lower, zone in sorted(zones.items()) if lower.endswith(f"/{name}")]
    hint = f" Did you mean {cities[0]!r}?" if cities else suggestion(name, zones.values())
    raise InputError(f'{value!r} is not a time zone name such as "UTC" or "Europe/Berlin".{hint}')


def now() -> pd.Timestamp:
    return pd.Timestamp.now("UTC").as_unit("us")


def format_length(length: dt.timedelta | None) -> str:
    """Without its sign; empty for a missing value."""
    return "" if length is None or pd.isna(length) else format_seconds(abs(length.total_seconds()))


def format_moment(moment: pd.Timestamp, zone: str, *, seconds: bool = False, year: bool = False) -> str:
    """As in "3 Nov 01:50 CDT"; empty for a missing value."""
    if pd.isna(moment):
        return ""
    local = moment.tz_convert(zone)
    return f"{local.day} " + str(local.strftime(f"%b{' %Y' * year} %H:%M{':%S' * seconds} %Z"))
