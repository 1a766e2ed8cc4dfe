"""A DAG's tasks and dependencies."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection

import plotly.graph_objects as go

from opskit.analysis.explain.critical_path import critical_path
from opskit.analysis.facts import Facts
from opskit.analysis.facts.graph import groups_of
from opskit.analysis.facts.whole_tasks import WholeTask, rank_of, whole_tasks
from opskit.history import History, require_history
from opskit.history.frames import read_rows, rows_of
from opskit.history.schema import Attempt
from opskit.history.times import format_length
from opskit.plots import style
from opskit.plots.boxes import Box, draw_boxes
from opskit.support.text import facts

MOST_TASKS_EXPANDED = 60


def plot_graph(
    h: History,
    dag_id: str,
    run_id: str | None = None,
    *,
    critical: bool = False,
    expand: Collection[str] | None = None,
    narrow: bool = False,
) -> go.Figure:
    """A DAG's dependency graph, coloured by the state of each task in one run.

    Args:
        h: A History, from `opskit.load`.
        dag_id: The DAG.
        run_id: The run. By default, the latest.
        critical: Mark the run's critical path.
        expand: The task groups and mapped tasks to open. By default, every group of a DAG of up to 60 tasks.
        narrow: Lay it out for a phone.

    Example:
        opskit.plot_graph(h, "orders_etl", critical=True)
    """
    require_history(h)
    run = h.run(dag_id, run_id)
    then = None if run is None or run_id is None else run.ended_at
    account, title = Facts(h.only(dag_id)), f"{dag_id}: dependencies"
    upstream, defined = account.graph.with_every_task(dag_id, then), account.graph.of(dag_id, then).rules
    instances = h.task_instances[:0] if run is None else rows_of(h.task_instances, dag_id, run_id=run.run_id)
    folded = {task.task_id: task for task in whole_tasks(instances)}
    if not (tasks := [task_id for task_id in upstream if task_id in folded or task_id in defined]):
        return style.message_figure(h, title, "The source has no tasks for this DAG.")
    groups = groups_of(h, dag_id, tasks)
    opened = default_expanded(groups) if expand is None else {expand} if isinstance(expand, str) else set(expand)

    boxes: dict[str, Box] = {}
    shown_as: dict[str, list[str]] = {}
    closed: dict[str, list[WholeTask | None]] = defaultdict(list)
    for task_id in tasks:
        task = folded.get(task_id)
        if group := next((group for group in groups[task_id] if group not in opened), None):
            shown_as[task_id] = [group_name(group)]
            closed[group].append(task)
        elif task and task.is_mapped and task_id in opened:
            rows = read_rows(instances[instances.task_id == task_id], Attempt)
            copies = {style.copy_name(task_id, copy.map_index): copy for copy in rows}
            boxes |= {name: _task_box(h, name, copy, "") for name, copy in copies.items()}
            shown_as[task_id] = list(copies)
        else:
            absent = Box(task_id, "no run" if run is None else "not in this run", "none", task_id)
            boxes[task_id] = _task_box(h, task_id, task, style.progress(task)) if task else absent
            shown_as[task_id] = [task_id]
    boxes |= {group_name(group): _group_box(group, members) for group, members in closed.items()}

    def between(before: str, after: str) -> list[tuple[str, str]]:
        return list(itertools.product(shown_as.get(before, ()), shown_as.get(after, ())))

    edges = dict.fromkeys(
        edge for task_id in tasks for before in upstream[task_id] for edge in between(before, task_id)
    )
    timeline = account.timeline_of((dag_id, run.run_id)) if critical and run is not None else None
    steps = critical_path(timeline, timeline.views[0]).instances if timeline else []
    detail = "no run in the window" if run is None else facts(run.run_id, run.state)
    stressed = [edge for pair in itertools.pairwise(step.task_id for step in steps) for edge in between(*pair)]
    detail = facts(detail, not defined and "dependencies unknown")
    return draw_boxes(h, title, detail, boxes, edges, stressed, narrow=narrow)


def default_expanded(groups: dict[str, list[str]]) -> set[str]:
    return set(itertools.chain(*groups.values())) if len(groups) <= MOST_TASKS_EXPANDED else set()


def group_name(group: str) -> str:
    """One that no task can have."""
    return f"{group}/"


def _task_box(h: History, name: str, task: WholeTask | Attempt, progress: str) -> Box:
    end = task.ended_at or (None if task.state in ("skipped", "unknown") else h.as_of)
    length = format_length(end - task.started_at) if task.started_at and end else ""
    started = f"started {h.format(task.started_at, seconds=True)}, try {task.try_number}" if task.started_at else ""
    return Box(name, facts(style.look(task.state).label, progress or length), task.state, name, started)


def _group_box(group: str, members: list[WholeTask | None]) -> Box:
    states = [task.state if task else "none" for task in members]
    state, done = min(states, key=rank_of), states.count("success") + states.count("skipped")
    return Box(
        f"+ {group}",
        facts(style.look(state).label, f"{done} of {len(members)} done"),
        state,
        group_name(group),
        "a task group",
    )
