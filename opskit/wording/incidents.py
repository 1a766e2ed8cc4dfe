"""The failures of one cause in words, and the verdict on a whole Situation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

from opskit.analysis.facts.failures import Failure, had_passed
from opskit.analysis.findings.finding import Status
from opskit.analysis.findings.verdict import Level, Verdict
from opskit.analysis.incidents.awaited import AwaitedRun
from opskit.analysis.incidents.causes import Cause, Common, SameError, SameTime
from opskit.analysis.incidents.changes import was_marked_failed
from opskit.analysis.incidents.grouping import FailureGroup
from opskit.analysis.incidents.streaks import FailureStreak
from opskit.history import History
from opskit.support.errors import suggestion
from opskit.support.item import Item, lines
from opskit.support.text import count, first_few, shorten, some, subject_of
from opskit.wording.findings import describe, failure_title, never_made_good, sentences, what_failed
from opskit.wording.reasons import why_absent
from opskit.wording.waits import waited_for

_MOST_OTHER_ERRORS = 3
_FATES = {"skipped": "was skipped", "failed": "failed", "upstream_failed": "was stopped by a failure"}
_PLACES = {"hostname": "on", "pool": "in pool", "queue": "in queue"}
_HEADLINES: dict[Level, str] = {
    "action": "Action needed",
    "unknown": "Not fully checked",
    "warning": "Worth a look",
    "healthy": "All healthy",
}


@describe.register
def _(group: FailureGroup, h: History) -> Item:
    first = group.cause.direct[0]
    exception = first.log.exception if first.log else None
    around = _around_the_first(group, h)
    is_shared = any(isinstance(one, SameError) for one in group.cause.common)
    headline = around.title if any(isinstance(one, SameTime) for one in group.cause.common) else failure_title(group)
    is_plain = first.failures[-1].how == "failed"
    cause = lines(not is_plain and what_failed(h, first.failures), exception, *around.cause)
    return replace(
        around,
        headline=f"{around.title}: {shorten(exception, 120)}" if exception and is_shared else headline,
        summary=_summary(group, h, around, exception),
        cause=cause or lines(not group.until and "Unknown: no log was read"),
        impact=lines(is_plain and len(group.cause.direct) == 1 and _damage(first.failures), *around.impact),
    )


def account(group: FailureGroup, h: History) -> str:
    """The summary without the exception, for a message that has a place of its own for that."""
    return _summary(group, h, _around_the_first(group, h), None)


def _summary(group: FailureGroup, h: History, around: Item, exception: str | None) -> str:
    first = what_failed(h, group.cause.direct[0].failures)
    recovered = group.until and f"Recovered {h.format(group.until)}"
    return sentences(first, exception, *around.cause, *around.notes, recovered, *around.impact)


def _title(group: FailureGroup) -> str:
    others = len(group.cause.direct) - 1
    return f"{subject_of(group)} and {count(others, 'more task')} failed" if others else failure_title(group)


def _around_the_first(group: FailureGroup, h: History) -> Item:
    """All but the first task's own failure and exception, which a summary and an item each lead with."""
    cause = group.cause
    (first, *others) = group.cause.streaks
    common = what_is_common(h, cause)
    is_partly_over = any(streak.until for streak in cause.streaks)
    return Item(
        _title(group),
        cause=lines(
            _what_became_of(h, group.awaited) if group.awaited else without_exception(h, first),
            *other_errors(cause),
            common and f"In common: {common}",
        ),
        impact=lines(
            others and f"Failed with it: {some(subject_of(streak.first) for streak in others)}",
            is_partly_over and group.failing and f"Still failed: {some(subject_of(e.first) for e in group.failing)}",
            group.until and never_made_good(f for streak in cause.streaks for f in streak.failures),
        ),
        notes=lines(
            first.seen_before and f"This error was last seen {h.format(first.seen_before)}", how_many_read(cause)
        ),
    )


def _what_became_of(h: History, awaited: AwaitedRun) -> str:
    holder = awaited.holder
    if holder.dag_id not in h.dags.dag_id.to_numpy():
        hint = suggestion(str(holder.dag_id), h.dags.dag_id)
        return f"It waited for {holder.dag_id}, and opskit sees no such DAG{hint and f'.{hint}'}"
    if not awaited.state:
        why = f": {why_absent(awaited.absence)}" if awaited.absence else ""
        return f"It waited for the run of {holder.dag_id} dated {h.format(holder.date)}, which does not exist{why}"
    end = (
        f"succeeded only at {h.format(awaited.done_at)}"
        if awaited.done_at
        else _FATES.get(awaited.state, "has not finished")
    )
    wait = awaited.wait
    held = (
        f", {'waiting' if wait.is_open else 'after waiting'} for {waited_for(h, wait, awaited.holders)}" if wait else ""
    )
    return f"It waited for {subject_of(holder)} in run {holder.run_id}, which {end}{held}"


def _damage(failures: list[Failure]) -> str:
    last = failures[-1]
    return "; ".join(
        lines(
            len(failures) > 1 and f"{len(failures):,} runs affected",
            last.of_copies > 1 and f"{last.copies:,} of its {last.of_copies:,} copies failed",
            last.stopped and f"{count(last.stopped, 'task')} downstream stopped",
            last.is_cleared and "someone has since cleared it or changed its state",
        )
    )


def what_is_common(h: History, cause: Cause) -> str | None:
    return "; ".join(_common(h, common) for common in cause.common) or None


def _common(h: History, common: Common) -> str:
    if isinstance(common, SameError):
        return f"the same error in {common.tasks:,} tasks"
    if isinstance(common, SameTime):
        span = h.format(common.start)
        if h.format(common.end) != span:
            span += f" to {h.briefly(common.end, common.start)}"
        then = f"{common.failed_then:,} of the {common.then:,} tries that ended {span} failed, in {common.dags:,} DAGs"
        return f"only the time: {then}, against {common.failed_before:,} of {common.before:,} before"
    here = f"{common.failed_here:,} of {common.here:,} tasks {_PLACES[common.column]} {common.name}"
    return f"{here} failed, {common.failed_elsewhere:,} of {common.elsewhere:,} elsewhere"


def without_exception(h: History, streak: FailureStreak) -> str | None:
    if streak.first.how == "stopped":
        return "Why is not on record"
    if streak.first_event:
        return None
    has_no_failed_try = streak.first.how == "failed" and not streak.first_try
    if has_no_failed_try and had_passed(h, streak.first):
        return "It had succeeded, and was set to failed afterwards"
    if has_no_failed_try and streak.first.tries <= 1:
        return f"It never started: {_marked_or(h, streak, 'its executor may have lost it')}"
    if not (log := streak.log) or log.exception:
        return None
    if log.problem:
        return f"Its log was not read: {log.problem}"
    return f"No exception was logged: {_marked_or(h, streak, 'its process may have been killed')}"


def _marked_or(h: History, streak: FailureStreak, guess: str) -> str:
    return ("" if was_marked_failed(h, streak.first) else f"{guess}, or ") + "it was marked failed by hand"


def other_errors(cause: Cause) -> list[str]:
    """Those of other mapped copies, of the latest run and of other tasks, where they are not the first."""
    streak = cause.direct[0]
    copies = defaultdict(list)
    texts = dict[str, str]()
    for one in streak.first_tries:
        if one.map_index >= 0 and (log := streak.logs.get(one)) and log.exception:
            copies[log.signature or log.exception].append(one.rendered_map_index or str(one.map_index))
            texts.setdefault(log.signature or log.exception, log.exception)
    found: list[str] = []
    for error, names in copies.items():
        which = f"{'copies' if len(names) > 1 else 'copy'} {some(names, 10)}"
        found.append(f"In {which}: {texts[error]}" if found else f"That is the error of {which}")
    latest = streak.latest_log
    if latest and latest.signature and streak.log and latest.signature not in (streak.log.signature, *copies):
        found.append(f"The latest run has another error: {latest.exception}")
    distinct: dict[str, tuple[FailureStreak, str]] = {}
    for other in cause.direct:
        if other.log and other.log.exception:
            distinct.setdefault(other.log.signature or other.log.category, (other, other.log.exception))
    others = [f"{subject_of(other.first)}: {error}" for other, error in distinct.values() if other is not streak]
    return [*found, *first_few(others, _MOST_OTHER_ERRORS, "And {:,} more errors")]


def how_many_read(cause: Cause) -> str | None:
    first = cause.direct[0]
    what = "tasks"
    logs = [streak.logs.get(streak.first_try) for streak in cause.streaks if streak.first_try]
    if len(logs) == 1:
        logs = [first.logs.get(one) for one in first.first_tries]
        what = "copies"
    read = sum(log is not None and not log.problem for log in logs)
    return f"The logs of {read:,} of these {len(logs):,} {what} were read" if 0 < read < len(logs) else None


def verdict_text(verdict: Verdict, h: History, where: str = "", unread: Sequence[str] = ()) -> str:
    """`where` names the Airflows that the headline is about. Those that are `unread` count among the blind spots."""
    blind_spots = verdict.blind_spots - len(unread)
    is_scarred = verdict.troubles or verdict.accepted_gaps or verdict.meant
    headline = "Nothing to do now" if verdict.level == "healthy" and is_scarred else _HEADLINES[verdict.level]
    parts = [
        *(f"{verdict.troubles[status]:,} {status}" for status in get_args(Status) if verdict.troubles[status]),
        unread and f"{some(unread)} cannot be read",
        blind_spots and count(blind_spots, "blind spot"),
        verdict.unknown_slas and f"{count(verdict.unknown_slas, 'SLA result')} unknown",
        verdict.remarks and f"{verdict.remarks:,} slow or flaky",
        verdict.accepted_gaps and f"{count(verdict.accepted_gaps, 'DAG')} with accepted gaps",
        verdict.meant and f"{verdict.meant:,} on purpose",
        verdict.fine_dags is not None and f"{count(verdict.fine_dags, 'DAG')} fine",
    ]
    only = f" (only {some(h.coverage.dags)} checked)" if h.coverage.dags else ""
    headline = f"{headline} in {where}" if where else headline
    return f"{headline}: {', '.join(str(part) for part in parts if part)}{only}"
