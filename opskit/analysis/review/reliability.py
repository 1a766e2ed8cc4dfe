"""How reliably a period's runs passed and landed, beside the period before."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from opskit.analysis.evidence import Evidence
from opskit.analysis.facts.absences import SWITCHED_OFF
from opskit.analysis.facts.failures import Failure
from opskit.analysis.facts.milestones import Milestones
from opskit.analysis.facts.runs import ended_runs
from opskit.analysis.slas.judge import judge
from opskit.analysis.slas.usual import Allowance, UsualLandings
from opskit.history.frames import frame_of, isin
from opskit.history.schema import RUN_KEY, TASK_KEY, Dag
from opskit.history.slas import Sla
from opskit.history.window import BEGINNING

_BY_HAND = ["manual", "operator_triggered"]
_SHARES = {"on_time": ("met", "deadlines"), "first_try": ("first_try_runs", "runs")}


class Figures(NamedTuple):
    """`runs` are scheduled or triggered by an asset, and include the `missing` ones."""

    on_time: float | None
    on_time_before: float | None
    met: int
    deadlines: int
    first_try: float | None
    first_try_before: float | None
    first_try_runs: int
    runs: int
    missing: int
    time_to_recover: pd.Timedelta | None
    time_to_recover_before: pd.Timedelta | None
    recoveries: int
    manual_runs: int
    backfills: int


class Suggestion(NamedTuple):
    """A DAG's `allowance` now, if it has enough good runs, and the share of its `runs` that would have met it."""

    dag_id: str
    allowance: Allowance | None
    would_have_held: float | None
    runs: int


class Reliability:
    def __init__(self, evidence: Evidence, since: pd.Timestamp) -> None:
        self._evidence = evidence
        self._h = evidence.h
        self._since = since
        h = evidence.h
        start = max(since - (h.as_of - since), h.coverage.since)
        # The period before is as much of one as is on record, if it has any run.
        self.compared_since = start if h.runs.due_at.between(start, since, "left").any() else None

    def by(self, groups_of: Callable[[Dag], Iterable[str]]) -> pd.DataFrame:
        """A row of Figures for each group, the least reliable first."""
        pairs = [(dag.dag_id, group) for dag in self._evidence.fleet.dags.values() for group in groups_of(dag)]
        groups = pd.DataFrame(pairs, columns=["dag_id", "group"], dtype=str)
        since = self._since
        until = self._h.as_of
        now, before = (self._figures(groups, *span) for span in ((since, until), (self.compared_since or since, since)))
        table = now.join(before[["on_time", "first_try", "time_to_recover"]].add_suffix("_before"))
        return table[list(Figures._fields)].sort_values(["on_time", "first_try"])

    def _figures(self, groups: pd.DataFrame, start: pd.Timestamp, end: pd.Timestamp) -> pd.DataFrame:
        def tally(rows: pd.DataFrame, at: str) -> pd.DataFrame:
            return rows[(rows[at] >= start) & (rows[at] < end)].astype({"dag_id": str}).merge(groups)

        runs = tally(self._runs, "due_at")
        missing = tally(self._missing, "due_at")
        outages = tally(self._outages, "failed_at")
        deadlines = tally(self._deadlines, "deadline")
        regular = runs[runs.run_type.isin(["scheduled", "asset_triggered"])]
        counted = {
            "met": deadlines[deadlines.status == "met"],
            "deadlines": deadlines,
            "first_try_runs": regular[regular.passed_first_time],
            "runs": pd.concat([regular, missing]),
            "missing": missing,
            "recoveries": outages[outages.recovered_at.notna()],
            "manual_runs": runs[runs.run_type.isin(_BY_HAND)],
            "backfills": runs[runs.run_type == "backfill"],
        }
        index = pd.Index(groups.group.unique())
        table = pd.DataFrame(
            {name: rows.group.value_counts().reindex(index, fill_value=0) for name, rows in counted.items()}
        )
        recovery = (outages.recovered_at - outages.failed_at).groupby(outages.group).median().reindex(index)
        rates = {rate: table[part] / table[whole] for rate, (part, whole) in _SHARES.items()}
        return table.assign(time_to_recover=recovery, **rates)

    @cached_property
    def _runs(self) -> pd.DataFrame:
        """Every run that has ended, or that has failed and is being run again."""
        return ended_runs(self._evidence.runs, BEGINNING)

    @cached_property
    def _deadlines(self) -> pd.DataFrame:
        return deadlines_that_count(self._evidence.sla_results, self._h.runs)

    @cached_property
    def _missing(self) -> pd.DataFrame:
        """A pause is someone's decision, and does not count against a DAG."""
        evidence = self._evidence
        missing = evidence.due_times.table.query("status == 'missing'")
        missed_due_times = dict(zip(missing["missed"], missing.dag_id, strict=True))
        reasons = {
            missed: evidence.absences.of_missed(evidence.fleet.dags[d], missed)
            for missed, d in missed_due_times.items()
        }
        return missing.loc[
            [reasons[missed].code not in SWITCHED_OFF for missed in missing["missed"]],
            ["dag_id", "due_at"],
        ]

    @cached_property
    def _outages(self) -> pd.DataFrame:
        failures = frame_of((failure for failure in self._evidence.failures if not failure.is_backfill), Failure)
        return failures.sort_values("failed_at").drop_duplicates([*TASK_KEY, "recovered_at"])


def deadlines_that_count(results: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """Those met or missed. A time of day is owed whoever starts the run. A manual run's other deadlines are not."""
    decided = results[results.status.isin(["met", "missed"])]
    manual = decided[isin(decided, runs[runs.run_type.isin(_BY_HAND)], RUN_KEY)]
    return decided.drop([place for place, target in manual.target.items() if not target.promise.cron])


def suggested_deadlines(evidence: Evidence, slow_share: float) -> list[Suggestion]:
    """What `finish_within="usual"` allows each DAG's next run.

    It is tried as a fixed SLA, so a run that failed or is missing counts against `would_have_held`.
    """
    h = evidence.h
    dag_ids = list(evidence.fleet.dags)
    usual = UsualLandings(Milestones(evidence, [(dag_id, None) for dag_id in dag_ids]), slow_share)
    allowances = {dag_id: usual.of(dag_id, None).at(h.as_of) for dag_id in dag_ids}
    slas = tuple(Sla(dag_id, finish_within=allowance.length) for dag_id, allowance in allowances.items() if allowance)
    results = judge(evidence, slas)
    decided = results[results.status.isin(["met", "missed"])]
    was_met = (decided.status == "met").groupby(decided.dag_id)
    held = was_met.mean().to_dict()
    runs = h.runs.groupby("dag_id").size().to_dict() | was_met.size().to_dict()
    return [Suggestion(dag_id, allowances[dag_id], held.get(dag_id), runs[dag_id]) for dag_id in sorted(runs)]
