"""A DAG's runs as plain objects, for the analyses that walk a graph. Times are whole microseconds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from opskit.analysis.runs.graph import graph_of, graphs_in
from opskit.history import History
from opskit.history.frames import among, places, read_rows, rows_of
from opskit.history.instants import SECOND, instant, instants, micros
from opskit.history.schema import FAILED_STATES, FINAL_STATES, INSTANCE_KEY, OPEN_RUN_STATES, RUN_KEY, Run
from opskit.history.tries import ended_the_task, is_sensor, never_started
from opskit.scheduler.rules import RELEASED_BY_FIRST, WAITS_FOR_NONE
from opskit.support.airflow.loops import PASS

_NEVER = np.iinfo("int64").min
# A branch skips its other side a moment before its own end is recorded.
_SKIP_LEAD = 2 * SECOND


def _times(column: pd.Series) -> list[int | None]:
    return [None if value == _NEVER else value for value in column.to_numpy("M8[us]").view("int64").tolist()]


@dataclass(slots=True)
class Try:
    """`start` is None while it is queued. It `is_last` if no retry would follow it."""

    number: int
    state: str
    queued: int | None
    start: int | None
    end: int | None
    is_last: bool

    @property
    def begun(self) -> int:
        return self.queued or self.start or 0


@dataclass(slots=True, eq=False)
class Instance:
    task_id: str
    map_index: int
    state: str
    settled: int | None
    pool: str | None
    is_sensor: bool
    tries: list[Try] = field(default_factory=list)

    @property
    def is_final(self) -> bool:
        return self.state in FINAL_STATES

    def done_by(self, moment: int) -> int | None:
        """When it last finished, as seen at `moment`; None if it had not."""
        begun = [one for one in self.tries if one.begun < moment]
        if begun and (begun[-1] is not self.tries[-1] or (begun[-1].end and self.is_final)):
            end = begun[-1].end if begun[-1].is_last else None
        else:
            end = self.settled if self.is_final else None
        return min(end, moment) if end is not None and end <= moment + _SKIP_LEAD * (self.state != "skipped") else None


class Done(NamedTuple):
    instance: Instance
    at: int

    @property
    def lateness(self) -> tuple[int, bool]:
        """On a tie, the task that ran tells more than the one that it skipped."""
        return self.at, bool(self.instance.tries)


@dataclass(eq=False)
class RunView:
    run: Run
    tasks: dict[str, list[Instance]]
    upstream: dict[str, list[str]]
    rules: dict[str, str]

    @property
    def is_open(self) -> bool:
        return self.run.state in OPEN_RUN_STATES

    @property
    def instances(self) -> list[Instance]:
        return [instance for copies in self.tasks.values() for instance in copies]

    def parents(self, task_id: str) -> list[Instance]:
        if self.rules.get(task_id) in WAITS_FOR_NONE:
            return []
        return [instance for name in self.upstream.get(task_id, ()) for instance in self.tasks.get(name, ())]

    def waits_for_first(self, task_id: str) -> bool:
        return self.rules.get(task_id) in RELEASED_BY_FIRST

    def gate(self, instance: Instance, moment: int) -> Done | None:
        """The upstream task that released `instance` by `moment`, or doomed it, and when."""
        before = self.parents(instance.task_id)
        if (last_pass := instance.map_index // PASS - 1) > 0:
            before += [other for other in self.instances if other.map_index // PASS == last_pass]
        done = [Done(one, at) for one in before if (at := one.done_by(moment)) is not None]
        rule = self.rules.get(instance.task_id, "")
        is_doomed = instance.state == "upstream_failed" and not instance.tries and rule not in RELEASED_BY_FIRST
        deciding = FAILED_STATES if is_doomed else RELEASED_BY_FIRST.get(rule, ())
        if first := [one for one in done if one.instance.state in deciding]:
            return min(first, key=lambda one: one.at)
        return max(done, key=lambda one: one.lateness, default=None)

    def ready_at(self, instance: Instance, now: int) -> int:
        """When nothing in its own run kept it waiting any longer."""
        gate = self.gate(instance, now)
        return max(micros(self.run.started_at) if self.run.started_at else now, gate.at if gate else 0)

    def is_ready(self, task_id: str) -> bool:
        parents = self.parents(task_id)
        releasing = RELEASED_BY_FIRST.get(self.rules.get(task_id, ""), ())
        return all(parent.is_final for parent in parents) or any(parent.state in releasing for parent in parents)

    def under_way(self) -> list[Instance]:
        """The unfinished tasks that wait for no other."""
        is_ready = cache(self.is_ready)
        return [i for i in self.instances if not i.is_final and (i.state != "none" or is_ready(i.task_id))]


def runs_at(h: History, keys: Iterable[tuple[str | None, str | None]]) -> pd.DataFrame:
    """The runs with these DAG and run ids."""
    wanted = [key for key in keys if key[1]]
    return h.runs[among(h.runs, pd.DataFrame(wanted, columns=RUN_KEY), RUN_KEY)] if wanted else h.runs[:0]


def rows_in(runs: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """The rows of a History's table that belong to `runs`, which are its own. Only their DAGs' are looked at."""
    is_wanted = np.zeros(len(table.dag_id.array.categories), bool)
    is_wanted[runs.dag_id.array.codes] = True
    near = table[RUN_KEY].take(np.flatnonzero(is_wanted[table.dag_id.array.codes]))
    return table.take(near.index[among(near, runs, RUN_KEY)])


def run_views(h: History, runs: pd.DataFrame) -> list[RunView]:
    """Views of `runs`. Many at once cost far less than each alone."""
    if runs.empty:
        return []
    dag_ids = runs.dag_id.unique()
    instances, attempts = (rows_in(runs, rows) for rows in (h.task_instances, h.attempts))
    instances = instances[instances.state != "removed"]
    tasks: dict[tuple[str, str], dict[str, list[Instance]]] = defaultdict(lambda: defaultdict(list))
    pools = instances.pool.astype(object).where(instances.pool.notna(), None)
    columns = (instances[name].tolist() for name in ("task_id", "map_index", "state"))
    made = list(map(Instance, *columns, _times(instances.ended_at), pools, is_sensor(instances)))
    for dag_id, run_id, instance in zip(instances.dag_id.tolist(), instances.run_id.tolist(), made, strict=True):
        tasks[dag_id, run_id][instance.task_id].append(instance)

    is_last, queued = ended_the_task(attempts, attempts, runs, h.tasks), never_started(instances)
    for rows, lasts in ((attempts, is_last.tolist()), (queued, [True] * len(queued))):
        times = (_times(rows[name]) for name in ("queued_at", "started_at", "ended_at"))
        tries = map(Try, rows.try_number.tolist(), rows.state.tolist(), *times, lasts)
        for place, one in zip(places(rows, instances, INSTANCE_KEY).tolist(), tries, strict=True):
            if place >= 0:
                made[place].tries.append(one)
    for instance in made:
        if instance.tries and instance.is_final:
            instance.tries[-1].is_last = True

    changed, graph = {*h.past_edges.dag_id.unique(), *h.past_tasks.dag_id.unique()}, cache(partial(graph_of, h))
    present = graphs_in(*(rows[rows.dag_id.isin(dag_ids)] for rows in (h.tasks, h.edges)))
    return [
        RunView(
            run,
            dict(tasks[run[:2]]),
            *(graph(run.dag_id, run.ended_at) if run.dag_id in changed else present[run.dag_id]),
        )
        for run in read_rows(runs, Run)
    ]


def view_of(h: History, dag_id: str, run_id: str) -> RunView:
    return run_views(h, rows_of(h.runs, dag_id, run_id=run_id))[0]


def earlier_successes(h: History, run: Run, most: int, most_tasks: int = 50_000) -> pd.DataFrame:
    """The DAG's last regular runs that succeeded before `run` was due: fewer of a DAG with very many tasks."""
    runs, instances = rows_of(h.runs, run.dag_id), rows_of(h.task_instances, run.dag_id)
    own, of_instances = runs.run_id.array.codes, instances.run_id.array.codes
    is_good = (runs.state.array == "success") & (runs.run_type.array != "backfill") & np.isin(own, of_instances)
    is_good &= instants(runs.due_at) < instant(run.due_at or h.as_of)
    is_clean = is_good & ~np.isin(own, of_instances[instances.state.array.isin(FAILED_STATES)])
    most = min(most, max(most_tasks * len(runs) // max(len(instances), 1), 5))
    return runs.take(np.flatnonzero(is_clean if is_clean.any() else is_good)[::-1][:most][::-1])
