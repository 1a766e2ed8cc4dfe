"""A DAG's tasks in relation to each other."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

import pandas as pd

from opskit.history import History

Node = TypeVar("Node", bound=Hashable)

# Of the states that a mapped task's copies are in, the first here stands for all of them.
_MOST_TELLING_FIRST = (
    "failed", "upstream_failed", "up_for_retry", "running", "restarting", "deferred", "up_for_reschedule",
    "awaiting_input", "queued", "scheduled", "none", "success", "skipped", "removed",
)  # fmt: skip


def upstream_tasks(h: History, dag_id: str) -> dict[str, list[str]]:
    """Each task of the DAG, including any that ran but has left its graph, with the tasks it needs."""
    ran = h.task_instances.task_id[h.task_instances.dag_id == dag_id].unique()
    upstream: dict[str, list[str]] = {task: [] for task in (*h.tasks.task_id[h.tasks.dag_id == dag_id], *ran)}
    edges = h.edges[(h.edges.dag_id == dag_id) & (h.edges.kind == "task")]
    for task, before in zip(edges.task_id, edges.upstream_task_id, strict=True):
        upstream.setdefault(task, []).append(before)
        upstream.setdefault(before, [])
    return upstream


def in_order(upstream: Mapping[str, list[str]]) -> list[str]:
    try:
        return list(TopologicalSorter(upstream).static_order())
    except CycleError:
        return list(upstream)


def reachable(starts: Iterable[Node], neighbours: Mapping[Node, Iterable[Node]]) -> set[Node]:
    """`starts` and everything that `neighbours` leads to from them."""
    found = set(starts)
    frontier = list(found)
    while frontier:
        new = set(neighbours.get(frontier.pop(), ())) - found
        found |= new
        frontier += new
    return found


def reverse(neighbours: Mapping[Node, Iterable[Node]]) -> dict[Node, list[Node]]:
    turned = defaultdict(list)
    for node, others in neighbours.items():
        for other in others:
            turned[other].append(node)
    return dict(turned)


def fold_copies(instances: pd.DataFrame) -> pd.DataFrame:
    """One row for each task of each run, with one `state`, and `progress` such as "1 of 3 done" if mapped."""
    rank = {state: place for place, state in enumerate(_MOST_TELLING_FIRST)}
    ranked = instances.assign(
        rank=instances.state.astype(str).map(rank).fillna(rank["running"]),
        done=instances.state.isin(["success", "skipped"]),
        counted=instances.state != "removed",
    )
    folded = (
        ranked.sort_values("rank")
        .groupby(["run_id", "task_id"], as_index=False)
        .agg(
            state=("state", "first"),
            done=("done", "sum"),
            copies=("counted", "sum"),
            last_index=("map_index", "max"),
            try_number=("try_number", "max"),
            started_at=("started_at", "min"),
            ended_at=("ended_at", "max"),
        )
    )
    progress = folded.done.astype(str) + " of " + folded.copies.astype(str) + " done"
    return folded.assign(progress=progress.where(folded.last_index >= 0, ""))


def is_sensor(rows: pd.DataFrame) -> pd.Series:
    return rows.operator.str.contains("Sensor|sensor", na=False).astype(bool)
