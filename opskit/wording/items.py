"""An incident as the item that every surface shows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from opskit.analysis.evidence import Evidence
from opskit.analysis.explain.time_spent import time_spent
from opskit.analysis.findings.checks.gaps import GapFinding
from opskit.analysis.findings.checks.late import AT_RISK, Late
from opskit.analysis.findings.checks.no_work import NO_WORK
from opskit.analysis.findings.checks.paused import PAUSED
from opskit.analysis.findings.checks.stuck import StuckTask
from opskit.analysis.findings.checks.unseen import BLIND_SPOT
from opskit.analysis.findings.finding import Finding
from opskit.analysis.incidents.grouping import FailureGroup, Incident
from opskit.analysis.incidents.rerun import Fix, fix_for
from opskit.analysis.situation import Situation
from opskit.analysis.slas.judge import SlaResult
from opskit.history import History
from opskit.history.times import format_length
from opskit.support.groups import grouped
from opskit.support.item import Item, Lines, lines
from opskit.support.text import some, subject_of
from opskit.wording import gaps, incidents, silent_failures  # noqa: F401 (they register their words)
from opskit.wording.advice import advice_for
from opskit.wording.changes import what_changed
from opskit.wording.explanations import sentence
from opskit.wording.findings import describe, kind_label, never_made_good, sentences
from opskit.wording.reasons import rescue_phrase, sla_reason
from opskit.wording.silences import ack_text, mute_text
from opskit.wording.slas import full_reason, how_allowed

ELSEWHERE = "Elsewhere in Airflow, and not reaching these DAGs"
UNKNOWN = "Deadlines that could not be judged"
REMARKS = "Slow or flaky"
RECOVERED = "Recovered"
ACCEPTED = "Accepted as it is"
_TONES = {"critical": "bad", "warning": "warning", "info": "good"}


def items_of(situation: Situation, listed: Iterable[Incident]) -> list[Item]:
    return [item for _, item in told_once(situation, listed)]


def told_once(situation: Situation, listed: Iterable[Incident]) -> Iterator[tuple[Incident, Item]]:
    """A task that kept failing and recovering, with one error and no effects, is told once, by its latest time."""
    for first, *again in grouped((incident.relapse_key or incident, incident) for incident in listed).values():
        item = item_of(situation, first)
        if again:
            heads = (incident.head for incident in (first, *again))
            failures = [f for head in heads if isinstance(head, FailureGroup) for f in head.cause.direct[0].failures]
            since = situation.history.format(min(failure.failed_at for failure in failures))
            times = f"It failed and recovered {len(again) + 1:,} times from {since}"
            item = replace(item, impact=lines(times, never_made_good(failures)), notes=())
        yield first, item


def item_of(situation: Situation, incident: Incident) -> Item:
    h = situation.history
    evidence = situation.evidence
    head = incident.head
    own = describe(head, h)
    fix = fix_for(h, incident)
    acks, mutes = situation.silences(incident)
    comparison = situation.changes.before(head) if head.kind.is_incident else None
    changed = what_changed(h, comparison) if comparison else None
    has_changed = comparison and comparison.has_changed
    # That there is no good run to compare with is worth only small print, and only while a failure lasts.
    unchanged = changed if not has_changed and isinstance(head, FailureGroup) and not head.until else None
    log = situation.log_of(incident) if isinstance(head, GapFinding) else None
    is_unseen = head.kind is BLIND_SPOT
    item = replace(
        own,
        title=h.source.named(own.title),
        headline=h.source.named(own.headline),
        tone="unknown" if is_unseen else _TONES[incident.severity],
        state=kind_label(head.kind) if is_unseen or not head.kind.is_incident else head.status(situation.period),
        since=_span(h, head),
        owners=evidence.fleet.owners(head.dag_id, head.task_id),
        cause=lines(*own.cause, log and log.exception, isinstance(head, Late) and why_late(evidence, head.result)),
        changed=lines(has_changed and changed),
        impact=lines(*own.impact, *_impact(situation, incident)),
        do=lines(*own.do, *_steps(situation, incident, fix)),
        commands=tuple(fix.commands),
        notes=lines(*own.notes, unchanged and f"Changed: {unchanged}"),
        url=situation.link_to(head),
        silenced=lines(*(ack_text(ack, h.timezone) for ack in acks), *(mute_text(mute, h.timezone) for mute in mutes)),
    )
    if acks and incident in situation.accepted:
        return replace(item, tone="quiet", state="accepted", do=(), commands=())
    return item


def _impact(situation: Situation, incident: Incident) -> Lines:
    h = situation.history
    head = incident.head
    at_cause = incident.at_cause
    effects = [effect for effect in incident.effects if effect not in at_cause]
    named = {dag_id for finding in (*at_cause, *effects) for dag_id in finding.all_dags}
    named.update(run.dag_id for run in (head.went_ahead if isinstance(head, GapFinding) else ()))
    downstream = [] if head.until else sorted(incident.dags - named)
    owners = situation.evidence.fleet.owners(head.dag_id, head.task_id)
    other_owners = [owner for owner in situation.owners_of(incident) if owner not in owners]
    names = [subject_of(finding) or PurePosixPath(finding.subject).name for finding in at_cause]
    return lines(
        len(names) > 1
        and (f"Idle with it: {some(names[1:], 8)}" if head.kind is NO_WORK else f"Affected: {some(names, 8)}"),
        *(_deadline_of(effect, h, is_effect=True).title for effect in effects if isinstance(effect, Late)),
        some((describe(effect, h).headline for effect in effects if not isinstance(effect, Late)), 4),
        downstream and f"Downstream: {some(downstream)}",
        other_owners and f"{'Also affects' if owners else 'Owned by'} {some(other_owners)}",
    )


def _steps(situation: Situation, incident: Incident, fix: Fix) -> Lines:
    head = incident.head
    dags = situation.evidence.fleet.dags
    advice = advice_for(situation, incident, fix)
    if not (fix.commands or (advice and (fix.by_hand or isinstance(head, StuckTask)))):
        return lines(advice)
    paused = [d for d in head.all_dags if d in dags and dags[d].is_paused and head.kind is not PAUSED]
    callers = head.callers if isinstance(head, FailureGroup) else {}
    return lines(
        paused and f"Unpause {some(paused)}, or nothing will start.",
        *(
            f"{subject_of(caller)} triggers {failure.dag_id} again when it is re-run, so do not clear both."
            for failure, caller in callers.items()
        ),
        advice or ("Re-run what failed:" if isinstance(head, FailureGroup) else "Make up the missing work:"),
    )


def _span(h: History, finding: Finding) -> str:
    """Nothing for a remark or a single deadline, whose titles have the time."""
    if not finding.kind.is_incident or (isinstance(finding, Late) and finding.deadlines == 1):
        return ""
    if not finding.until:
        return f"since {h.format(finding.since)}" if finding.since else ""
    length = f", after {format_length(finding.until - finding.since)}" if finding.since else ""
    return h.format(finding.until) + length


@describe.register
def _(finding: Late, h: History) -> Item:
    subject = subject_of(finding)
    result = finding.result
    item = _deadline_of(finding, h)
    why = f"{h.format(result.deadline)} ({result.promise}): {full_reason(h, result)}"
    if finding.kind is AT_RISK:
        return replace(item, headline=f"{subject} may miss its SLA", summary=f"{subject} may miss {why}.")
    lateness = "was late" if finding.until else f"is {format_length(result.late_by)} late"
    others = finding.deadlines > 1 and f"It missed {finding.deadlines:,} deadlines from {h.format(finding.since)}"
    summary = sentences(f"{subject} {lateness} for {why}", others)
    return replace(item, headline=f"{subject} missed its SLA", summary=summary)


def _deadline_of(finding: Late, h: History, *, is_effect: bool = False) -> Item:
    # A deadline that never landed stops growing later once another has.
    result = finding.result._replace(is_open=False, act_by=None) if finding.until else finding.result
    return deadline_item(h, result, finding.deadlines - 1, is_effect=is_effect)


def why_late(evidence: Evidence, result: SlaResult) -> str | None:
    """Where the time went, for a deadline that was missed by a run that has landed or is still going."""
    if result.status != "missed" or not result.run_id or not (result.reached_at or result.run_is_open):
        return None
    spent = time_spent(evidence, result.dag_id, result.run_id, result.task_id, result.deadline)
    return sentence(evidence.h, spent, missed_by=result.late_by)


def deadline_item(h: History, result: SlaResult, missed_before: int = 0, *, is_effect: bool = False) -> Item:
    """One that was missed, is at risk or could not be judged."""
    deadline = h.format(result.deadline)
    rescue = rescue_phrase(h, result, names_it=not is_effect)
    if result.status == "at_risk":
        event = rescue or f"may miss {deadline}"
    elif result.status != "missed":
        event = f"was not checked{f' for {deadline}' if deadline else ''}"
    elif result.is_open or result.reached_at:
        event = f"{'is' if result.is_open else 'was'} {format_length(result.late_by)} late for {deadline}"
    else:
        event = f"missed {deadline}"
    event += f", and missed {missed_before:,} before it" if missed_before else ""
    event += f"; {rescue}" if rescue and result.status == "missed" else ""
    is_only_late = result.outcome == "reached" and result.target.promise.name != "max_duration"
    cause = lines(None if is_only_late else sla_reason(h, result))
    start = result.counted_from if result.target.promise.counts_from_due_time else None
    notes = lines(f"SLA: {result.promise}", start and f"counted from {h.format(start)}", how_allowed(result))
    return Item(f"{subject_of(result)} {event}", cause=cause, notes=notes)
