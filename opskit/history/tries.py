"""What the tries of a task instance show about sensors, retries and clears."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from opskit.history.frames import get_indexer, isin, left_join, values_at
from opskit.history.instants import ROUTINE
from opskit.history.schema import ATTEMPT_KEY, INSTANCE_KEY, INSTANT_OPERATORS, RUN_KEY, TASK_KEY

_WAIT_TO_POKE_RATIO = 10


def is_sensor(rows: pd.DataFrame) -> pd.Series:
    return _has_operator(rows, "sensor")


def may_be_last_of_many_pokes(length: np.ndarray, waited: np.ndarray) -> np.ndarray:
    """Whether a sensor's try of that `length`, which began after it had `waited` so long, looks like one poke of many.

    The REST API shows only the last poke of a sensor that reschedules. Both are in microseconds.
    """
    return np.asarray(waited > np.maximum(_WAIT_TO_POKE_RATIO * length, ROUTINE))


def has_given_up(instances: pd.DataFrame) -> pd.Series:
    """A sensor with `soft_fail` ends skipped."""
    return (instances.state == "skipped") & instances.started_at.notna() & is_sensor(instances)


def is_approval(rows: pd.DataFrame) -> pd.Series:
    """Airflow's operators that put a question to a person."""
    return _has_operator(rows, "^hitl|^approvaloperator$")


def is_branch(rows: pd.DataFrame) -> pd.Series:
    """Airflow's operators that choose which tasks after them run, and classes that are named as they are."""
    return _has_operator(rows, "branch|shortcircuit|latestonly|^approvaloperator$")


def _has_operator(rows: pd.DataFrame, pattern: str) -> pd.Series:
    operators = rows.operator.array
    by_code = np.array([*(bool(re.search(pattern, name.lower())) for name in operators.categories), False])
    return pd.Series(by_code[operators.codes], rows.index)


def never_started(instances: pd.DataFrame) -> pd.DataFrame:
    """Those with a try that was queued and has not begun, and so is not among the attempts."""
    return instances[instances.started_at.isna() & instances.queued_at.notna()]


def begun_at(tries: pd.DataFrame) -> pd.Series:
    """The first sign of each. Not every source has the time of queueing."""
    return tries.queued_at.fillna(tries.started_at)


def missing_tries(instances: pd.DataFrame, attempts: pd.DataFrame) -> pd.Series:
    """For each task instance, how many of its earlier tries the source has no record of."""
    instance = get_indexer(attempts, instances, INSTANCE_KEY)
    known = np.bincount(instance[instance >= 0], minlength=len(instances))
    begun = instances.try_number - (
        instances.queued_at.notna() & instances.started_at.isna() | (instances.state == "scheduled")
    )
    missing = (begun - known).clip(lower=0)
    return missing.mask(instances.operator.isin(INSTANT_OPERATORS), 0).astype(int)


def erased_by_clear(instances: pd.DataFrame, attempts: pd.DataFrame, tasks: pd.DataFrame) -> pd.Series:
    """Whether a try is missing that may have succeeded. One that led to a retry cannot have."""
    # A clear raises max_tries above the task's own number of retries.
    retries = left_join(instances, tasks, TASK_KEY, "retries").fillna(0)
    suspects = instances[(instances.max_tries > retries).fillna(instances.try_number > 1).astype(bool)]
    return (missing_tries(suspects, attempts) > 0).reindex(instances.index, fill_value=False)


def before_clear(tries: pd.DataFrame, runs: pd.DataFrame) -> pd.Series:
    """Whether each try is from before its run was cleared, which resets the run's start."""
    run = get_indexer(tries, runs, RUN_KEY)
    run_started_at = values_at(runs.started_at, run, tries.index)
    is_queued_again = run_started_at.isna() & (values_at(runs.state, run, tries.index) == "queued")
    return (tries.ended_at < run_started_at) | is_queued_again


def first_try_at(runs: pd.DataFrame, attempts: pd.DataFrame) -> pd.Series:
    """When each run's first try was begun, which no clear overwrites."""
    first = attempts.assign(at=begun_at(attempts)).groupby(RUN_KEY)["at"].min().reset_index()
    return left_join(runs, first, RUN_KEY, "at")


def lacks_its_end(tries: pd.DataFrame) -> pd.Series:
    """Whether each try was under way when its run timed out. Airflow then marks it skipped, and does not date that."""
    return (tries.state == "skipped") & tries.started_at.notna() & tries.ended_at.isna()


def ended_the_task(tries: pd.DataFrame, attempts: pd.DataFrame, runs: pd.DataFrame, tasks: pd.DataFrame) -> pd.Series:
    """Whether no retry would follow each of `tries`, so that only a person's clear could start another."""
    if (failed := tries[tries.state == "failed"]).empty:
        return pd.Series(True, tries.index)
    related = attempts[isin(attempts, failed, INSTANCE_KEY)]
    last_before_clear = related[before_clear(related, runs)].drop_duplicates(INSTANCE_KEY, keep="last")
    by_retries = failed.try_number % (left_join(failed, tasks, TASK_KEY, "retries") + 1) == 0
    out_of_retries = (failed.try_number > failed.max_tries).fillna(by_retries).fillna(False).astype(bool)
    return (out_of_retries | isin(failed, last_before_clear, ATTEMPT_KEY)).reindex(tries.index, fill_value=True)
