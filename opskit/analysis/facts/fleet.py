"""What holds for each DAG as a whole: its owners, whether it is switched on, and whether its file is broken."""

from __future__ import annotations

from functools import cached_property
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from opskit.history import History
from opskit.history.frames import read_rows
from opskit.history.instants import instant
from opskit.history.schema import BrokenFile, Dag
from opskit.history.silences import AlertTarget, split_owners
from opskit.support.groups import grouped

_PARSED_WITHIN = pd.Timedelta(minutes=10)


class Fleet:
    """A History's `dags` by name. Those that are paused or gone are `paused_or_removed`."""

    def __init__(self, h: History) -> None:
        self._h = h
        self.dags = {dag.dag_id: dag for dag in read_rows(h.dags, Dag)}
        self.paused_or_removed = {dag.dag_id for dag in self.dags.values() if dag.is_paused or not dag.is_active}

    def owners(self, dag_id: str | None, task_id: str | None = None) -> tuple[str, ...]:
        """The task's if it has any, else the DAG's."""
        dag = self.dags.get(dag_id or "")
        return split_owners(self._task_owners.get((dag_id, task_id)) or (dag.owner if dag else None))

    def every_owner(self, dag_id: str) -> tuple[str, ...]:
        """The DAG's, and those of any of its tasks."""
        of_tasks = [name for owner in self._task_owners_by_dag.get(dag_id, ()) for name in split_owners(owner)]
        return tuple(dict.fromkeys([*self.owners(dag_id), *of_tasks]))

    @cached_property
    def _task_owners_by_dag(self) -> dict[str | None, list[str]]:
        return grouped(dict.fromkeys((dag_id, owner) for (dag_id, _), owner in self._task_owners.items()))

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

    def existed_at(self, dag_id: str, times: np.ndarray) -> np.ndarray:
        """Whether Airflow had the DAG at each of `times`, as far as anything tells."""
        return np.asarray(~(times < instant(self.born_at.get(dag_id))))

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


def target_of(fleet: Fleet, dag_id: str, task_id: str | None = None) -> AlertTarget:
    """A DAG or a task with its owners and tags, by which routes, mutes and SLAs choose it."""
    dag = fleet.dags.get(dag_id)
    return AlertTarget(dag_id, task_id, fleet.every_owner(dag_id), tuple(dag.tags or ()) if dag else ())
