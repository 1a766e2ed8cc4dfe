"""`load`: from any source to a History."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import pandas as pd

from opskit.config import Settings, read_settings
from opskit.errors import InputError
from opskit.history import History, Window
from opskit.history.coverage import DEMO
from opskit.history.schema import RUN_KEY, among
from opskit.history.window import BEGINNING
from opskit.sources import demo, rest
from opskit.sources.progress import Jobs
from opskit.times import Moment, format_moment, now, parse_moment

DEFAULT_DAYS = 7


def load(
    source: str | os.PathLike[str] | None = None,
    *,
    days: float | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    dags: str | Sequence[str] | None = None,
    latest_runs: bool = False,
    progress: bool = True,
) -> History:
    """Reads history from an Airflow's URL or "demo"; by default, from the configured source.

    The window is the `days` before `until` (7, and now, by default), or starts at `since`.
    "demo" with no window gives all of it. `dags` is a name or a glob, or several. With
    `latest_runs`, each DAG also brings its last few runs, however old.
    """
    settings = read_settings()
    address = source_address(source, settings)
    window = _window(days, since, until, dags, latest_runs, settings.timezone)
    if address.lower() == DEMO:
        if source and days is None and since is None:
            window = replace(window, since=BEGINNING)
        history = demo.history(now())
    else:
        with closing(rest.connect(address, settings)) as api, Jobs(progress=progress) as jobs:
            history = rest.RestReader(api, jobs).read(window)
    return _with_real_coverage(replace(history, timezone=settings.timezone).within(window))


def source_address(source: str | os.PathLike[str] | None, settings: Settings) -> str:
    address = str(source or "").strip() or settings.source
    if not address:
        raise InputError(
            'No source is set. Set OPSKIT_SOURCE, or source in opskit.toml, to your Airflow\'s URL or to "demo".'
        )
    if address.lower() != DEMO and not address.lower().startswith(("http://", "https://")):
        shown = address.rpartition("@")[2]
        raise InputError(f'The source {shown!r} is neither "demo" nor a URL that starts with https:// or http://.')
    return address


def _window(
    days: float | None,
    since: Moment | None,
    until: Moment | None,
    dags: str | Sequence[str] | None,
    latest_runs: bool,
    zone: str,
) -> Window:
    if days is not None and since is not None:
        raise InputError("Give days or since, not both.")
    if days is not None and (not isinstance(days, int | float) or not 0 < days <= 36500):
        raise InputError(f"days must be a number above 0 and at most 36500, not {days!r}.")
    end = None if until is None else parse_moment(until, zone)
    if end is not None and end >= now():
        end = None
    last = now() if end is None else end
    start = last - pd.Timedelta(days=days or DEFAULT_DAYS) if since is None else parse_moment(since, zone)
    if start >= last:
        raise InputError(
            f"The window is empty: it starts {format_moment(start, zone)} and ends {format_moment(last, zone)}."
        )
    patterns = dags.split(",") if isinstance(dags, str) else dags or ()
    return Window(start.as_unit("us"), end, tuple(filter(None, map(str.strip, patterns))), latest_runs)


def _with_real_coverage(history: History) -> History:
    """Says so when the source's records begin well after the window does, as they do after `db clean`."""
    runs, slack = history.runs, pd.Timedelta(days=DEFAULT_DAYS)
    first = runs.due_at[among(runs, history.task_instances, RUN_KEY)].min()
    if pd.isna(first):
        first = history.as_of - slack
    if first - history.coverage.since <= slack:
        return history
    note = f"The window holds no task records from before {history.format(first)}, so coverage starts there."
    return replace(history, coverage=replace(history.coverage, since=first).noting(note))
