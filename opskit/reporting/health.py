"""The standard sections of a health report, as blocks."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import pandas as pd

from opskit.analysis.checks.late import subject_of
from opskit.analysis.links import link
from opskit.history import History
from opskit.history.frames import records
from opskit.plots.style import look
from opskit.reporting.blocks import Block, Item, Items, Text
from opskit.times import format_length
from opskit.words import count, some

_SEVERITY_TONES = {"critical": "bad", "warning": "warning", "info": "good"}
_STATUS_TONES = {
    "missed": "bad",
    "at_risk": "warning",
    "unknown": "unknown",
    "pending": "quiet",
    "met": "good",
}


def finding_list(h: History, found: pd.DataFrame, if_none: str) -> Block:
    return Items([_finding_item(h, row) for row in records(found)]) if len(found) else Text(if_none)


def _finding_item(h: History, row: Any) -> Item:
    kind = row.kind.replace("_", " ").replace("sla", "SLA")
    details = [row.owner and f"Owner {row.owner}", row.since and f"since {h.format(row.since)}"]
    label, tone = (
        (kind, "unknown") if row.kind == "blind_spot" else (f"{row.status} · {kind}", _SEVERITY_TONES[row.severity])
    )
    return Item(label, tone, row.summary, " · ".join(filter(None, details)), row.url)


def failure_blocks(h: History, found: pd.DataFrame, since: pd.Timestamp) -> list[Block]:
    ended = h.runs[h.runs.ended_at >= since]
    failures = found[found.kind.isin(["failed", "hidden_failure"])]
    tally = f"{count(len(ended), 'run')} ended in this period, of which {(ended.state == 'failed').sum():,} failed."
    still_open = (failures.status != "recovered").sum()
    tally += f" Still failing, and listed above: {still_open:,}." if still_open else ""
    recovered = failures[failures.status == "recovered"]
    return [Text(tally), *([finding_list(h, recovered, "")] if len(recovered) else [])]


def sla_blocks(h: History, results: pd.DataFrame, has_slas: bool) -> list[Block]:
    """A line for each SLA that was not kept, with its worst result; those that were kept share one."""
    if results.empty:
        return [Text("No SLA had a deadline in this period." if has_slas else "No SLA was checked, since none is set.")]
    tally = results.status.value_counts()
    summary = ", ".join(f"{tally[status]:,} {look(status).label}" for status in _STATUS_TONES if tally.get(status))
    owners = {dag.dag_id: dag.owner for dag in records(h.dags)}
    decided = records(results[results.status != "pending"].sort_values("deadline", ascending=False))
    by_sla = defaultdict(list)
    for row in sorted(decided, key=lambda row: list(_STATUS_TONES).index(row.status)):
        by_sla[subject_of(row), row.promise].append(row)
    items = [_sla_item(h, rows, owners) for rows in by_sla.values() if rows[0].status != "met"]
    kept = sorted(subject for (subject, _), rows in by_sla.items() if rows[0].status == "met")
    items += [Item("met", "good", f"On time: {some(kept, 12)}.")] if kept else []
    return [Text(f"Deadlines: {summary}."), Items(items)]


def _sla_item(h: History, rows: list[Any], owners: dict[str, str | None]) -> Item:
    row = rows[0]
    late = f"{format_length(row.late_by)} late; " if row.status == "missed" and row.is_open else ""
    times = f", {sum(other.status == row.status for other in rows)} of {len(rows)}" if len(rows) > 1 else ""
    details = [
        row.deadline and f"Deadline {h.format(row.deadline)}",
        f"counted from {h.format(row.counted_from)}" if "within" in row.promise and row.counted_from else None,
        owners.get(row.dag_id) and f"owner {owners[row.dag_id]}",
    ]
    return Item(
        look(row.status).label + times,
        _STATUS_TONES[row.status],
        f"{subject_of(row)} ({row.promise}): {late}{row.reason}",
        " · ".join(filter(None, details)),
        link(h.source, row.dag_id, row.run_id, row.task_id) if row.dag_id in owners else None,
    )


def import_error_blocks(h: History) -> list[Block]:
    if h.import_errors.empty:
        was_read = not h.is_replay and not h.coverage.is_blind("import_errors", "")
        return [Text("None." if was_read else "Not checked: see below.")]
    return [
        Items([Item("cannot be imported", "bad", e.error, e.file, link(h.source)) for e in records(h.import_errors)])
    ]


def coverage_blocks(h: History) -> list[Block]:
    lines = [f"Read {h.size} from {h.source}: {h.coverage.span(h.timezone)}.", *h.coverage.remarks(h.timezone)]
    lines += map(str, h.coverage.blind_spots[:5])
    return [Text(line, is_small=True) for line in lines]
