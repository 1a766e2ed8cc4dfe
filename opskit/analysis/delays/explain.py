"""Where a run's time went, against where it usually goes. Lengths are microseconds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from statistics import median
from typing import Literal, TypeAlias

import pandas as pd

from opskit.analysis.delays.critical_path import TELLING_REASONS, Activity, CriticalPath, Stretch, critical_path
from opskit.analysis.evidence import Evidence
from opskit.analysis.reason import Reason
from opskit.analysis.runs.view import Instance, RunView, earlier_successes, run_views, runs_at, view_of
from opskit.analysis.schedules.absences import Absence, Lacking
from opskit.analysis.waits.assets import TOGETHER
from opskit.analysis.waits.chains import Chain, Link
from opskit.history.frames import read_rows, rows_of
from opskit.history.instants import micros, moment_of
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
Detail: TypeAlias = Link | Reason[Activity]


@dataclass(frozen=True)
class Share:
    """The time spent on one activity. `detail` says who or what took it."""

    activity: Activity
    time: int
    usual: float | None
    detail: Detail | None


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
    evidence: Evidence, dag_id: str, run_id: str | None, task_id: str | None, deadline: pd.Timestamp | None
) -> TimeSpent:
    """With a `deadline` that passed before the run was due, the time counts from when it began to be awaited."""
    h = evidence.h
    if (run := h.run(dag_id, run_id)) is None or (deadline and not run_id):
        return _without_run(evidence, dag_id, task_id, deadline)
    view = view_of(h, dag_id, run.run_id)
    if task_id is not None and task_id not in view.tasks:
        raise InputError(f"{run.run_id} of {dag_id} has no task {task_id!r}.{suggestion(str(task_id), view.tasks)}")
    good = run_views(h, earlier_successes(h, view.run, USUAL_RUNS))
    good = [other for other in good if task_id is None or task_id in other.tasks]
    path, *past = _paths(evidence, [view, *good] if len(good) >= LEAST_USUAL_RUNS else [view], task_id)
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
        notes=tuple(_notes(path, good)),
        good_runs=tuple(other.run for other in good),
    )


def _paths(evidence: Evidence, views: list[RunView], task_id: str | None) -> list[CriticalPath]:
    h = evidence.h
    waits = evidence.waits.of(runs_at(h, (view.run[:2] for view in views)), TELLING_REASONS)
    by_run = grouped((wait.run_id, wait) for wait in waits)
    return [critical_path(h, v, task_id, evidence.waits.sensors).with_waits(by_run[v.run.run_id]) for v in views]


def _telling_chain(evidence: Evidence, dag_id: str, run_id: str | None, task_id: str | None) -> Chain | None:
    """One that says more than the time spent does."""
    chains = evidence.chains.ahead_of(dag_id, run_id, task_id)
    return next((c for c in chains if c.is_hopeless or len(c.links) > 1 or c.wait.reason == "upstream_dag"), None)


def _untriggered(evidence: Evidence, dag_id: str, run: Run | None, deadline: pd.Timestamp | None) -> Untriggered | None:
    dag, until = evidence.fleet.dags[dag_id], (run.due_at if run else None) or evidence.h.as_of
    deadline = deadline if deadline and deadline < until else None
    waits = evidence.waits.assets.waits(dag_id)
    since = next((moment_of(w.since) for w in waits if w.since < micros(deadline or until) <= w.until), None)
    if not (starts := [start for start in (since, deadline) if start]):
        return None
    absence = evidence.absences.assets_lacking(dag, deadline or moment_of(micros(until) - TOGETHER))
    return Untriggered(min(starts), until, absence, deadline)


def _without_run(evidence: Evidence, dag_id: str, task_id: str | None, deadline: pd.Timestamp | None) -> TimeSpent:
    h, dag = evidence.h, evidence.fleet.dags[dag_id]
    runs = rows_of(h.runs, dag_id)
    later = next(iter(read_rows(runs[runs.due_at > (deadline or h.as_of)].head(1), Run)), None)
    found = _untriggered(evidence, dag_id, later, deadline) or Untriggered(h.coverage.since, h.as_of, None)
    lapses = [
        one for one in evidence.schedules.lapses[dag_id] if one.is_certain and one.due[0] <= (deadline or h.as_of)
    ]
    if lapses:
        since = lapses[-1].due[lapses[-1].due <= deadline][-1] if deadline else lapses[-1].due[0]
        found = replace(found, since=since, absence=evidence.absences.of_lapse(dag, lapses[-1]))
    elif not later:
        found = replace(found, absence=evidence.absences.at_present(dag))
    if not (found.absence or deadline):
        raise InputError(f"{dag_id} has no run in {h.coverage.span(h.timezone)}. Load a longer window.")
    stretch, nothing = _stretch_of(found), RunView(Run(*[None] * len(Run._fields)), {}, {}, {})  # type: ignore[arg-type]
    path = CriticalPath(nothing, stretch.start, stretch.end, [], [stretch], {})
    shares = [Share(stretch.activity, stretch.length, None, None)]
    chain = None if later else _telling_chain(evidence, dag_id, None, None)
    return TimeSpent(dag_id, None, task_id, "no_run", path, shares, found, chain)


def _stretch_of(untriggered: Untriggered) -> Stretch:
    is_for_asset = isinstance(untriggered.absence, Lacking)
    activity = Activity.ASSET if is_for_asset else Activity.LATE_START
    return Stretch(activity, micros(untriggered.since), micros(untriggered.until))


def steps_across_dags(
    evidence: Evidence, path: CriticalPath, depth: int = _DEEPEST_DAG
) -> Iterator[tuple[RunView, Instance]]:
    """The tasks of `path`, each sensor preceded by the path of the run that it waited for."""
    h = evidence.h
    for instance in path.instances:
        if depth and (other := path.awaited.get(instance)) and other.dag_id and other.run_id:
            view = view_of(h, other.dag_id, other.run_id)
            task_id = other.task_id if other.task_id in view.tasks else None
            yield from steps_across_dags(evidence, critical_path(h, view, task_id, evidence.waits.sensors), depth - 1)
        yield path.view, instance


def _ending(view: RunView, task_id: str | None) -> Ending:
    if view.is_open and not (task_id and all(copy.is_final for copy in view.tasks[task_id])):
        return "open"
    states = [copy.state for copy in view.tasks[task_id]] if task_id else [view.run.state]
    return "failed" if any(state in FAILED_STATES for state in states) else "ended"


def _shares(evidence: Evidence, path: CriticalPath, past: list[CriticalPath]) -> Iterator[Share]:
    for activity in Activity:
        time = path.time_on(activity)
        usual = median(other.time_on(activity) for other in past) if past else None
        if time or usual:
            yield Share(activity, time, usual, _detail(evidence, activity, path, past) if time else None)


def _detail(evidence: Evidence, activity: Activity, path: CriticalPath, past: list[CriticalPath]) -> Detail | None:
    if wait := max(path.spent_on(activity), key=lambda stretch: stretch.length).wait:
        return Link(wait, evidence.waits.held_by(wait))
    match activity:
        case Activity.UPSTREAM_DAG:
            return Reason(activity, tuple(dict.fromkeys(other.dag_id or "" for other in path.awaited.values())))
        case Activity.FAILED_TRIES:
            return Reason(activity, tuple(path.time_by_task(activity)), len(path.spent_on(activity)))
        case Activity.SENSOR_WAIT:
            [(sensor_id, _)] = path.time_by_task(activity).most_common(1)
            return Reason(activity, (sensor_id,))
        case Activity.WORK:
            return _slower_task(path, past)
    return None


def _slower_task(path: CriticalPath, past: list[CriticalPath]) -> Detail | None:
    """The task that accounts for over half of the extra work."""
    before = [other.time_by_task(Activity.WORK) for other in past]
    extra = {
        task_id: max(time - median(earlier), 0)
        for task_id, time in path.time_by_task(Activity.WORK).items()
        if (earlier := [times[task_id] for times in before if task_id in times])
    }
    half = sum(extra.values()) / 2
    return next((Reason(Activity.WORK, (task_id,)) for task_id, time in extra.items() if time > half), None)


def _notes(path: CriticalPath, good: list[RunView]) -> Iterator[Note]:
    view = path.view
    if good and (change := _change_since(good[-1], view)):
        yield change
    if any(one.is_last for instance in view.instances for one in instance.tries[:-1]):
        yield Note.CLEARED
    if path.spent_on(Activity.UNKNOWN):
        yield Note.UNRECORDED_TIME
    sensing = ((part.start, part.instance.tries) for part in path.spent_on(Activity.SENSOR_WAIT) if part.instance)
    if any(not tries or start < tries[0].begun for start, tries in sensing):
        yield Note.LOST_POKES
    if view.tasks and not view.rules:
        yield Note.NO_GRAPH
    if view.run.due_at is None:
        yield Note.NO_DUE_TIME
    if len(good) < LEAST_USUAL_RUNS:
        yield Note.NO_USUAL


def _change_since(before: RunView, view: RunView) -> Note | None:
    if view.run.dag_version and before.run.dag_version and view.run.dag_version != before.run.dag_version:
        return Note.NEW_VERSION
    if view.tasks and (view.tasks.keys() != before.tasks.keys() or view.upstream != before.upstream):
        return Note.TASKS_CHANGED
    return None
