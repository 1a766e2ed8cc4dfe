"""What every explorer shows of a trouble: the way to its run, and there its cause, impact and fix."""

from __future__ import annotations

from markupsafe import Markup

from opskit.analysis.evidence import Evidence
from opskit.analysis.facts.gaps import stretches
from opskit.analysis.findings.checks.platform import Unhealthy, Unimportable
from opskit.analysis.findings.finding import Period
from opskit.analysis.incidents.grouping import Incident
from opskit.analysis.incidents.places import Place, incidents_at, places_in
from opskit.analysis.situation import Situation
from opskit.answers.gaps import gap_rows
from opskit.answers.troubles import log_fetcher
from opskit.history.frames import rows_of
from opskit.history.instants import moment_of
from opskit.notify.item_html import item_html
from opskit.reporting.blocks import Items
from opskit.support.item import Item
from opskit.support.text import some
from opskit.widgets.parts import Parts, Pick, code, tag
from opskit.wording.items import item_of
from opskit.wording.reasons import skip_phrase
from opskit.wording.waits import chain_phrase

_MOST_INCIDENTS = 3


def whole_situation(evidence: Evidence) -> Situation:
    """Every incident of the History, however long ago it recovered."""
    return Situation(evidence, Period.of(evidence.h, None), fetch_logs=log_fetcher(evidence.h))


def pick_of(place: Place) -> Pick:
    """The fields that open the place in a view of one DAG."""
    due = place.due_at.isoformat() if place.due_at else ""
    return {"dag": place.dag_id, "run": place.run_id or "", "due": due, "task": place.task_id or ""}


def item_with_a_way_in(situation: Situation, incident: Incident, item: Item, opens: Pick) -> Markup:
    """The incident's item, and a button that adds its first place to `opens`."""
    shown = Markup(item_html(item.with_commands()))
    places = places_in(situation.evidence, incident)
    place = next((one for one in places if situation.dags is None or one.dag_id in situation.dags), None)
    if not place and isinstance(incident.head, Unimportable | Unhealthy):
        words = "Show the traceback" if isinstance(incident.head, Unimportable) else "Show the platform"
        return tag("div", shown, tag("button", words, sets={"tab": "Platform"}), class_="item")
    if not place:
        return tag("div", shown, class_="item")
    words = "Show the run" if place.run_id else "Show the due time" if place.due_at else "Show the DAG"
    return tag("div", shown, tag("button", words, sets={**opens, **pick_of(place)}), class_="item")


def trouble_at(situation: Situation, place: Place) -> Parts:
    """The incidents that a run or a due time is part of. With none, a gap there is still told, with its commands."""
    evidence = situation.evidence
    every = [*situation.incidents, *situation.elsewhere, *situation.accepted, *situation.remarks]
    found = incidents_at(evidence, every, place)[:_MOST_INCIDENTS]
    if found:
        yield Items([item_of(situation, incident) for incident in found])
    if any(not incident.head.until for incident in found):
        return
    gap_parts = evidence.gaps.every.get(place.dag_id, [])
    for gap, row in zip(stretches(gap_parts), gap_rows(evidence, gap_parts), strict=True):
        has_the_run = any(part.run and part.run.run_id == place.run_id for part in gap)
        if has_the_run or (place.due_at and row.first_due_at <= place.due_at <= row.last_due_at):
            yield f"This left a gap: {row.reason}"
            yield from [code("\n".join(row.rerun))] if row.rerun else []


def why_not_started(evidence: Evidence, dag_id: str, run_id: str, task_id: str) -> str:
    """What a task with no try is waiting for, or what kept it from running."""
    h = evidence.h
    [view] = evidence.timeline_of((dag_id, run_id)).views
    states = set(rows_of(h.task_instances, dag_id, run_id=run_id, task_id=task_id).state)
    needed = evidence.graph.ancestors(dag_id, [task_id]) - {task_id}
    before = [copy for name in sorted(needed) for copy in view.tasks.get(name, ())]
    if "skipped" in states:
        return f"{task_id} {skip_phrase(evidence.skip_of(dag_id, run_id, task_id))}."
    if "upstream_failed" in states and (failed := some(copy.task_id for copy in before if copy.state == "failed")):
        return f"{task_id} did not run, because {failed} failed."
    if not view.is_open:
        return f"{task_id} did not run."
    for chain in evidence.chains.ahead_of(dag_id, run_id, task_id)[:1]:
        waiter = chain.wait.task_id or "the run"
        subject = task_id if waiter == task_id else f"{task_id} needs {waiter}, which"
        return f"{subject} has been waiting since {h.format(moment_of(chain.wait.since))} for {chain_phrase(h, chain)}."
    if under_way := some(copy.task_id for copy in before if copy.is_under_way):
        return f"{task_id} waits for {under_way} to finish."
    return f"{task_id} is about to start."
