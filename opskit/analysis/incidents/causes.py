"""Failure streaks, gathered by the evidence that they share a cause."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from opskit.analysis.evidence import Evidence
from opskit.analysis.incidents.callers import caller_of
from opskit.analysis.incidents.streaks import ONE_BURST, FailureStreak, FetchLogs, failure_streaks, is_near, read_logs
from opskit.analysis.trends.significance import chance_of_at_least
from opskit.history import History
from opskit.history.frames import rows_of
from opskit.history.instants import instant, instants
from opskit.history.keys import RunKey, TaskKey, TaskRunKey
from opskit.support.groups import bursts, grouped, reachable

_OWN_ERRORS = ("code", "bad_data", "missing_input", "credentials")
_LEAST_TASKS = 3
_LEAST_SHARE = 0.5
_TIMES_ELSEWHERE = 5
_MOST_CHANCE = 0.05
# With nothing but the time to go by, it takes more failures, and closer together.
_LEAST_DAGS_AT_ONCE = 4
_AT_ONCE = pd.Timedelta(minutes=10)
_LEAST_TRIES_BEFORE = 20


@dataclass(frozen=True)
class SameError:
    tasks: int


@dataclass(frozen=True)
class SamePlace:
    column: Literal["hostname", "pool", "queue"]
    name: str
    failed_here: int
    here: int
    failed_elsewhere: int
    elsewhere: int


@dataclass(frozen=True)
class SameTime:
    """From `start` to `end`, tasks of so many `dags` failed with no cause on record."""

    start: pd.Timestamp
    end: pd.Timestamp
    dags: int
    failed_then: int
    then: int
    failed_before: int
    before: int


Common: TypeAlias = SameError | SamePlace | SameTime


class _EndedTries(NamedTuple):
    """Every try in the `order` in which they ended."""

    order: np.ndarray
    ended_at: np.ndarray
    has_failed: np.ndarray

    @classmethod
    def of(cls, h: History) -> _EndedTries:
        ended_at = instants(h.attempts.ended_at)
        order = ended_at.argsort()
        return cls(order, ended_at[order], (h.attempts.state == "failed").to_numpy()[order])

    def between(self, start: pd.Timestamp, end: pd.Timestamp) -> slice:
        return slice(self.ended_at.searchsorted(instant(start)), self.ended_at.searchsorted(instant(end), "right"))


class _Tie(NamedTuple):
    streaks: list[FailureStreak]
    common: Common | None = None


@dataclass(frozen=True)
class Cause:
    """`direct` streaks are in the order in which they began. `casualties` are tasks that waited for one."""

    direct: list[FailureStreak]
    casualties: list[FailureStreak]
    common: tuple[Common, ...]

    @property
    def streaks(self) -> list[FailureStreak]:
        return [*self.direct, *self.casualties]


def causes(evidence: Evidence, since: pd.Timestamp, fetch_logs: FetchLogs | None) -> list[Cause]:
    """The causes of failure that are open, or were at some time after `since`."""
    streaks = streaks_since(evidence, since)
    if fetch_logs:
        read_logs(streaks, fetch_logs)
    waits = [*_sensors(evidence, streaks), *_callers(evidence, streaks)]
    casualties = {tie.streaks[-1] for tie in waits}
    ended = _EndedTries.of(evidence.h)
    ties = [*_same_run(streaks), *waits, *_same_error(streaks), *_same_place(evidence.h, ended, streaks)]
    ties += _same_time(ended, [streak for streak in streaks if streak not in casualties], has_logs=bool(fetch_logs))
    found = []
    for members, common in _connected(streaks, ties):
        if any(_lasted_to(streak, since) for streak in members):
            members.sort(key=lambda streak: (streak.since, streak.first.dag_id, streak.first.task_id or ""))
            direct = [streak for streak in members if streak not in casualties] or members[:1]
            found.append(Cause(direct, [e for e in members if e in casualties and e is not direct[0]], common))
    return found


def _lasted_to(streak: FailureStreak, moment: pd.Timestamp) -> bool:
    return not streak.until or streak.until >= moment


def may_share_a_time(streaks: list[FailureStreak]) -> bool:
    """Whether enough DAGs began to fail at once for that alone to tie them."""
    at_once = bursts(streaks, lambda streak: streak.since, _AT_ONCE)
    return any(len({streak.first.dag_id for streak in burst}) >= _LEAST_DAGS_AT_ONCE for burst in at_once)


def streaks_since(evidence: Evidence, since: pd.Timestamp) -> list[FailureStreak]:
    """Those that lasted to `since`, with older ones that began beside them, so that a first failure stays the same."""
    streaks = failure_streaks(evidence)
    starts = [streak.since for streak in streaks if _lasted_to(streak, since)]
    return [streak for streak in streaks if _lasted_to(streak, since) or is_near(streak.since, starts)]


def _connected(
    streaks: list[FailureStreak], ties: list[_Tie]
) -> Iterator[tuple[list[FailureStreak], tuple[Common, ...]]]:
    """Each set of streaks that are tied to each other, with what the most of them have in common."""
    pairs = [pair for tie in ties for pair in itertools.pairwise(tie.streaks)]
    neighbours = grouped([*pairs, *((other, one) for one, other in pairs)])
    telling = grouped((tie.streaks[0], tie) for tie in ties)
    placed: set[FailureStreak] = set()
    for streak in (streak for streak in streaks if streak not in placed):
        placed |= (members := reachable([streak], neighbours))
        own = sorted((tie for member in members for tie in telling[member]), key=_weight)
        largest = {type(tie.common): tie.common for tie in own if tie.common}
        yield list(members), tuple(largest[sort] for sort in (SameError, SamePlace, SameTime) if sort in largest)


def _weight(tie: _Tie) -> tuple[int, str]:
    return len(tie.streaks), repr(tie.common)


def _bursts(streaks: list[FailureStreak], by: Callable[[FailureStreak], Hashable]) -> Iterator[list[FailureStreak]]:
    """The streaks that began close together and for which `by` gives the same. None is no value to share."""
    for group in grouped((key, streak) for streak in streaks if (key := by(streak))).values():
        yield from bursts(group, lambda streak: streak.since, ONE_BURST)


def _same_run(streaks: list[FailureStreak]) -> Iterator[_Tie]:
    """Failures in one run are one incident unless their errors are known to differ."""
    for group in grouped((streak.run, streak) for streak in streaks).values():
        if len({streak.signature for streak in group} - {None}) <= 1:
            yield _Tie(group)


def _sensors(evidence: Evidence, streaks: list[FailureStreak]) -> Iterator[_Tie]:
    """A sensor that gave up on work which a failure had stopped, unless its own code was at fault."""
    by_run: dict[RunKey, list[FailureStreak]] = grouped(
        (RunKey.of(f), streak) for streak in streaks for f in streak.failures
    )
    for casualty in streaks:
        first = casualty.first
        if not (awaited := evidence.sensors.awaited(first.dag_id, first.run_id, first.task_id)):
            continue
        dag_id = str(awaited.holder.dag_id)
        log = casualty.log
        if log and log.category == "code" and dag_id not in (log.exception or ""):
            continue
        for other in by_run.get(RunKey.of(awaited.holder), ()):
            is_needed = evidence.graph.can_hold_up(dag_id, other.first.task_id, [awaited.holder.task_id])
            if is_needed and other is not casualty and _began_at(evidence.h, other) <= casualty.since:
                yield _Tie([other, casualty])


def _began_at(h: History, streak: FailureStreak) -> pd.Timestamp:
    """A task that overruns or retries, and only then fails, has been in trouble since its first try."""
    first = streak.first
    tries = rows_of(h.attempts, first.dag_id, run_id=first.run_id, task_id=first.task_id)
    return min([streak.since, *tries.started_at[tries.state == "failed"].dropna()]) if first.task_id else streak.since


def _callers(evidence: Evidence, streaks: list[FailureStreak]) -> Iterator[_Tie]:
    """A task that failed with the run that it had triggered, unless its log has an error of its own."""
    by_first_failure = {TaskRunKey.of(streak.first): streak for streak in streaks}
    for called in streaks:
        for caller in filter(None, (caller_of(evidence, failure) for failure in called.failures)):
            if casualty := by_first_failure.get(TaskRunKey.of(caller)):
                error = casualty.log.exception if casualty.log else None
                if casualty is not called and (not error or called.first.dag_id in error):
                    yield _Tie([called, casualty])


def _same_error(streaks: list[FailureStreak]) -> Iterator[_Tie]:
    for burst in _bursts(streaks, lambda streak: streak.signature):
        if (tasks := len({TaskKey.of(streak.first) for streak in burst})) > 1:
            yield _Tie(burst, SameError(tasks))


def _same_place(h: History, ended: _EndedTries, streaks: list[FailureStreak]) -> Iterator[_Tie]:
    """A host, pool or queue on which far more tries failed than elsewhere."""
    # An error in one task's own code, data or login is no sign of where it ran.
    times = Counter(streak.signature for streak in streaks)
    streaks = [e for e in streaks if not (e.log and e.log.category in _OWN_ERRORS and times[e.signature] == 1)]
    for column in ("hostname", "pool", "queue"):
        names = h.attempts[column].array
        codes = names.codes[ended.order]
        for burst in _bursts(streaks, lambda streak: getattr(streak.first_try, column, None)):  # noqa: B023
            if len(burst) < _LEAST_TASKS or len({streak.first.dag_id for streak in burst}) < 2:
                continue
            began = min(one.started_at for streak in burst for one in streak.first_tries if one.started_at)
            during = ended.between(began, burst[-1].since)
            name = getattr(burst[0].first_try, column)
            failed = ended.has_failed[during]
            is_here = codes[during] == names.categories.get_loc(name)
            here = failed[is_here]
            elsewhere = failed[~is_here]
            # Tasks are in the default pool for want of another, which gives them nothing in common.
            if name != "default_pool" and len(elsewhere) >= _LEAST_TASKS and _stands_out(here, elsewhere):
                yield _Tie(
                    burst, SamePlace(column, name, int(here.sum()), len(here), int(elsewhere.sum()), len(elsewhere))
                )


def _same_time(ended: _EndedTries, streaks: list[FailureStreak], *, has_logs: bool) -> Iterator[_Tie]:
    """Failures with no known error in many DAGs at once, where far fewer tries had failed before."""
    explained = {streak.run for streak in streaks if streak.log and streak.log.exception}
    # A log that was only left unread, to save time, may well have a cause of its own.
    unexplained = [one for one in streaks if one.run not in explained and one.first_try and (one.log or not has_logs)]
    for burst in bursts(unexplained, lambda streak: streak.since, _AT_ONCE):
        dags = len({streak.first.dag_id for streak in burst})
        if dags < _LEAST_DAGS_AT_ONCE:
            continue
        start, end = burst[0].since, burst[-1].since
        during = ended.between(start, end)
        then = ended.has_failed[during]
        before = ended.has_failed[: during.start]
        usual_share = (before.sum() + 1) / (len(before) + 1)
        if len(before) >= _LEAST_TRIES_BEFORE and dags >= min(_TIMES_ELSEWHERE * usual_share, 1) * len(then):
            yield _Tie(burst, SameTime(start, end, dags, int(then.sum()), len(then), int(before.sum()), len(before)))


def _stands_out(here: np.ndarray, elsewhere: np.ndarray) -> bool:
    """Whether far more failed here, and so few tries elsewhere would not often have done as well by luck."""
    if not len(here) or here.mean() < max(_LEAST_SHARE, _TIMES_ELSEWHERE * elsewhere.mean()):
        return False
    passed = int((~elsewhere).sum())
    return bool(here.all()) or chance_of_at_least(passed, len(elsewhere), 1 - here.mean()) < _MOST_CHANCE
