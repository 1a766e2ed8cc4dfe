"""A run's timings, try by try."""

from __future__ import annotations

from typing import NamedTuple

import pandas as pd
import plotly.graph_objects as go

from opskit.analysis.delays.critical_path import critical_path
from opskit.analysis.delays.explain import USUAL_RUNS
from opskit.analysis.evidence import Evidence
from opskit.analysis.runs.graph import in_order, upstream_tasks
from opskit.analysis.runs.timeline import TryPhase, WholeTask, timeline, typical_times, whole_tasks
from opskit.analysis.runs.view import view_of
from opskit.analysis.slas.judge import SlaResult
from opskit.analysis.waits.derive import Waits
from opskit.analysis.waits.wait import Wait
from opskit.history import History
from opskit.history.frames import frame_of, read_rows, rows_of
from opskit.history.instants import moment_of
from opskit.history.schema import Run
from opskit.history.times import format_length
from opskit.history.tries import missing_tries
from opskit.plots import style
from opskit.plots.bars import Bar, add_bars, plot_height, spans
from opskit.plots.clock import Clock
from opskit.plots.style import MOST_NAMED_ROWS
from opskit.support.groups import grouped
from opskit.support.text import facts
from opskit.wording.reasons import sla_reason
from opskit.wording.waits import wait_label, waited_for

ROW_HEIGHT = 26
MOST_COPIES_SHOWN = 12
_MOST_WAITS = 500
# A deadline further from the run than this many times its length is named at the edge, not drawn to scale.
_FARTHEST_DEADLINE = 2


class _Row(NamedTuple):
    row: int
    task_id: str | None  # None for the run itself
    map_index: int | None  # None for all its copies as one
    name: str
    note: str

    def holding(self, bar: Bar) -> Bar:
        return bar._replace(row=self.row, name=self.name, pick=self.task_id or "")


def draw_gantt(
    evidence: Evidence, dag_id: str, run_id: str | None, collapse_mapped: bool | None = None, *, compare: bool = True
) -> go.Figure:
    h, waits, title = evidence.h, evidence.waits, f"{dag_id}: timings"
    found = h.run(dag_id, run_id)
    if found is None:
        return style.message_figure(h, title, "This DAG has no run in the window.")
    runs, instances, tries = (rows_of(t, dag_id, run_id=found.run_id) for t in (h.runs, h.task_instances, h.attempts))
    [run] = read_rows(runs, Run)
    if instances.empty:
        return style.message_figure(h, title, f"The source has no task records for {run.run_id}.")
    # The bars of the tries show the others.
    shown = [wait for wait in waits.of(runs) if wait.reason not in ("worker", "retry")]
    rows, worked = _rows_and_bars(h, run, instances, collapse_mapped, any(wait.task_id is None for wait in shown))
    bars = frame_of([*worked, *_wait_bars(h, rows, shown, waits)], Bar)
    lost = int(missing_tries(instances, tries).sum())
    missing = lost and f"{lost} earlier {'try is' if lost == 1 else 'tries are'} missing from the source"
    detail = facts(run.run_id, run.state, missing, compare and "critical path in bold")
    figure = style.new_figure(h, title, detail, plot_height=plot_height(len(rows), ROW_HEIGHT))

    typical = pd.DataFrame(rows, dtype=object).merge(typical_times(h, run, USUAL_RUNS if compare else 0))
    judged = evidence.sla_results_of(dag_id, run.run_id)
    deadlines = read_rows(judged[judged.deadline.notna()], SlaResult)
    start, end = _span(h, run, pd.concat([bars.start, bars.end, typical.start, typical.end]), deadlines)
    clock = Clock(figure, h.timezone, start, end)
    add_bars(figure, h, clock, bars)
    _add_typical(figure, clock, typical)
    _add_deadlines(figure, h, clock, deadlines, start, end)
    steps = critical_path(h, view_of(h, dag_id, run.run_id)).instances if compare else []
    critical = {(step.task_id, index) for step in steps for index in (step.map_index, None)}
    bold = {row.row for row in rows if (row.task_id, row.map_index) in critical}
    style.name_rows(figure, [row.name for row in rows], bold)
    if len(rows) <= MOST_NAMED_ROWS:
        _add_notes(figure, [row.note for row in rows])
    return figure


def _span(h: History, run: Run, times: pd.Series, deadlines: list[SlaResult]) -> tuple[pd.Timestamp, pd.Timestamp]:
    end_of_run = h.as_of if run.state in ("queued", "running") else run.ended_at
    known = [t for t in (times.min(), times.max(), run.started_at, end_of_run) if t and pd.notna(t)] or [h.as_of]
    start, end = min(known), max(known)
    reach = (end - start) * _FARTHEST_DEADLINE
    marks = (*(row.deadline for row in deadlines), run.due_at)
    near = [time for time in marks if time and start - reach <= time <= end + reach]
    return min([start, *near]), max([end, *near])


def _rows_and_bars(
    h: History, run: Run, instances: pd.DataFrame, collapse_mapped: bool | None, has_run_waited: bool
) -> tuple[list[_Row], list[Bar]]:
    phases = timeline(h, run)
    of_task, of_copy = grouped((one.task_id, one) for one in phases), grouped((one[:2], one) for one in phases)
    copies = grouped(zip(instances.task_id, zip(instances.map_index, instances.state, strict=True), strict=True))
    folded = {task.task_id: task for task in whole_tasks(instances)}
    tasks = [task_id for task_id in in_order(upstream_tasks(h, run.dag_id, run.ended_at)) if task_id in folded]
    rows = [_Row(0, None, -1, "(the run)", "")] if has_run_waited else []
    bars: list[Bar] = []

    def add_row(task_id: str, index: int | None, note: str, own: list[Bar]) -> None:
        name = f"{task_id} [all]" if index is None else style.copy_name(task_id, index)
        rows.append(row := _Row(len(rows), task_id, index, name, note))
        bars.extend(map(row.holding, own))

    for task_id in sorted(tasks, key=lambda task_id: of_task[task_id][0].start if of_task[task_id] else h.as_of):
        task = folded[task_id]
        if task.is_mapped and (task.copies > MOST_COPIES_SHOWN if collapse_mapped is None else collapse_mapped):
            note = facts(style.progress(task), style.look(task.state).label)
            add_row(task_id, None, note, _collapsed(of_task[task_id], task))
            continue
        for index, state in copies[task_id]:
            own = of_copy[task_id, index]
            add_row(task_id, index, _note(state, own), list(map(_bar, own)))
    return rows, bars


def _bar(one: TryPhase) -> Bar:
    is_running = one.phase == "running"
    about = facts(f"try {one.try_number}", is_running and one.hostname)
    return Bar(one.state if is_running else one.phase, one.start, one.end, one.is_open, about)


def _collapsed(phases: list[TryPhase], task: WholeTask) -> list[Bar]:
    if not phases:
        return []
    start, end = min(one.start for one in phases), max(one.end for one in phases)
    return [Bar(task.state, start, end, any(one.is_open for one in phases), style.progress(task))]


def _note(state: str, phases: list[TryPhase]) -> str:
    def total(phase: str) -> str:
        lengths = [one.end - one.start for one in phases if one.phase == phase]
        return format_length(sum(lengths[1:], lengths[0])) if lengths else ""

    tries = sum(one.phase == "running" for one in phases)
    return facts(
        "" if state == "success" and tries else style.look(state).label,
        total("running") + (f" in {tries} tries" if tries > 1 else "") if tries else total("queued"),
        f"{wait} retry wait" if (wait := total("retry_wait")) else "",
    )


def _wait_bars(h: History, rows: list[_Row], shown: list[Wait], waits: Waits) -> list[Bar]:
    row_of = {(row.task_id, row.map_index): row for row in rows}
    drawn: dict[tuple[_Row, str, int], Wait] = {}
    for wait in sorted(shown, key=lambda wait: wait.until):
        if row := row_of.get((wait.task_id, wait.map_index)):
            drawn[row, wait.reason, wait.since] = wait
        elif row := row_of.get((wait.task_id, None)):  # the last copy to get through stands for all
            drawn[row, wait.reason, 0] = wait
    bars = []
    for (row, _, _), wait in sorted(drawn.items(), key=lambda pair: pair[1].since - pair[1].until)[:_MOST_WAITS]:
        about = f"for {waited_for(h, wait, waits.held_by(wait))}"
        bar = Bar("waiting", moment_of(wait.since), moment_of(wait.until), wait.is_open, about, label=wait_label(wait))
        bars.append(row.holding(bar))
    return bars


def _add_typical(figure: go.Figure, clock: Clock, typical: pd.DataFrame) -> None:
    if 0 < len(typical) <= MOST_NAMED_ROWS:
        figure.add_bar(
            name="typical run",
            **spans(clock, typical),
            width=0.1,
            offset=0.38,
            marker={"color": style.INK},
            hovertext=[f"usually {format_length(length)}" for length in typical.end - typical.start],
            hoverinfo="text",
        )


def _add_deadlines(
    figure: go.Figure, h: History, clock: Clock, deadlines: list[SlaResult], start: pd.Timestamp, end: pd.Timestamp
) -> None:
    for number, row in enumerate(deadlines):
        assert row.deadline
        look, at = style.look(row.status), min(max(row.deadline, start), end)
        x = clock.place_one(at)
        if at == row.deadline:
            line = {"color": look.colour, "dash": "dash", "width": 1.5}
            figure.add_shape(type="line", x0=x, x1=x, y0=0, y1=1, yref="paper", line=line)
        words = f"{row.task_id or 'run'} deadline {h.format(row.deadline)}: {look.label}"
        figure.add_annotation(
            text=style.text(f"← {words}" if row.deadline < at else f"{words} →" if row.deadline > at else words),
            hovertext=style.hover(f"{row.promise}, counted from {h.format(row.counted_from)}", sla_reason(h, row)),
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
