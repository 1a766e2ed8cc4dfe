"""Draws any graph of labelled boxes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import plotly.graph_objects as go
from plotly.colors import hex_to_rgb

from opskit.history import History
from opskit.plots import style
from opskit.plots.placement import NodePair, Placement, Point, place_boxes, place_marks, text_width
from opskit.support.groups import grouped
from opskit.support.text import facts, shorten

MOST_BOXES = 300
_FONT_SIZE, _BOX_HEIGHT, _PADDING = 12, 40, 12
_LEAST_SCALE = 0.75
# The width to shrink towards, the least width, and the room for the legend.
_DESKTOP, _PHONE = (820, 720, 48), (280, 260, 84)
_QUIET = {"hoverinfo": "skip", "showlegend": False}


@dataclass(frozen=True)
class Box:
    title: str
    detail: str
    state: str
    pick: str  # what a click on it means
    more: str = ""

    @property
    def hover(self) -> str:
        return style.hover(self.title, self.detail, self.more)


def draw_boxes(
    h: History,
    title: str,
    detail: str,
    boxes: dict[str, Box],
    edges: Collection[NodePair],
    stressed: Collection[NodePair] = (),
    *,
    narrow: bool = False,
) -> go.Figure:
    """`stressed` edges are drawn as the critical path. A graph too large to label is drawn as marks to zoom into."""
    if len(boxes) > MOST_BOXES:
        detail = facts(detail, f"{len(boxes):,} nodes: zoom in and hover")
        return _draw_marks(style.new_figure(h, title, detail, plot_height=640), boxes, edges, stressed)
    sizes = {name: _size(box) for name, box in boxes.items()}
    placement = place_boxes(sizes, edges)
    if narrow:
        placement = min(placement, place_boxes(sizes, edges, upright=True), key=lambda one: one.width)
    comfortable, least, bottom = _PHONE if narrow else _DESKTOP
    # Text does not shrink with the axes, so the figure keeps a size at which it fits the boxes.
    scale = min(max(comfortable / placement.width, _LEAST_SCALE), 1)
    width, height = max((placement.width + 8) * scale, least), (placement.height + 8) * scale
    figure = style.new_figure(h, title, detail)
    figure.update_layout(
        width=width + 24,
        height=height + style.TOP_MARGIN + bottom,
        margin={"l": 12, "r": 12, "b": bottom},
        dragmode="pan",
        xaxis={"visible": False, "range": [-4, width / scale - 4]},
        yaxis={"visible": False, "range": [-4, placement.height + 4]},
    )
    _add_arrows(figure, placement, scale)
    _add_critical_path(figure, placement, stressed)
    _add_boxes(figure, placement, boxes, sizes, scale)
    return figure


def _draw_marks(
    figure: go.Figure, boxes: dict[str, Box], edges: Collection[NodePair], stressed: Collection[NodePair]
) -> go.Figure:
    placement = place_marks(boxes, edges)
    figure.update_layout(xaxis_visible=False, yaxis_visible=False, margin_b=48)
    # Not in WebGL, which plotly would draw over the marks.
    line = {"color": style.GRID, "width": 0.7}
    figure.add_scatter(**_polyline(list(placement.routes.values())), mode="lines", line=line, **_QUIET)
    _add_critical_path(figure, placement, stressed)
    _add_marks(figure, placement, boxes)
    return figure


def _add_critical_path(figure: go.Figure, placement: Placement, stressed: Collection[NodePair]) -> None:
    if routes := [placement.routes[edge] for edge in stressed if edge in placement.routes]:
        line = {"color": style.INK, "width": 3}
        figure.add_scatter(**_polyline(routes), mode="lines", line=line, name="critical path", hoverinfo="skip")


def _add_marks(figure: go.Figure, placement: Placement, boxes: dict[str, Box]) -> None:
    by_state = grouped((box.state, (*placement.centres[name], box.hover, box.pick)) for name, box in boxes.items())
    # Failures go last, so that nothing hides them.
    for state in sorted(by_state, key=lambda state: state == "failed"):
        x, y, hovers, picks = zip(*by_state[state], strict=True)
        style.add_marks(figure, state, x, y, hovers, 11 if state == "failed" else 5, picks)


def _size(box: Box) -> Point:
    widest = max(
        text_width(shorten(box.title, style.LONGEST_LABEL), _FONT_SIZE),
        text_width(box.detail, _FONT_SIZE - 2),
    )
    return widest + 2 * _PADDING, _BOX_HEIGHT


def _polyline(lines: list[list[Point]]) -> dict[str, list[float | None]]:
    points = [point for line in lines for point in (*line, (None, None))]
    return {"x": [x for x, _ in points], "y": [y for _, y in points]}


def _add_arrows(figure: go.Figure, placement: Placement, scale: float) -> None:
    routes = list(placement.routes.values())
    figure.add_scatter(**_polyline(routes), mode="lines", line={"color": style.GREY, "width": 1.2}, **_QUIET)
    symbol, dx, dy = ("triangle-down", 0, 3) if placement.is_upright else ("triangle-right", -3, 0)
    figure.add_scatter(
        x=[route[-1][0] + dx for route in routes],
        y=[route[-1][1] + dy for route in routes],
        mode="markers",
        marker={"symbol": symbol, "color": style.MUTED, "size": 8 * scale},
        **_QUIET,
    )


def _add_boxes(
    figure: go.Figure, placement: Placement, boxes: dict[str, Box], sizes: dict[str, Point], scale: float
) -> None:
    outlines = defaultdict(list)
    for name, (x, y) in placement.centres.items():
        dx, dy = (side / 2 for side in sizes[name])
        corners = [(x - dx, y - dy), (x + dx, y - dy), (x + dx, y + dy), (x - dx, y + dy), (x - dx, y - dy)]
        outlines[boxes[name].state].append(corners)
    for state, shapes in outlines.items():
        look = style.look(state)
        red, green, blue = hex_to_rgb(look.colour)
        figure.add_scatter(
            **_polyline(shapes),
            mode="lines",
            name=look.label,
            legendrank=style.legend_rank(state),
            fill="toself",
            fillcolor=f"rgba({red},{green},{blue},{0.3 if state == 'failed' else 0.04 if state == 'none' else 0.13})",
            line={
                "color": look.colour,
                "width": 3 if state == "failed" else 1.3,
                "dash": "dot" if "open" in look.symbol else "solid",
            },
            hoverinfo="skip",
        )
    small = f'<span style="font-size:{(_FONT_SIZE - 2) * scale:.1f}px">'
    figure.add_scatter(
        x=[placement.centres[name][0] for name in boxes],
        y=[placement.centres[name][1] for name in boxes],
        mode="markers+text",
        marker={"size": _BOX_HEIGHT * scale, "opacity": 0},
        text=[f"{style.label(box.title)}<br>{small}{style.text(box.detail)}</span>" for box in boxes.values()],
        textfont={"size": _FONT_SIZE * scale},
        customdata=[box.pick for box in boxes.values()],
        hovertext=[box.hover for box in boxes.values()],
        hoverinfo="text",
        showlegend=False,
    )
