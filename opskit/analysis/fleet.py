"""Every DAG at a glance."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache, cached_property, partial
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
import pandas as pd

from opskit.analysis.runs.graph import upstream_tasks
from opskit.history import History
from opskit.history.frames import among, fill, lookup, of_dags, read_rows, rows_of
from opskit.history.schema import DONE_STATES, FAILED_STATES, RUN_KEY, BrokenFile, Dag, Edge
from opskit.support.errors import InputError, suggestion
from opskit.support.groups import grouped, reachable, reverse

BAD_OUTCOMES = ("failed", "hidden_failure")
_PARSED_WITHIN = pd.Timedelta(minutes=10)


class Fleet:
    """A History's DAGs: who owns them, which depend on which, and which files are broken."""

    def __init__(self, h: History) -> None:
        self._h = h
        self.dags = {dag.dag_id: dag for dag in read_rows(h.dags, Dag)}
        self.switched_off = {dag.dag_id for dag in self.dags.values() if dag.is_paused or not dag.is_active}
        # From other DAGs, by the DAG that they lead to.
        self.links = grouped((link.dag_id, link) for link in read_rows(h.edges[h.edges.kind != "task"], Edge))
        self._upstream = {dag_id: {link.upstream_dag_id for link in links} for dag_id, links in self.links.items()}
        self._downstream = reverse(self._upstream)
        self.upstream_tasks = cache(partial(upstream_tasks, h))

    def with_downstream(self, dag_ids: Collection[str]) -> set[str]:
        return reachable(dag_ids, self._downstream)

    def with_upstream(self, dag_ids: Collection[str]) -> set[str]:
        return reachable(dag_ids, self._upstream)

    def can_hold_up(self, dag_id: str, task_id: str | None, others: Collection[str | None]) -> bool:
        """Whether any of `others` in its run needs the task. None is the whole run. With no graph, any may."""
        if not task_id or None in others or dag_id not in self._has_graph:
            return True
        return task_id in reachable(filter(None, others), self.upstream_tasks(dag_id))

    @cached_property
    def _has_graph(self) -> set[str]:
        return set(self._h.tasks.dag_id.unique())

    def owners(self, dag_id: str | None, task_id: str | None = None) -> tuple[str, ...]:
        """The task's if it has any, else the DAG's."""
        dag = self.dags.get(dag_id or "")
        return split_owners(self._task_owners.get((dag_id, task_id)) or (dag.owner if dag else None))

    def every_owner(self, dag_id: str) -> tuple[str, ...]:
        """The DAG's, and those of any of its tasks."""
        of_tasks = rows_of(self._h.tasks, dag_id).owner.dropna().unique()
        return tuple(dict.fromkeys([*self.owners(dag_id), *(name for o in of_tasks for name in split_owners(o))]))

    @cached_property
    def _task_owners(self) -> dict[tuple[str | None, str | None], str]:
        tasks = self._h.tasks[self._h.tasks.owner.notna()]
        keys = zip(tasks.dag_id.tolist(), tasks.task_id.tolist(), strict=True)
        return dict(zip(keys, tasks.owner.tolist(), strict=True))

    def link(self, dag_id: str | None, run_id: str | None, task_id: str | None, map_index: int = -1) -> str | None:
        """The nearest page that exists. A mapped task has one only for each copy."""
        has_page = map_index >= 0 or (dag_id, task_id) not in self._mapped
        return self._h.source.link(
            dag_id if dag_id in self.dags else None, run_id, task_id if has_page else None, map_index
        )

    @cached_property
    def _mapped(self) -> set[tuple[str | None, str | None]]:
        copies = self._h.task_instances[self._h.task_instances.map_index == 0]
        return set(zip(copies.dag_id.tolist(), copies.task_id.tolist(), strict=True))

    @cached_property
    def born_at(self) -> dict[str, pd.Timestamp]:
        """When Airflow first had each DAG, where a store or the DAG's first version tells."""
        first = self._h.dag_versions[self._h.dag_versions.version == 1]
        seen = {dag.dag_id: dag.first_seen_at for dag in self.dags.values() if dag.first_seen_at}
        return seen | dict(zip(first.dag_id, first.created_at, strict=True))

    def dags_in(self, broken: BrokenFile) -> tuple[str, ...]:
        """Airflow 3 names a broken file relative to its bundle, so a DAG that is still parsed is in a namesake."""
        lately = (broken.seen_at or self._h.as_of) - _PARSED_WITHIN

        def is_in_it(dag: Dag) -> bool:
            is_parsed = dag.is_active and dag.last_parsed_at and dag.last_parsed_at > lately
            return dag.file == broken.file or (str(dag.file).endswith(f"/{broken.file}") and not is_parsed)

        return tuple(dag.dag_id for dag in self.dags.values() if is_in_it(dag))

    @cached_property
    def broken_files(self) -> dict[str, str]:
        """The name of each DAG's file, if it cannot be imported."""
        files = read_rows(self._h.import_errors, BrokenFile)
        return {dag_id: PurePosixPath(one.file).name for one in files for dag_id in self.dags_in(one)}


def split_owners(owner: str | None) -> tuple[str, ...]:
    """Airflow keeps several owners as one text."""
    return tuple(filter(None, map(str.strip, (owner or "").split(","))))


def unfinished_tasks(h: History) -> pd.DataFrame:
    """The task instances that are known not to have done their work."""
    return h.task_instances[~h.task_instances.state.isin([*DONE_STATES, "unknown"])]


def has_tasks(h: History, runs: pd.DataFrame) -> pd.Series:
    """A task that was removed before it ran is none."""
    rows = h.task_instances
    return among(runs, rows.loc[(rows.state != "removed") | rows.started_at.notna(), RUN_KEY], RUN_KEY)


class RunOutcome(NamedTuple):
    """A row of `with_outcomes`."""

    dag_id: str
    run_id: str
    outcome: str
    due_at: pd.Timestamp | None


def with_outcomes(h: History, runs: pd.DataFrame) -> pd.DataFrame:
    """`outcome` is a run's state, or hidden_failure for a green run in which a task failed or never ran."""
    hides_one = (runs.state == "success") & among(runs, unfinished_tasks(h), RUN_KEY)
    return runs.assign(outcome=fill(runs.state, hides_one, "hidden_failure"))


def latest_runs(h: History) -> pd.DataFrame:
    return with_outcomes(h, h.runs.drop_duplicates("dag_id", keep="last"))


def teams_of(dag: Dag, by: str) -> tuple[str, ...]:
    """The DAG's values of "owner", "tag" or "dag_id"."""
    return {"owner": split_owners(dag.owner), "tag": tuple(dag.tags or ()), "dag_id": (dag.dag_id,)}[by]


def named_dags(h: History, dags: Collection[str] | None) -> set[str] | None:
    """One name or several; None stands for all. If none of them is here, they are taken for mistyped."""
    if dags is None:
        return None
    names = {dags} if isinstance(dags, str) else set(dags)
    return names.intersection(h.dags.dag_id) or {h.dag(name).dag_id for name in sorted(names)}


def team_dags(h: History, owner: str | None = None, tag: str | None = None) -> set[str] | None:
    """The DAGs with that owner and that tag; None, meaning all, if neither is given."""
    chosen = dags = read_rows(h.dags, Dag)
    for kind, wanted in (("owner", owner), ("tag", tag)):
        known = {name for dag in dags for name in teams_of(dag, kind)}
        if wanted and str(wanted) not in known:
            raise InputError(f"No DAG has the {kind} {wanted!r}.{suggestion(str(wanted), known)}")
        chosen = [dag for dag in chosen if not wanted or str(wanted) in teams_of(dag, kind)]
    if owner and tag and not chosen:
        raise InputError(f"No DAG has both the owner {owner!r} and the tag {tag!r}.")
    return {dag.dag_id for dag in chosen} if owner or tag else None


def dag_table(h: History, since: pd.Timestamp, dags: Collection[str] | None = None) -> pd.DataFrame:
    """Each DAG with its latest run, and its task instances since `since` counted by state; the worst first."""
    table, latest, instances = of_dags(h.dags, dags), latest_runs(h), h.task_instances
    instances = instances[among(instances, h.runs[~(h.runs.ended_at < since)], RUN_KEY)]
    counts = instances.groupby(["dag_id", "state"]).size().unstack(fill_value=0)
    counts.columns = counts.columns.astype(str)
    states = [
        state
        for state in dict.fromkeys([*FAILED_STATES, "running", "success", *counts])
        if state in counts or state == "failed"
    ]
    switch = pd.Series("", table.index).mask(table.is_paused, "paused").mask(~table.is_active, "gone")
    table = table[["dag_id"]].assign(
        latest_run=lookup(table, latest, ["dag_id"], "outcome"),
        due=lookup(table, latest, ["dag_id"], "due_at"),
        **{state: table.dag_id.astype(str).map(counts.get(state, {})).fillna(0).astype(int) for state in states},
        owner=table.owner,
        schedule=table.schedule,
        switched_off=switch,
    )
    table = table if switch.any() else table.drop(columns="switched_off")
    is_fine = ~table.latest_run.isin(BAD_OUTCOMES)
    return table.iloc[np.lexsort((-table.failed, is_fine))].reset_index(drop=True)
