"""The one place that gives waits their reasons, whether they are over or not."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import get_args

import numpy as np
import pandas as pd

from opskit.analysis.fleet import Fleet
from opskit.analysis.waits import silences
from opskit.analysis.waits.assets import Assets
from opskit.analysis.waits.limits import Occupancy
from opskit.analysis.waits.past_runs import held_by_past_runs
from opskit.analysis.waits.periods import ALWAYS, Periods
from opskit.analysis.waits.sensors import ReadLog, Sensors
from opskit.analysis.waits.spans import MOMENT, Standby, is_parked, spans
from opskit.analysis.waits.wait import LIMITS, Holder, Wait, WaitReason
from opskit.history import History
from opskit.history.frames import among, lookup, places, read_rows
from opskit.history.instants import HANDOVER, ROUTINE, floats, micros
from opskit.history.schema import INSTANCE_KEY, TASK_KEY
from opskit.history.tries import is_sensor

REASONS: tuple[WaitReason, ...] = get_args(WaitReason)
_BEFORE_QUEUE = (Standby.DUE, Standby.READY, Standby.RETRY)
_LEAST_DAGS_AWAITING_SCHEDULER = 2


class Waits:
    def __init__(self, h: History, fleet: Fleet, read_log: ReadLog | None = None) -> None:
        self._h = h
        self.limits, self.sensors, self.assets = Occupancy(h), Sensors(h, fleet, read_log), Assets(h, fleet)

    def table(self, runs: pd.DataFrame) -> pd.DataFrame:
        """A row of Wait for each wait of `runs` and their tasks. Many runs at once cost far less than each alone."""
        h, ledger = self._h, self._with_own_reasons(runs)
        rows, is_early = ledger.spans, ledger.spans.standby.isin(_BEFORE_QUEUE).to_numpy()
        ledger.claim("scheduler", silences.reported_down(h, "scheduler"), is_early - 1)
        if (ledger.rest.end - ledger.rest.start > silences.LONG_SILENCE)[is_early[ledger.rest.key]].any():
            ledger.claim("scheduler", self._silences_of_scheduler, is_early - 1)
        # With exponential backoff, which the History does not show, each delay is up to twice the last.
        longest_delay = _retry_delays(h, rows) * 2.0 ** rows.try_number.clip(0, 30).fillna(0).to_numpy()
        is_backing_off = ~(rows.until - rows.since > longest_delay) | (rows.state == "up_for_retry")
        ledger.claim_whole("retry", (rows.standby == Standby.RETRY) & is_backing_off)
        ledger.claim_whole("unknown", rows.standby > 0)
        table = ledger.table(micros(h.as_of))
        slots = table.pool.map(self.limits.slots).astype(float).where(table.reason == "pool")
        needed = table.pool_slots.fillna(1).astype(int)
        return table.assign(needs_slots=needed.where(table.is_open & (slots > 0) & (needed > slots), 0))

    def of(self, runs: pd.DataFrame, reasons: Collection[WaitReason] = REASONS) -> list[Wait]:
        if runs.empty:
            return []
        table = self.table(runs)
        return read_rows(table[table.reason.isin(reasons)], Wait)

    def held_by(self, wait: Wait, since: int | None = None) -> tuple[Holder, ...]:
        """What was in the way, over the whole wait or from `since` on."""
        is_held = wait.reason in LIMITS and not wait.needs_slots
        return self.limits.holders(wait, since or wait.since) if is_held else wait.holders or ()

    def _with_own_reasons(self, runs: pd.DataFrame) -> _Ledger:
        """Each reason takes the parts that those before it have left."""
        h, ledger = self._h, _Ledger(spans(self._h, runs))
        rows, since = ledger.spans, ledger.spans.since.to_numpy()
        ledger.claim_whole("worker", rows.standby == Standby.QUEUED)
        ledger.claim_whole("approval", rows.standby == Standby.ASKING)
        if (is_sensing := (rows.standby == Standby.SENSING).to_numpy()).any():
            is_deferred = is_sensing & among(rows, self._deferred, INSTANCE_KEY).to_numpy()
            for stalls in (silences.reported_down(h, "triggerer"), self._stalls_of_triggerer):
                ledger.claim("triggerer", stalls, is_deferred - 1)
        self._claim_sensors(ledger, is_sensing)

        ledger.claim_until("retry", np.where(rows.standby == Standby.RETRY, since + _retry_delays(h, rows), np.nan))
        ledger.claim_until("past_run", *held_by_past_runs(h, rows))
        for reason, periods, keys in self.limits.reached(rows):
            ledger.claim(reason, periods, keys)
        is_early, is_open = rows.standby.isin(_BEFORE_QUEUE), rows.until >= micros(h.as_of)
        if (is_scheduled := is_early & is_open & (rows.state == "scheduled")).any():
            ledger.claim_whole("pool", is_scheduled & self.limits.full_of_strangers(rows))
        if h.dags.is_paused.any() or h.past_dags.is_paused.any():
            ledger.claim("paused", self._pauses, np.where(is_early, places(rows, h.dags, ["dag_id"]), -1))
        if h.coverage.lacks_pokes:  # the time before a sensor's last poke went on its earlier ones
            has_poked = ~rows.state.isin(["none", "scheduled", "queued"]) & (rows.until - since > HANDOVER)
            self._claim_sensors(ledger, ((rows.standby == Standby.READY) & is_sensor(rows) & has_poked).to_numpy())
        return ledger

    def _claim_sensors(self, ledger: _Ledger, is_sensing: np.ndarray) -> None:
        edges, holders = self._h.edges, {}
        linked = ledger.spans[is_sensing & among(ledger.spans, edges[edges.kind == "sensor"], TASK_KEY)]
        for span, *key, state, since in zip(*(linked.reset_index()[name].tolist() for name in _SENSOR), strict=True):
            other = self.sensors.awaited(*key)
            if other and not (state == "success" and other.done and other.done <= since):
                holders[span] = (other.holder,)
        ledger.claim_whole("upstream_dag", ledger.spans.index.isin(list(holders)), holders)
        ledger.claim_whole("sensor", is_sensing)

    @cached_property
    def _deferred(self) -> pd.DataFrame:
        tries = self._h.attempts
        return tries[is_parked(self._h, tries) & (tries.state != "up_for_reschedule")]

    @cached_property
    def _pauses(self) -> Periods:
        return silences.pauses(self._h)

    @cached_property
    def _stalls_of_triggerer(self) -> Periods:
        return silences.stalls_of_triggerer(self._h)

    @cached_property
    def _silences_of_scheduler(self) -> Periods:
        """Lulls in which nothing was started, while several DAGs had something waiting with no reason of its own."""
        h, runs = self._h, self._h.runs
        quiet = silences.lulls_of_scheduler(h)
        lives = Periods(np.arange(len(runs)), floats(runs.due_at), floats(runs.ended_at.fillna(h.as_of)))
        lives = lives.only(lives.end > lives.start)
        idle, _ = lives.split(quiet, np.zeros_like(lives.key))
        ledger = self._with_own_reasons(runs.take(np.unique(idle.key[idle.end - idle.start > silences.LONG_SILENCE])))
        # Where a source does not give a task's limits, one that has copies is likely to be waiting for those.
        rest = ledger.rest.only(ledger.spans.map_index.to_numpy()[ledger.rest.key] < 0)
        held = rest._replace(key=ledger.spans.dag_id.array.codes[rest.key])
        return silences.with_witnesses(quiet, held, _LEAST_DAGS_AWAITING_SCHEDULER, silences.LONG_SILENCE)


_SENSOR = ("index", "dag_id", "run_id", "task_id", "state", "since")


def _retry_delays(h: History, rows: pd.DataFrame) -> np.ndarray:
    return floats(lookup(rows, h.tasks, TASK_KEY, "retry_delay"))


class _Ledger:
    """The parts of `spans` that have a reason, and the `rest`. A part's key is the position of its span."""

    def __init__(self, spans: pd.DataFrame) -> None:
        self.spans = spans
        self.rest = Periods(np.arange(len(spans)), spans.since.to_numpy(float), spans.until.to_numpy(float))
        self._claimed: list[tuple[WaitReason, Periods]] = []
        self._holders: dict[WaitReason, dict[int, tuple[Holder, ...]]] = {}

    def claim(self, reason: WaitReason, periods: Periods, keys: np.ndarray) -> None:
        """The parts inside `periods`, among which each span has its entry of `keys`, or -1."""
        is_held = self.rest.overlapping(periods, keys[self.rest.key])[1] > 0
        held = self.rest.only(is_held)
        inside, outside = held.split(periods.bridged(HANDOVER), keys[held.key])
        self._claimed.append((reason, inside))
        self.rest = Periods.joined([self.rest.only(~is_held), outside])

    def claim_until(
        self, reason: WaitReason, until: np.ndarray, holders: Mapping[int, tuple[Holder, ...]] | None = None
    ) -> None:
        spans = np.arange(len(until))
        self.claim(reason, Periods(spans, np.full(len(until), -np.inf), until).only(~np.isnan(until)), spans)
        self._holders.setdefault(reason, {}).update(holders or {})

    def claim_whole(
        self, reason: WaitReason, chosen: np.ndarray, holders: Mapping[int, tuple[Holder, ...]] | None = None
    ) -> None:
        self.claim(reason, ALWAYS, np.asarray(chosen, int) - 1)
        self._holders.setdefault(reason, {}).update(holders or {})

    def table(self, now: int) -> pd.DataFrame:
        parts = Periods.joined([periods for _, periods in self._claimed])
        reason = np.repeat([REASONS.index(r) for r, _ in self._claimed], [len(p.key) for _, p in self._claimed])
        instance = places(self.spans, self.spans, INSTANCE_KEY)[parts.key]
        order = np.lexsort((parts.start, instance))
        (span, start, end), reason, instance = parts.only(order), reason[order], instance[order]

        # What little is left unexplained after a reason is the scheduler's handover, and belongs to that reason.
        is_routine = np.isin(reason, [REASONS.index("unknown"), REASONS.index("worker")])
        # A sensor goes on waiting while it is queued for its next poke.
        slack = np.isin(reason, [REASONS.index("sensor"), REASONS.index("upstream_dag")]) * ROUTINE
        joins = (instance == np.roll(instance, 1)) & (start - np.roll(end, 1) <= slack) & (np.arange(len(span)) > 0)
        is_handover = (reason == REASONS.index("unknown")) & (end - start <= HANDOVER) & (span == np.roll(span, 1))
        is_first = ~(joins & (is_handover | (reason == np.roll(reason, 1))))
        span, start, reason, end = span[is_first], start[is_first], reason[is_first], end[np.roll(is_first, -1)]
        is_kept = end - start >= np.where(is_routine[is_first], ROUTINE, MOMENT)
        span, start, end, reason = (column[is_kept] for column in (span, start, end, reason))

        holders = np.full(len(span), None)
        for name, known in self._holders.items():
            for place in np.flatnonzero(reason == REASONS.index(name)) if known else ():
                holders[place] = known.get(span[place])
        rows = self.spans[[*INSTANCE_KEY, "pool", "pool_slots"]].take(span).reset_index(drop=True)
        return rows.assign(
            since=start.astype("int64"),
            until=end.astype("int64"),
            is_open=end >= now,
            reason=pd.Categorical.from_codes(reason, REASONS),
            holders=holders,
        )
