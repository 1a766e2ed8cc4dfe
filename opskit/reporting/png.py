"""A plotly figure as a PNG for email, redrawn by matplotlib so that no browser is needed."""

from __future__ import annotations

import datetime as dt
import html
import io
import re
import threading
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from matplotlib import dates, font_manager, rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.colors import is_color_like
from matplotlib.figure import Figure

from opskit.plots import style

TIME_LIMIT_SECONDS = 30.0
_FONTS = ("DejaVu Sans", "Noto Sans CJK JP", "Hiragino Sans", "PingFang SC", "Microsoft YaHei", "Yu Gothic")
_MARKERS = {"x": "X", "square": "s", "triangle": "^", "diamond": "D", "hexagram": "*"}
_MILLISECONDS_A_DAY = 86_400_000


def plain(markup: str | None) -> str:
    return html.unescape(re.sub(r"<[^>]*>", "", (markup or "").replace("<br>", "\n")))


def to_png(figure: go.Figure) -> bytes | str:
    """The picture, or the reason why there is none. A renderer that hangs is left behind."""
    outcome: list[bytes | str] = []

    def work() -> None:
        try:
            outcome.append(draw(figure))
        except Exception as error:  # the mail must go whatever a chart does
            outcome.append(str(error) or type(error).__name__)

    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    worker.join(TIME_LIMIT_SECONDS)
    return outcome[0] if outcome else f"drawing it took more than {TIME_LIMIT_SECONDS:g} s"


def draw(figure: go.Figure) -> bytes:
    layout = figure.layout
    traces = [trace for trace in figure.data if trace.meta != style.PLACEHOLDER]
    for trace in traces:
        if trace.type not in ("bar", "scatter", "scattergl") or getattr(trace, "fill", None) == "toself":
            raise ValueError("only bar, line and scatter charts can be drawn for email")
        if trace.xaxis not in (None, "x") or trace.yaxis not in (None, "y"):
            raise ValueError("only charts with one pair of axes can be drawn for email")
    installed = font_manager.get_font_names()
    fonts = [name for name in _FONTS if name in installed]
    with rc_context({"font.family": fonts, "font.size": 11, "text.parse_math": False, "hatch.color": "white"}):
        canvas = Figure(figsize=(6, min((layout.height or 360) / 110, 16)), dpi=200, layout="constrained")
        axes = canvas.subplots()
        stacks: dict[Any, float] = defaultdict(float)
        for trace in traces:
            if trace.type == "bar":
                _draw_bars(axes, trace, [t for t in traces if t.type == "bar"], layout.barmode, stacks)
            else:
                _draw_points(axes, trace)
        _finish(canvas, axes, layout)
        canvas.savefig(picture := io.BytesIO(), format="png")
    return picture.getvalue()


def _values(values: Any) -> pd.Series:
    series = pd.Series([] if values is None else list(values))
    if len(series) and isinstance(series.iloc[0], dt.date):
        return pd.to_datetime(series).dt.tz_localize(None)
    return series.map(plain) if pd.api.types.is_string_dtype(series) else series


def _colour(value: Any) -> Any:
    return value if isinstance(value, str) and is_color_like(value) else None


def _draw_bars(axes: Axes, trace: Any, bars: list[Any], mode: str | None, stacks: dict[Any, float]) -> None:
    is_flat = trace.orientation == "h"
    places, lengths = map(_values, (trace.y, trace.x) if is_flat else (trace.x, trace.y))
    place_axis, length_axis = (axes.yaxis, axes.xaxis) if is_flat else (axes.xaxis, axes.yaxis)
    place_axis.update_units(places.to_numpy())
    centres = np.asarray(place_axis.convert_units(places.to_numpy()), float)
    gaps = np.diff(np.unique(centres))
    width = trace.width or 0.8 * (gaps.min() if len(gaps) else 1)
    bases: Any = 0
    if trace.base is not None:
        bases = _values(trace.base).to_numpy()
        length_axis.update_units(bases)
        lengths = lengths / _MILLISECONDS_A_DAY if bases.dtype.kind == "M" else lengths
        bases = length_axis.convert_units(bases)
    elif mode in ("stack", "relative"):
        bases = []
        for centre, length in zip(centres, lengths.fillna(0), strict=True):
            bases.append(stacks[centre, length < 0])
            stacks[centre, length < 0] += length
    elif mode != "overlay":
        width /= len(bars)
        centres += width * ([id(bar) for bar in bars].index(id(trace)) - (len(bars) - 1) / 2)
    look = {
        "color": _colour(trace.marker.color),
        "hatch": (trace.marker.pattern.shape or "") * 3,
        "label": plain(trace.name),
    }
    (axes.barh if is_flat else axes.bar)(centres, lengths, width, bases, **look)
    if pd.api.types.is_integer_dtype(lengths):
        length_axis.set_major_locator(ticker.MaxNLocator(5, integer=True))


def _draw_points(axes: Axes, trace: Any) -> None:
    mode, y = trace.mode or "lines+markers", _values(trace.y)
    symbol = trace.marker.symbol if isinstance(trace.marker.symbol, str) else ""
    axes.plot(
        y.index if trace.x is None else _values(trace.x),
        y,
        linestyle="-" if "lines" in mode else "",
        marker=_MARKERS.get(symbol.split("-")[0], "o") if "markers" in mode else "",
        markersize=trace.marker.size * 0.6 if isinstance(trace.marker.size, int | float) else 5,
        fillstyle="none" if "open" in symbol else "full",
        color=_colour(trace.marker.color) or _colour(trace.line.color),
        label=plain(trace.name),
    )


def _finish(canvas: Figure, axes: Axes, layout: Any) -> None:
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_axisbelow(True)
    axes.tick_params(length=0, colors=style.MUTED)
    for axis, source, set_limits, set_scale in (
        (axes.xaxis, layout.xaxis, axes.set_xlim, axes.set_xscale),
        (axes.yaxis, layout.yaxis, axes.set_ylim, axes.set_yscale),
    ):
        axis.set_label_text(plain(source.title.text), color=style.MUTED)
        axis.set_visible(source.visible is not False)
        if source.showgrid is not False:
            axis.grid(color=style.GRID)
        if source.ticktext:
            axis.set_ticks(_values(source.tickvals), [plain(text) for text in source.ticktext], fontsize=9)
        elif isinstance(axis.get_major_locator(), dates.AutoDateLocator):
            locator = dates.AutoDateLocator(minticks=3, maxticks=7, interval_multiples=False)
            axis.set_major_locator(locator)
            by_day = ["%Y", "%b %Y", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"]
            axis.set_major_formatter(
                dates.ConciseDateFormatter(
                    locator,
                    formats=by_day,
                    zero_formats=[*by_day[:3], "%d %b", *by_day[4:]],
                    show_offset=False,
                )
            )
        if source.type == "log":
            set_scale("log")
        elif source.range:
            set_limits(*_values(source.range))
    for note in layout.annotations if not axes.has_data() else ():
        axes.text(0.5, 0.5, plain(note.text), ha="center", transform=axes.transAxes)
    for line in layout.shapes:
        if line.type == "line" and line.x0 == line.x1:
            axes.axvline(line.x0, color=_colour(line.line.color), linestyle="--")
        elif line.type == "line" and line.y0 == line.y1:
            axes.axhline(line.y0, color=_colour(line.line.color), linewidth=1)
    canvas.suptitle(plain(layout.title.text).partition("\n")[0], x=0.01, ha="left", fontweight="bold", fontsize=12)
    if axes.get_legend_handles_labels()[1]:
        canvas.legend(loc="outside lower left", ncols=3, frameon=False)
