"""A DAG's tasks in relation to each other."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import TypeAlias

import pandas as pd

from opskit.history import History
from opskit.history.frames import rows_of
from opskit.history.rewind import definition_of
from opskit.history.schema import TASK_KEY

Graph: TypeAlias = tuple[dict[str, list[str]], dict[str, str]]  # each task's upstream tasks, and its trigger rule


def graph_of(h: History, dag_id: str, then: pd.Timestamp | None = None) -> Graph:
    """As it was `then` (by default, now)."""
    return graphs_in(*(definition_of(h.tables, name, dag_id, then) for name in ("tasks", "edges")))[dag_id]


def graphs_in(tasks: pd.DataFrame, edges: pd.DataFrame) -> dict[str, Graph]:
    """That of each DAG. Many at once cost far less than each alone."""
    graphs: dict[str, Graph] = defaultdict(lambda: ({}, {}))
    for dag_id, task_id, rule in zip(*(tasks[name].tolist() for name in (*TASK_KEY, "trigger_rule")), strict=True):
        upstream, rules = graphs[dag_id]
        upstream[task_id], rules[task_id] = [], rule
    columns = (edges[name].tolist() for name in (*TASK_KEY, "upstream_task_id", "kind"))
    for dag_id, task_id, before, kind in zip(*columns, strict=True):
        if kind == "task":
            graphs[dag_id][0].setdefault(task_id, []).append(before)
            graphs[dag_id][0].setdefault(before, [])
    return graphs


def upstream_tasks(h: History, dag_id: str, then: pd.Timestamp | None = None) -> dict[str, list[str]]:
    """Each task of the DAG, including any that ran but has left its graph, with the tasks it needs."""
    upstream, _ = graph_of(h, dag_id, then)
    return upstream | {task: [] for task in rows_of(h.task_instances, dag_id).task_id.unique() if task not in upstream}


def in_order(upstream: Mapping[str, list[str]]) -> list[str]:
    try:
        return list(TopologicalSorter(upstream).static_order())
    except CycleError:
        return list(upstream)


def groups_of(h: History, dag_id: str, task_ids: Iterable[str]) -> dict[str, list[str]]:
    """Each task's groups, outermost first. Where the source names none, they are read from the dots in its id."""
    tasks = rows_of(h.tasks, dag_id).dropna(subset="task_group")
    named = dict(zip(tasks.task_id, tasks.task_group, strict=True))
    innermost = {task_id: named.get(task_id) or task_id.rpartition(".")[0] for task_id in task_ids}
    return {
        t: list(itertools.accumulate(group.split("."), "{}.{}".format)) if group else []
        for t, group in innermost.items()
    }
