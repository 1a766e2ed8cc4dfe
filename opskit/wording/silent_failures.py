"""Trouble that leaves no red square, in words: a pause, an idle task, and DAGs that have disappeared."""

from __future__ import annotations

from opskit.analysis.findings.checks.gone import DagGone
from opskit.analysis.findings.checks.no_work import NoWork
from opskit.analysis.findings.checks.paused import Paused
from opskit.history import History
from opskit.history.times import format_length
from opskit.support.item import Item, lines
from opskit.support.text import count, subject_of
from opskit.wording.findings import describe, described, sentences


@describe.register
def _(finding: Paused, h: History) -> Item:
    pause = finding.pause
    state = f"{finding.dag_id} {'was' if finding.until else 'is'} paused"
    headline = f"Airflow paused {finding.dag_id}" if pause.is_by_airflow else state
    if pause.is_by_airflow:
        cause = f"Airflow paused it {h.format(pause.at)}, after too many failed runs in a row"
    elif pause.at:
        cause = f"{pause.by or 'Someone'} paused it {h.format(pause.at)}"
    else:
        cause = "Who paused it, and when, is not on record"
    runs = f"{'' if finding.is_count_exact else 'at least '}{count(finding.missed, 'run')}"
    cost = f"It {'missed' if finding.until else 'has missed'} {runs}" if finding.missed else None
    if finding.missed_before:
        cost = f"{cost}, {finding.missed_before:,} of them before the pause"
    held = finding.held and f"{count(finding.held, 'open run')} cannot go on"
    if not cost and not held and not pause.is_by_airflow:
        cost = "Its assets have been updated, and it has not run"
    ended = finding.until and f"That was over {h.format(finding.until)}"
    return described(headline, sentences(state, cause, cost, held, ended), lines(cause), lines(cost, held))


@describe.register
def _(finding: NoWork, h: History) -> Item:
    idle = finding.idle
    runs = "its last run" if len(idle.run_ids) == 1 else f"each of its last {len(idle.run_ids):,} runs"
    before = f"{idle.runs_before:,} before"
    if idle.how == "fast":
        sign = f"It took {format_length(idle.now)} in {runs}, against {format_length(idle.usual)} in the {before}"
    elif idle.how == "no_copies":
        sign = f"It had nothing to map over in {runs}, though it had in the {before}"
    elif idle.how == "no_update":
        sign = f"It did not update {idle.asset} in {runs}, though it did in the {before}"
    else:
        sign = f"It was skipped in {runs}, though it ran in the {before}"
    headline = f"{subject_of(finding)} seems to do no work"
    return described(
        headline, sentences(headline, sign, "Airflow shows success"), lines(sign), lines("Airflow shows success")
    )


@describe.register
def _(finding: DagGone, h: History) -> Item:
    headline = f"{finding.dag_id} has disappeared"
    file = finding.broken_file
    together = finding.shared_cause
    parsed = f", last parsed {h.format(finding.since)}" if finding.since else ""
    gone = f"{headline} from Airflow{parsed}"
    if not together:
        why = f"{file} has an import error" if file else "Its file was removed, or no longer defines it"
        return described(headline, sentences(gone, why))
    place = f": all those of {together.place}" if together.place else ""
    shared = f"{together.dags:,} of {together.whole:,} DAGs stopped being parsed together, with no import error{place}"
    return described(f"{together.dags:,} DAGs have disappeared", sentences(gone, shared), lines(shared))
