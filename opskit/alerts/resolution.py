"""Whether trouble that has dropped from sight is really over."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property

import pandas as pd

from opskit.alerts.alert import ALERTED
from opskit.alerts.state import Thread, moment_of
from opskit.analysis.facts.failures import Failure
from opskit.analysis.findings.checks.late import AT_RISK, SLA_MISS
from opskit.analysis.findings.checks.no_work import NO_WORK
from opskit.analysis.findings.checks.unseen import NoSignOfLife
from opskit.analysis.findings.finding import RUN_RECORDS, Key
from opskit.analysis.incidents.alert_scope import final_form
from opskit.analysis.situation import Situation
from opskit.analysis.slas.judge import SlaResult
from opskit.analysis.trends.idle_assets import was_updated_since
from opskit.analysis.trends.idle_tasks import has_worked_since
from opskit.history.frames import read_rows, rows_of
from opskit.history.instants import micros
from opskit.support.groups import grouped

# Trouble has stayed away once this many runs have passed over the shorter time, or in any case after the longer.
_GOOD_RUNS = 3
SHORT_COOLDOWN = pd.Timedelta(minutes=30)
LONG_COOLDOWN = pd.Timedelta(hours=6)


class Resolver:
    """Answers, from one check's Situation, the questions that decide how a thread ends."""

    def __init__(self, situation: Situation) -> None:
        self.situation = situation
        self._h = situation.history
        self._evidence = situation.evidence

    @cached_property
    def open_findings(self) -> set[Key]:
        """The findings of every incident that `status` lists as open, whether or not it is alerted."""
        return {final_form(member) for incident in self.situation.still_open for member in incident.members}

    def was_read(self, members: Collection[Key], dags: Collection[str | None]) -> bool:
        """Whether opskit would have seen these findings, had they lasted."""
        kinds = {member.kind for member in members}
        needed = {table for kind in kinds & set(ALERTED) for table in ALERTED[kind].needs}
        if ("unhealthy" in kinds and self._h.health.empty) or (needed and self._is_lifeless):
            return False
        return not any(spot.table in needed and spot.dag_id in (None, *dags) for spot in self._h.coverage.blind_spots)

    def is_paused_or_removed(self, thread: Thread) -> bool:
        """Whether its DAG was paused or deleted before it had mended. An import error outlasts a pause."""
        is_inactive = self._is_inactive(thread.dag_id) or self._is_inactive(thread.title_key.dag_id)
        return thread.kind != "import_error" and is_inactive and not self._was_mended(thread)

    def has_lost_its_sla(self, thread: Thread) -> bool:
        """Whether a miss dropped from sight only because its SLA was removed, changed or mistyped."""
        key = thread.title_key
        if key.kind not in (SLA_MISS.name, AT_RISK.name):
            return False
        runs = self._runs_of(str(key.dag_id))
        has_landed = ((runs.outcome == "success") & (runs.ended_at >= moment_of(thread.since))).any()
        return not has_landed and key not in self._judged_slas

    def has_passed(self, thread: Thread) -> bool:
        """Whether a success has followed. A clear, a kill or a DAG that drops from sight also ends a finding."""
        since = moment_of(thread.flapping_since or thread.since)
        if thread.flapping_since and not self.has_stayed_well(thread, self._h.as_of):
            return False
        if not _is_about_runs(thread):
            return True
        if self._still_waits(thread, since) or self._is_still_idle(thread):
            return False
        failed = {member.dag_id for member in thread.members if member.kind == "failed"}
        dag_ids = {thread.dag_id, *(dag_id for dag_id in failed if not self._is_inactive(dag_id))}
        return all(self._dag_has_passed(dag_id, thread, since) for dag_id in dag_ids if dag_id)

    def has_stayed_well(self, thread: Thread, until: pd.Timestamp) -> bool:
        start = moment_of(thread.last_open)
        if not _is_about_runs(thread):
            return bool(until - start >= SHORT_COOLDOWN)
        # A failure between two checks also starts the count again.
        start = max([start, *(one.failed_at for one in self._failures_of(thread) if one.failed_at < until)])
        runs = self._runs_of(str(thread.dag_id))
        good_runs = ((runs.outcome == "success") & runs.ended_at.between(start, until)).sum()
        return bool(until - start >= (SHORT_COOLDOWN if good_runs >= _GOOD_RUNS else LONG_COOLDOWN))

    @cached_property
    def _is_lifeless(self) -> bool:
        return any(isinstance(incident.head, NoSignOfLife) for incident in self.situation.incidents)

    @cached_property
    def _judged_slas(self) -> set[Key]:
        results = self._evidence.judged.drop_duplicates("series").query("outcome != 'unmatched'")
        return {Key(SLA_MISS.name, row.dag_id, row.task_id, row.promise) for row in read_rows(results, SlaResult)}

    @cached_property
    def _failures_by_key(self) -> dict[Key, list[Failure]]:
        return grouped((Key("failed", one.dag_id, one.task_id), one) for one in self._evidence.failures)

    def _failures_of(self, thread: Thread) -> list[Failure]:
        return [failure for member in thread.members for failure in self._failures_by_key.get(member, ())]

    def _runs_of(self, dag_id: str) -> pd.DataFrame:
        return rows_of(self._evidence.runs, dag_id)

    def _is_inactive(self, dag_id: str | None) -> bool:
        fleet = self._evidence.fleet
        return bool(dag_id) and (dag_id in fleet.paused_or_removed or dag_id not in fleet.dags)

    def _still_waits(self, thread: Thread, since: pd.Timestamp) -> bool:
        """Whether a task that was stuck is still waiting, in which case another run's success is no recovery."""
        stuck = {member for member in thread.members if member.kind == "stuck" and member.task_id}
        if not stuck:
            return False
        waits = (chain.wait for chain in self._evidence.chains.every)
        return any(wait.since <= micros(since) and Key("stuck", wait.dag_id, wait.task_id) in stuck for wait in waits)

    def _is_still_idle(self, thread: Thread) -> bool:
        """Whether the task that did no work has yet to do some, though it may no longer be a finding."""
        key = thread.title_key
        since = moment_of(thread.since)
        if key.kind == NO_WORK.name and key.subject:
            return not was_updated_since(self._evidence, key.subject, since)
        return key.kind == NO_WORK.name and not has_worked_since(
            self._evidence, str(key.dag_id), str(key.task_id), since
        )

    def _dag_has_passed(self, dag_id: str, thread: Thread, since: pd.Timestamp) -> bool:
        runs = self._runs_of(dag_id)
        own = (member for member in thread.members if member.dag_id == dag_id)
        task_ids = {member.task_id for member in own if member.kind in ("failed", "stuck")}
        if not task_ids:
            return len(runs) > 0
        if ((runs.outcome == "success") & (runs.ended_at >= since)).any():
            return True
        tasks = rows_of(self._h.task_instances, dag_id)
        return task_ids <= set(tasks.task_id[(tasks.state == "success") & (tasks.ended_at >= since)])

    def _was_mended(self, thread: Thread) -> bool:
        if thread.flapping_since or thread.dag_id in self._evidence.gaps.that_matter:
            return False
        recoveries = [failure.recovered_at for failure in self._failures_of(thread)]
        return all(recoveries) and any(at and at >= moment_of(thread.since) for at in recoveries)


def _is_about_runs(thread: Thread) -> bool:
    return ALERTED[thread.kind].needs == RUN_RECORDS and bool(thread.dag_id)
