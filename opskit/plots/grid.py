"""A DAG's runs against its tasks."""

from __future__ import annotations

import math
from collections import defaultdict
from numbers import Integral

import pandas as pd
import plotly.graph_objects as go

from opskit.analysis.facts import Facts
from opskit.analysis.facts.graph import in_order
from opskit.analysis.facts.runs import RunOutcome
from opskit.analysis.facts.whole_tasks import whole_tasks
from opskit.history import History, require_history
from opskit.history.frames import read_rows, rows_of
from opskit.history.times import format_length
from opskit.plots import style
from opskit.plots.bars import plot_height
from opskit.plots.style import MOST_NAMED_ROWS
from opskit.support.errors import InputError

ROW_HEIGHT = 22
_MOST_CELLS = 15_000
_MOST_LABELS, _LEAST_COLUMNS = 8, 14


def plot_grid(h: History, dag_id: str, *, runs: int = 40) -> go.Figure:
    """A column for each of a DAG's latest runs, and a row for the run and for each task.

    Args:
        h: A History, from `opskit.load`.
        dag_id: The DAG.
        runs: How many runs to show.

    Example:
        opskit.plot_grid(h, "orders_etl", runs=14)
    """
    require_history(h)
    if not isinstance(runs, Integral) or runs < 1:
        raise InputError(f"runs must be a whole number, at least 1, not {runs!r}.")
    title = f"{dag_id}: runs and tasks"
    account = Facts(h.only(dag_id))
    shown = read_rows(account.runs.tail(runs), RunOutcome)
    if not shown:
        return style.message_figure(h, title, "This DAG has no run in the window.")
    shown = shown[-max(_MOST_CELLS // max(len(rows_of(h.tasks, dag_id)), 1), 1) :]
    column = {run.run_id: place for place, run in enumerate(shown)}
    instances = h.task_instances[(h.task_instances.dag_id == dag_id) & h.task_instances.run_id.isin(column)]
    present = set(instances.task_id)
    tasks = [task_id for task_id in in_order(account.graph.with_every_task(dag_id)) if task_id in present]
    row = {task_id: place for place, task_id in enumerate(tasks, 1)}

    cells = defaultdict(list)
    for run in shown:
        words = style.hover(run.run_id, style.look(run.outcome).label, run.due_at and f"due {h.format(run.due_at)}")
        cells[run.outcome].append((column[run.run_id], 0, words, [run.run_id, ""]))
    for task in whole_tasks(instances):
        length = format_length(task.ended_at - task.started_at) if task.started_at and task.ended_at else ""
        tries = f"try {task.try_number}" if task.try_number > 1 else ""
        words = style.hover(
            task.task_id, task.run_id, style.look(task.state).label, style.progress(task), length, tries
        )
        cells[task.state].append((column[task.run_id], row[task.task_id], words, [task.run_id, task.task_id]))

    detail = (
        f"last {len(shown)} of {len(account.runs):,} runs"
        if len(shown) < len(account.runs)
        else "every run in the window"
    )
    figure = style.new_figure(h, title, detail, plot_height=plot_height(len(tasks) + 1, ROW_HEIGHT))
    for state, found in cells.items():
        x, y, hovers, picks = zip(*found, strict=True)
        style.add_marks(
            figure, state, x, y, hovers, 13 if len(shown) <= 50 and len(tasks) <= MOST_NAMED_ROWS else 6, picks
        )
    style.name_rows(figure, ["whole run", *tasks])
    figure.add_hline(y=0.5, line={"color": style.GRID, "width": 1})
    labelled = shown[:: -math.ceil(max(len(shown), _LEAST_COLUMNS) / _MOST_LABELS)]
    return figure.update_xaxes(
        title={"text": f"Run due, in {h.timezone}", "standoff": 6},
        tickmode="array",
        tickvals=[column[run.run_id] for run in labelled],
        ticktext=[_day_over_time(run.due_at, h.timezone) for run in labelled],
        tickangle=0,
        range=[-0.8, max(len(shown), _LEAST_COLUMNS) - 0.2],
        showgrid=False,
    )


def _day_over_time(moment: pd.Timestamp | None, zone: str) -> str:
    return f"{(local := moment.tz_convert(zone)).day} {local:%b<br>%H:%M}" if moment else ""
