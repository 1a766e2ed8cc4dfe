"""Where a run's time went, in words."""

from __future__ import annotations

from collections.abc import Iterable

import pandas as pd

from opskit.analysis.explain.critical_path import NAMED_REASONS, TimeUse
from opskit.analysis.explain.time_spent import Detail, Note, Part, Share, TimeSpent, Untriggered
from opskit.analysis.facts.blockers import HeldWait
from opskit.history import History
from opskit.history.instants import length_of
from opskit.history.times import format_length
from opskit.support.text import count, some
from opskit.wording.reasons import why_absent
from opskit.wording.waits import WAITED_FOR, chain_phrase, waited_for

_MOST_PARTS = 5
_LEAST_PART = 0.02  # of the whole
# Each follows a length of time.
_PHRASES = {
    **{TimeUse(reason): f"waiting for {WAITED_FOR[reason]}" for reason in NAMED_REASONS},
    TimeUse.ASSET: "waiting for an asset",
    TimeUse.LATE_START: "before the run started",
    TimeUse.SCHEDULING: "waiting to be scheduled",
    TimeUse.QUEUE: "queued",
    TimeUse.FAILED_TRIES: "on failed tries",
    TimeUse.RETRY_WAIT: "waiting to retry",
    TimeUse.CLEARED_WAIT: "until someone cleared it",
    TimeUse.SENSOR_WAIT: "in a sensor",
    TimeUse.UPSTREAM_DAG: "waiting for another DAG",
    TimeUse.DEFERRED: "deferred",
    TimeUse.APPROVAL: f"waiting for {WAITED_FOR['approval']}",
    TimeUse.WORK: "of work",
    TimeUse.UNKNOWN: "with no record",
}
_DETAILS = {
    TimeUse.UPSTREAM_DAG: "waiting for {names}",
    TimeUse.FAILED_TRIES: "on {tries} of {names}",
    TimeUse.SENSOR_WAIT: "in the sensor {names}",
    TimeUse.DEFERRED: "deferred in {names}",
    TimeUse.WORK: "of slower work, mostly {names}",
}
_NOTES = {
    Note.NEW_VERSION: "It ran DAG version {run.dag_version}; the last good run had {good[0].dag_version}.",
    Note.TASKS_CHANGED: "The DAG's tasks have changed since the last good run.",
    Note.CLEARED: "Someone cleared it, and it ran again.",
    Note.UNRECORDED_TIME: "The source has no record of part of this time, such as earlier tries.",
    Note.LOST_POKES: "The source has only a sensor's last poke. That it was poking since it was ready is inferred.",
    Note.RETRY_DELAY_INFERRED: "The wait to retry is inferred to be the task's own delay, which is not on record.",
    Note.SILENCE_INFERRED: "That part of Airflow was silent is inferred from how long nothing moved in several DAGs.",
    Note.NO_GRAPH: "The graph is not on record, so the path is inferred from times.",
    Note.NO_DUE_TIME: "The source does not say when this run was queued.",
    Note.NO_USUAL: "With {good_runs}, there is no usual to compare with.",
}


def sentence(h: History, spent: TimeSpent, missed_by: pd.Timedelta | None = None) -> str:
    """Of a late run, what the extra time went on; of any other, what all of it did.

    Extra time is not the cause of a miss unless it is at least half of what the deadline was `missed_by`.
    """
    if spent.untriggered and spent.ending == "no_run":
        return _without_run(h, spent.untriggered, has_run=False)
    if spent.ending == "open" and (due := spent.path.view.run.due_at) and due > h.as_of and not spent.path.length:
        return f"Not due until {h.format(due)}."
    before = f"{_without_run(h, spent.untriggered, has_run=True)} " if spent.untriggered else ""
    before += f"{some(failed)} failed, yet the run shows success. " if (failed := spent.hidden_failures) else ""
    parts = [(share.use, part) for share in spent.shares for part in share.parts]
    if spent.late_by is not None and not (missed_by and length_of(spent.late_by) < missed_by / 2):
        opening = {"open": "So far ", "failed": "Failed ", "ended": ""}[spent.ending]
        extra = ((part.time - (part.usual or 0), _phrase_for_extra(h, use, part)) for use, part in parts)
        later = f"{_length(spent.late_by)} later than {spent.compared_with or 'usual'}"
        return f"{before}{opening}{later}{_largest(extra, spent.late_by)}."
    opening = {"open": "Still going", "failed": "Failed", "ended": "Ended"}[spent.ending]
    other = f"{spent.compared_with} took" if spent.compared_with else "usually done in"
    usually = "" if spent.usual_length is None else f" ({other} {_length(spent.usual_length)})"
    largest = _largest(((part.time, _phrase_for_all(h, use, part)) for use, part in parts), spent.path.length)
    return f"{before}{opening} {_length(spent.path.length)} after it was due{usually}{largest}."


def _without_run(h: History, gap: Untriggered, *, has_run: bool) -> str:
    if gap.deadline:
        event = f"No run had come by the deadline of {h.format(gap.deadline)}"
    elif has_run:
        event = f"Not triggered for {format_length(gap.until - gap.since)}"
    else:
        event = f"No run since {h.format(gap.since)}"
    return f"{event}: {why_absent(gap.absence)}." if gap.absence else f"{event}."


def notes(h: History, spent: TimeSpent) -> tuple[str, ...]:
    good = spent.good_runs[::-1]
    good_runs = count(len(spent.good_runs), "earlier good run")
    remarks = (_NOTES[note].format(run=spent.path.view.run, good=good, good_runs=good_runs) for note in spent.notes)
    if spent.next_run_chain:
        return (f"That was its last run. The next waits for {chain_phrase(h, spent.next_run_chain)}.", *remarks)
    if spent.next_run_absence:
        return (f"That was its last run. The next is overdue: {why_absent(spent.next_run_absence)}.", *remarks)
    chain = spent.chain
    if not chain or (spent.ending == "no_run" and len(chain.links) == 1):
        return tuple(remarks)
    return (f"Now {chain.wait.task_id or 'it'} waits for {chain_phrase(h, chain)}.", *remarks)


def use_name(use: TimeUse) -> str:
    return use.replace("_", " ").replace("dag", "DAG")


def share_detail(h: History, share: Share) -> str | None:
    """Who or what took a share's time, each with its own time if they are several."""
    phrases = [(part.time, _detail_phrase(h, part.detail)) for part in share.parts if part.detail]
    if len(phrases) > 1:
        return ", ".join(f"{_length(time)} {phrase}" for time, phrase in phrases)
    return phrases[0][1] if phrases else None


def _detail_phrase(h: History, detail: Detail) -> str:
    if isinstance(detail, HeldWait):
        return f"waiting for {waited_for(h, *detail)}"
    tries = "a failed try" if detail.number == 1 else f"{detail.number} failed tries"
    return _DETAILS[detail.code].format(names=", ".join(detail.names), tries=tries)


def _phrase_for_extra(h: History, use: TimeUse, part: Part) -> str:
    if part.detail:
        return _detail_phrase(h, part.detail)
    return "of slower work" if use is TimeUse.WORK else _PHRASES[use]


def _phrase_for_all(h: History, use: TimeUse, part: Part) -> str:
    # A slower task accounts only for the extra work.
    return _detail_phrase(h, part.detail) if part.detail and use is not TimeUse.WORK else _PHRASES[use]


def _largest(parts: Iterable[tuple[float, str]], whole: float) -> str:
    """The parts that matter, largest first, after a colon."""
    notable = sorted((part for part in parts if part[0] > _LEAST_PART * whole), key=lambda part: -part[0])
    listed = ", ".join(f"{_length(time)} {phrase}" for time, phrase in notable[:_MOST_PARTS])
    return listed and f": {listed}"


def _length(microseconds: float) -> str:
    return format_length(length_of(microseconds))
