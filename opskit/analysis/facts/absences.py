"""Why a run that was due does not exist."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import pandas as pd

from opskit.analysis.facts.assets import Assets, Lack
from opskit.analysis.facts.due_times import GRACE, MissedDueTimes
from opskit.analysis.facts.fleet import Fleet
from opskit.analysis.facts.pauses import pause_at, unpaused_at
from opskit.analysis.facts.phases import Wait, WaitReason
from opskit.analysis.facts.reasons.claims import Reasons
from opskit.analysis.reason import Reason
from opskit.history import History
from opskit.history.frames import rows_of
from opskit.history.instants import micros, moment_of
from opskit.history.rewind import definition_of
from opskit.history.schema import Dag

AbsenceCode = Literal[
    "import_error", "gone", "paused", "scheduler_down", "asset", "lacked_asset", "was_paused", "was_gone",
    "catching_up", "falling_behind", "run_limit", "scheduler_silent", "not_on_record", "other_interval",
]  # fmt: skip
Absence: TypeAlias = Reason[AbsenceCode]
BACKLOGS: tuple[AbsenceCode, ...] = ("catching_up", "falling_behind")
SWITCHED_OFF = ("gone", "paused", "was_paused", "was_gone")
_WAITS_FOR: dict[AbsenceCode, WaitReason] = {
    **dict.fromkeys(("paused", "was_paused"), "paused"),
    **dict.fromkeys(("scheduler_down", "scheduler_silent"), "scheduler"),
    **dict.fromkeys((*BACKLOGS, "run_limit"), "run_limit"),
}
_RUNS_FOR_PACE = 3
# A DAG on assets is overdue after so many times its longest rest between runs, and an hour more.
_TIMES_LONGEST_REST = 3
_REST_MARGIN = pd.Timedelta(hours=1)
_LEAST_RUNS_FOR_A_RHYTHM = 5
# Until a week's runs have shown its rests, it may always rest over a long weekend.
_WEEK = pd.Timedelta(days=7)
_LONG_WEEKEND = pd.Timedelta(days=4)


@dataclass(frozen=True)
class Lacking(Reason[AbsenceCode]):
    lacks: tuple[Lack, ...] = ()

    @property
    def failed_at(self) -> pd.Timestamp | None:
        return moment_of(self.lacks[0].failed_at) if self.lacks[0].failed_at else None


class Starvation(NamedTuple):
    """A DAG on assets has been overdue `since` then, going by the `longest_rest` between its earlier runs."""

    since: pd.Timestamp
    last_due_at: pd.Timestamp
    longest_rest: pd.Timedelta


def _lately(lengths: pd.Series) -> pd.Timedelta:
    """The usual of the last few, so that one slow run is no trend and two are."""
    return lengths.tail(_RUNS_FOR_PACE).quantile(0.5, "lower")


class Absences:
    """Gives the reason for a run that does not exist, by the same evidence as for one that waits."""

    def __init__(self, h: History, fleet: Fleet, runs: pd.DataFrame, assets: Assets, reasons: Reasons) -> None:
        self._h = h
        self._fleet = fleet
        self._runs = runs
        self._assets = assets
        self._reasons = reasons
        self._scheduler_is_down = ((h.health.component == "scheduler") & (h.health.status != "healthy")).any()

    def of_missed(self, dag: Dag, missed: MissedDueTimes) -> Absence:
        h = self._h
        first = missed.due[0]
        if missed.is_open and (present := self.at_present(dag)):
            return present
        if missed.other_interval_runs:
            return Reason("other_interval", missed.other_interval_runs)
        held_back = self.held_back(dag, missed)
        # A pause that is over does not explain the runs that have been missed since.
        has_another_cause = missed.is_open and (held_back or not pause_at(h, dag.dag_id, missed.due[-1]))
        if pause_at(h, dag.dag_id, first) and not has_another_cause:
            return Reason("was_paused")
        has_a_past = (h.past_dags.dag_id == dag.dag_id).any()
        if has_a_past and not definition_of(h.tables, "dags", dag.dag_id, first).is_active.all():
            return Reason("was_gone")
        if held_back:
            return held_back
        return Reason("scheduler_silent" if self._was_silent(missed) else "not_on_record")

    def end_of_pause(self, dag: Dag, missed: MissedDueTimes) -> pd.Timestamp | None:
        """If a pause that is over cost all of these runs, when the DAG ran again or else when it was unpaused."""
        if (missed.is_open and dag.is_paused) or not pause_at(self._h, dag.dag_id, missed.due[0]):
            return None
        if not missed.is_open:
            return missed.resumed_at
        unpaused = unpaused_at(self._h, dag.dag_id)
        return unpaused if unpaused and unpaused >= missed.due[-1] and not self.held_back(dag, missed) else None

    def of_owed_run(self, dag: Dag) -> tuple[pd.Timestamp, Absence] | None:
        """Since when the DAG's assets have called for a run that Airflow has had time and room to make, and why not."""
        if dag.schedule_kind != "asset" or not (since := self._assets.owed_since(dag.dag_id)):
            return None
        lately = self._h.as_of - GRACE
        runs = rows_of(self._runs, dag.dag_id)
        # Every run counts against the limit here, even a backfill.
        is_at_limit = dag.max_active_runs and (runs.is_open | (runs.ended_at > lately)).sum() >= dag.max_active_runs
        if since > lately or is_at_limit:
            return None
        return since, self.at_present(dag) or Reason("not_on_record")

    def starvation(self, dag: Dag) -> Starvation | None:
        """Whether a DAG whose assets used to keep it running has gone far longer than ever without a run."""
        if dag.schedule_kind != "asset" or self._h.coverage.is_blind("runs", dag.dag_id):
            return None
        runs = rows_of(self._runs, dag.dag_id)
        due = runs.due_at[runs.run_type.isin(["asset_triggered", "scheduled"])].dropna()
        if len(due) < _LEAST_RUNS_FOR_A_RHYTHM or runs.is_open.any():
            return None
        longest_rest = due.diff().max()
        allowed = longest_rest * _TIMES_LONGEST_REST + _REST_MARGIN
        if due.max() - due.min() < _WEEK:
            allowed = max(allowed, _LONG_WEEKEND)
        if due.max() + allowed >= self._h.as_of:  # as it is for nearly every DAG, whatever its fresh starts
            return None
        fresh_starts = [runs.due_at.max(), dag.awaits_assets_since, unpaused_at(self._h, dag.dag_id)]
        since = max(filter(None, fresh_starts)) + allowed
        return Starvation(since, runs.due_at.max(), longest_rest) if since < self._h.as_of else None

    def as_wait(self, dag: Dag, missed: MissedDueTimes) -> Wait:
        """Due times that are still being missed, as the wait of a run that does not exist yet."""
        code = self.of_missed(dag, missed).code
        reason = _WAITS_FOR.get(code, "unknown")
        wait = Wait(dag.dag_id, None, None, -1, micros(missed.due[0]), micros(self._h.as_of), True, reason)
        return wait._replace(is_inferred=code == "scheduler_silent")

    def _was_silent(self, missed: MissedDueTimes) -> bool:
        """Whether the scheduler was silent from the first of these due times to the last."""
        silences = self._reasons.scheduler_silences
        last = self._h.as_of - GRACE if missed.is_open else missed.due[-1]
        return bool(((silences.start <= micros(missed.due[0])) & (silences.end >= micros(last))).any())

    def held_back(self, dag: Dag, missed: MissedDueTimes) -> Absence | None:
        """Why Airflow itself has put these runs off, if it has."""
        runs = rows_of(self._runs, dag.dag_id, counts_against_limit=True)
        first = missed.due[0]
        is_open = runs.is_open
        is_recent = is_open | (runs.ended_at > self._h.as_of - GRACE)
        is_working_off = (
            missed.is_open and ((runs.run_type == "scheduled") & (runs.started_at > first) & is_recent).any()
        )
        if is_working_off and (backlog := self._backlog(dag, runs[runs.run_type == "scheduled"], missed)):
            return backlog
        throughout = is_recent if missed.is_open else is_open | (runs.ended_at > missed.due[-1])
        active = ((runs.due_at < first) & throughout).sum()
        if dag.max_active_runs and active >= dag.max_active_runs:
            return Reason("run_limit", number=dag.max_active_runs)
        return None

    def _backlog(self, dag: Dag, runs: pd.DataFrame, missed: MissedDueTimes) -> Absence | None:
        """Its `number` is in seconds: until it has cleared, or else how much each run adds to it."""
        slots = dag.max_active_runs or 1
        recent = runs.dropna(subset="started_at")
        due = pd.DatetimeIndex(recent.due_at.tail(1)).append(missed.due)
        period = (due[-1] - due[0]) / max(len(due) - 1, 1)
        took = recent.ended_at.fillna(self._h.as_of) - recent.started_at
        is_open = recent.ended_at.isna()
        # An open run is only known to be slow once it has outlasted the others.
        pace = _lately(took[~is_open | ~(took <= _lately(took[~is_open]))]) / slots
        # Runs that were all overdue followed each other as fast as Airflow could go, with its pauses between them.
        if len(starts := recent.started_at[(recent.started_at - recent.due_at > period)[::-1].cummin()]) > 2:
            pace = max(pace, _lately(starts.diff()))
        if pace >= period:
            return Reason("falling_behind", number=round((pace - period).total_seconds()))
        if (took[is_open] > period * slots).sum() >= slots:  # nothing tells when these will make room
            return None
        return Reason("catching_up", number=round((pace * len(missed.due) / (1 - pace / period)).total_seconds()))

    def at_present(self, dag: Dag) -> Absence | None:
        """What keeps Airflow from creating a run of the DAG right now, if that is known."""
        if file := self._fleet.broken_files.get(dag.dag_id):
            return Reason("import_error", (file,))
        if not dag.is_active or dag.is_paused:
            return Reason("paused" if dag.is_active else "gone")
        if self._scheduler_is_down:
            return Reason("scheduler_down")
        return self.assets_lacking(dag, self._h.as_of)

    def assets_lacking(self, dag: Dag, at: pd.Timestamp) -> Lacking | None:
        if dag.next_due_at and dag.next_due_at <= at:  # under AssetAndTimeSchedule, this says that they were there
            return None
        lacks = self._assets.lacking(dag.dag_id, micros(at)) if dag.schedule_kind == "asset" else []
        return Lacking("asset" if at >= self._h.as_of else "lacked_asset", lacks=tuple(lacks)) if lacks else None
