"""What a DAG that is scheduled on assets lacked, and whether it is owed a run."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from opskit.analysis.facts.asset_updates import on_record, update_table
from opskit.analysis.facts.fleet import Fleet
from opskit.analysis.facts.graph import TaskGraph
from opskit.analysis.facts.phases import Holder, Wait
from opskit.history import History
from opskit.history.actions import logged_pauses
from opskit.history.frames import is_named, isin, read_rows, rows_of, slices_by_dag
from opskit.history.instants import SECOND, floats, micros, moment_of
from opskit.history.schema import FAILED_STATES, FINAL_STATES, TASK_KEY, Task
from opskit.scheduler.rules import unmet
from opskit.support.groups import grouped

# An update, and the run that it triggers, may be recorded this long before its task's end.
_LEAD = 5 * SECOND
# Assets that arrive within this of each other kept nobody waiting.
TOGETHER = 10 * SECOND
_ON_ASSETS_ALONE = ("Asset", "Dataset")


class Lack(NamedTuple):
    """`failed_at` is when the holder, a task that gives the asset, failed to."""

    holder: Holder
    failed_at: int | None = None


class _Output(NamedTuple):
    """The instances of one task that gives an asset, by when they `ended`."""

    ended: np.ndarray
    run_ids: pd.Categorical
    has_passed: np.ndarray
    has_failed: np.ndarray


def _met_at(condition: Any, updates: Mapping[str, np.ndarray], after: float) -> float:
    """When the updates that came `after` that moment first met the condition, or infinity."""
    first = {asset: times[times > after].min(initial=np.inf) for asset, times in updates.items()}
    for moment in sorted(first.values()):
        if not unmet(condition, {asset for asset, at in first.items() if at <= moment}):
            return float(moment)
    return np.inf


class Assets:
    def __init__(self, h: History, fleet: Fleet, graph: TaskGraph) -> None:
        self._h = h
        self._fleet = fleet
        self._graph = graph
        self._output = cache(self._read_output)
        self.needs = cache(self._read_needs)
        self._updated_at = cache(self._read_updated_at)

    @cached_property
    def updates(self) -> pd.DataFrame:
        """Every update of an asset, as the rows of an `Update`, in order of time."""
        return update_table(self._h)

    @cached_property
    def awaited(self) -> set[str]:
        """The assets, by URI or by name, that a DAG which is switched on is scheduled on."""
        dag_ids = self._fleet.dags.keys() - self._fleet.paused_or_removed
        return {asset for dag_id in dag_ids for asset in self.needs(dag_id)[1]}

    def outlets_of(self, dag_id: str, task_id: str) -> list[str]:
        """The assets that the task is now declared to give."""
        tasks = read_rows(rows_of(self._h.tasks, dag_id, task_id=task_id), Task)
        return [asset for task in tasks for asset in task.outlets or ()]

    def owed_since(self, dag_id: str) -> pd.Timestamp | None:
        """When the DAG's condition was met by updates that no run has followed, if the record shows that it was."""
        dag = self._fleet.dags[dag_id]
        condition, producers = self.needs(dag_id)
        # Under AssetAndTimeSchedule, Airflow itself says when a run is owed.
        if not producers or dag.schedule not in _ON_ASSETS_ALONE or self._h.coverage.is_blind("runs", dag_id):
            return None
        triggered = self._triggers(dag_id)[1]
        if not len(triggered) and not dag.awaits_assets_since:
            return None
        last_triggered = triggered.max(initial=-np.inf) + _LEAD
        coverage = self._h.coverage
        starts = filter(None, [coverage.since, dag.awaits_assets_since, *(end for _, end in coverage.gaps)])
        after = max(last_triggered, *map(micros, starts))
        if np.isinf(_met_at(condition, {asset: self._updated_at(dag_id, asset) for asset in producers}, after)):
            return None
        updates = {asset: self._counted_updates(dag_id, asset, last_triggered) for asset in producers}
        runs = rows_of(self._h.runs, dag_id)
        last_run = np.nanmax(floats(runs.due_at[runs.run_type != "backfill"]), initial=-np.inf)
        met_at = _met_at(condition, updates, after)
        if met_at <= last_run:  # a run by hand has made up for it
            met_at = _met_at(condition, updates, last_run)
        return moment_of(met_at) if met_at < np.inf else None

    def _counted_updates(self, dag_id: str, asset: str, last_triggered: float) -> np.ndarray:
        """The times of the asset's updates that Airflow certainly counted toward a run of the DAG."""
        rows = self.updates.take(self._places_of.get(asset, []))
        at = floats(rows["at"])
        # A success is known to update the asset only if an earlier one of that task was followed by a run.
        is_counted = ~rows.is_inferred.to_numpy() | isin(rows, rows[at <= last_triggered], TASK_KEY).to_numpy()
        for since, until in self._paused_during(dag_id):
            is_counted &= (at < since) | (at > until)
        return np.asarray(at[is_counted])

    def _paused_during(self, dag_id: str) -> Iterator[tuple[float, float]]:
        """Airflow ignores the updates that come while a DAG is paused or gone."""
        logged = logged_pauses(rows_of(self._h.actions, dag_id))
        yield from zip(floats(logged.since), np.nan_to_num(floats(logged.until), nan=-np.inf), strict=True)
        past = self._h.past_dags[self._h.past_dags.dag_id == dag_id]
        was_off = (past.is_paused | ~past.is_active).to_numpy()
        until = floats(past.replaced_at)
        yield from zip(np.append(-np.inf, until[:-1])[: len(until)][was_off], until[was_off], strict=True)

    def lacking(self, dag_id: str, at: int) -> list[Lack]:
        """What the DAG's condition still lacked at that moment, any failures first."""
        triggered = self._triggers(dag_id)[1]
        after = triggered[triggered <= at].max(initial=-np.inf) + _LEAD
        return self._lacking(dag_id, after, at, at)

    def met_at(self, dag_id: str, paused_at: pd.Timestamp | None) -> int | None:
        """When the updates since the DAG's last run, or else its pause, first met its condition.

        It is None unless the History holds all of that time.
        """
        if self._fleet.dags[dag_id].schedule_kind != "asset":
            return None
        last_run = self._triggers(dag_id)[1].max(initial=-np.inf) + _LEAD
        starts = [last_run, micros(paused_at)] if paused_at and last_run > -np.inf else [last_run]
        if (after := next((at for at in starts if at >= micros(self._h.coverage.since)), None)) is None:
            return None
        condition, producers = self.needs(dag_id)
        met_at = _met_at(condition, {asset: self._updated_at(dag_id, asset) for asset in producers}, after)
        return int(met_at) if met_at < np.inf else None

    def waits(self, dag_id: str) -> Iterator[Wait]:
        """The latest first. Each begins with the first update or failure since the run before."""
        if not (producers := self.needs(dag_id)[1]):
            return
        run_ids, triggered = self._triggers(dag_id)
        outputs = (self._output(one.dag_id, one.task_id) for own in producers.values() for one in own)
        failures = (one.ended[one.has_failed] for one in outputs)
        events = np.sort(np.concatenate([[np.inf], *failures, *(self._updated_at(dag_id, a) for a in producers)]))
        after = np.append(-np.inf, triggered) + _LEAD
        until = np.append(triggered, micros(self._h.as_of))
        since = events[events.searchsorted(after, "right")]
        if not len(run_ids) and np.isinf(since[0]):
            since[0] = micros(self._h.coverage.since)
        for place in np.flatnonzero(until - since > TOGETHER)[::-1]:
            is_open = place == len(run_ids)
            # What is lacking now; or, afterwards, what was lacking last.
            if lacks := self._lacking(dag_id, after[place], until[place] - TOGETHER * (not is_open), until[place]):
                run_id = None if is_open else run_ids[place]
                holders = tuple(lack.holder for lack in lacks)
                wait = Wait(dag_id, run_id, None, -1, int(since[place]), int(until[place]), is_open, "asset")
                yield wait._replace(holders=holders, is_inferred=not on_record(self._h))

    def triggered_by(self, dag_id: str) -> Iterator[tuple[str, float, list[tuple[Holder, float]]]]:
        """Each run that assets triggered, when, and the last update from each producer since the run before."""
        producers = dict.fromkeys(one._replace(asset=None) for own in self.needs(dag_id)[1].values() for one in own)
        run_ids, triggered = self._triggers(dag_id) if producers else ((), np.zeros(0))
        updates: list[list[tuple[Holder, float]]] = [[] for _ in triggered]
        for producer in producers:
            output = self._output(producer.dag_id, producer.task_id)
            ended = output.ended[output.has_passed]
            theirs = output.run_ids[output.has_passed].tolist()
            stops = ended.searchsorted(triggered + _LEAD, "right")
            for place in np.flatnonzero(np.diff(stops, prepend=0)):
                updates[place].append((producer._replace(run_id=theirs[stops[place] - 1]), ended[stops[place] - 1]))
        return zip(run_ids, triggered.tolist(), updates, strict=True)

    def _lacking(self, dag_id: str, after: float, at: float, until: float) -> list[Lack]:
        condition, producers = self.needs(dag_id)
        outputs = {asset: [self._output(p.dag_id, p.task_id) for p in own] for asset, own in producers.items()}
        times = {asset: self._updated_at(dag_id, asset) for asset in producers}
        updated = {asset for asset, own in times.items() if ((own > after) & (own <= at)).any()}
        lacks = []
        for asset in dict.fromkeys(unmet(condition, updated)):
            lacks += [] if producers[asset] else [Lack(Holder(None, asset=asset))]
            for producer, output in zip(producers[asset], outputs[asset], strict=True):
                failed = np.flatnonzero(output.has_failed & (output.ended > after) & (output.ended <= until))
                later = [*failed, *np.flatnonzero(output.ended > at)]
                holder = producer._replace(run_id=output.run_ids[later[0]] if later else None)
                lacks.append(Lack(holder, int(output.ended[failed[0]]) if len(failed) else None))
        return sorted(lacks, key=lambda lack: lack.failed_at or np.inf)

    def _read_updated_at(self, dag_id: str, asset: str) -> np.ndarray:
        """When one of the assets that the DAG needs was updated. With no record of that, when its producers passed."""
        if on_record(self._h) and (places := self._places_of.get(asset)) is not None:
            return floats(self.updates["at"].take(places))
        producers = self.needs(dag_id)[1][asset]
        if on_record(self._h) and all(one.asset for one in producers):
            return np.zeros(0)
        outputs = (self._output(one.dag_id, one.task_id) for one in producers)
        return np.concatenate([np.zeros(0), *(one.ended[one.has_passed] for one in outputs)])

    @cached_property
    def _places_of(self) -> dict[str, np.ndarray]:
        """The rows of `updates` that count toward a condition, by each asset's URI and by its name."""
        whole = self.updates[~self.updates.is_of_partition]
        return {key: rows.to_numpy() for by in ("name", "asset") for key, rows in whole.groupby(by).groups.items()}

    def _triggers(self, dag_id: str) -> tuple[pd.Categorical, np.ndarray]:
        """The runs that used up the updates before them, and when."""
        own = self._runs_of[dag_id]
        due = self._triggered_at
        is_triggered = ~np.isnan(due[own])
        return self._h.runs.run_id.array[own][is_triggered], due[own][is_triggered]

    @cached_property
    def _triggered_at(self) -> np.ndarray:
        runs = self._h.runs
        return floats(runs.due_at.mask(runs.run_type.isin(["manual", "backfill", "operator_triggered"])))

    def _read_needs(self, dag_id: str) -> tuple[Any, dict[str, list[Holder]]]:
        """The condition, and the tasks that give each asset in it. Where outlets are unknown, links stand for them."""
        if (dag := self._fleet.dags[dag_id]).schedule_kind != "asset":
            return {"all": []}, {}
        condition = json.loads(dag.asset_condition) if dag.asset_condition else {"all": []}
        producers = {asset: self._producers.get(asset, []) for asset in unmet(condition, set())}
        links = [link for link in self._graph.links_to.get(dag_id, ()) if link.kind == "asset"]
        is_on_record = on_record(self._h) and not producers.keys().isdisjoint(self._places_of)
        if links and not any(producers.values()) and not is_on_record:
            producers = {
                str(n): [Holder(one.upstream_dag_id, None, one.upstream_task_id)] for n, one in enumerate(links)
            }
            condition = {"all": list(producers)}
        return condition, producers

    @cached_property
    def _producers(self) -> dict[str, list[Holder]]:
        tasks = read_rows(self._h.tasks[(self._h.tasks.outlets.list.len() > 0).fillna(False)], Task)
        return grouped((uri, Holder(t.dag_id, None, t.task_id, uri)) for t in tasks for uri in t.outlets or ())

    @cached_property
    def _runs_of(self) -> dict[str, slice]:
        return slices_by_dag(self._h.runs)

    @cached_property
    def _instances_of(self) -> dict[str, slice]:
        return slices_by_dag(self._h.task_instances)

    @cached_property
    def _every_output(self) -> _Output:
        rows = self._h.task_instances
        ended = np.where(rows.state.isin(FINAL_STATES), floats(rows.ended_at), np.inf)
        return _Output(ended, rows.run_id.array, rows.state.array == "success", rows.state.array.isin(FAILED_STATES))

    def _read_output(self, dag_id: str, task_id: str) -> _Output:
        own = self._instances_of[dag_id]
        every = self._every_output
        rows = (own.start or 0) + np.flatnonzero(is_named(self._h.task_instances.task_id.array, own, task_id))
        return _Output(*(column[rows[every.ended[rows].argsort()]] for column in every))
