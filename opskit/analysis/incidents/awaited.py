"""What became of the run that a sensor gave up on."""

from __future__ import annotations

from typing import NamedTuple

import pandas as pd

from opskit.analysis.evidence import Evidence
from opskit.analysis.facts.absences import Absence
from opskit.analysis.facts.phases import PLAIN_REASONS, Holder, Wait
from opskit.analysis.incidents.streaks import FailureStreak
from opskit.history.frames import rows_of
from opskit.history.instants import micros, moment_of

# With an error of any other sort, the sensor did not simply run out of time.
_GAVE_UP = ("timeout", "missing_input", "unknown")


class AwaitedRun(NamedTuple):
    """The task or run that a sensor gave up on, and its `state` now, which is None if there is no such run.

    `wait` is the longest that it was held up while the sensor waited, by `holders`.
    """

    holder: Holder
    state: str | None
    done_at: pd.Timestamp | None
    wait: Wait | None = None
    holders: tuple[Holder, ...] = ()
    absence: Absence | None = None


def awaited_by_all(evidence: Evidence, streaks: list[FailureStreak]) -> AwaitedRun | None:
    """What they gave up on, if all are sensors that ran out of time, in one run or waiting for one DAG."""
    if not (first := _awaited_run(evidence, streaks[0])):
        return None
    for streak in streaks[1:]:
        other = _awaited_run(evidence, streak)
        if not other or (other.holder.dag_id != first.holder.dag_id and streak.run != streaks[0].run):
            return None
        # A re-run has to wait for any that is still not done.
        first = other if first.done_at and not other.done_at else first
    return first


def _awaited_run(evidence: Evidence, streak: FailureStreak) -> AwaitedRun | None:
    """None unless the streak's latest failure is of a sensor that ran out of time before another DAG was done."""
    h = evidence.h
    failure = streak.failures[-1]
    log = streak.latest_log or streak.log
    awaited = evidence.sensors.awaited(failure.dag_id, failure.run_id, failure.task_id)
    if not awaited or (log and log.category not in _GAVE_UP):
        return None
    if awaited.done and awaited.done < micros(failure.failed_at):
        return None
    holder = awaited.holder
    dag_id = str(awaited.holder.dag_id)
    if dag_id not in evidence.fleet.dags:
        was_asked_for = not h.coverage.dags and not h.coverage.is_blind("dags", dag_id)
        return AwaitedRun(holder, None, None) if was_asked_for else None
    if not holder.run_id:
        absence = evidence.absences.at_present(evidence.fleet.dags[dag_id]) if holder.date else None
        return AwaitedRun(holder, None, None, absence=absence) if holder.date else None
    copies = rows_of(h.task_instances, dag_id, run_id=holder.run_id, task_id=holder.task_id).state
    state = [*rows_of(h.runs, dag_id, run_id=holder.run_id).state, *copies[copies != "success"][:1]][-1]
    done_at = moment_of(awaited.done) if awaited.done else None
    wait = _longest_wait(evidence, holder, micros(failure.due_at), micros(failure.failed_at))
    return AwaitedRun(
        holder, "success" if done_at else state, done_at, wait, evidence.spans.held_by(wait) if wait else ()
    )


def _longest_wait(evidence: Evidence, holder: Holder, start: int, end: int) -> Wait | None:
    """One that the awaited task needed to end, and that took at least a third of the sensor's time."""
    dag_id = str(holder.dag_id)
    lengths = {
        wait: min(wait.until, end) - max(wait.since, start)
        for wait in evidence.timeline_of((dag_id, str(holder.run_id))).waits()
        if (wait.reason == "worker" or wait.reason not in PLAIN_REASONS)
        and evidence.graph.can_hold_up(dag_id, wait.task_id, [holder.task_id])
    }
    longest = max(lengths, key=lengths.__getitem__, default=None)
    return longest if longest and 3 * lengths[longest] >= end - start else None
