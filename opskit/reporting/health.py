"""The standard sections of a health report, as blocks."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from opskit.analysis.capacity.usage import NOBODY
from opskit.analysis.facts.runs import ended_runs
from opskit.analysis.findings.checks.platform import Unimportable
from opskit.analysis.findings.checks.unseen import Unjudged
from opskit.analysis.findings.verdict import Level
from opskit.analysis.incidents.grouping import Incident
from opskit.analysis.review.day import burst, strips
from opskit.analysis.review.holdups import holdups
from opskit.analysis.review.reliability import Figures, Reliability
from opskit.analysis.situation import Situation
from opskit.analysis.slas.judge import SlaResult
from opskit.analysis.teams import teams_of
from opskit.answers.capacity import usage_table
from opskit.answers.compare import compare_around
from opskit.answers.review import FixRow, Review
from opskit.history import History, Window
from opskit.history.frames import read_rows
from opskit.history.schema import BrokenFile, Dag
from opskit.reporting.blocks import Banner, Block, Heading, Items, Strips, Text
from opskit.support.errors import InputError
from opskit.support.groups import grouped
from opskit.support.item import Item, lines
from opskit.support.text import subject_of
from opskit.wording import report as say
from opskit.wording.capacity import difference_item, differences_in_words, usage_item
from opskit.wording.items import ACCEPTED, ELSEWHERE, RECOVERED, item_of, items_of, why_late

_LEVEL_TONES = {"action": "bad", "unknown": "unknown", "warning": "warning", "healthy": "good"}
_MOST_STRIPS = 6
_MOST_MINOR_ITEMS = 3


def banner(text: str, level: Level) -> Banner:
    return Banner(text, _LEVEL_TONES[level])


def headed(heading: str, blocks: list[Block]) -> list[Block]:
    return [Heading(heading), *blocks] if blocks else []


def minor_blocks(situation: Situation, incidents: Iterable[Incident], **changes: Any) -> list[Block]:
    items = [replace(item, **changes) for item in items_of(situation, incidents)]
    return [Items(items, most=_MOST_MINOR_ITEMS)] if items else []


def action_blocks(situation: Situation) -> list[Block]:
    items = [item_of(situation, incident) for incident in situation.still_open]
    apart = headed(ELSEWHERE, minor_blocks(situation, situation.elsewhere, tone="quiet"))
    accepted = headed(ACCEPTED, minor_blocks(situation, situation.accepted))
    return [Items(items, needs_action=True) if items else Text(say.NO_ACTION), *apart, *accepted]


def failure_blocks(situation: Situation, recovered: list[Incident], *, with_picture: bool = False) -> list[Block]:
    h = situation.history
    since = situation.period.since
    runs = ended_runs(situation.evidence.runs, since, situation.dags)
    blocks: list[Block] = [Text(say.runs_tally(h, Counter(runs.outcome.tolist()), burst(runs)))]
    if with_picture and (found := strips(runs, since, h.as_of, _MOST_STRIPS)):
        rows = [(say.strip_name(s, is_first=s is found[0]), say.strip_tally(s), s.stretches) for s in found]
        legend = {outcome: name for outcome, name in say.OUTCOMES.items() if any(s.outcomes[outcome] for s in found)}
        blocks.append(
            Strips(rows, [h.format(time) for time in (since, since + (h.as_of - since) / 2, h.as_of)], legend)
        )
    items = items_of(situation, recovered)
    return [*blocks, *headed(f"{RECOVERED} ({len(recovered):,})", [Items(items)] if items else [])]


def holdup_blocks(situation: Situation) -> list[Block]:
    found = holdups(situation.evidence, situation.period.since, situation.dags)
    items = [say.holdup_item(situation.history, holdup) for holdup in found]
    return headed("Long waits, now over", [Items(items, most=_MOST_MINOR_ITEMS)] if items else [])


def team_blocks(situation: Situation) -> list[Block]:
    """One line for each owner that had a run in the period, those with most failures first."""
    evidence = situation.evidence
    since = situation.period.since

    def owners(dag: Dag) -> tuple[str, ...]:
        is_covered = situation.dags is None or dag.dag_id in situation.dags
        return (teams_of(dag, "owner") or (NOBODY,)) if is_covered else ()

    table = Reliability(evidence, since).by(owners)
    outcomes: dict[str, Counter[str]] = defaultdict(Counter)
    for (dag_id, outcome), runs in ended_runs(evidence.runs, since).groupby(["dag_id", "outcome"]).size().items():
        for owner in owners(evidence.fleet.dags[dag_id]):
            outcomes[owner][outcome] += runs
    # The deadlines are those that the report's own section counts.
    deadlines: dict[str, Counter[str]] = defaultdict(Counter)
    for dag_id, status in situation.sla_results.query("status in ['met', 'missed']")[["dag_id", "status"]].to_numpy():
        for owner in owners(evidence.fleet.dags[dag_id]):
            deadlines[owner][status] += 1
    table["met"] = [deadlines[owner]["met"] for owner in table.index]
    table["deadlines"] = [deadlines[owner].total() for owner in table.index]
    figures = dict(zip(table.index, read_rows(table, Figures), strict=True))
    busy = [owner for owner, row in figures.items() if outcomes[owner] or row.missing or row.deadlines]
    busy.sort(key=lambda owner: (outcomes[owner]["success"] - outcomes[owner].total(), owner))
    items = [Item(say.team_line(owner, outcomes[owner], figures[owner])) for owner in busy]
    return [Items(items, most=25)] if items else []


def forecast_block(situation: Situation) -> Block:
    soonest = sorted(situation.forecasts, key=lambda f: (not f.is_at_risk, not f.range, f.range[1] if f.range else 0))
    items = [say.forecast_item(situation.history, forecast) for forecast in soonest]
    return Items(items, most=_MOST_MINOR_ITEMS) if items else Text("No run is open.")


def sla_blocks(situation: Situation, told: Collection[Incident] = ()) -> list[Block]:
    """An item for each SLA that was not kept, with its worst result. Those kept, or already `told`, are only named."""
    results = situation.sla_results
    worst_first = list(say.SLA_TONES)
    tally = say.deadlines_tally(results.status, has_slas=not situation.evidence.sla_results.empty)
    decided = read_rows(results[results.status != "pending"].sort_values("deadline", ascending=False), SlaResult)
    by_sla = grouped((_sla_of(row), row) for row in sorted(decided, key=lambda row: worst_first.index(row.status)))
    known = {(_sla_of(late.result), late.result.status) for incident in told for late in incident.deadlines}
    known |= {(_sla_of(i.head.result), "unknown") for i in told if isinstance(i.head, Unjudged)}
    items: list[Item] = []
    named = []
    kept = []
    for sla, rows in by_sla.items():
        if rows[0].status == "met":
            kept.append(rows[0])
        elif (untold := [row for row in rows if (sla, row.status) not in known]) and untold[0].status != "met":
            why = why_late(situation.evidence, untold[0]) if len(items) < Items.most else None
            items.append(say.sla_item(situation, sorted(rows, key=lambda row: row is not untold[0]), why))
        else:
            named.append(rows[0])
    broken = {subject_of(rows[0]) for rows in by_sla.values() if rows[0].status != "met"}
    kept = list({subject_of(row): row for row in kept if subject_of(row) not in broken}.values())
    return [Text(tally), *([Items(items)] if items else []), *map(Text, say.other_deadlines(named, kept))]


def _sla_of(row: SlaResult) -> tuple[str, str | None, str]:
    return row.dag_id, row.task_id, row.promise


def import_error_blocks(h: History, told: Iterable[Incident] = ()) -> list[Block]:
    if h.import_errors.empty:
        return [Text(say.no_import_errors(h))]
    known = {one.file.file for incident in told for one in incident.at_cause if isinstance(one, Unimportable)}
    items = [say.import_error_item(h, e) for e in read_rows(h.import_errors, BrokenFile) if e.file not in known]
    return [Items(items)] if items else []


def coverage_blocks(h: History, *, with_blind_spots: bool) -> list[Block]:
    blind_spots = h.coverage.blind_spots[:5] if with_blind_spots else ()
    return [Text(line, is_small=True) for line in (say.what_was_read(h), *map(str, blind_spots))]


def reliability_block(review: Review) -> Block:
    table = review.reliability("owner")
    items = list(map(say.reliability_item, table.owner, read_rows(table, Figures)))
    return Items(items, most=25) if items else Text("There is no DAG.")


def capacity_block(review: Review) -> Block:
    table = usage_table(review.evidence, review.since, ["owner"])
    items = [usage_item(row.owner, row) for row in table.itertuples()]
    return Items(items) if items else Text("No task held a slot in this period.")


def differences_block(review: Review) -> Block:
    """The fleet against the period before, and the tasks and DAGs that differ by more than chance."""
    try:
        table = compare_around(review.history.within(Window(review.compared_since or review.since)), review.since)
    except InputError:
        return Text("No task ran both in this period and in the one before.")
    rows = differences_in_words(table[table.dag_id.isna() | table.is_significant])
    return Items(list(map(difference_item, rows.itertuples())))


def fixes_block(review: Review) -> Block:
    items = [
        Item(
            f"{subject_of(row)}: {row.evidence}",
            "warning",
            row.problem,
            owners=lines(row.owner),
            impact=lines(row.gain),
            url=row.url,
        )
        for row in read_rows(review.fixes(), FixRow)
    ]
    return Items(items) if items else Text("Nothing in this period calls for a fix.")
