"""Runs that went wrong, day by day."""

from __future__ import annotations

import pandas as pd
import plotly.graph_objects as go

from opskit.analysis.fleet import with_outcomes
from opskit.history import History
from opskit.plots import style


def plot_trend(h: History) -> go.Figure:
    """How many runs failed, or hid a failure, on each day, beside how many ended."""
    title = "Failed runs by day"
    runs = h.runs[h.runs.ended_at >= h.coverage.since]
    if runs.empty:
        return style.message_figure(h, title, "No run ended in the window.")
    day = runs.ended_at.dt.tz_convert(h.timezone).dt.date
    days = pd.date_range(*(time.tz_convert(h.timezone).date() for time in (h.coverage.since, h.as_of))).date
    outcome = with_outcomes(h, runs).outcome
    outcomes = {state: outcome == state for state in ("failed", "hidden_failure")}
    totals = day.value_counts().reindex(days, fill_value=0)
    bad = outcomes["failed"] | outcomes["hidden_failure"]
    figure = style.new_figure(h, title, f"{bad.sum():,} of {len(runs):,} runs", plot_height=170)
    for state, chosen in outcomes.items():
        look, counts = style.look(state), day[chosen].value_counts().reindex(days, fill_value=0)
        figure.add_bar(
            name=look.label,
            x=list(days),
            y=counts.tolist(),
            marker={
                "color": look.colour,
                "pattern": {
                    "shape": "" if state == "failed" else "/",
                    "bgcolor": look.colour,
                    "fgcolor": "white",
                },
            },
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
    figure.update_yaxes(title="Runs", range=[0, max(highest, 4) * 1.08], tickformat="d")
    return figure.update_layout(barmode="stack", legend_traceorder="normal")
