"""What a report says beside its incidents: how the runs went, deadlines and forecasts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from opskit.analysis.forecast.forecast import Forecast
from opskit.analysis.review.day import Burst, Strip
from opskit.analysis.review.holdups import Holdup
from opskit.analysis.review.reliability import Figures
from opskit.analysis.situation import Situation
from opskit.analysis.slas.judge import SlaResult
from opskit.history import History
from opskit.history.instants import length_of, moment_of
from opskit.history.schema import BrokenFile
from opskit.history.times import format_length
from opskit.support.item import Item, lines
from opskit.support.text import chance, count, facts, some, subject_of
from opskit.wording.findings import sentences
from opskit.wording.items import deadline_item
from opskit.wording.reasons import forecast_note
from opskit.wording.reviews import percent
from opskit.wording.waits import waited_for

NO_ACTION = "Nothing that opskit checked needs action."
# Worst first.
SLA_TONES = {"missed": "bad", "at_risk": "warning", "unknown": "unknown", "pending": "quiet", "met": "good"}
OUTCOMES = {
    "failed": "failed",
    "hidden_failure": "green, hiding a failure",
    "mended": "failed, and since mended",
    "success": "succeeded",
}


def runs_tally(h: History, outcomes: Counter[str], burst: Burst | None) -> str:
    if not outcomes.total():
        return "No run ended in this period."
    hidden = f", and {outcomes['hidden_failure']:,} more hid a failure" if outcomes["hidden_failure"] else ""
    return sentences(
        f"{count(outcomes.total(), 'run')} ended in this period, of which {_failed(outcomes)}{hidden}",
        burst and f"{burst.runs:,} failed within an hour, from {h.format(burst.since)}",
    )


def _failed(outcomes: Counter[str]) -> str:
    mended = f", {outcomes['mended']:,} of them since mended" if outcomes["mended"] else ""
    return f"{outcomes['failed'] + outcomes['mended']:,} failed{mended}"


def strip_name(strip: Strip, *, is_first: bool) -> str:
    if len(strip.dags) == 1:
        return strip.dags[0]
    return f"{len(strip.dags):,} {'' if is_first else 'more ' if strip.bad else 'other '}DAGs"


def strip_tally(strip: Strip) -> str:
    runs = count(strip.outcomes.total(), "run")
    if not strip.bad:
        return f"{runs}, none failed"
    how = "hid a failure" if strip.outcomes["hidden_failure"] == strip.bad else "failed"
    mended = f", {strip.outcomes['mended']:,} since mended" if strip.outcomes["mended"] else ""
    return f"{strip.bad:,} of {runs} {how}{mended}"


def holdup_item(h: History, holdup: Holdup) -> Item:
    wait = holdup.longest
    length = format_length(length_of(wait.until - wait.since))
    if holdup.tasks == 1:
        waited = f"{subject_of(wait)} waited {length}"
    else:
        waited = f"{holdup.tasks:,} tasks of {some(holdup.dag_ids)} waited up to {length}"
    return Item(f"{waited} for {waited_for(h, wait, holdup.holders)}", since=f"from {h.format(moment_of(wait.since))}")


def team_line(owner: str, outcomes: Counter[str], row: Figures) -> str:
    failed = outcomes["failed"] + outcomes["mended"]
    hidden = outcomes["hidden_failure"]
    figures = facts(
        count(outcomes.total(), "run"),
        f"{failed:,} failed" if failed else not hidden and "none failed",
        hidden and f"{hidden:,} hid a failure",
        row.missing and f"{row.missing:,} missing",
        row.deadlines and f"{percent(row.met / row.deadlines)} on time ({row.met:,} of {row.deadlines:,})",
        row.time_to_recover and f"recovered in {format_length(row.time_to_recover)}",
    )
    return f"{owner}: {figures}"


def deadlines_tally(statuses: Iterable[str], *, has_slas: bool) -> str:
    if not (tally := Counter(statuses)):
        return "No SLA had a deadline in this period." if has_slas else "No SLA was checked, since none is set."
    return ", ".join(f"{tally[status]:,} {status.replace('_', ' ')}" for status in SLA_TONES if tally[status]) + "."


def other_deadlines(told: Iterable[SlaResult], kept: Iterable[SlaResult]) -> list[str]:
    groups = {"Late or in doubt, as told above": told, "All met": kept}
    return [f"{name}: {names}." for name, rows in groups.items() if (names := some(sorted(map(subject_of, rows)), 12))]


def sla_item(situation: Situation, rows: Sequence[SlaResult], explanation: str | None) -> Item:
    """One SLA's results, told by the first, which is its worst."""
    h = situation.history
    fleet = situation.evidence.fleet
    row = rows[0]
    told = deadline_item(h, row)
    alike = sum(other.status == row.status for other in rows)
    return replace(
        told,
        tone=SLA_TONES[row.status],
        state=row.status.replace("_", " ") + (f" {alike:,} of {len(rows):,}" if len(rows) > 1 else ""),
        owners=fleet.owners(row.dag_id, row.task_id),
        cause=lines(*told.cause, explanation),
        url=fleet.link(row.dag_id, row.run_id, row.task_id) if row.dag_id in fleet.dags else None,
    )


def deadline_goal(h: History, forecast: Forecast) -> str | None:
    """What a run's most threatened deadline is for and when that is expected, unless it is the run's own landing."""
    threat = forecast.threatened
    if not threat or not (threat.task_id or threat.target.promise.is_about_start):
        return None
    goal = f"{threat.task_id or 'the run'} to {'start' if threat.target.promise.is_about_start else 'finish'}"
    return f"{goal} (expected about {h.briefly(forecast.goal_at)})" if forecast.goal_at else goal


def forecast_item(h: History, forecast: Forecast) -> Item:
    run = forecast.run
    note = forecast_note(forecast.remarks)
    threat = forecast.threatened
    state = ("at risk" if threat else "blocked") if forecast.is_at_risk else run.state
    odds = None
    if threat and threat.status == "missed":
        state = "late"
    elif threat and threat.deadline and threat.miss_chance is not None:
        odds = f"{chance(threat.miss_chance)} chance of missing {h.briefly(threat.deadline)}"
        if goal := deadline_goal(h, forecast):
            odds += f", the deadline for {goal}"
    title = f"{run.dag_id} has no forecast: {note}"
    notes = lines(odds)
    if forecast.range:
        early, middle, late = (h.briefly(moment) for moment in forecast.range)
        title = f"{run.dag_id} should land about {middle}{f' ({early} to {late})' if early != late else ''}"
        notes = lines(odds, note)
    due = f"due {h.format(run.due_at)}" if run.due_at else ""
    tone = "warning" if forecast.is_at_risk else "quiet"
    return Item(title, tone, state, due, notes=notes, url=h.source.link(run.dag_id, run.run_id))


def import_error_item(h: History, broken: BrokenFile) -> Item:
    return Item(f"{broken.file} cannot be imported", "bad", cause=lines(broken.error), url=h.source.link())


def no_import_errors(h: History) -> str:
    was_read = not h.coverage.is_platform_unchecked and not h.coverage.is_blind("import_errors", "")
    return "No import errors." if was_read else "Import errors were not checked."


def what_was_read(h: History) -> str:
    return sentences(
        f"Read {h.size} from {h.source}: {h.coverage.span(h.timezone)}",
        *h.coverage.remarks(h.timezone),
    )


def reliability_item(owner: str, row: Figures) -> Item:
    def rate(part: int, whole: int, before: float | None, what: str) -> str:
        earlier = "" if before is None else f", was {percent(before)}"
        return f"{percent(part / whole)} {what} ({part:,} of {whole:,}{earlier})" if whole else ""

    rates = facts(
        rate(row.met, row.deadlines, row.on_time_before, "on time"),
        rate(row.first_try_runs, row.runs, row.first_try_before, "first try"),
    )
    notes = lines(
        row.time_to_recover and f"Recovers in {format_length(row.time_to_recover)}",
        row.missing and f"{count(row.missing, 'run')} missing",
    )
    has_slipped = row.on_time is not None and row.on_time < (row.on_time_before or 0) - 0.02
    tone, state = ("warning", "less often on time") if has_slipped else ("quiet", "")
    return Item(f"{owner}: {rates or 'no scheduled run'}", tone, state, notes=notes)
