"""Each pool's load by hour of the week, against its size."""

from __future__ import annotations

import calendar
import itertools

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from opskit.analysis.capacity.usage import HOUR, load_by_hour, slot_spans
from opskit.analysis.facts import Facts
from opskit.history.instants import micros
from opskit.plots import style
from opskit.support.errors import InputError, suggestion
from opskit.support.text import count, facts

_MOST_POOLS = 4
_PANEL_HEIGHT = 170
_WEEK = np.arange(7 * 24)
# An hour is among the quietest if its load is within this share of the way from the least to the most.
_QUIET = 0.1
_LEAST_QUIET_HOURS = 3  # of the very lowest load; with fewer, those near it count too


def draw_usage(account: Facts, since: pd.Timestamp, pool: str | None = None) -> go.Figure:
    h, title = account.h, "Load by hour of the week"
    local = since.tz_convert(h.timezone)
    first_hour = since - (local.tz_localize(None) - local.tz_localize(None).floor("h"))
    hours = pd.date_range(first_hour, h.as_of, freq="h", inclusive="left").as_unit("us")
    edges = np.append(np.maximum(hours.asi8, micros(since)), micros(h.as_of))
    load = load_by_hour(slot_spans(account, edges))
    known = {*h.pools.pool, *load.pool.dropna()}
    if pool is not None and str(pool) not in known:
        raise InputError(f"There is no pool {pool!r} here.{suggestion(str(pool), known)}")
    busiest = load.groupby("pool")[["waiting", "mean"]].sum().sort_values(["waiting", "mean"], ascending=False).index
    pools = [name for name in busiest if pool in (None, name)]
    if not pools:
        return style.message_figure(h, title, "No task held a slot in the window.")

    shown = pools[:_MOST_POOLS]
    others = len(pools) > len(shown) and f"the busiest {len(shown)} of {len(pools):,} pools"
    figure = style.new_figure(h, title, facts(f"hours in {h.timezone}", others), plot_height=_PANEL_HEIGHT * len(shown))
    hour_of_week = pd.Series((wall := hours.tz_convert(h.timezone)).day_of_week * 24 + wall.hour)
    # The window cuts its first and last hours short.
    hours_seen = pd.Series(np.diff(edges) / HOUR).groupby(hour_of_week).sum()
    for place, name in enumerate(shown):
        own = load[load.pool == name].set_index("period")[["mean", "peak"]].reindex(hour_of_week.index, fill_value=0)
        week = own.groupby(hour_of_week).agg({"mean": "sum", "peak": "max"}).reindex(_WEEK)
        week["mean"] /= hours_seen
        _add_panel(figure, name, week, account.limits.slots.get(name), place, len(shown))
    figure.update_xaxes(
        tickvals=_WEEK[::24].tolist(),
        ticktext=list(calendar.day_abbr),
        range=[0, len(_WEEK)],
        anchor=_axis(len(shown) - 1),
    )
    return figure


def _axis(place: int) -> str:
    """The second axis is left out, since a narrow screen hides it."""
    return f"y{place + 2}" if place else "y"


def _add_panel(figure: go.Figure, pool: str, week: pd.DataFrame, size: int | None, place: int, panels: int) -> None:
    axis = _axis(place)
    common = {"yaxis": axis, "showlegend": not place, "hoverinfo": "text"}
    hovers = [
        style.hover(
            f"{calendar.day_name[hour // 24]} {hour % 24:02}:00", f"{mean:.1f} slots on average, {peak:.0f} at most"
        )
        for hour, mean, peak in zip(_WEEK.tolist(), week["mean"], week.peak, strict=True)
    ]
    middles = (_WEEK + 0.5).tolist()
    figure.add_bar(
        name="at most",
        x=middles,
        y=week.peak.tolist(),
        width=1,
        marker_color=style.GREY,
        opacity=0.45,
        hovertext=hovers,
        **common,
    )
    figure.add_bar(
        name="on average",
        x=middles,
        y=week["mean"].tolist(),
        width=1,
        marker_color=style.BLUE,
        hovertext=hovers,
        **common,
    )
    highest = max(week.peak.max(), 1)
    # A limit far above the load would flatten it, and is named instead.
    if size is not None and size <= 4 * highest:
        highest = max(highest, size)
        line = {"color": style.VERMILION, "dash": "dash", "width": 1.5}
        is_first = not any(trace.name == "the pool's size" for trace in figure.data)
        figure.add_scatter(
            name="the pool's size",
            x=[0, len(_WEEK)],
            y=[size] * 2,
            mode="lines",
            line=line,
            yaxis=axis,
            showlegend=is_first,
            hoverinfo="skip",
        )
    top = 1 - place / panels
    domain = [top - 1 / panels + 0.02, top - 0.24 / panels]
    layout = {
        "domain": domain,
        "range": [0, highest * 1.08],
        "gridcolor": style.GRID,
        "title": {"text": "Slots", "font": {"size": 12, "color": style.MUTED}},
        "dtick": 1 if highest < 5 else None,
        "automargin": True,
    }
    figure.update_layout({axis.replace("y", "yaxis"): layout, "barmode": "overlay"})
    about = facts(size is not None and count(size, "slot"), f"quietest {quietest_hours(week['mean'])}")
    figure.add_annotation(
        text=f"<b>{style.label(pool)}</b> · {about}",
        x=0,
        xref="paper",
        xanchor="left",
        y=domain[1],
        yref="paper",
        yanchor="bottom",
        showarrow=False,
    )


def quietest_hours(load: pd.Series) -> str:
    """The longest stretch of the day that is quiet on every day of the week, given the load in each hour of it."""
    worst = load.groupby(_WEEK % 24).max()
    for tolerance in (0, _QUIET):
        is_quiet = (worst <= worst.min() + tolerance * (worst.max() - worst.min())).tolist()
        if all(is_quiet):
            return "at no hour in particular"
        two_days = itertools.groupby(range(48), key=(is_quiet * 2).__getitem__)
        longest = max((list(hours) for quiet, hours in two_days if quiet), key=len)
        if len(longest) >= _LEAST_QUIET_HOURS:
            break
    return f"{longest[0] % 24:02}:00 to {(longest[-1] + 1) % 24:02}:00"
