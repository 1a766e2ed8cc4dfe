"""SLA results up close: landing times against their deadlines, and misses on a calendar."""

from __future__ import annotations

import calendar

import pandas as pd
import plotly.graph_objects as go

from opskit.analysis.slas.judge import SlaResult
from opskit.history import History
from opskit.history.frames import read_rows
from opskit.plots import style
from opskit.plots.clock import Clock
from opskit.wording.reasons import sla_reason
from opskit.wording.reviews import tally

_SIZES = {"met": 7, "as_it_was": 13}
# By a day's worst result.
_DAYS = {
    "met": ("all met", "circle", 7),
    "unknown": ("not all known", "diamond-open", 11),
    "missed": ("deadlines missed", "square", 23),
}


def plot_landings(h: History, results: pd.DataFrame, title: str, real: pd.DataFrame | None = None) -> go.Figure:
    """For one SLA's rows, how long before or after each deadline it landed. The rest are along the top.

    Where the rows are a what-if's, the `real` ones are drawn as rings.
    """
    rows, real = _passed(results), _passed(results.head(0) if real is None else real)
    if rows.empty:
        return style.message_figure(h, title, "No deadline of this SLA has passed in the window.")
    margin = pd.concat([part.reached_at - part.deadline for part in (rows, real)])
    unit, words = style.unit_for(margin.abs().max())
    top = max(pd.Series([margin.max() / unit, margin.abs().max() / unit / 4, 1]).max() * 1.3, 0)
    rows, real = (part.assign(y=((part.reached_at - part.deadline) / unit).fillna(top)) for part in (rows, real))
    figure = style.new_figure(h, title, tally(results))
    clock = Clock(figure, h.timezone, rows.deadline.min(), rows.deadline.max())
    for status, group in [("as_it_was", real), *rows.groupby("status")]:
        if len(group):
            hovers = [_hover(h, status, row) for row in read_rows(group, SlaResult)]
            size, picks = _SIZES.get(status, 11), list(map(str, group.deadline))
            style.add_marks(figure, status, clock.place(group.deadline), group.y.tolist(), hovers, size, picks)
    rule = {"line_width": 1, "annotation_position": "top left"}
    figure.add_hline(y=0, line_color=style.INK, line_dash="dash", annotation_text="deadline", **rule)
    if margin.isna().any():
        figure.add_hline(y=top, line_color=style.GRID, layer="below", annotation_text="no landing on record", **rule)
    return figure.update_yaxes(title_text=f"{words} after the deadline", visible=bool(margin.notna().any()))


def _hover(h: History, status: str, row: SlaResult) -> str:
    return style.hover(f"deadline {h.format(row.deadline)}: {style.look(status).label}", sla_reason(h, row))


def _passed(results: pd.DataFrame) -> pd.DataFrame:
    return results[results.deadline.notna() & (results.status != "pending")]


def plot_misses_by_day(h: History, results: pd.DataFrame) -> go.Figure:
    """A column for each week and a row for each weekday, with the number of deadlines missed."""
    title, passed = "Misses by day", results[results.status.isin(_DAYS) & results.deadline.notna()]
    if passed.empty:
        return style.message_figure(h, title, "No deadline has been met or missed in the window.")
    day = passed.deadline.dt.tz_convert(h.timezone).dt.tz_localize(None).dt.normalize()
    days = dict(list(passed.groupby(day)))
    worst = {date: max(rows.status.unique(), key=list(_DAYS).index) for date, rows in days.items()}
    weeks = pd.period_range(day.min(), day.max(), freq="W").start_time
    figure = style.new_figure(h, title, f"days in {h.timezone}", plot_height=200)
    for status, (name, symbol, size) in _DAYS.items():
        if shown := {date: rows for date, rows in days.items() if worst[date] == status}:
            figure.add_scatter(
                x=[(date - weeks[0]).days // 7 for date in shown],
                y=[date.day_of_week for date in shown],
                mode="markers+text",
                name=name,
                marker={"color": style.look(status).colour, "symbol": symbol, "size": size},
                text=[str((rows.status == "missed").sum() or "") for rows in shown.values()],
                textfont={"color": "white", "weight": 600},
                hovertext=[f"{date:%a %d %b}: {tally(rows)}" for date, rows in shown.items()],
                hoverinfo="text",
            )
    style.name_rows(figure, list(calendar.day_abbr))
    step = -(-len(weeks) // 12)
    return figure.update_xaxes(
        tickvals=list(range(len(weeks)))[::step],
        ticktext=[f"{monday.day} {monday:%b}" for monday in weeks[::step]],
        range=[-0.6, max(len(weeks), 8) - 0.4],
        title_text="Week from Monday",
        showgrid=False,
    )
