"""A DAG's tasks and dependencies."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import plotly.graph_objects as go
from plotly.colors import hex_to_rgb

from opskit.analysis.graph import fold_copies, graph_of, upstream_tasks
from opskit.analysis.timeline import of_run
from opskit.history import History
from opskit.history.frames import records
from opskit.plots import style
from opskit.plots.layout import Layout, Point, lay_out, text_width
from opskit.times import format_length
from opskit.words import facts, shorten

_FONT_SIZE, _BOX_HEIGHT, _PADDING = 12, 40, 12
_COMFORTABLE_WIDTH, _LEAST_WIDTH, _LEAST_SCALE = 1000, 640, 0.75


@dataclass(frozen=True)
class Box:
    title: str
    detail: str
    state: str
    hover: str


def plot_graph(h: History, dag_id: str, run_id: str | None = None) -> go.Figure:
    """The DAG's dependency graph, coloured by task state in one run (the latest by default)."""
    run = h.run(dag_id, run_id)
    then = None if run is None or run_id is None else run.ended_at
    upstream = upstream_tasks(h, dag_id, then)
    title = f"{dag_id}: dependencies"
    if not upstream:
        return style.message_figure(h, title, "The source has no tasks for this DAG.")
    folded = {} if run is None else {t.task_id: t for t in records(fold_copies(of_run(h.task_instances, run)))}
    defined = set(graph_of(h, dag_id, then)[1])
    boxes = {}
    for task_id in upstream:
        if task := folded.get(task_id):
            length = format_length((task.ended_at or h.as_of) - task.started_at) if task.started_at else ""
            words = [style.look(task.state).label, task.progress or length]
            detail = facts(*words)
            started = task.started_at and f"started {h.format(task.started_at, seconds=True)}, try {task.try_number}"
            boxes[task_id] = Box(task_id, detail, task.state, style.hover(task_id, detail, started))
        elif task_id in defined:
            boxes[task_id] = Box(task_id, "no run" if run is None else "not in this run", "none", style.hover(task_id))
    edges = [(before, task_id) for task_id in boxes for before in upstream[task_id] if before in boxes]
    detail = "no run in the window" if run is None else f"{run.run_id} · {run.state}"
    return draw_graph(h, title, detail + ("" if defined else " · dependencies unknown"), boxes, edges)


def draw_graph(h: History, title: str, detail: str, boxes: dict[str, Box], edges: list[tuple[str, str]]) -> go.Figure:
    sizes = {name: _size(box) for name, box in boxes.items()}
    layout = lay_out(sizes, edges)
    # Text does not shrink with the axes, so the figure keeps a size at which it fits the boxes.
    scale = min(max(_COMFORTABLE_WIDTH / layout.width, _LEAST_SCALE), 1)
    width, height = max((layout.width + 8) * scale, _LEAST_WIDTH), (layout.height + 8) * scale
    figure = style.new_figure(h, title, detail)
    figure.update_layout(
        width=width + 24,
        height=height + style.TOP_MARGIN + 48,
        margin={"l": 12, "r": 12, "b": 48},
        dragmode="pan",
        xaxis={"visible": False, "range": [-4, width / scale - 4]},
        yaxis={"visible": False, "range": [-4, layout.height + 4]},
    )
    _add_arrows(figure, layout, scale)
    _add_boxes(figure, layout, boxes, sizes, scale)
    return figure


def _size(box: Box) -> Point:
    widest = max(
        text_width(shorten(box.title, style.LONGEST_LABEL), _FONT_SIZE),
        text_width(box.detail, _FONT_SIZE - 2),
    )
    return widest + 2 * _PADDING, _BOX_HEIGHT


def _polyline(lines: list[list[Point]]) -> dict[str, list[float | None]]:
    points = [point for line in lines for point in (*line, (None, None))]
    return {"x": [x for x, _ in points], "y": [y for _, y in points]}


def _add_arrows(figure: go.Figure, layout: Layout, scale: float) -> None:
    routes = list(layout.routes.values())
    quiet = {"hoverinfo": "skip", "showlegend": False}
    figure.add_scatter(**_polyline(routes), mode="lines", line={"color": style.GREY, "width": 1.2}, **quiet)
    figure.add_scatter(
        x=[route[-1][0] - 3 for route in routes],
        y=[route[-1][1] for route in routes],
        mode="markers",
        marker={"symbol": "triangle-right", "color": style.MUTED, "size": 8 * scale},
        **quiet,
    )


def _add_boxes(figure: go.Figure, layout: Layout, boxes: dict[str, Box], sizes: dict[str, Point], scale: float) -> None:
    outlines = defaultdict(list)
    for name, (x, y) in layout.centres.items():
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
        x=[layout.centres[name][0] for name in boxes],
        y=[layout.centres[name][1] for name in boxes],
        mode="markers+text",
        marker={"size": _BOX_HEIGHT * scale, "opacity": 0},
        text=[f"{style.label(box.title)}<br>{small}{style.text(box.detail)}</span>" for box in boxes.values()],
        textfont={"size": _FONT_SIZE * scale},
        customdata=list(boxes),
        hovertext=[box.hover for box in boxes.values()],
        hoverinfo="text",
        showlegend=False,
    )
