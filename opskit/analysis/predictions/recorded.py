"""What each task of a finished run did, apart from its waits for the limits that the scheduler model works out."""

from __future__ import annotations

from collections import defaultdict
from math import inf
from typing import NamedTuple

import numpy as np
import pandas as pd

from opskit.analysis.runs.view import rows_in
from opskit.analysis.waits.derive import Waits
from opskit.analysis.waits.spans import MOMENT, is_parked, released
from opskit.analysis.waits.wait import LIMITS
from opskit.history import History
from opskit.history.frames import among, lookup, places, rows_of
from opskit.history.instants import CLOCK_SKEW, ROUTINE, SECOND, floats
from opskit.history.schema import INSTANCE_KEY, RUN_KEY, TASK_KEY
from opskit.history.tries import begun_at, is_approval, is_sensor
from opskit.scheduler.plan import Signal, Step, Trigger, Work

_MODELLED = (*LIMITS, "past_run")
_HALF_A_POKE = 30 * SECOND  # by Airflow's default


class Recorded(NamedTuple):
    """One that `was_cleared`, or that does not `fit_graph`, did not go as the scheduler alone would have it go."""

    dag_id: str
    run_id: str
    due: float
    delay: float
    handover: float
    tail: float
    was_cleared: bool
    fits_graph: bool
    tasks: dict[str, list[Work]]


def recorded(h: History, runs: pd.DataFrame, waits: Waits) -> list[Recorded]:
    """In the order of `runs`, which have started and ended."""
    if runs.empty:
        return []
    record = _Record(h, runs, waits)
    works, instances = record.works(), record.instances
    _pair_sensors(h, record, works, waits)
    _pair_triggers(h, record, works)
    tasks: list[dict[str, list[Work]]] = [{} for _ in range(len(runs))]
    for run, task_id, work in zip(record.run.tolist(), instances.task_id.tolist(), works, strict=True):
        tasks[run].setdefault(task_id, []).append(work)
    names = (runs[name].tolist() for name in RUN_KEY)
    return list(map(Recorded, *names, *(column.tolist() for column in record.of_runs()), tasks))


def awaiting(work: Work, signal: Signal | None) -> Work:
    """A sensor's work without the time that it spent waiting, which now depends on `signal`."""
    *failed, last = work.steps
    return work._replace(steps=(*failed, last._replace(length=min(last.length, work.lag))), awaits=signal)


class _Record:
    """The times of some runs, of their instances and of their tries, as arrays."""

    def __init__(self, h: History, runs: pd.DataFrame, waits: Waits) -> None:
        instances, tries = (rows_in(runs, rows) for rows in (h.task_instances, h.attempts))
        self.instances = instances = instances[instances.state != "removed"]
        self.tries = tries = tries[among(tries, instances, INSTANCE_KEY)]
        self.run, self.instance = places(instances, runs, RUN_KEY), places(tries, instances, INSTANCE_KEY)
        self._run_start, self._run_end = floats(runs.started_at), floats(runs.ended_at)
        self.due = np.fmin(floats(runs.due_at), self._run_start)
        # The model knows no loops, so the time until a pass begins is kept as a delay.
        self._parents_done = released(h, runs, self._run_end, instances.assign(map_index=-1))
        self._ready = np.fmax(self._run_start[self.run], self._parents_done)

        self.start, self._queued = floats(tries.started_at), floats(begun_at(tries))
        self.end = np.fmax(self.start, floats(tries.ended_at.fillna(lookup(tries, runs, RUN_KEY, "ended_at"))))
        self._is_retry = np.diff(self.instance, prepend=-1) == 0
        self.is_last = np.diff(self.instance, append=-1) != 0
        self.since = np.where(self._is_retry, np.roll(self.end, 1), self._ready[self.instance])
        self._is_parked = (is_parked(h, tries) | is_approval(tries)).to_numpy()
        # A short poke long after the sensor was ready is the last of many, unless a limit held it all that while.
        is_late_poke = (self.end - self.start < ROUTINE) & (self._queued - self.since > ROUTINE)
        self._may_have_poked = is_late_poke & is_sensor(tries).to_numpy() & h.coverage.lacks_pokes
        self._leads, self._run_leads = self._unexplained(h, runs, waits)
        self._is_parked = self._is_parked | (self._may_have_poked & (self._leads > ROUTINE))

    def _unexplained(self, h: History, runs: pd.DataFrame, waits: Waits) -> tuple[np.ndarray, np.ndarray]:
        """How long each try took to be queued, and each run to start, less the time that a limit held it."""
        leads, run_leads = np.maximum(self._queued - self.since, 0), self._run_start - self.due
        retry_delays = np.nan_to_num(floats(lookup(self.tries, h.tasks, TASK_KEY, "retry_delay"))) * self._is_retry
        may_be_held = run_leads >= MOMENT
        may_be_held[self.run[self.instance[(leads - retry_delays >= MOMENT) & ~self._is_retry]]] = True
        may_be_held[self.run[self.instance[(leads - retry_delays >= ROUTINE) & self._is_retry]]] = True
        held, run_held = np.zeros(len(leads)), np.zeros(len(runs))
        if may_be_held.any():
            found = waits.table(runs[may_be_held])
            found = found[found.reason.isin(_MODELLED)]
            of_tasks, of_runs = found[found.task_id.notna()], found[found.task_id.isna()]
            np.add.at(run_held, places(of_runs, runs, RUN_KEY), (of_runs.until - of_runs.since).to_numpy(float))
            # NumPy orders complex numbers as pairs, which finds the try that each wait came before.
            instance = places(of_tasks, self.instances, INSTANCE_KEY)
            ended = (self.instance + 1j * self._queued).searchsorted(instance + 1j * of_tasks.until.to_numpy(float))
            is_found = np.append(self.instance, -2)[ended] == instance
            np.add.at(held, ended[is_found], (of_tasks.until - of_tasks.since).to_numpy(float)[is_found])
        self._handover = _median(leads[(held == 0) & ~self._is_retry & ~self._is_parked & ~self._may_have_poked])
        self._run_handover = _median(run_leads[run_held == 0])
        return _less(leads, held, self._handover), _less(run_leads, run_held, self._run_handover)

    def works(self) -> list[Work]:
        instances, is_parked = self.instances, self._is_parked
        delay, handover = _split(self._leads, self._handover)
        pickup, length = np.maximum(self.start - self._queued, 0), self.end - self.start
        # What gives up its slot is queued many times, and the record may have only the last.
        is_at_once = is_parked & ~self._is_retry
        length = np.where(is_at_once, np.maximum(length + pickup + delay, 0), length)
        delay, pickup = np.where(is_at_once, 0, delay), np.where(is_at_once, 0, pickup)
        not_before, is_timed = np.full(len(instances), -inf), self._waits_for_a_time()
        not_before[self.instance[is_timed]], length[is_timed] = self.end[is_timed], np.minimum(length[is_timed], SECOND)

        steps = tuple(map(Step, length.tolist(), delay.tolist(), handover.tolist(), pickup.tolist()))
        edges = self.instance.searchsorted(np.arange(len(instances) + 1))
        parked = np.zeros(len(instances), bool)
        parked[self.instance[is_parked]] = True
        lag = np.where(np.diff(edges), 0, np.fmax(floats(instances.ended_at) - self._ready, 0))
        columns = (
            instances.state,
            instances.map_index,
            instances.pool.astype(object).where(instances.pool.notna(), None),
            instances.pool_slots.fillna(1),
            parked,
            lag,
            not_before,
        )
        own = map(steps.__getitem__, map(slice, edges.tolist(), edges[1:].tolist()))
        return list(map(Work, own, *(column.tolist() for column in columns)))

    def _waits_for_a_time(self) -> np.ndarray:
        """Whether each try is a sensor's that ends at a time of its own, as for a file, and not after a length."""
        passed = self.is_last & (is_sensor(self.tries) & (self.tries.state == "success")).to_numpy()
        found, own = np.zeros(len(passed), bool), self.instance[passed]
        if passed.any():
            ends = self.tries.loc[passed, TASK_KEY].assign(
                from_due=self.end[passed] - self.due[self.run[own]], from_ready=self.end[passed] - self._ready[own]
            )
            spread = ends.groupby(TASK_KEY).transform("std").fillna(0) + SECOND
            # Where the record cannot tell, a sensor that follows other work is taken to wait for that work's result.
            found[passed] = spread.from_due < np.where(np.isnan(self._parents_done[own]), 2, 0.5) * spread.from_ready
        return np.asarray(found & (self.end - self._queued + self._leads > ROUTINE))

    def of_runs(self) -> tuple[np.ndarray, ...]:
        """The columns of Recorded from `due` to `fits_graph`."""
        run, count = self.run[self.instance], len(self.due)
        last_end = self._run_start.copy()
        np.fmax.at(last_end, self.run, floats(self.instances.ended_at))
        is_redone = ~self.is_last & (self.tries.state == "success").to_numpy()
        was_cleared = np.bincount(run, is_redone | (self.end < self._run_start[run]), count) > 0
        is_out_of_order = np.bincount(run, self.start < self.since - CLOCK_SKEW, count) > 0
        tail = np.maximum(self._run_end - last_end, 0)
        return self.due, *_split(self._run_leads, self._run_handover), tail, was_cleared, ~is_out_of_order


def _median(lengths: np.ndarray) -> float:
    return min(float(np.median(lengths)), ROUTINE) if len(lengths) else SECOND


def _less(leads: np.ndarray, held: np.ndarray, handover: float) -> np.ndarray:
    """A wait for a limit includes the handover that ended it."""
    return np.asarray(np.where(held > 0, np.maximum(leads - held, 0) + handover, leads))


def _split(leads: np.ndarray, usual: float) -> tuple[np.ndarray, np.ndarray]:
    """Into a delay that nothing explains, and the scheduler's handover."""
    handover = np.where(leads > max(3 * usual, MOMENT), usual, leads)
    return leads - handover, handover


def _pair_sensors(h: History, record: _Record, works: list[Work], waits: Waits) -> None:
    """Gives each sensor for another DAG the run that it `awaits`, and the `lag` with which it noticed."""
    tries = record.tries
    is_linked = record.is_last & (
        among(tries, h.edges[h.edges.kind == "sensor"], TASK_KEY) & (tries.state == "success")
    )
    by_task: dict[tuple[str, str], list[tuple[int, Signal, float, float]]] = defaultdict(list)
    keys = (tries[name][is_linked].tolist() for name in (*RUN_KEY, "task_id"))
    for place, dag_id, run_id, task_id in zip(np.flatnonzero(is_linked).tolist(), *keys, strict=True):
        other = waits.sensors.awaited(dag_id, run_id, task_id)
        if other and other.holder.dag_id and other.holder.run_id and other.done:
            work, end = works[record.instance[place]], record.end[place]
            begun = record.start[place] if not work.is_parked else min(record.start[place], record.since[place])
            signal = Signal(other.holder.dag_id, other.holder.run_id, other.holder.task_id)
            if other.done <= end + CLOCK_SKEW:
                by_task[dag_id, task_id].append((record.instance[place], signal, end - begun, end - other.done))
    for found in by_task.values():
        lags = [lag for _, _, length, lag in found if lag < length]
        usual = float(np.median(lags)) if lags else _HALF_A_POKE
        for instance, signal, length, lag in found:
            *failed, last = works[instance].steps
            works[instance] = works[instance]._replace(
                steps=(*failed, last._replace(length=length)),
                awaits=signal,
                lag=max(lag, 0) if lag < length else max(usual, length),
                not_before=-inf,
            )


def _pair_triggers(h: History, record: _Record, works: list[Work]) -> None:
    """Gives each task the run that it triggered, which it `awaits` if it ended after it."""
    links = h.edges[h.edges.kind == "trigger"]
    for dag_id, by_dag, by_task in zip(links.dag_id, links.upstream_dag_id, links.upstream_task_id, strict=True):
        runs = rows_of(h.runs, dag_id)
        runs = runs[runs.run_type.isin(["manual", "operator_triggered"]) & runs.due_at.notna()]
        due, ended = floats(runs.due_at), floats(runs.ended_at.where(runs.state == "success"))
        is_own = record.is_last & (record.tries.dag_id == by_dag) & (record.tries.task_id == by_task)
        taken = -1
        for place in sorted(np.flatnonzero(is_own), key=record.start.__getitem__):
            start, end, work = record.start[place], record.end[place], works[record.instance[place]]
            # However short it is, a run calls for neither itself nor an earlier one.
            earliest = max(start - CLOCK_SKEW, record.due[record.run[record.instance[place]]] + 1)
            other = max(int(due.searchsorted(earliest)), taken + 1)
            if other == len(due) or due[other] > end + CLOCK_SKEW:
                continue
            taken, run_id = other, runs.run_id.iloc[other]
            work = work._replace(fires=(Trigger(dag_id, run_id, max(due[other] - start, 0), at_start=True),))
            if ended[other] <= end and work.state == "success":
                work = work._replace(awaits=Signal(dag_id, run_id), lag=end - ended[other])
            works[record.instance[place]] = work
