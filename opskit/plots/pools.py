"""How full the pools are over time."""

from __future__ import annotations

import pandas as pd
import plotly.graph_objects as go

from opskit.analysis.facts import Facts
from opskit.history import History, require_history
from opskit.history.times import Moment, parse_moment
from opskit.plots import style
from opskit.plots.clock import Clock

_POINTS = 500


def plot_pools(h: History, *, since: Moment | None = None) -> go.Figure:
    """The share of each of the busiest pools' slots that was in use over time.

    Args:
        h: A History, from `opskit.load`.
        since: Where the chart begins. By default, where the History does.

    Example:
        opskit.plot_pools(h)
    """
    require_history(h)
    start = h.coverage.since if since is None else parse_moment(since, h.timezone, h.as_of)
    load = Facts(h).limits.load_over_time("pool")
    load = load[(load.limit > 0).fillna(False).astype(bool)]
    load = load[~(load.groupby("pool")["at"].shift(-1) < start)]  # the level at the start may be from long before
    if load.empty:
        return style.message_figure(h, "Pool load", "No task ran in a pool whose size is known.")
    load = load.assign(share=100 * load.in_use / load.limit.astype(float))
    step = max((h.as_of - start) / _POINTS, pd.Timedelta(seconds=1)).ceil("s")
    figure = style.new_figure(h, "Pool load", "against today's pool sizes", plot_height=220)
    clock = Clock(figure, h.timezone, start, h.as_of)
    busiest = load.groupby("pool").share.max().sort_values(ascending=False).index
    for pool, (colour, _), dash in zip(
        busiest, style.SERIES, ("solid", "dot", "dash", "dashdot", "longdash"), strict=False
    ):
        shares = load[load.pool == pool].set_index("at").share
        grid = pd.date_range(start.floor(step), h.as_of, freq=step)
        # Each point is the peak of its interval, so that a short pile-up is not averaged away.
        peaks = shares.groupby(shares.index.floor(step)).max().reindex(grid)
        peaks = pd.concat([peaks, shares.reindex(grid, method="ffill")], axis=1).max(axis=1).fillna(0)
        name = f"{style.label(pool)} ({load.limit[load.pool == pool].iloc[0]})"
        line = {"color": colour, "shape": "hv", "dash": dash, "width": 1.5}
        figure.add_scatter(
            x=clock.place(grid.to_series()), y=peaks.round().tolist(), name=name, mode="lines", line=line
        )
    return figure.update_yaxes(title_text="Slots in use", ticksuffix="%", rangemode="tozero")
