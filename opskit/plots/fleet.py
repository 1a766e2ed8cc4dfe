"""Every DAG's runs on one time axis."""

from __future__ import annotations

from collections.abc import Collection

import pandas as pd
import plotly.graph_objects as go

from opskit.analysis.facts.runs import run_table
from opskit.analysis.teams import named_dags
from opskit.history import History, require_history
from opskit.history.frames import of_dags
from opskit.history.times import Moment, parse_moment
from opskit.plots import style
from opskit.plots.bars import add_bars, plot_height
from opskit.plots.clock import Clock
from opskit.support.text import count

ROW_HEIGHT = 20


def plot_fleet(
    h: History, dags: Collection[str] | None = None, *, since: Moment | None = None, until: Moment | None = None
) -> go.Figure:
    """A row for each DAG, with a bar for each run.

    Args:
        h: A History, from `opskit.load`.
        dags: A DAG's id, or a list of them. By default, all.
        since: Where the chart begins. By default, where the History does.
        until: Where it ends. By default, where the History does.

    Example:
        opskit.plot_fleet(h, since=h.as_of - pd.Timedelta(days=1))
    """
    require_history(h)
    start = h.coverage.since if since is None else parse_moment(since, h.timezone, h.as_of)
    end = h.as_of if until is None else parse_moment(until, h.timezone, h.as_of)
    runs = of_dags(run_table(h), named_dags(h, dags))
    is_open = runs.is_open
    began = runs.started_at.fillna(runs.due_at).fillna(h.as_of)
    bars = runs.assign(start=began, end=runs.ended_at.mask(is_open, h.as_of).fillna(began), is_open=is_open)
    bars = bars[(bars.end >= start) & (bars.start <= end)]
    if bars.empty:
        return style.message_figure(h, "Runs", "No run was active in this window.")
    names = list(bars.groupby("dag_id").start.min().sort_values(kind="stable").index)
    ids = bars.dag_id.astype(str)
    bars = bars.assign(row=pd.Index(names).get_indexer(ids), kind=bars.outcome.astype(str), name=ids)
    bars = bars.assign(about=bars.run_id, pick=bars.run_id, label="", try_number=0)
    detail = f"{count(len(bars), 'run')} of {count(len(names), 'DAG')}"
    figure = style.new_figure(h, "Runs", detail, plot_height=plot_height(len(names), ROW_HEIGHT))
    add_bars(figure, h, Clock(figure, h.timezone, start, end), bars)
    style.name_rows(figure, names)
    return figure
