"""Where a run's time went, in words."""

from __future__ import annotations

from collections.abc import Iterable

from opskit.analysis.delays.critical_path import TELLING_REASONS, Activity
from opskit.analysis.delays.explain import Detail, Note, Share, TimeSpent, Untriggered
from opskit.analysis.waits.chains import Link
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
    **{Activity(reason): f"waiting for {WAITED_FOR[reason]}" for reason in TELLING_REASONS},
    Activity.ASSET: "waiting for an asset",
    Activity.LATE_START: "before the run started",
    Activity.SCHEDULING: "waiting to be scheduled",
    Activity.QUEUE: "queued",
    Activity.FAILED_TRIES: "on failed tries",
    Activity.RETRY_WAIT: "waiting to retry",
    Activity.CLEARED_WAIT: "until someone cleared it",
    Activity.SENSOR_WAIT: "in a sensor",
    Activity.UPSTREAM_DAG: "waiting for another DAG",
    Activity.WORK: "of work",
    Activity.UNKNOWN: "with no record",
}
_DETAILS = {
    Activity.UPSTREAM_DAG: "waiting for {names}",
    Activity.FAILED_TRIES: "on {tries} of {names}",
    Activity.SENSOR_WAIT: "in the sensor {names}",
    Activity.WORK: "of slower work, mostly {names}",
}
_NOTES = {
    Note.NEW_VERSION: "It ran DAG version {run.dag_version}; the last good run had {good[0].dag_version}.",
    Note.TASKS_CHANGED: "The DAG's tasks have changed since the last good run.",
    Note.CLEARED: "Someone cleared it, and it ran again.",
    Note.UNRECORDED_TIME: "The source has no record of part of this time, such as earlier tries.",
    Note.LOST_POKES: "The source has only a sensor's last poke, so the time since it was ready counts as the sensor's.",
    Note.NO_GRAPH: "The graph is not on record, so the path is inferred from times.",
    Note.NO_DUE_TIME: "The source does not say when this run was queued.",
    Note.NO_USUAL: "With {good_runs}, there is no usual to compare with.",
}


def sentence(h: History, spent: TimeSpent) -> str:
    """Of a late run, what the extra time went on; of any other, what all of it did."""
    if spent.untriggered and spent.ending == "no_run":
        return _without_run(h, spent.untriggered, has_run=False)
    before = f"{_without_run(h, spent.untriggered, has_run=True)} " if spent.untriggered else ""
    before += f"{some(failed)} failed, yet the run shows success. " if (failed := spent.hidden_failures) else ""
    if spent.late_by is not None:
        opening = {"open": "So far ", "failed": "Failed ", "ended": ""}[spent.ending]
        extra = ((share.time - (share.usual or 0), _phrase_for_extra(h, share)) for share in spent.shares)
        return f"{before}{opening}{_length(spent.late_by)} later than usual{_largest(extra, spent.late_by)}."
    opening = {"open": "Still going", "failed": "Failed", "ended": "Ended"}[spent.ending]
    usually = "" if spent.usual_length is None else f" (usually done in {_length(spent.usual_length)})"
    parts = _largest(((share.time, _phrase_for_all(h, share)) for share in spent.shares), spent.path.length)
    return f"{before}{opening} {_length(spent.path.length)} after it was due{usually}{parts}."


def _without_run(h: History, gap: Untriggered, *, has_run: bool) -> str:
    if gap.deadline:
        event = f"No run had come by the deadline of {h.format(gap.deadline)}"
    elif has_run:
        event = f"Not triggered for {format_length(gap.until - gap.since)}"
    else:
        event = f"No run since {h.format(gap.since)}"
    return f"{event}: {why_absent(gap.absence)}." if gap.absence else f"{event}."


def notes(h: History, spent: TimeSpent) -> tuple[str, ...]:
    good, good_runs = spent.good_runs[::-1], count(len(spent.good_runs), "earlier good run")
    remarks = (_NOTES[note].format(run=spent.path.view.run, good=good, good_runs=good_runs) for note in spent.notes)
    chain = spent.chain
    if not chain or (spent.ending == "no_run" and len(chain.links) == 1):
        return tuple(remarks)
    return (f"Now {chain.wait.task_id or 'it'} waits for {chain_phrase(h, chain)}.", *remarks)


def activity_name(activity: Activity) -> str:
    return activity.replace("_", " ").replace("dag", "DAG")


def detail_phrase(h: History, detail: Detail) -> str:
    if isinstance(detail, Link):
        return f"waiting for {waited_for(h, *detail)}"
    tries = "a failed try" if detail.number == 1 else f"{detail.number} failed tries"
    return _DETAILS[detail.code].format(names=", ".join(detail.names), tries=tries)


def _phrase_for_extra(h: History, share: Share) -> str:
    if share.detail:
        return detail_phrase(h, share.detail)
    return "of slower work" if share.activity is Activity.WORK else _PHRASES[share.activity]


def _phrase_for_all(h: History, share: Share) -> str:
    # A slower task accounts only for the extra work.
    is_about_all = share.activity is not Activity.WORK
    return detail_phrase(h, share.detail) if share.detail and is_about_all else _PHRASES[share.activity]


def _largest(parts: Iterable[tuple[float, str]], whole: float) -> str:
    """The parts that matter, largest first, after a colon."""
    notable = sorted((part for part in parts if part[0] > _LEAST_PART * whole), key=lambda part: -part[0])
    listed = ", ".join(f"{_length(time)} {phrase}" for time, phrase in notable[:_MOST_PARTS])
    return listed and f": {listed}"


def _length(microseconds: float) -> str:
    return format_length(length_of(microseconds))
