"""Runs that went wrong, day by day."""

from __future__ import annotations

from collections.abc import Collection

import pandas as pd
import plotly.graph_objects as go

from opskit.analysis.facts.runs import TALLIES, ended_runs, run_table
from opskit.analysis.teams import named_dags
from opskit.history import History, require_history
from opskit.history.times import ONE_DAY
from opskit.plots import style

_MOST_NAMED_DAYS = 5
_LEAST_DAYS_WIDE = 7


def plot_trend(h: History, dags: Collection[str] | None = None) -> go.Figure:
    """How many runs failed on each day, beside how many ended. A green run with a failed task counts as failed.

    Args:
        h: A History, from `opskit.load`.
        dags: A DAG's id, or a list of them. By default, all.

    Example:
        opskit.plot_trend(h)
    """
    require_history(h)
    title = "Failed runs by day"
    runs = ended_runs(run_table(h), h.coverage.since, named_dags(h, dags))
    if runs.empty:
        return style.message_figure(h, title, "No run ended in the window.")
    day = runs.ended_at.dt.tz_convert(h.timezone).dt.date
    days = pd.date_range(*(time.tz_convert(h.timezone).date() for time in (h.coverage.since, h.as_of))).date
    totals, bad = day.value_counts().reindex(days, fill_value=0), runs.outcome != "success"
    figure = style.new_figure(h, title, f"{bad.sum():,} of {len(runs):,} runs", plot_height=170)
    for state in (
        state for state in TALLIES if state != "success" and (state != "mended" or state in set(runs.outcome))
    ):
        look, counts = style.look(state), day[runs.outcome == state].value_counts().reindex(days, fill_value=0)
        figure.add_bar(
            name=look.label,
            x=list(days),
            y=counts.tolist(),
            marker=look.bar,
            hovertext=[
                f"{date:%d %b}: {n:,} of {total:,} runs" for date, n, total in zip(days, counts, totals, strict=True)
            ],
            hoverinfo="text+name",
        )
    highest = int(day[bad].value_counts().max()) if bad.any() else 0
    figure.update_xaxes(
        type="date",
        title={"text": f"Day in {h.timezone}", "standoff": 6},
        showgrid=False,
        tickformat="%-d %b",
    )
    if len(days) <= _MOST_NAMED_DAYS:  # else the axis would mark hours
        figure.update_xaxes(tickvals=list(days), ticktext=[f"{date.day} {date:%b}" for date in days])
    if len(days) < _LEAST_DAYS_WIDE:  # else one day's bar would fill the chart
        last = pd.Timestamp(days[-1]) + ONE_DAY / 2
        figure.update_xaxes(range=[last - _LEAST_DAYS_WIDE * ONE_DAY, last])
        figure.update_traces(width=0.8 * ONE_DAY / pd.Timedelta(milliseconds=1))
    figure.update_yaxes(title="Runs", range=[0, max(highest, 4) * 1.08], tickformat="d")
    return figure.update_layout(barmode="stack", legend_traceorder="normal")
