"""Where a run's time went, against where it usually goes. Lengths are microseconds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from statistics import median
from typing import Literal, TypeAlias

import pandas as pd

from opskit.analysis.evidence import Evidence
from opskit.analysis.explain.critical_path import NAMED_REASONS, CriticalPath, Stretch, TimeUse, critical_path
from opskit.analysis.facts.absences import Absence, Lacking
from opskit.analysis.facts.assets import TOGETHER
from opskit.analysis.facts.blockers import Chain, HeldWait
from opskit.analysis.facts.usual import runs_to_compare
from opskit.analysis.facts.views import Instance, RunView
from opskit.analysis.reason import Reason
from opskit.history.frames import read_rows, rows_of
from opskit.history.instants import micros, moment_of
from opskit.history.keys import RunKey
from opskit.history.schema import FAILED_STATES, Run
from opskit.support.errors import InputError, suggestion
from opskit.support.groups import grouped

USUAL_RUNS = 20
LEAST_USUAL_RUNS = 3
_LATE_SHARE = 0.1  # of the usual time
_DEEPEST_DAG = 4


class Note(Enum):
    """What sets this run apart, or limits what can be said of it."""

    NEW_VERSION = auto()
    TASKS_CHANGED = auto()
    CLEARED = auto()
    UNRECORDED_TIME = auto()
    LOST_POKES = auto()
    RETRY_DELAY_INFERRED = auto()
    SILENCE_INFERRED = auto()
    NO_GRAPH = auto()
    NO_DUE_TIME = auto()
    NO_USUAL = auto()


@dataclass(frozen=True)
class Untriggered:
    """The time for which there was no run, though a deadline had passed or the first of its assets had come."""

    since: pd.Timestamp
    until: pd.Timestamp
    absence: Absence | None
    deadline: pd.Timestamp | None = None


Ending = Literal["open", "failed", "ended", "no_run"]
# The longest wait; or else the DAGs or tasks that took the time, and in how many stretches.
Detail: TypeAlias = HeldWait | Reason[TimeUse]


@dataclass(frozen=True)
class Part:
    """The time that one sensor, pool or DAG took, beside the usual. `detail` names it, where there is one to name."""

    time: int
    usual: float | None
    detail: Detail | None


@dataclass(frozen=True)
class Share:
    """All the time that went on one use, and its `parts`, the longest first."""

    use: TimeUse
    time: int
    usual: float | None
    parts: tuple[Part, ...]


@dataclass(frozen=True)
class TimeSpent:
    """From the due time to the end of a run, or of its task `task_id`. The `shares` add up to the path's length."""

    dag_id: str
    run_id: str | None
    task_id: str | None
    ending: Ending
    path: CriticalPath
    shares: list[Share]
    untriggered: Untriggered | None
    chain: Chain | None  # what it is waiting behind now
    usual_length: float | None = None
    notes: tuple[Note, ...] = ()
    good_runs: tuple[Run, ...] = ()  # earlier ones, to compare with
    compared_with: str | None = None  # the one run that was asked for in their place
    next_run_chain: Chain | None = None  # what keeps a later run from coming, if none was named
    next_run_absence: Absence | None = None  # why a later one that is overdue has not come, if none was named

    @property
    def hidden_failures(self) -> list[str]:
        """The tasks that failed, if it is about a whole run that shows success."""
        view = self.path.view
        is_green = view.run.state == "success" and not self.task_id
        return [instance.task_id for instance in view.instances if instance.state == "failed" and is_green]

    @property
    def late_by(self) -> float | None:
        """None unless it took notably longer than usual."""
        if self.usual_length is None:
            return None
        extra = self.path.length - self.usual_length
        return extra if extra > _LATE_SHARE * self.usual_length else None


def time_spent(
    evidence: Evidence,
    dag_id: str,
    run_id: str | None,
    task_id: str | None,
    deadline: pd.Timestamp | None,
    other_run: str | None = None,
) -> TimeSpent:
    """With a `deadline` that passed before the run was due, the time counts from when it began to be awaited.

    With an `other_run`, that one stands for what is usual.
    """
    h = evidence.h
    if (run := h.run(dag_id, run_id)) is None or (deadline and not run_id):
        return _without_run(evidence, dag_id, task_id, deadline)
    own = rows_of(evidence.runs, dag_id, run_id=run.run_id)
    timeline = evidence.spans.of(
        pd.concat([runs_to_compare(h, evidence.runs, read_rows(own, Run)[0], USUAL_RUNS, other_run), own])
    )
    *good, view = timeline.views
    if other_run and (failed := [one.task_id for other in good for one in other.instances if one.state == "failed"]):
        raise InputError(f"{other_run} is no measure for another run, since {failed[0]} failed in it. Name a good run.")
    if task_id is not None and str(task_id) not in view.tasks:
        raise InputError(f"{run.run_id} of {dag_id} has no task {task_id!r}.{suggestion(str(task_id), view.tasks)}")
    good = [other for other in good if task_id is None or task_id in other.tasks]
    path = critical_path(timeline, view, task_id)
    past = [critical_path(timeline, other, task_id) for other in good if other_run or len(good) >= LEAST_USUAL_RUNS]
    if other_run and not past:
        raise InputError(f"{other_run} has no task {task_id!r} to compare with.")
    untriggered = _untriggered(evidence, dag_id, view.run, deadline)
    if untriggered and untriggered.deadline:
        before = _stretch_of(untriggered)
        path = replace(path, due=before.start, stretches=[replace(before, end=path.due), *path.stretches])
    return TimeSpent(
        dag_id,
        view.run.run_id,
        task_id,
        _ending(view, task_id),
        path,
        shares=list(_shares(evidence, path, past)),
        untriggered=untriggered,
        chain=_telling_chain(evidence, dag_id, run.run_id, task_id) if view.is_open else None,
        usual_length=median(other.length for other in past) if past else None,
        notes=tuple(_notes(path, None if other_run else good)),
        compared_with=other_run,
        next_run_chain=None if run_id or view.is_open else _telling_chain(evidence, dag_id, None, None),
        next_run_absence=None if run_id or deadline or view.is_open else _why_overdue(evidence, dag_id),
        good_runs=tuple(other.run for other in good),
    )


def _telling_chain(evidence: Evidence, dag_id: str, run_id: str | None, task_id: str | None) -> Chain | None:
    """One that says more than the time spent does."""
    chains = evidence.chains.ahead_of(dag_id, run_id, task_id)
    return next((c for c in chains if c.is_hopeless or len(c.links) > 1 or c.wait.reason == "upstream_dag"), None)


def _why_overdue(evidence: Evidence, dag_id: str) -> Absence | None:
    """Why the DAG's next run has not come, if it should have."""
    absences = evidence.absences
    dag = evidence.fleet.dags[dag_id]
    if (missed := evidence.due_times.last_missed(dag_id, evidence.h.as_of)) and missed.stretch.is_open:
        return absences.of_missed(dag, missed.stretch)
    if owed := absences.of_owed_run(dag):
        return owed[1]
    is_ignored = dag_id in evidence.fleet.paused_or_removed and evidence.assets.met_at(dag_id, None)
    return absences.at_present(dag) if is_ignored or absences.starvation(dag) else None


def _untriggered(evidence: Evidence, dag_id: str, run: Run | None, deadline: pd.Timestamp | None) -> Untriggered | None:
    dag = evidence.fleet.dags[dag_id]
    until = (run.due_at if run else None) or evidence.h.as_of
    deadline = deadline if deadline and deadline < until else None
    waits = evidence.assets.waits(dag_id)
    since = next((moment_of(w.since) for w in waits if w.since < micros(deadline or until) <= w.until), None)
    if not (starts := [start for start in (since, deadline) if start]):
        return None
    absence = evidence.absences.assets_lacking(dag, deadline or moment_of(micros(until) - TOGETHER))
    return Untriggered(min(starts), until, absence, deadline)


def _without_run(evidence: Evidence, dag_id: str, task_id: str | None, deadline: pd.Timestamp | None) -> TimeSpent:
    h = evidence.h
    dag = evidence.fleet.dags[dag_id]
    runs = rows_of(h.runs, dag_id)
    later = next(iter(read_rows(runs[runs.due_at > (deadline or h.as_of)].head(1), Run)), None)
    found = _untriggered(evidence, dag_id, later, deadline) or Untriggered(h.coverage.since, h.as_of, None)
    if last_missed := evidence.due_times.last_missed(dag_id, deadline or h.as_of):
        due, missed = last_missed
        since = due if deadline else missed.due[0]
        found = replace(found, since=since, absence=evidence.absences.of_missed(dag, missed))
    elif not later:
        found = replace(found, absence=evidence.absences.at_present(dag))
    if not (found.absence or deadline):
        raise InputError(f"{dag_id} has no run in {h.coverage.span(h.timezone)}. Load a longer window.")
    stretch, nothing = _stretch_of(found), RunView(0, Run(*[None] * len(Run._fields)), {}, {}, {})  # type: ignore[arg-type]
    path = CriticalPath(nothing, stretch.start, stretch.end, [], [stretch])
    shares = [Share(stretch.use, stretch.length, None, ())]
    chain = None if later else _telling_chain(evidence, dag_id, None, None)
    return TimeSpent(dag_id, None, task_id, "no_run", path, shares, found, chain)


def _stretch_of(untriggered: Untriggered) -> Stretch:
    is_for_asset = isinstance(untriggered.absence, Lacking)
    use = TimeUse.ASSET if is_for_asset else TimeUse.LATE_START
    return Stretch(use, micros(untriggered.since), micros(untriggered.until))


def steps_across_dags(
    evidence: Evidence, path: CriticalPath, depth: int = _DEEPEST_DAG
) -> Iterator[tuple[RunView, Instance]]:
    """The tasks of `path`, each sensor preceded by the path of the run that it waited for."""
    awaited = path.awaited
    for instance in path.instances:
        if depth and (other := awaited.get(instance)) and other.dag_id and other.run_id:
            timeline = evidence.timeline_of(RunKey.of(other))
            [view] = timeline.views
            task_id = other.task_id if other.task_id in view.tasks else None
            yield from steps_across_dags(evidence, critical_path(timeline, view, task_id), depth - 1)
        yield path.view, instance


def _ending(view: RunView, task_id: str | None) -> Ending:
    if view.is_open and not (task_id and all(copy.is_final for copy in view.tasks[task_id])):
        return "open"
    states = [copy.state for copy in view.tasks[task_id]] if task_id else [view.run.state]
    return "failed" if any(state in FAILED_STATES for state in states) else "ended"


def _shares(evidence: Evidence, path: CriticalPath, past: list[CriticalPath]) -> Iterator[Share]:
    for use in TimeUse:
        time = path.time_on(use)
        usual = median(other.time_on(use) for other in past) if past else None
        if time or usual:
            parts = sorted(_parts(evidence, use, path, past), key=lambda part: -part.time)
            yield Share(use, time, usual, tuple(parts))


def _parts(evidence: Evidence, use: TimeUse, path: CriticalPath, past: list[CriticalPath]) -> Iterator[Part]:
    def by_subject(one: CriticalPath) -> dict[str | None, list[Stretch]]:
        return grouped((_subject_of(stretch), stretch) for stretch in one.spent_on(use))

    def length(stretches: list[Stretch]) -> int:
        return sum(stretch.length for stretch in stretches)

    before = list(map(by_subject, past))
    for subject, stretches in by_subject(path).items():
        usual = median(length(other[subject]) for other in before) if past else None
        longest = max(stretches, key=lambda stretch: stretch.length)
        detail: Detail | None = None
        if subject and use is not TimeUse.POOL and use is not TimeUse.TASK_LIMIT:
            detail = Reason(use, (subject,), len(stretches))
        elif longest.wait and longest.wait.reason in NAMED_REASONS:
            detail = HeldWait(longest.wait, evidence.spans.held_by(longest.wait))
        elif use is TimeUse.WORK:
            detail = _slower_task(path, past)
        yield Part(length(stretches), usual, detail)


def _subject_of(stretch: Stretch) -> str | None:
    """The pool, DAG or task that the stretch's time is told under, so that none is given another's."""
    wait = stretch.wait
    instance = stretch.instance
    if stretch.use is TimeUse.POOL and wait:
        return wait.pool
    if stretch.use is TimeUse.UPSTREAM_DAG and wait and wait.holders:
        return wait.holders[0].dag_id
    is_of_a_task = stretch.use in (TimeUse.FAILED_TRIES, TimeUse.SENSOR_WAIT, TimeUse.DEFERRED, TimeUse.TASK_LIMIT)
    return instance.task_id if instance and is_of_a_task else None


def _slower_task(path: CriticalPath, past: list[CriticalPath]) -> Detail | None:
    """The task that accounts for over half of the extra work."""
    before = [other.time_by_task(TimeUse.WORK) for other in past]
    extra = {
        task_id: max(time - median(earlier), 0)
        for task_id, time in path.time_by_task(TimeUse.WORK).items()
        if (earlier := [times[task_id] for times in before if task_id in times])
    }
    more_work = path.time_on(TimeUse.WORK) - median(other.time_on(TimeUse.WORK) for other in past) if past else 0
    half = max(sum(extra.values()), more_work) / 2
    return next((Reason(TimeUse.WORK, (task_id,)) for task_id, time in extra.items() if time > half), None)


def _notes(path: CriticalPath, good: list[RunView] | None) -> Iterator[Note]:
    view = path.view
    if good and (change := _change_since(good[-1], view)):
        yield change
    if any(one.ends_task for instance in view.instances for one in instance.tries[:-1]):
        yield Note.CLEARED
    if path.spent_on(TimeUse.UNKNOWN):
        yield Note.UNRECORDED_TIME
    inferred = {stretch.use for stretch in path.stretches if stretch.is_inferred}
    if inferred & {TimeUse.SENSOR_WAIT, TimeUse.UPSTREAM_DAG}:
        yield Note.LOST_POKES
    if TimeUse.RETRY_WAIT in inferred:
        yield Note.RETRY_DELAY_INFERRED
    if inferred & {TimeUse.SCHEDULER, TimeUse.TRIGGERER}:
        yield Note.SILENCE_INFERRED
    if view.tasks and not view.rules:
        yield Note.NO_GRAPH
    if view.run.due_at is None:
        yield Note.NO_DUE_TIME
    if good is not None and len(good) < LEAST_USUAL_RUNS:
        yield Note.NO_USUAL


def _change_since(before: RunView, view: RunView) -> Note | None:
    if view.run.dag_version and before.run.dag_version and view.run.dag_version != before.run.dag_version:
        return Note.NEW_VERSION
    if view.tasks and (view.tasks.keys() != before.tasks.keys() or view.upstream != before.upstream):
        return Note.TASKS_CHANGED
    return None
