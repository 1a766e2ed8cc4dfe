"""What a fix would have gained, measured by a what-if of the DAGs that it concerns."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache
from typing import Literal, NamedTuple

import pandas as pd

from opskit.analysis.evidence import Evidence
from opskit.analysis.facts import Facts
from opskit.analysis.forecast.alteration import Alteration
from opskit.analysis.forecast.altered import altered
from opskit.analysis.forecast.dag_groups import tied_dags
from opskit.analysis.forecast.simulator import Simulator
from opskit.analysis.review import compare
from opskit.analysis.review.fixes import Contention, Fix
from opskit.analysis.review.reliability import deadlines_that_count
from opskit.analysis.trends.durations import Slowdown
from opskit.history import Window
from opskit.history.frames import left_join, rows_of
from opskit.history.instants import micros
from opskit.history.keys import TaskKey
from opskit.history.schema import RUN_KEY


class Gain(NamedTuple):
    """Of the `misses` in the DAGs that a fix reaches, how many it `saved`, and how many more it `caused`."""

    alteration: Alteration
    misses: int
    saved: int
    caused: int
    runs_mended: int
    runs_sooner: int
    sooner_by: pd.Timedelta


class Unmeasured(NamedTuple):
    """Why no simulation can show a fix's gain."""

    reason: Literal["sensor", "not_simulated", "pool_size_unknown", "pool_resized", "failure_stays"]


class Gains:
    """Measures fixes over the period from `since`."""

    def __init__(self, evidence: Evidence, since: pd.Timestamp) -> None:
        self._evidence = evidence
        self._since = since
        self._simulator = cache(self._read_dags)

    def of(self, fix: Fix) -> Gain | Unmeasured:
        """The gain from more slots, from a task's earlier speed, or from its passing first time."""
        task = TaskKey.of(fix)
        match fix.evidence:
            case Contention() as waits:
                return self._of_more_slots(waits)
            case Slowdown() as change:
                alteration = Alteration(speed={task: change.now / change.usual})
                # The first slow run was due before its task began.
                due = rows_of(self._evidence.runs, fix.dag_id).due_at
                return self._gain(alteration, [fix.dag_id], max([self._since, *due[due <= change.since].nlargest(1)]))
        simulator = self._simulator_for([fix.dag_id])
        tries = simulator.record.tries
        if (tries.started_phase[(tries.dag_id == fix.dag_id) & (tries.task_id == fix.task_id)] == "sensing").any():
            return Unmeasured("sensor")
        failures = simulator.failures([task])
        is_failure = isinstance(fix.evidence, list)
        is_changed = failures.is_mended if is_failure else failures.is_mended | failures.is_needless
        if not (tries.ended[is_changed] >= micros(self._since)).any():
            return Unmeasured("failure_stays" if is_failure else "not_simulated")
        return self._gain(Alteration(pass_first_time=[task]), [fix.dag_id], self._since)

    def _of_more_slots(self, waits: Contention) -> Gain | Unmeasured:
        """The gain from the fewest slots which save as many misses as twice the pool's size would."""
        if not (size := self._evidence.limits.slots.get(waits.pool)):
            return Unmeasured("pool_size_unknown")
        h = self._evidence.h
        instances = h.task_instances
        # The waits from before it had its present size say nothing about adding to that.
        other_sizes = h.past_pools[(h.past_pools.pool == waits.pool) & (h.past_pools.slots != size)]
        since = max([self._since, *other_sizes.replaced_at])
        users = set(instances.dag_id[(instances.pool == waits.pool) & ~(instances.ended_at < self._since)])
        simulator = self._simulator_for(users)
        tries = simulator.record.tries
        waited = tries[(simulator.events.waits[simulator.events.try_take] > 0) & (tries.ready >= micros(since))]
        if not ((waited.dag_id == waits.dag_id) & (waited.task_id == waits.task_id)).any():
            return Unmeasured("pool_resized" if since > self._since else "not_simulated")
        sizes = sorted({size + max(size * quarters // 4, 1) for quarters in (1, 2, 4)})
        best = self._gain(Alteration(pools={waits.pool: sizes.pop()}), users, since)
        for slots in reversed(sizes) if best.saved else ():
            fewer = self._gain(Alteration(pools={waits.pool: slots}), users, since)
            if fewer.saved - fewer.caused < best.saved - best.caused:
                break
            best = fewer
        return best

    def _gain(self, alteration: Alteration, dag_ids: Collection[str], since: pd.Timestamp) -> Gain:
        real = self._evidence
        simulator = self._simulator_for(dag_ids)
        then = Evidence(altered(simulator, alteration), real.slas)
        reach = real.graph.downstream_dags(dag_ids)
        results = deadlines_that_count(real.judged, real.runs)
        results = results[results.dag_id.isin(reach) & results.run_id.notna()]
        if not alteration.pass_first_time:  # no timing saves a run that failed
            results = results[results.reached_at.notna()]
        compared = compare.deadlines(results, then.judged, simulator.pinned_runs, since)
        compared = compared[compared.effect != "not_measured"]

        runs = real.runs[real.runs.dag_id.isin(reach) & real.runs.is_regular & (real.runs.due_at >= since)]
        landed_then = left_join(runs, then.runs[then.runs.outcome == "success"], RUN_KEY, "ended_at")
        has_landed = runs.outcome == "success"
        sooner = (runs.ended_at - landed_then)[has_landed]
        sooner = sooner[sooner > compare.NOTICEABLE]
        return Gain(
            alteration,
            misses=int((compared.status == "missed").sum()),
            saved=int((compared.effect == "saved").sum()),
            caused=int((compared.effect == "caused").sum()),
            runs_mended=int((~has_landed & landed_then.notna()).sum()),
            runs_sooner=len(sooner),
            sooner_by=sooner.mean() if len(sooner) else pd.Timedelta(0),
        )

    def _simulator_for(self, dag_ids: Collection[str]) -> Simulator:
        """One for the DAGs together with all that they could wait for or hold up."""
        tied = set[str]().union(*tied_dags(self._evidence, dag_ids, self._since))
        return self._simulator(tuple(sorted(tied & self._evidence.fleet.dags.keys())))

    def _read_dags(self, dag_ids: tuple[str, ...]) -> Simulator:
        return Simulator(Facts(self._evidence.h.within(Window(self._since - compare.RUN_UP, dags=dag_ids))))
