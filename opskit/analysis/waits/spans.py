"""When runs and tasks were not working, whatever the reason."""

from __future__ import annotations

from enum import IntEnum, auto

import numpy as np
import pandas as pd

from opskit.analysis.runs.view import rows_in
from opskit.history import History
from opskit.history.frames import among, lookup, places, stack
from opskit.history.instants import SECOND, floats, micros
from opskit.history.schema import FINAL_STATES, INSTANCE_KEY, OPEN_RUN_STATES, RUN_KEY, RUN_TASK, TASK_KEY
from opskit.history.tries import begun_at, ended_the_task, is_approval, is_sensor, never_started
from opskit.scheduler.rules import RELEASED_BY_FIRST, WAITS_FOR_NONE
from opskit.support.airflow.loops import PASS

# No scheduler acts faster than this, so a shorter span is no wait.
MOMENT = 3 * SECOND
PARKED_STATES = ("deferred", "up_for_reschedule", "awaiting_input")


class Standby(IntEnum):
    DUE = auto()  # a run, until it starts
    READY = auto()  # a task, until it is queued
    RETRY = auto()  # the same, after a failed try
    QUEUED = auto()
    SENSING = auto()
    ASKING = auto()  # a person


def spans(h: History, runs: pd.DataFrame) -> pd.DataFrame:
    """Those of `runs` and their tasks, each with its `standby`, `since` and `until`."""
    instances, attempts = (rows_in(runs, rows) for rows in (h.task_instances, h.attempts))
    instances = instances[instances.state != "removed"]
    begun = [attempts[among(attempts, instances, INSTANCE_KEY)], never_started(instances)[list(attempts)]]
    tries = pd.concat(begun, ignore_index=True)
    run_end = floats(runs.ended_at.where(~runs.state.isin(OPEN_RUN_STATES), h.as_of))
    now, end_of_run = micros(h.as_of), run_end[places(tries, runs, RUN_KEY)]
    queued, start, end = (floats(tries[name]) for name in ("queued_at", "started_at", "ended_at"))
    # Between pokes, a sensor's row has the end of the last.
    end = np.where(np.isnan(end) | tries.state.isin(PARKED_STATES), end_of_run, end)
    is_asking = is_approval(tries) | (tries.state == "awaiting_input")
    of_runs = tries[:0].reindex(runs.index).assign(**runs[[*RUN_KEY, "state"]], map_index=-1, try_number=0)
    parts = [
        _part(of_runs, Standby.DUE, *_until_started(h, runs, tries)),
        *_until_queued(h, runs, run_end, instances, tries),
        _part(tries, Standby.QUEUED, queued, np.where(np.isnan(start), end, start)),
        _part(tries, Standby.ASKING, np.where(is_asking, start, np.nan), end),
        _part(tries, Standby.SENSING, np.where(only_waits(h, tries) & ~is_asking, start, np.nan), end),
    ]
    found = pd.concat(parts, ignore_index=True)
    return found.assign(until=found.until.clip(upper=now))


def only_waits(h: History, tries: pd.DataFrame) -> pd.Series:
    """Whether each waits for something outside, where another would work."""
    is_linked = among(tries, h.edges[h.edges.kind == "sensor"], TASK_KEY)
    return is_sensor(tries) | is_approval(tries) | is_parked(h, tries) | is_linked


def is_parked(h: History, tries: pd.DataFrame) -> pd.Series:
    """Whether each has given up its worker to wait. Airflow then queues it anew, and forgets its first queueing."""
    was_requeued = tries.queued_at.isna() & tries.hostname.notna() & h.attempts.queued_at.notna().any()
    return tries.state.isin(PARKED_STATES) | was_requeued


def defined_as(h: History, table: str, rows: pd.DataFrame, at: np.ndarray) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`rows` and a definition table with all its past, both with the `version` that joins them as of `at`."""
    current, past = getattr(h, table), getattr(h, f"past_{table}")
    if past.empty:
        return rows.assign(version=rows.dag_id), current.assign(version=current.dag_id)
    version = np.full(len(rows), np.inf)
    past = past.assign(version=floats(past.replaced_at))
    for replaced_at, dags in reversed(list(past[past.dag_id.isin(rows.dag_id.unique())].groupby("version"))):
        version[rows.dag_id.isin(dags.dag_id).to_numpy() & (at < replaced_at)] = replaced_at
    return rows.assign(version=version), stack([current.assign(version=np.inf), past.drop(columns="replaced_at")])


def done_at(
    copies: pd.DataFrame, rows: pd.DataFrame, key: list[str], ended: np.ndarray, states: list[str]
) -> np.ndarray:
    """When all the `copies` of each row had `ended` in one of `states`: inf if they have not, NaN if it has none."""
    done = np.full(len(rows) + 1, np.nan)  # the spare last place takes the copies of no row
    ended = np.where(copies.state.isin(states), ended, np.where(copies.state == "removed", np.nan, np.inf))
    np.fmax.at(done, places(copies, rows, key), ended)
    return np.asarray(done[places(rows, rows, key)])


def _part(rows: pd.DataFrame, standby: Standby, since: np.ndarray, until: np.ndarray) -> pd.DataFrame:
    is_long = until - since >= MOMENT
    kept = rows.columns.intersection([*INSTANCE_KEY, "state", "try_number", "pool", "pool_slots", "operator"])
    return rows.loc[is_long, kept].assign(standby=int(standby), since=since[is_long], until=until[is_long])


def _until_started(h: History, runs: pd.DataFrame, tries: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    until = floats(runs.started_at.mask(runs.state == "queued", h.as_of).fillna(runs.ended_at))
    # Airflow 2 holds a run back until its logical date.
    due = floats(runs.due_at.mask(runs.logical_date > runs.due_at, runs.logical_date))
    # A run whose tries are older than its start was cleared, and has waited since that queued it again.
    run, ended, last_end = places(tries, runs, RUN_KEY), floats(tries.ended_at), np.full(len(runs), np.nan)
    np.fmax.at(last_end, run, np.where(ended < until[run], ended, np.nan))
    cleared_at = np.fmax(floats(runs.queued_at), np.where(runs.state == "queued", last_end, np.nan))
    return np.where(np.isnan(last_end), due, np.where(cleared_at >= last_end, cleared_at, np.nan)), until


def _until_queued(
    h: History, runs: pd.DataFrame, run_end: np.ndarray, instances: pd.DataFrame, tries: pd.DataFrame
) -> list[pd.DataFrame]:
    """Before each try, and before the one that a task has yet to make or never did."""
    has_no_try = instances.started_at.isna() & instances.queued_at.isna()
    idle = instances[has_no_try | (instances.state == "up_for_retry")]
    idle = idle[lookup(idle, runs, RUN_KEY, "state") != "queued"]
    settled = np.where(idle.state.isin(FINAL_STATES), floats(idle.ended_at), np.nan)
    begun = floats(begun_at(tries))
    until = np.concatenate([begun, np.fmin(settled, run_end[places(idle, runs, RUN_KEY)])])
    rows = pd.concat([tries, idle[list(tries)]], ignore_index=True)
    is_last = np.append(ended_the_task(tries, tries, runs, h.tasks), np.ones(len(idle), bool))

    instance = places(rows, instances, INSTANCE_KEY)
    order = np.lexsort((np.arange(len(rows)) >= len(tries), until, instance))
    rows, until, instance = rows.take(order), until[order], instance[order]
    follows = np.append(False, instance[1:] == instance[:-1])[: len(rows)]
    last_end = np.where(follows, np.roll(floats(rows.ended_at), 1), -np.inf)
    is_retry = follows & ~np.roll(is_last[order], 1)
    # A clear moves the run's start, so that of its first life is lost; and so may be a task's earlier tries.
    run_start = floats(runs.started_at)[places(rows, runs, RUN_KEY)]
    since = np.fmax(np.where(run_start <= until, run_start, np.nan), released(h, runs, run_end, instances)[instance])
    since = np.maximum(since, last_end)
    is_lost = ~follows & (rows.try_number > 1).to_numpy() & (order < len(tries))
    since[is_lost | is_retry | ~rows.dag_id.isin(h.tasks.dag_id.unique()).to_numpy()] = np.nan
    is_retry &= (order < len(tries)) | ~rows.state.isin(FINAL_STATES).to_numpy()
    return [
        _part(rows, Standby.READY, since, until),
        _part(rows, Standby.RETRY, np.where(is_retry, last_end, np.nan), until),
    ]


def released(h: History, runs: pd.DataFrame, run_end: np.ndarray, instances: pd.DataFrame) -> np.ndarray:
    """When the upstream tasks let each instance go: inf if they have not, and NaN if it needs none."""
    task = places(instances, instances, RUN_TASK)
    ended = np.where(instances.state.isin(FINAL_STATES), floats(instances.ended_at), np.inf)
    tasks = instances.loc[task == np.arange(len(task)), RUN_TASK].assign(place=np.unique(task))
    at = run_end[places(tasks, runs, RUN_KEY)]
    versioned, definitions = defined_as(h, "tasks", tasks, at)
    rule = lookup(versioned, definitions, [*TASK_KEY, "version"], "trigger_rule")
    versioned, edges = defined_as(h, "edges", tasks, at)
    edges = edges.loc[edges.kind == "task", [*TASK_KEY, "version", "upstream_task_id"]]
    pairs = versioned.assign(rule=rule)[~rule.isin(WAITS_FOR_NONE)].merge(edges)
    parent = places(pairs.assign(task_id=pairs.upstream_task_id), instances, RUN_TASK)
    pairs, parent = pairs[parent >= 0], parent[parent >= 0]

    all_ended, moments = np.full(len(task), np.nan), np.full(len(task), np.nan)
    np.fmax.at(all_ended, task, ended)
    np.fmax.at(moments, pairs.place, all_ended[parent])
    for name, states in RELEASED_BY_FIRST.items():
        if (has_rule := (pairs.rule == name).to_numpy()).any():
            first_ended = np.full(len(task), np.nan)
            np.fmin.at(first_ended, task, np.where(instances.state.isin(states), ended, np.nan))
            np.fmin.at(moments, pairs.place[has_rule], first_ended[parent[has_rule]])
    return np.asarray(np.fmax(moments[task], _last_pass_ended(instances, ended)))


def _last_pass_ended(instances: pd.DataFrame, ended: np.ndarray) -> np.ndarray | float:
    """No edge says that a loop's pass follows the one before."""
    if not (instances.map_index >= PASS).any():
        return np.nan
    rows = instances[RUN_KEY].assign(number=instances.map_index // PASS, ended=ended)
    passes = rows[rows.number > 0].groupby([*RUN_KEY, "number"], as_index=False).ended.max()
    return np.asarray(lookup(rows.assign(number=rows.number - 1), passes, [*RUN_KEY, "number"], "ended"))
