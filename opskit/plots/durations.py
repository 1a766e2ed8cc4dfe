"""How long a DAG's tasks take, run after run."""

from __future__ import annotations

import plotly.graph_objects as go

from opskit.analysis.facts import Facts
from opskit.analysis.trends.durations import Slowdown, durations, slowdowns
from opskit.history import History, require_history
from opskit.history.frames import read_rows
from opskit.history.times import format_length
from opskit.plots import style
from opskit.plots.clock import Clock


def plot_durations(h: History, dag_id: str) -> go.Figure:
    """A line for each of a DAG's slowed or longest tasks, with a mark where a lasting slowdown began.

    Args:
        h: A History, from `opskit.load`.
        dag_id: The DAG.

    Example:
        opskit.plot_durations(h, "orders_etl")
    """
    require_history(h)
    title, own = f"{dag_id}: task durations", h.only(dag_id)
    rows = (every := durations(Facts(own)))[~every.is_open]
    if rows.empty:
        return style.message_figure(h, title, "No task of this DAG has succeeded in the window.")
    slowed = read_rows(slowdowns(own, rows), Slowdown)
    longest = rows.groupby("task_id").duration.median().sort_values(ascending=False).index
    tasks = list(dict.fromkeys([*(row.task_id for row in slowed), *longest]))[: len(style.SERIES)]
    figure = style.new_figure(h, title, f"{len(tasks)} of {len(longest):,} tasks", plot_height=280)
    clock = Clock(figure, h.timezone, rows.due_at.min(), rows.due_at.max())
    unit, words = style.unit_for(rows.duration.max())
    for task_id, (colour, symbol) in zip(tasks, style.SERIES, strict=False):
        series = rows[rows.task_id == task_id]
        figure.add_scatter(
            x=clock.place(series.due_at),
            y=(series.duration / unit).tolist(),
            name=style.label(task_id),
            mode="lines+markers",
            line={"color": colour, "width": 1.5},
            marker={"symbol": symbol, "size": 7, "maxdisplayed": 60},
            hovertext=[
                style.hover(task_id, h.format(due_at), format_length(duration))
                for due_at, duration in zip(series.due_at, series.duration, strict=True)
            ],
            hoverinfo="text",
        )
    for row in slowed[: len(style.SERIES)]:
        words_of_it = f"{style.label(row.task_id)} slower from {h.format(row.since)}"
        figure.add_annotation(
            x=clock.place_one(row.since), y=row.now / unit, text=words_of_it, xanchor="right", ax=-40, ay=0
        )
    return figure.update_yaxes(title_text=words, rangemode="tozero")
