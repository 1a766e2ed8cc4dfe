"""Whether each SLA was kept, deadline by deadline."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Annotated, Literal, NamedTuple

import numpy as np
import pandas as pd

from opskit.analysis.facts import Facts
from opskit.analysis.facts.absences import Absence
from opskit.analysis.facts.blockers import Chain
from opskit.analysis.facts.fleet import Fleet
from opskit.analysis.facts.milestones import Milestones
from opskit.analysis.facts.skips import Skip
from opskit.analysis.facts.unfinished import Blocker, Blockers
from opskit.analysis.slas.clock import ByTheClock
from opskit.analysis.slas.deadlines import NO_RUN, Deadlines, from_due_times, of_running_time
from opskit.analysis.slas.targets import Target, targets_of
from opskit.analysis.slas.usual import UsualLandings
from opskit.history import History
from opskit.history.frames import conform, left_join, read_rows, stack
from opskit.history.instants import NEVER, instant, instants, micros, moments
from opskit.history.schema import (
    NAME,
    RUN_KEY,
    Flag,
    Index,
    MaybeName,
    MaybeNumber,
    MaybeSpan,
    MaybeTime,
    Name,
    columns_of,
)
from opskit.history.slas import Sla
from opskit.scheduler.plan import Hold, Signal

Outcome = Literal[
    "reached", "skipped", "blocked", "no_run", "not_yet_due",
    # Why it is unknown:
    "tasks_unread", "no_task_rows", "end_unseen", "erased", "first_start_lost", "task_absent", "undated",
    "not_covered", "not_computable", "skip_unexplained", "too_few_landings",
    # Why the SLA cannot be judged at all:
    "unmatched", "named_with_too_few_landings",
]  # fmt: skip
_ABOUT = ("dag_id", "task_id", "promise", "target")
UNUSABLE = ("unmatched", "named_with_too_few_landings")
# The rows that are about a whole promise, and are no deadline.
NOT_JUDGED = (*UNUSABLE, "too_few_landings")


FixStep = Literal["restore", "unpause", "give_slots", "rerun"]


class NeededFix(NamedTuple):
    """What a person must do to a run or a task, in order. If they do so now, what waits for it `lands` then."""

    steps: tuple[FixStep, ...]
    subject: Signal
    lands: pd.Timestamp


class SlaResult(NamedTuple):
    """One deadline. `promise` is the label of the target's, and `series` numbers the targets."""

    dag_id: Name
    task_id: MaybeName
    run_id: MaybeName
    promise: Name
    counted_from: MaybeTime
    due_at: MaybeTime  # of the run that has to meet it
    deadline: MaybeTime
    status: Name
    late_by: MaybeSpan
    miss_chance: MaybeNumber
    reached_at: MaybeTime
    overtaken_at: MaybeTime  # when the promised thing first happened in a later run
    is_open: Flag
    outcome: Annotated[Outcome, NAME]
    blocker: Annotated[Blocker | None, object]
    absence: Annotated[Absence | None, object]
    target: Annotated[Target, object]
    series: Index
    skip: Annotated[Skip | None, object]  # why its task was skipped
    running_time: MaybeSpan
    run_is_open: Flag
    expected_at: MaybeTime
    hold: Annotated[Hold | None, object]  # what is expected to make it late
    act_by: MaybeTime  # for a person to end that hold
    fix: Annotated[NeededFix | None, object]


def judge(facts: Facts, slas: tuple[Sla, ...] | None, only_dag: str | None = None) -> pd.DataFrame:
    """A row of SlaResult for each deadline, and one for each promise that cannot be judged."""
    targets, unmatched = targets_of(facts, slas)
    targets = [target for target in targets if only_dag in (None, target.dag_id)]
    targets.sort(key=lambda target: (target.dag_id, target.task_id is None, target.task_id, target.promise.label))
    milestones = Milestones(facts, {(target.dag_id, target.task_id) for target in targets})
    targets = _with_allowances(targets, milestones)

    results = _verdicts(facts.h, {target: _deadlines(facts, target, milestones) for target in targets}, milestones)
    _name_blockers(facts, results)
    _doom_the_inactive(facts, results)
    _name_absences(facts, results)

    unjudged = [*((target, "unmatched") for target in unmatched), *_with_too_few_landings(facts, targets)]
    rest = [_about(target) | {"status": "unknown", "outcome": why, "series": -1} for target, why in unjudged]
    return stack([results, conform(rest, columns_of(SlaResult))])


def _with_allowances(targets: list[Target], milestones: Milestones) -> list[Target]:
    if not any(target.promise.is_usual for target in targets):
        return targets
    usual = UsualLandings(milestones)
    return [
        replace(target, allowances=usual.of(target.dag_id, target.task_id)) if target.promise.is_usual else target
        for target in targets
    ]


def _with_too_few_landings(facts: Facts, targets: list[Target]) -> Iterator[tuple[Target, str]]:
    """Among the many DAGs of a glob some are always new. For one that is named, the promise is going unchecked."""
    for target in targets:
        if target.allowances and not target.allowances.at(facts.h.as_of) and _owes_runs(facts, target):
            yield target, "named_with_too_few_landings" if target.is_named else "too_few_landings"


def _owes_runs(facts: Facts, target: Target) -> bool:
    return target.is_named or target.dag_id not in facts.fleet.paused_or_removed


def _deadlines(facts: Facts, target: Target, milestones: Milestones) -> Deadlines:
    runs = milestones.of(target.dag_id, target.task_id)
    if target.is_airflows_own:
        runs = runs[milestones.is_scheduled[runs]]
    if target.promise.cron:
        found = ByTheClock(facts, target, milestones, target.promise.cron).deadlines(runs)
    elif target.promise.counts_from_due_time:
        found = from_due_times(facts, target, milestones, runs)
    else:
        found = of_running_time(target, milestones, runs)
    if not _owes_runs(facts, target):
        found = found.only(found.run != NO_RUN)
    causes = milestones.skip_cause[runs]
    is_exempt = pd.notna(causes) & (causes != "branch") if target.is_airflows_own else causes == "not_needed"
    return found.only(~np.isin(found.run, runs[is_exempt])) if is_exempt.any() else found


def _about(target: Target) -> dict[str, object]:
    return {"dag_id": target.dag_id, "task_id": target.task_id, "promise": target.promise.label, "target": target}


def _verdicts(h: History, by_target: dict[Target, Deadlines], milestones: Milestones) -> pd.DataFrame:
    series = np.repeat(np.arange(len(by_target)), [len(one.at) for one in by_target.values()])
    found = Deadlines.joined(list(by_target.values()))
    found = found.only(np.lexsort((found.at, series)))
    at = found.at
    reached_at = found.reached_at
    doubt = found.doubt
    now = instant(h.as_of)
    runs = milestones.frame.reindex(found.run).reset_index(drop=True)
    has_run = found.run != NO_RUN
    is_open, is_excused, has_failed, has_task_rows = (
        np.append(milestones.frame[flag].to_numpy(bool), False)[found.run]
        for flag in ("is_open", "is_excused", "has_failed", "has_task_rows")
    )
    is_blind = np.array([h.coverage.is_blind("task_instances", target.dag_id) for target in by_target], bool)[series]
    may_yet_be_met = (at > now) & (~has_run | is_open)
    # The first of these that holds decides.
    cases: list[tuple[np.ndarray, str, Outcome | None]] = [
        (has_run & is_blind, "unknown", "tasks_unread"),
        (has_run & ~has_task_rows, "unknown", "no_task_rows"),
        (is_excused, "met", "skipped"),
        (reached_at <= at, "met", "reached"),
        (pd.notna(doubt) & ~may_yet_be_met, "unknown", None),
        (reached_at > at, "missed", "reached"),
        (has_run & (at < now), "missed", "blocked"),
        (at < now, "missed", "no_run"),
        (has_failed, "at_risk", "blocked"),
        (has_run, "pending", "blocked"),
        (~has_run, "pending", "not_yet_due"),
    ]
    conditions, statuses, outcomes = zip(*cases, strict=True)
    case = np.select(conditions, range(len(cases)))
    status = pd.Categorical(statuses)[case]
    outcome = np.array(outcomes, object)[case]
    still_open = np.isin(outcome, ["blocked", "no_run", "not_yet_due"])
    about = conform(map(_about, by_target), {name: columns_of(SlaResult)[name] for name in _ABOUT})
    rows = about.take(series).reset_index(drop=True)
    rows = rows.assign(
        series=series,
        run_id=runs.run_id,
        counted_from=moments(found.counted_from),
        due_at=moments(found.due_at),
        skip=runs.skip,
        deadline=moments(at),
        status=status,
        outcome=np.where(pd.isna(outcome), doubt, outcome),
        late_by=np.where(status == "missed", np.where(still_open, now, reached_at) - at, np.timedelta64("NaT", "us")),
        reached_at=moments(np.where(has_task_rows, reached_at, NEVER)),
        is_open=still_open,
        run_is_open=is_open,
        running_time=runs.running_time,
    )
    # A miss is also overtaken when a run that a later deadline judges has landed.
    rows["overtaken_at"] = moments(np.fmin(found.overtaken_at, instants(rows.groupby("series").reached_at.bfill())))
    return conform(rows, columns_of(SlaResult))


class _Subject(NamedTuple):
    dag_id: str
    run_id: str
    task_id: str | None
    skip: Skip | None


def _name_blockers(facts: Facts, results: pd.DataFrame) -> None:
    blocked = results[results.outcome == "blocked"]
    blockers = Blockers(facts, blocked[RUN_KEY])
    named = [blockers.of(*subject) for subject in read_rows(blocked, _Subject)]
    results["blocker"] = pd.Series(named, blocked.index, object)
    is_doomed = np.array([bool(one.chain and _needs_a_person(one.chain, facts.fleet)) for one in named], bool)
    results.loc[blocked.index[is_doomed & (blocked.status == "pending")], "status"] = "at_risk"


def _needs_a_person(chain: Chain, fleet: Fleet) -> bool:
    return chain.is_hopeless or bool(chain.absent_run and chain.absent_run.dag_id in fleet.paused_or_removed)


def _doom_the_inactive(facts: Facts, results: pd.DataFrame) -> None:
    """A run that is due, and that a paused or vanished DAG will not make, puts its deadline at risk.

    So it does that of a DAG which waits only for its assets.
    """
    if not (inactive := facts.fleet.paused_or_removed):
        return

    def owes_a_run(dag_id: str | None, since: pd.Timestamp) -> bool:
        if not dag_id or dag_id not in inactive:
            return False
        met_at = facts.assets.met_at(dag_id, None)
        return bool(met_at or (facts.due_times.unscheduled[dag_id].owed >= instant(since)).any())

    is_awaited = (results.outcome == "not_yet_due") & (results.counted_from <= facts.h.as_of)
    rows = results[is_awaited & results.dag_id.isin(facts.graph.downstream_dags(inactive))]
    for place, dag_id, since in zip(rows.index, rows.dag_id, rows.due_at.fillna(rows.counted_from), strict=True):
        producers = [lack.holder.dag_id for lack in facts.assets.lacking(dag_id, micros(facts.h.as_of))]
        if owes_a_run(dag_id, since) or (producers and all(owes_a_run(one, since) for one in producers)):
            results.loc[place, "status"] = "at_risk"


def _name_absences(facts: Facts, results: pd.DataFrame) -> None:
    """Why no run had come for each deadline that is missed or at risk for want of one."""
    h = facts.h
    dags = facts.fleet.dags
    absences = facts.absences
    bad = results[results.status.isin(["missed", "at_risk"])]
    absent = bad[bad.run_id.isna() | (left_join(bad, h.runs, RUN_KEY, "due_at") > bad.deadline)]
    last_run = h.runs.groupby("dag_id").due_at.max().to_dict()
    at_present = cache(lambda dag_id: absences.at_present(dags[dag_id]))
    of_missed = cache(lambda dag_id, missed: absences.of_missed(dags[dag_id], missed))

    def why(target: Target, counted_from: pd.Timestamp, deadline: pd.Timestamp) -> Absence | None:
        dag_id = target.dag_id
        last_missed = facts.due_times.last_missed(dag_id, deadline if target.promise.cron else counted_from)
        if last_missed and last_missed.due_at >= counted_from:
            reason = of_missed(dag_id, last_missed.stretch)
            return reason if reason.code != "not_on_record" else None
        # What holds a DAG back now says nothing about a run that was missed before its latest.
        is_past = deadline < last_run.get(dag_id, deadline)
        return absences.assets_lacking(dags[dag_id], deadline) if is_past else at_present(dag_id)

    named = list(map(why, absent.target, absent.counted_from, absent.deadline))
    results["absence"] = pd.Series(named, absent.index, object)
