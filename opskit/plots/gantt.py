"""A run's timings, try by try."""

from __future__ import annotations

from typing import Any

import pandas as pd
import plotly.graph_objects as go

from opskit.analysis.graph import fold_copies, in_order, upstream_tasks
from opskit.analysis.sla import Slas, judge
from opskit.analysis.timeline import of_run, timeline
from opskit.history import History
from opskit.history.frames import records
from opskit.history.tries import missing_tries
from opskit.plots import style
from opskit.plots.clock import Clock
from opskit.times import format_length
from opskit.words import facts

ROW_HEIGHT = 26
MOST_COPIES_SHOWN = 12
_THICKNESS = {"queued": 0.36, "retry_wait": 0.12}
# A deadline further from the run than this many times its length is named at the edge, not drawn to scale.
_FARTHEST_DEADLINE = 2


def plot_gantt(
    h: History,
    dag_id: str,
    run_id: str | None = None,
    *,
    slas: Slas = None,
    collapse_mapped: bool | None = None,
) -> go.Figure:
    """Every try of one run (the latest by default), with queue time, retry waits and deadlines.

    A mapped task has a row for each copy up to 12, unless `collapse_mapped` says otherwise.
    """
    run, title = h.run(dag_id, run_id), f"{dag_id}: timings"
    if run is None:
        return style.message_figure(h, title, "This DAG has no run in the window.")
    instances = of_run(h.task_instances, run)
    if instances.empty:
        return style.message_figure(h, title, f"The source has no task records for {run.run_id}.")
    rows, bars = _rows_and_bars(h, run, instances, collapse_mapped)
    lost = int(missing_tries(instances, of_run(h.attempts, run)).sum())
    detail = f"{run.run_id} · {run.state}" + (
        f" · {lost} earlier {'try is' if lost == 1 else 'tries are'} missing from the source" if lost else ""
    )
    figure = style.new_figure(h, title, detail, plot_height=ROW_HEIGHT * (len(rows) + 1))

    times = pd.concat(
        [bars.start, bars.end, pd.Series([run.started_at, run.ended_at], dtype=bars.start.dtype)]
    ).dropna()
    start, end = (times.min(), times.max()) if len(times) else (h.as_of - pd.Timedelta(minutes=1), h.as_of)
    end = h.as_of if pd.isna(run.ended_at) and run.state in ("queued", "running") else end
    judged = judge(h.only(dag_id), slas)
    deadlines = judged[(judged.dag_id == dag_id) & (judged.run_id == run.run_id) & judged.deadline.notna()]
    reach = (end - start) * _FARTHEST_DEADLINE
    near = [time for time in (*deadlines.deadline, run.due_at) if start - reach <= time <= end + reach]
    start, end = min([start, *near]), max([end, *near])
    clock = Clock(h.timezone, start, end)

    _add_bars(figure, h, clock, bars)
    _add_deadlines(figure, h, clock, deadlines, start, end)
    style.name_rows(figure, list(rows.name))
    _add_notes(figure, list(rows.note))
    clock.label_axis(figure)
    return figure.update_layout(barmode="overlay")


def _rows_and_bars(
    h: History, run: pd.Series, instances: pd.DataFrame, collapse_mapped: bool | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    stretches = timeline(h, run)
    by_task = dict(list(stretches.groupby("task_id")))
    first_start = stretches.groupby("task_id").start.min().to_dict()
    order = sorted(
        in_order(upstream_tasks(h, run.dag_id, run.ended_at)), key=lambda task: first_start.get(task, h.as_of)
    )
    copies_of = dict(list(instances.groupby("task_id")))
    folded = {task.task_id: task for task in records(fold_copies(instances))}
    rows: list[dict[str, str]] = []
    bars = []
    for task_id in (task_id for task_id in order if task_id in folded):
        task, own = folded[task_id], records(by_task[task_id]) if task_id in by_task else []
        collapse = task.copies > MOST_COPIES_SHOWN if collapse_mapped is None else collapse_mapped
        if task.progress and collapse:
            name = f"{task_id} [all]"
            bars += [_collapsed(own, task) | {"row": len(rows), "name": name}] if own else []
            rows.append({"name": name, "note": f"{task.progress} · {style.look(task.state).label}"})
            continue
        for index, state in zip(copies_of[task_id].map_index, copies_of[task_id].state, strict=True):
            name = task_id if index < 0 else f"{task_id} [{index}]"
            mine = [bar for bar in own if bar.map_index == index]
            bars += [bar._asdict() | {"row": len(rows), "name": name} for bar in mine]
            rows.append({"name": name, "note": _note(state, mine)})
    return pd.DataFrame(rows), pd.DataFrame(bars) if bars else stretches.assign(row=0, name="")


def _collapsed(bars: list[Any], task: Any) -> dict[str, Any]:
    return {
        "phase": "running",
        "state": task.state,
        "start": min(bar.start for bar in bars),
        "end": max(bar.end for bar in bars),
        "is_open": any(bar.is_open for bar in bars),
        "try_number": task.try_number,
        "hostname": task.progress,
    }


def _note(state: str, bars: list[Any]) -> str:
    def total(phase: str) -> str:
        lengths = [bar.end - bar.start for bar in bars if bar.phase == phase]
        return format_length(sum(lengths, pd.Timedelta(0))) if lengths else ""

    tries = sum(bar.phase == "running" for bar in bars)
    parts = [
        "" if state == "success" and tries else style.look(state).label,
        total("running") + (f" in {tries} tries" if tries > 1 else "") if tries else total("queued"),
        f"{wait} retry wait" if (wait := total("retry_wait")) else "",
    ]
    return facts(*parts)


def _add_bars(figure: go.Figure, h: History, clock: Clock, bars: pd.DataFrame) -> None:
    kinds = bars.state.astype(str).where(bars.phase == "running", bars.phase)
    for kind, group in bars.groupby(kinds):
        look = style.look(kind)
        name, colour, width = look.label, look.colour, _THICKNESS.get(kind, 0.68)
        pattern = {"shape": look.pattern, "fgcolor": "white", "bgcolor": colour, "size": 6, "solidity": 0.25}
        figure.add_bar(
            name=name,
            legendrank=style.legend_rank(kind),
            orientation="h",
            base=clock.place(group.start),
            x=(group.end - group.start) / pd.Timedelta(milliseconds=1),
            y=group.row,
            width=width,
            marker={"color": colour, "pattern": pattern, "line": {"color": colour, "width": 1}},
            hovertext=[_hover(h, bar, name) for bar in records(group)],
            hoverinfo="text",
        )
    if len(still_going := bars[bars.is_open]):
        figure.add_scatter(
            x=clock.place(still_going.end),
            y=still_going.row,
            mode="markers",
            name="not ended",
            marker={"symbol": "triangle-right", "color": style.INK, "size": 9},
            hoverinfo="skip",
        )


def _hover(h: History, bar: Any, what: str) -> str:
    end = "now" if bar.is_open else h.format(bar.end, seconds=True)
    return style.hover(
        f"{bar.name}, try {bar.try_number}",
        f"{what}: {format_length(bar.end - bar.start)}",
        f"{h.format(bar.start, seconds=True)} to {end}",
        bar.hostname if bar.phase == "running" else "",
    )


def _add_deadlines(
    figure: go.Figure,
    h: History,
    clock: Clock,
    deadlines: pd.DataFrame,
    start: pd.Timestamp,
    end: pd.Timestamp,
) -> None:
    for number, row in enumerate(records(deadlines)):
        look, at = style.look(row.status), min(max(row.deadline, start), end)
        x = clock.place_one(at)
        if at == row.deadline:
            line = {"color": look.colour, "dash": "dash", "width": 1.5}
            figure.add_shape(type="line", x0=x, x1=x, y0=0, y1=1, yref="paper", line=line)
        words = f"{row.task_id or 'run'} deadline {h.format(row.deadline)}: {look.label}"
        figure.add_annotation(
            text=style.text(f"← {words}" if row.deadline < at else f"{words} →" if row.deadline > at else words),
            hovertext=style.hover(f"{row.promise}, counted from {h.format(row.counted_from)}", row.reason),
            x=x,
            xanchor="right" if at - start > end - at else "left",
            y=1,
            yref="paper",
            yanchor="bottom",
            yshift=15 * number,
            showarrow=False,
            font={"color": style.INK, "size": 11},
        )
    extra = 15 * len(deadlines)
    figure.update_layout(margin_t=style.TOP_MARGIN + extra, height=figure.layout.height + extra)


def _add_notes(figure: go.Figure, notes: list[str]) -> None:
    """Each row's outcome in words, on an axis of its own at the right."""
    figure.add_scatter(x=[None], y=[0], meta=style.PLACEHOLDER, yaxis="y2", showlegend=False, hoverinfo="skip")
    figure.update_layout(
        yaxis2={
            "overlaying": "y",
            "matches": "y",
            "side": "right",
            "range": figure.layout.yaxis.range,
            "tickmode": "array",
            "tickvals": list(range(len(notes))),
            "ticktext": [style.text(note) for note in notes],
            "tickfont": {"color": style.MUTED, "size": 11},
            "showgrid": False,
            "zeroline": False,
            "automargin": True,
        }
    )
