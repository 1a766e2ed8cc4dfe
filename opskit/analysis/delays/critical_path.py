"""The path that a run really took, cut into stretches that were each spent on one activity."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from functools import cached_property

from opskit.analysis.runs.graph import in_order
from opskit.analysis.runs.view import Done, Instance, RunView, Try
from opskit.analysis.waits.sensors import Sensors
from opskit.analysis.waits.wait import Holder, Wait, WaitReason
from opskit.history import History
from opskit.history.instants import ROUTINE, micros
from opskit.support.groups import grouped, reachable, reverse

# A sensor that was ready this many times as long as its row shows it running has probably poked before.
_LOST_POKES_FACTOR = 10


class Activity(StrEnum):
    """What a part of a run's time went on. The values are public, and so is their order."""

    ASSET = auto()
    LATE_START = auto()
    RUN_LIMIT = auto()
    PAUSED = auto()
    SCHEDULING = auto()
    PAST_RUN = auto()
    POOL = auto()
    DAG_LIMIT = auto()
    TASK_LIMIT = auto()
    SCHEDULER = auto()
    QUEUE = auto()
    FAILED_TRIES = auto()
    RETRY_WAIT = auto()
    CLEARED_WAIT = auto()
    SENSOR_WAIT = auto()
    UPSTREAM_DAG = auto()
    TRIGGERER = auto()
    APPROVAL = auto()
    WORK = auto()
    UNKNOWN = auto()


# A wait for one of these reasons takes its time from the activity in which it falls, and gives it its own name.
TELLING_REASONS: tuple[WaitReason, ...] = (
    "run_limit", "paused", "past_run", "pool", "dag_limit", "task_limit", "scheduler", "triggerer", "approval",
)  # fmt: skip


@dataclass(frozen=True)
class Stretch:
    activity: Activity
    start: int
    end: int
    instance: Instance | None = None
    wait: Wait | None = None

    @property
    def length(self) -> int:
        return self.end - self.start


@dataclass(frozen=True)
class CriticalPath:
    """`stretches` cover `due` to `end` exactly. They and `instances` are in order of time."""

    view: RunView
    due: int
    end: int
    instances: list[Instance]
    stretches: list[Stretch]
    awaited: dict[Instance, Holder]  # the other DAG's run that held up each sensor

    @property
    def length(self) -> int:
        return self.end - self.due

    def spent_on(self, activity: Activity) -> list[Stretch]:
        return [stretch for stretch in self.stretches if stretch.activity is activity]

    def time_on(self, activity: Activity) -> int:
        return sum(stretch.length for stretch in self.spent_on(activity))

    def time_by_task(self, activity: Activity) -> Counter[str]:
        times: Counter[str] = Counter()
        for stretch in self.spent_on(activity):
            if stretch.instance:
                times[stretch.instance.task_id] += stretch.length
        return times

    def with_waits(self, waits: Iterable[Wait]) -> CriticalPath:
        """With its stretches cut where those of the run's `waits`, which are for TELLING_REASONS, begin and end."""
        by_task = grouped(((w.task_id, w.map_index), w) for w in sorted(waits, key=lambda wait: wait.since))

        def cut(stretch: Stretch) -> Iterator[Stretch]:
            cursor, one = stretch.start, stretch.instance
            own = by_task.get((one.task_id, one.map_index) if one else (None, -1), ())
            for wait in own if stretch.activity is not Activity.CLEARED_WAIT else ():
                if (start := max(wait.since, cursor)) < (end := min(wait.until, stretch.end)):
                    yield replace(stretch, start=cursor, end=start)
                    yield Stretch(Activity(wait.reason), start, cursor := end, one, wait)
            yield replace(stretch, start=cursor)

        return replace(self, stretches=[part for stretch in self.stretches for part in cut(stretch) if part.length])


def critical_path(
    h: History, view: RunView, task_id: str | None = None, sensors: Sensors | None = None
) -> CriticalPath:
    """The path to the end of the run, or of one task. That of an open one ends now."""
    end = _end_of(h, view, task_id)
    due = min(micros(view.run.due_at), end) if view.run.due_at else end
    return _Walk(h, view, due, end, sensors).from_end_of(task_id)


def _end_of(h: History, view: RunView, task_id: str | None) -> int:
    if task_id and all(copy.is_final and copy.settled for copy in view.tasks[task_id]):
        return max(map(_settled, view.tasks[task_id]))
    if view.run.ended_at:
        return micros(view.run.ended_at)
    return micros(h.as_of) if view.is_open else max(map(_settled, view.instances), default=0)


def _settled(instance: Instance) -> int:
    return instance.settled or 0


class _Walk:
    """Moves a cursor back from `end` to `due`. Only `_back_to` moves it, so no moment is missed or counted twice."""

    def __init__(self, h: History, view: RunView, due: int, end: int, sensors: Sensors | None) -> None:
        self._h, self._view, self._due, self._end, self._sensors = h, view, due, end, sensors
        self._cursor = end
        self._stretches: list[Stretch] = []
        self._passed: dict[Instance, None] = {}  # a set that keeps its order
        self._awaited: dict[Instance, Holder] = {}

    def from_end_of(self, task_id: str | None) -> CriticalPath:
        instance = self._last_task(task_id)
        while instance and instance not in self._passed:
            self._passed[instance] = None
            instance = self._over_task(instance)
        self._over_start_of_run()

        instances = list(reversed(self._passed))
        # The path ends at a failure, not at the tasks that it stopped.
        while instances and instances[-1].state == "upstream_failed" and not instances[-1].tries:
            instances.pop()
        return CriticalPath(self._view, self._due, self._end, instances, self._stretches[::-1], self._awaited)

    def _back_to(self, moment: int, activity: Activity, instance: Instance | None = None) -> None:
        moment = max(moment, self._due)
        if moment < self._cursor:
            self._stretches.append(Stretch(activity, moment, self._cursor, instance))
            self._cursor = moment

    def _run_start(self) -> int | None:
        """A clear moves the run's start, so that of a cleared run is unknown once the cursor is before it."""
        started_at = self._view.run.started_at
        return micros(started_at) if started_at and micros(started_at) <= self._cursor else None

    def _last_task(self, task_id: str | None) -> Instance | None:
        """The task that the end waited for: one still under way, or else the last to finish."""
        view = self._view
        if task_id and all(copy.is_final for copy in view.tasks[task_id]):
            return max(view.tasks[task_id], key=_settled)
        needed = reachable([task_id], view.upstream) if task_id else view.tasks
        if unfinished := [i for i in _under_way_at_end(view, self._end) if i.task_id in needed]:
            return _furthest_behind(view, unfinished, self._end)
        done = [Done(i, at) for i in view.instances if i.task_id in needed and (at := i.done_by(self._end))]
        if not done:
            return None
        last = max(done, key=lambda one: one.lateness)
        self._back_to(last.at, Activity.CLEARED_WAIT if view.run.state == "queued" else Activity.SCHEDULING)
        return last.instance

    def _over_task(self, instance: Instance) -> Instance | None:
        """Goes back to when the task became ready, and returns the one that it waited for."""
        first_try = self._over_tries(instance)
        gate = self._gate(instance)
        ready = gate.at if gate else self._run_start()
        if ready is not None:
            self._over_wait_to_begin(instance, first_try, ready)
        return gate.instance if gate else None

    def _over_tries(self, instance: Instance) -> Try | None:
        """Goes over the tries made since the task was last released, and returns the first of them."""
        following: Try | None = None
        for one in reversed([one for one in instance.tries if one.begun < self._cursor]):
            reaches_cursor = not following and (
                one.end is None or instance.is_final or instance.state == "up_for_reschedule"
            )
            if not reaches_cursor:
                gate = self._gate(instance)
                if gate and gate.at > (one.end or one.begun):  # what it needs ran again after this try
                    break
                self._back_to(one.end or one.start or one.begun, _wait_after(one, following), instance)
            self._over_try(instance, one)
            following = one
        return following

    def _over_try(self, instance: Instance, one: Try) -> None:
        if one.start is not None:
            has_failed = one.state == "failed"
            if instance.is_sensor and (one.is_last or not has_failed):
                self._over_sensing(instance, one.start)
            else:
                self._back_to(one.start, Activity.FAILED_TRIES if has_failed else Activity.WORK, instance)
        self._back_to(one.begun, Activity.QUEUE, instance)

    def _over_sensing(self, sensor: Instance, start: int) -> None:
        """The time until the run that it waited for was done belongs to that run, and the rest to the sensor."""
        other = self._sensors.awaited(*self._view.run[:2], sensor.task_id) if self._sensors else None
        if not other:
            self._back_to(start, Activity.SENSOR_WAIT, sensor)
            return
        if other.done:
            self._back_to(max(other.done, start), Activity.SENSOR_WAIT, sensor)
        if self._cursor > max(start, self._due):
            self._awaited[sensor] = other.holder
            self._back_to(start, Activity.UPSTREAM_DAG, sensor)

    def _over_wait_to_begin(self, instance: Instance, first_try: Try | None, ready: int) -> None:
        if first_try and first_try.number > 1 and first_try is instance.tries[0]:  # its earlier tries are lost
            self._back_to(ready, Activity.UNKNOWN, instance)
        elif self._has_lost_pokes(instance, first_try, ready):
            self._over_sensing(instance, ready)
        elif (restart := self._run_start()) and restart > ready:
            self._back_to(restart, Activity.SCHEDULING, instance)
            self._back_to(ready, Activity.CLEARED_WAIT, instance)
        else:
            self._back_to(ready, Activity.SCHEDULING, instance)

    def _has_lost_pokes(self, instance: Instance, first_try: Try | None, ready: int) -> bool:
        if not first_try:
            return instance.state == "up_for_reschedule"
        if not (instance.is_sensor and self._h.coverage.lacks_pokes and first_try.queued is not None):
            return False
        running = (first_try.end or self._end) - (first_try.start or self._end)
        return self._cursor - ready > max(_LOST_POKES_FACTOR * running, ROUTINE)

    def _over_start_of_run(self) -> None:
        run = self._view.run
        if run.started_at and not self._passed:
            self._back_to(micros(run.started_at), Activity.SCHEDULING if self._view.tasks else Activity.UNKNOWN)
        is_late = self._run_start() is not None or (run.state == "queued" and not self._passed)
        self._back_to(self._due, Activity.LATE_START if is_late else Activity.UNKNOWN)

    def _gate(self, instance: Instance) -> Done | None:
        """The task that had released `instance` by the cursor."""
        return self._view.gate(instance, self._cursor) if self._view.rules else self._last_to_finish()

    def _last_to_finish(self) -> Done | None:
        """With no graph on record, this is the best guess at what a task waited for."""
        endings = self._endings
        while endings and endings[-1].at >= self._cursor:
            endings.pop()
        earlier = (one for one in reversed(endings) if one.instance not in self._passed)
        return next((one for one in earlier if one.instance.done_by(self._cursor) == one.at), None)

    @cached_property
    def _endings(self) -> list[Done]:
        """Each moment at which a task may have finished, the latest last."""
        endings = [
            Done(instance, at)
            for instance in reversed(self._view.instances)
            for at in (instance.settled, *(one.end for one in instance.tries))
            if at
        ]
        return sorted(endings, key=lambda one: one.at)


def _wait_after(one: Try, following: Try | None) -> Activity:
    if one.end is None or (following and following.number > one.number + 1):
        return Activity.UNKNOWN
    return Activity.CLEARED_WAIT if one.is_last else Activity.RETRY_WAIT


def _under_way_at_end(view: RunView, end: int) -> list[Instance]:
    # A run that times out marks its running tasks as skipped.
    cut_off = [i for i in view.instances if i.state == "skipped" and i.tries and (i.tries[-1].end or end) >= end]
    return cut_off if view.run.state == "queued" else view.under_way() + cut_off


def _furthest_behind(view: RunView, unfinished: list[Instance], end: int) -> Instance:
    """Of those that the scheduler has taken up, the one with the longest chain still to follow, then the newest."""
    downstream = reverse(view.upstream)
    to_follow: dict[str, int] = {}
    for task_id in reversed(in_order(view.upstream)):
        to_follow[task_id] = max((to_follow.get(after, 0) + 1 for after in downstream.get(task_id, ())), default=0)
    return max(
        unfinished,
        key=lambda i: (i.state != "none", to_follow.get(i.task_id, 0), i.tries[-1].begun if i.tries else end),
    )
