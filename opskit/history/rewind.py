"""Winding a History's tables back to an earlier moment."""

from __future__ import annotations

import pandas as pd

from opskit.history.actions import were_paused
from opskit.history.coverage import Coverage
from opskit.history.frames import fill, isin, left_join, rows_of, stack
from opskit.history.instants import HANDOVER, floats, length_of
from opskit.history.schema import (
    DEFINITION_TABLES,
    DONE_STATES,
    EVENT_TIMES,
    FINAL_STATES,
    INSTANCE_KEY,
    INSTANT_OPERATORS,
    PLATFORM_KEYS,
    POOL_LOAD,
    RUN_KEY,
    RUN_TASK,
    TABLES_WITH_A_PAST,
    TASK_KEY,
    Tables,
)
from opskit.history.tries import (
    begun_at,
    ended_the_task,
    erased_by_clear,
    first_try_at,
    is_sensor,
    may_be_last_of_many_pokes,
)

# A component that is silent now is known to have been so from this long after its last heartbeat.
_SILENT_AFTER = pd.Timedelta(minutes=2)


def definition_at(current: pd.DataFrame, past: pd.DataFrame, then: pd.Timestamp, key: str = "dag_id") -> pd.DataFrame:
    """The rows of a table that were in force: for each DAG or other `key`, the first version replaced after `then`."""
    later = past[past.replaced_at > then]
    if later.empty:
        return current
    version = later[later.replaced_at == later.groupby(key).replaced_at.transform("min")]
    # A version with no rows is kept as one row that has only its key.
    vital = version.columns.intersection(["task_id", "kind", "schedule_kind", "error"])
    rows = version.dropna(subset=vital, how="all") if len(vital) else version
    return stack([current[~current[key].isin(version[key])], rows[list(current)]])


def definition_of(tables: Tables, name: str, dag_id: str, then: pd.Timestamp | None) -> pd.DataFrame:
    """The same for one DAG. With no `then`, it is the present one."""
    current, past = rows_of(tables[name], dag_id), tables[f"past_{name}"]
    return current if pd.isna(then) else definition_at(current, past[past.dag_id == dag_id], then)


def rewind(tables: Tables, coverage: Coverage) -> Tables:
    """The tables as they stood at the end of `coverage`."""
    then = coverage.until
    tables = tables | _platform_at(tables, coverage)
    tables = tables | {name: definition_at(tables[name], tables[f"past_{name}"], then) for name in DEFINITION_TABLES}
    tables["dags"] = tables["dags"].assign(is_paused=were_paused(tables["dags"], tables["actions"], then))
    runs, erased = _runs_that_existed(tables, then)
    kept = runs[~erased]
    instances, attempts = (tables[n][isin(tables[n], kept, RUN_KEY)] for n in ("task_instances", "attempts"))
    tries = _tries_as_they_stood(attempts, then)
    instances_then = _instances_as_they_stood(instances, attempts, tries, runs, tables["tasks"], then)
    ended_before_clear = _ends_before_a_later_clear(runs, instances_then, attempts, tables["edges"], then)
    runs, instances_then = _runs_as_they_stood(runs, erased, instances, instances_then, ended_before_clear, then)
    if coverage.lacks_pokes:
        was_poking = _between_pokes(instances_then, instances, runs, tables, then)
        instances_then["state"] = fill(instances_then.state, was_poking, "up_for_reschedule")
    dags = tables["dags"]
    dags = dags[~(dags.first_seen_at > then) | dags.dag_id.isin(runs.dag_id)]
    dates = {name: _known_by(dags[name], then) for name in ("next_due_at", "last_parsed_at", "first_seen_at")}
    past = {f"past_{name}": tables[f"past_{name}"] for name in TABLES_WITH_A_PAST}
    return {
        "dags": dags.assign(**dates, is_active=dags.is_active | (dags.last_parsed_at > then)),
        **{name: tables[name][tables[name].dag_id.isin(dags.dag_id)] for name in ("tasks", "edges")},
        **{name: rows[rows.replaced_at <= then] for name, rows in past.items()},
        "dag_versions": tables["dag_versions"][tables["dag_versions"].created_at <= then],
        **{name: tables[name][tables[name][column] <= then] for name, column in EVENT_TIMES.items()},
        "runs": runs,
        "task_instances": _before_expansion(instances_then),
        "attempts": tries[tries.started_at.notna()],
        **{name: tables[name] for name in PLATFORM_KEYS},
    }


def _platform_at(tables: Tables, coverage: Coverage) -> Tables:
    """The pools' sizes then, and those import errors and states of components that are known to have held."""
    then = coverage.until
    pools, errors, health = (
        definition_at(tables[name], tables[f"past_{name}"], then, key) for name, key in PLATFORM_KEYS.items()
    )
    has_a_record = any(start <= then for start, _ in coverage.watched)
    errors = errors[has_a_record | (errors.first_seen_at <= then) | (errors.seen_at <= then)]
    was_silent = (health.status != "healthy") & (health.last_heartbeat_at < then - _SILENT_AFTER)
    health = health[was_silent | (not coverage.is_platform_unchecked)]
    return {
        "pools": pools.drop(columns=POOL_LOAD),
        "import_errors": errors.assign(seen_at=_known_by(errors.seen_at, then)),
        "health": health.assign(last_heartbeat_at=_known_by(health.last_heartbeat_at, then)),
    }


def _known_by(times: pd.Series, then: pd.Timestamp) -> pd.Series:
    return times.where(times <= then)


def _runs_that_existed(tables: Tables, then: pd.Timestamp) -> tuple[pd.DataFrame, pd.Series]:
    """Those runs, each with the start it first had, and whether a clear erased how it stood."""
    runs, instances, attempts = tables["runs"], tables["task_instances"], tables["attempts"]
    runs = runs.assign(first_try_at=first_try_at(runs, attempts))
    created_at = runs[["queued_at", "started_at", "first_try_at"]].min(axis=1).fillna(runs.due_at)
    lost = instances[erased_by_clear(instances, attempts, tables["tasks"])]
    erased = isin(runs, lost, RUN_KEY) & ~(runs.started_at <= then) & (runs.due_at <= then)
    existed = (created_at <= then) | erased
    return runs[existed], erased[existed]


def _tries_as_they_stood(tries: pd.DataFrame, then: pd.Timestamp) -> pd.DataFrame:
    tries = tries[begun_at(tries) <= then]
    waiting = ~(tries.started_at <= then)
    state = fill(fill(tries.state, tries.ended_at > then, "running"), waiting, "queued")
    return tries.assign(
        state=state,
        started_at=_known_by(tries.started_at, then),
        ended_at=_known_by(tries.ended_at, then),
        hostname=tries.hostname.mask(waiting),
    )


def _instances_as_they_stood(
    instances: pd.DataFrame,
    attempts: pd.DataFrame,
    tries: pd.DataFrame,
    runs: pd.DataFrame,
    tasks: pd.DataFrame,
    then: pd.Timestamp,
) -> pd.DataFrame:
    """Each task instance from the latest of three: its present row, its last try then, or nothing."""
    settled_at = instances.ended_at.fillna(left_join(instances, runs, RUN_KEY, "ended_at"))
    unchanged = (settled_at <= then) & instances.state.isin([*FINAL_STATES, "up_for_retry"])
    never_started = instances[~unchanged & instances.started_at.isna() & (instances.queued_at <= then)]
    queued = _tries_as_they_stood(never_started, then)

    last = tries.drop_duplicates(INSTANCE_KEY, keep="last")
    last = last[isin(last, instances[~unchanged], INSTANCE_KEY)]
    retried = (last.state == "failed") & ~ended_the_task(last, attempts, runs, tasks)
    last = last.assign(state=fill(last.state, retried, "up_for_retry"))
    # A task that was to run again had lost its outcome once its run had been started again.
    was_cleared = last.state.isin(FINAL_STATES) & (
        last.ended_at < left_join(last, _restarts(runs, then), RUN_KEY, "at")
    )
    was_cleared &= left_join(last, instances, INSTANCE_KEY, "try_number") > last.try_number
    cleared = _without_a_try(last[was_cleared])

    untouched = _without_a_try(instances[~unchanged]).assign(try_number=0)
    changed = stack([rows[list(tries)] for rows in (queued, cleared, last, untouched)]).drop_duplicates(INSTANCE_KEY)
    # A later clear raised max_tries.
    changed["max_tries"] = left_join(changed, tasks, TASK_KEY, "retries").where(
        changed.try_number <= 1, changed.max_tries
    )
    return stack([instances[unchanged], changed.assign(is_deleted=False)])


def _without_a_try(rows: pd.DataFrame) -> pd.DataFrame:
    every_row = pd.Series(True, rows.index)
    blank = {name: rows[name].mask(every_row) for name in ("queued_at", "started_at", "ended_at", "hostname")}
    return rows.assign(**blank, state=fill(rows.state, every_row, "none"))


def _restarts(runs: pd.DataFrame, then: pd.Timestamp) -> pd.DataFrame:
    """The last moment `at` which each run is known to have been queued or started, by `then`."""
    moments = pd.concat([_known_by(runs[name], then) for name in ("queued_at", "started_at")], axis=1)
    return runs.assign(at=moments.max(axis=1))


def _ends_before_a_later_clear(
    runs: pd.DataFrame, instances: pd.DataFrame, attempts: pd.DataFrame, edges: pd.DataFrame, then: pd.Timestamp
) -> pd.Series:
    """For each run that had stopped by `then` and was cleared afterwards, when its last try had ended.

    A clear erases a run's end, and not every clear leaves its own date on the run. `instances` are as they stood.
    """
    later_tries = attempts[begun_at(attempts) > then]
    redone = instances[instances.state.isin(FINAL_STATES) & isin(instances, later_tries, INSTANCE_KEY)]
    has_later_start = (runs.first_try_at <= then) & ~(runs.started_at <= then)
    suspects = runs[(isin(runs, redone, RUN_KEY) | has_later_start) & ~(runs.ended_at <= then)]
    own = instances[isin(instances, suspects, RUN_KEY)]
    idle = own[own.state == "none"]
    needs = idle[RUN_TASK].merge(edges[edges.kind == "task"])
    unready = needs[isin(needs.assign(task_id=needs.upstream_task_id), own[~own.state.isin(DONE_STATES)], RUN_TASK)]
    ready = idle[~isin(idle, unready, RUN_TASK)]
    was_busy = isin(runs, own[~own.state.isin([*FINAL_STATES, "none"])], RUN_KEY)
    # A task that was ready shows that the run went on, unless nothing more happened until it was started again.
    next_try_at = left_join(runs, later_tries.sort_values("started_at", ascending=False), RUN_KEY, "started_at")
    was_busy |= isin(runs, ready, RUN_KEY) & ~(has_later_start & ~(next_try_at < runs.started_at))
    last_end = left_join(runs, own.dropna(subset="ended_at").sort_values("ended_at"), RUN_KEY, "ended_at")
    return last_end.where(~was_busy & ~(_restarts(runs, then)["at"] > last_end))


def _runs_as_they_stood(
    runs: pd.DataFrame,
    erased: pd.Series,
    instances_now: pd.DataFrame,
    instances: pd.DataFrame,
    ended_before_clear: pd.Series,
    then: pd.Timestamp,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    # A clear resets the run's own dates, so its first life is rebuilt from its tries.
    cleared_later = (runs.first_try_at <= then) & ~(runs.started_at <= then) & ~(runs.ended_at <= then)
    is_queued_again = (runs.queued_at > runs.first_try_at) & (runs.queued_at <= then)
    started_at = _known_by(runs.started_at.mask(cleared_later & ~is_queued_again, runs.first_try_at), then)
    ended_at = ended_before_clear.fillna(_known_by(runs.ended_at, then))

    was_over = ended_before_clear.notna() & ~erased
    # Work that never ran before the clear shows that the run did not get to its end.
    unfinished = instances[(instances.state == "none") & ~instances.operator.isin(INSTANT_OPERATORS)]
    ran_later = instances_now[instances_now.started_at.notna()]
    fell_short = isin(runs, instances[instances.state == "failed"], RUN_KEY)
    fell_short |= isin(runs, unfinished[isin(unfinished, ran_later, INSTANCE_KEY)], RUN_KEY)

    was_open = ended_at.isna() & (runs.ended_at.notna() | runs.state.isin(["queued", "running"]))
    state = fill(fill(runs.state, was_open, "running"), was_open & started_at.isna(), "queued")
    state = fill(fill(state, was_over, "success"), was_over & fell_short, "failed")
    runs = runs.assign(
        state=fill(state, erased, "unknown"),
        queued_at=_known_by(runs.queued_at, then),
        started_at=started_at,
        ended_at=ended_at,
    )

    left = (instances.state == "none") & isin(instances, runs[was_over], RUN_KEY)
    task_state = fill(instances.state, left, "skipped")
    task_state = fill(task_state, left & instances.operator.isin(INSTANT_OPERATORS), "success")
    task_state = fill(task_state, left & isin(instances, runs[fell_short], RUN_KEY), "upstream_failed")
    return runs, instances.assign(state=task_state)


def _between_pokes(
    instances: pd.DataFrame, now: pd.DataFrame, runs: pd.DataFrame, tables: Tables, then: pd.Timestamp
) -> pd.Series:
    """The sensors that had long been ready and free to start, and of which the source has only a later poke."""
    waited = floats(now.started_at - left_join(now, runs, RUN_KEY, "started_at"))
    now = now[is_sensor(now) & (now.state != "running") & may_be_last_of_many_pokes(floats(now.duration), waited)]
    long_ago, sensors = then - length_of(HANDOVER), instances[instances.state == "none"]
    sensors = sensors[isin(sensors, now, INSTANCE_KEY) & isin(sensors, runs[runs.started_at < long_ago], RUN_KEY)]
    dags, edges, pools = (tables[name] for name in ("dags", "edges", "pools"))
    active = instances[instances.state.isin(["queued", "running"])]
    in_use = active.pool_slots.fillna(1).groupby(active.pool).sum().reindex(pools.pool, fill_value=0).to_numpy(int)
    full = pools[pools.slots.between(0, in_use).fillna(False)]
    sensors = sensors[~isin(sensors, full, ["pool"]) & ~isin(sensors, dags[dags.is_paused], ["dag_id"])]
    needs = sensors[RUN_TASK].merge(edges[edges.kind == "task"])
    undone = instances[~instances.state.isin(DONE_STATES) | (instances.ended_at >= long_ago)]
    unready = needs[isin(needs.assign(task_id=needs.upstream_task_id), undone, RUN_TASK)]
    return (~isin(sensors, unready, RUN_TASK)).reindex(instances.index, fill_value=False)


def _before_expansion(instances: pd.DataFrame) -> pd.DataFrame:
    """How many ways a mapped task would split was not known until one of them was under way."""
    mapped = instances[instances.map_index >= 0]
    pending = mapped[~isin(mapped, mapped[mapped.state != "none"], RUN_TASK)]
    return stack([instances.drop(pending.index), pending.drop_duplicates(RUN_TASK).assign(map_index=-1)])
