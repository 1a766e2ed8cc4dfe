"""Are we getting better, and which fixes would pay back most?"""

from __future__ import annotations

from functools import cached_property
from html import escape
from numbers import Integral, Real
from typing import NamedTuple

import pandas as pd

from opskit.analysis.capacity.usage import NOBODY
from opskit.analysis.evidence import Evidence
from opskit.analysis.review.fixes import Fix, contention, fixes
from opskit.analysis.review.gains import Gains
from opskit.analysis.review.reliability import Figures, Reliability, Suggestion, suggested_deadlines
from opskit.analysis.slas.targets import Slas
from opskit.analysis.slas.usual import SLOW_SHARE
from opskit.analysis.teams import teams_of
from opskit.analysis.trends.retries import retried_tasks
from opskit.answers.troubles import evidence_of
from opskit.history import History
from opskit.history.frames import conform, frame_of, read_rows
from opskit.history.schema import COUNT, LENGTH, TEXT, Count, MaybeText, Number, Text
from opskit.history.slas import Sla
from opskit.history.times import ONE_DAY
from opskit.support.errors import InputError
from opskit.wording import reviews
from opskit.wording.slas import allowance_basis
from opskit.wording.what_if import gain_sentence

_SUGGESTION = {"dag_id": TEXT, "finish_within": LENGTH, "would_have_held": "float64", "runs": COUNT, "note": TEXT}


class FixRow(NamedTuple):
    dag_id: Text
    task_id: MaybeText
    owner: MaybeText
    problem: Text
    evidence: Text
    gain: MaybeText
    late_minutes: Number
    pages: Count
    slot_hours: Number
    payback: Number
    url: MaybeText


def review(h: History, slas: Slas = None, *, days: float | None = None) -> Review:
    """Whether things are getting better: reliability by team, and the fixes that would pay back most.

    Args:
        h: A History, from `opskit.load`.
        slas: A list of `opskit.Sla`. By default, those in the settings and Airflow's own.
        days: The length of the period, which is compared with as many days before it. By default, half of the History.

    Example:
        opskit.review(h, days=7).reliability("owner")
    """
    return Review(evidence_of(h, slas), days)


class Review:
    def __init__(self, evidence: Evidence, days: float | None = None) -> None:
        if days is not None and not (isinstance(days, Real) and float(days) > 0):
            raise InputError(f"days must be a number above 0, not {days!r}.")
        h = self.history = evidence.h
        covered = h.as_of - h.coverage.since
        length = covered / 2 if days is None else covered if days >= covered / ONE_DAY else float(days) * ONE_DAY
        self.since = h.as_of - length
        self.evidence = evidence
        self._reliability = Reliability(evidence, self.since)
        self._gains = Gains(evidence, self.since)
        self._suggested: dict[float, list[Suggestion]] = {}
        self.compared_since = self._reliability.compared_since

    def reliability(self, by: str = "owner") -> pd.DataFrame:
        """By "dag_id", "owner" or "tag": rates beside their counts, and beside the period before.

        `runs` are scheduled or triggered by an asset, and include the `missing` ones.
        """
        if by not in ("dag_id", "owner", "tag"):
            raise InputError(f'by must be "dag_id", "owner" or "tag", not {by!r}.')
        return self._reliability.by(lambda dag: teams_of(dag, by) or [NOBODY]).rename_axis(by).reset_index()

    @property
    def slowdowns(self) -> pd.DataFrame:
        """The tasks that have become slower and stayed so, with since when and by how much."""
        return self.evidence.slowdowns.copy()

    @cached_property
    def flaky(self) -> pd.DataFrame:
        """Every task that retried in the period, those that lost most time first."""
        return retried_tasks(self.evidence, self.since).sort_values("time_lost", ascending=False, ignore_index=True)

    @cached_property
    def contention(self) -> pd.DataFrame:
        """Each task that waited for a full pool in the period: how often, how long, and who held it."""
        return contention(self.evidence, self.since)

    def fixes(self, most: int = 5, *, with_gains: bool = True) -> pd.DataFrame:
        """The fixes that would have saved most in the period, each with the `gain` that a simulation with it shows."""
        if most is not None and not (isinstance(most, Integral) and most >= 0):
            raise InputError(f"most must be a whole number of fixes, not {most!r}.")
        best = sorted(fixes(self.evidence, self.since, self.flaky, self.contention), key=lambda fix: -fix.payback)
        return frame_of((self._fix_row(fix, with_gain=with_gains) for fix in best[:most]), FixRow)

    def _fix_row(self, fix: Fix, *, with_gain: bool) -> FixRow:
        owner = ", ".join(self.evidence.fleet.owners(fix.dag_id, fix.task_id)) or None
        problem, evidence = reviews.problem_and_evidence(self.history, fix)
        gain = gain_sentence(self._gains.of(fix), self.evidence.limits.slots) if with_gain else None
        costs = fix.late_minutes, fix.pages, fix.slot_hours, fix.payback
        return FixRow(
            fix.dag_id, fix.task_id, owner, problem, evidence, gain, *costs, self.history.source.link(fix.dag_id)
        )

    def deadlines(self, share: float = SLOW_SHARE) -> pd.DataFrame:
        """For each DAG, the time that `finish_within="usual"` allows its next run, with a `note` on how it was reached.

        That is the time in which `share` of its recent good runs landed, plus a margin. No deadline helps a run that
        failed or is missing, so `would_have_held`, over the whole History, also counts those.
        """
        rows = (
            {
                "dag_id": one.dag_id,
                "finish_within": one.allowance and one.allowance.length,
                "would_have_held": one.would_have_held,
                "runs": one.runs,
                "note": allowance_basis(one.allowance) if one.allowance else reviews.TOO_FEW_RUNS,
            }
            for one in self._suggestions(share)
        )
        return conform(rows, _SUGGESTION)

    def deadlines_toml(self, share: float = SLOW_SHARE) -> str:
        """The same deadlines as `[[sla]]` tables for opskit.toml, without those of DAGs that are paused or gone."""
        inactive = self.evidence.fleet.paused_or_removed
        return "\n".join(
            f"{Sla(one.dag_id, finish_within=one.allowance.length).as_toml()}\n"
            for one in self._suggestions(share)
            if one.allowance and one.dag_id not in inactive
        )

    def _suggestions(self, share: float) -> list[Suggestion]:
        if not (isinstance(share, Real) and 0 < float(share) <= 1):
            raise InputError(f"share must be above 0 and at most 1, such as 0.95, not {share!r}.")
        if share not in self._suggested:
            self._suggested[share] = suggested_deadlines(self.evidence, share)
        return self._suggested[share]

    @cached_property
    def headline(self) -> str:
        return reviews.headline(next(iter(read_rows(self._reliability.by(lambda _: ["all"]), Figures)), None))

    def __repr__(self) -> str:
        return reviews.period(self.history, self.since, self.compared_since)

    def _repr_html_(self) -> str:
        table = self.reliability().round(3).astype(object).where(pd.notna, "").to_html(index=False, border=0)
        return f"<b>{escape(self.headline)}</b><br>{escape(repr(self))}{table}"
