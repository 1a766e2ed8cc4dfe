"""DAGs that were running, and that a pause has cost a run or stopped in the middle of one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from opskit.analysis.evidence import Evidence
from opskit.analysis.facts.due_times import GRACE
from opskit.analysis.facts.pauses import LONG_AGO, Pause, pause_at
from opskit.analysis.findings.finding import Finding, Kind, Period
from opskit.analysis.slas.targets import dags_with_an_sla, is_named_by_an_sla
from opskit.history.frames import rows_of
from opskit.history.instants import micros, moment_of
from opskit.history.schema import Dag

_HELD_UP = ("stuck", "missing_run", "sla_miss", "at_risk")
PAUSED = Kind(
    "paused",
    urgency=65,
    depth=45,
    explains_downstream=_HELD_UP,
    explains_own=_HELD_UP,
    is_grave=True,
    may_be_meant=True,
    is_told_once=True,
)
KINDS = (PAUSED,)
_TO_HOLD_A_RUN = pd.Timedelta(minutes=2)


@dataclass(frozen=True, kw_only=True, eq=False)
class Paused(Finding):
    """It began with the first run that was not made, or that is `held`. A DAG with no due times has `missed` none."""

    kind: Kind = PAUSED
    pause: Pause
    missed: int
    missed_before: int = 0  # of those, the ones that were overdue before the pause
    held: int = 0
    is_count_exact: bool = True


def check(evidence: Evidence, period: Period) -> Iterator[Paused]:
    for dag in evidence.fleet.dags.values():
        if dag.is_active:
            yield from _past_pauses(evidence, dag, period)
        if dag.is_active and dag.is_paused and (finding := _present_pause(evidence, dag)):
            yield finding


def _present_pause(evidence: Evidence, dag: Dag) -> Paused | None:
    h = evidence.h
    due_times = evidence.due_times
    pause = pause_at(h, dag.dag_id, h.as_of) or Pause()
    missed = [one for one in due_times.missed_due_times[dag.dag_id] if one.is_certain and one.is_open]
    since = due_times.first_owed(dag.dag_id, missed[0]) if missed else _first_ignored_update(evidence, dag, pause)
    is_count_exact = not missed or (since == missed[0].due[0] and not missed[0].may_go_further_back)
    held_since = _held_runs(evidence, dag)
    since = since or min((max(at, pause.at or at) for at in held_since), default=None)
    if pause.is_by_airflow:  # nobody meant this one, so it need not have cost a run, and never grows old
        since = pause.at
    elif not since or not _matters(evidence, dag, since, is_on_record=bool(pause.at or held_since)):
        return None
    return Paused(
        severity="critical" if pause.is_by_airflow or dag.dag_id in dags_with_an_sla(evidence) else "warning",
        dag_id=dag.dag_id,
        since=since,
        pause=pause,
        missed=sum(len(one.due) for one in missed),
        missed_before=sum(int((one.due < pause.at - GRACE).sum()) for one in missed) if pause.at else 0,
        held=len(held_since),
        is_count_exact=is_count_exact,
    )


def _matters(evidence: Evidence, dag: Dag, since: pd.Timestamp, *, is_on_record: bool) -> bool:
    """Whether the DAG was running until lately, or something still counts on it.

    Runs by hand show that it was running only if the pause, or a run that it holds, `is_on_record`.
    """
    runs = rows_of(evidence.h.runs, dag.dag_id)
    was_running = len(runs) and (is_on_record or runs.run_type.isin(["scheduled", "asset_triggered"]).any())
    is_promised = is_named_by_an_sla(evidence, dag.dag_id)
    return bool(was_running and (since >= evidence.h.as_of - LONG_AGO or is_promised)) or _is_awaited(evidence, dag)


def _held_runs(evidence: Evidence, dag: Dag) -> list[pd.Timestamp]:
    """For each open run in which nothing is at work, when it last moved."""
    h = evidence.h
    found = []
    for view in evidence.open_runs.get(dag.dag_id, ()):
        tasks = rows_of(h.task_instances, dag.dag_id, run_id=view.run.run_id)
        moved_at = max(filter(None, [view.run.due_at, *tasks.ended_at.dropna()]), default=None)
        is_at_work = tasks.state.isin(["queued", "running", "deferred"]).any()
        if moved_at and not is_at_work and h.as_of - moved_at >= _TO_HOLD_A_RUN:
            found.append(moved_at)
    return found


def _first_ignored_update(evidence: Evidence, dag: Dag, pause: Pause) -> pd.Timestamp | None:
    """When the assets that a paused DAG is scheduled on first called for a run that it did not get."""
    met_at = evidence.assets.met_at(dag.dag_id, pause.at)
    return moment_of(met_at) if met_at and met_at < micros(evidence.h.as_of - GRACE) else None


def _is_awaited(evidence: Evidence, dag: Dag) -> bool:
    """Whether a sensor waits for one of its runs, in which case even an old pause is trouble."""
    sensors = (chain for chain in evidence.live_chains if chain.wait.reason == "upstream_dag")
    return any((dag.dag_id, None) in chain.runs for chain in sensors)


def _past_pauses(evidence: Evidence, dag: Dag, period: Period) -> Iterator[Paused]:
    for missed in evidence.due_times.missed_due_times[dag.dag_id]:
        until = evidence.absences.end_of_pause(dag, missed) if missed.is_certain else None
        if until and until >= period.since:
            pause = pause_at(evidence.h, dag.dag_id, missed.due[0]) or Pause()
            yield Paused(dag_id=dag.dag_id, since=missed.due[0], until=until, pause=pause, missed=len(missed.due))
