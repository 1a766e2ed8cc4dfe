"""The parts that analyses share. Each is worked out once, when first needed."""

from __future__ import annotations

from functools import cached_property
from itertools import islice

import pandas as pd

from opskit.analysis.failures import Failure, failures
from opskit.analysis.fleet import Fleet
from opskit.analysis.predictions.forecaster import Forecaster
from opskit.analysis.predictions.risks import with_risks, worth_weighing
from opskit.analysis.runs import trends
from opskit.analysis.runs.pending import Pending, pending
from opskit.analysis.runs.view import RunView, run_views
from opskit.analysis.schedules.absences import Absences
from opskit.analysis.schedules.gaps import Gaps
from opskit.analysis.schedules.timetables import Schedules
from opskit.analysis.slas.judge import judge
from opskit.analysis.slas.targets import Slas, listed
from opskit.analysis.waits.chains import Chain, Chains
from opskit.analysis.waits.derive import Waits
from opskit.analysis.waits.sensors import ReadLog
from opskit.analysis.waits.wait import Wait
from opskit.history import History
from opskit.history.schema import OPEN_RUN_STATES
from opskit.support.errors import InputError
from opskit.support.groups import grouped


class Evidence:
    """A History and its SLAs: by default those that it was loaded with, and Airflow's own.

    `read_log` is asked for a sensor's log where nothing else tells which run it waits for.
    """

    def __init__(self, h: History, slas: Slas = None, read_log: ReadLog | None = None) -> None:
        if not isinstance(h, History):
            raise InputError(f"The first argument must be a History from opskit.load(), not {type(h).__name__}.")
        self.h, self.slas, self._read_log = h, listed(slas), read_log

    @cached_property
    def fleet(self) -> Fleet:
        return Fleet(self.h)

    @cached_property
    def failures(self) -> list[Failure]:
        """A later success does not make good a failure that something is still waiting behind."""
        return [f._replace(recovered_at=None) if f[:3] in self.in_the_way else f for f in failures(self.h)]

    @cached_property
    def in_the_way(self) -> set[tuple[str | None, ...]]:
        """The failures at the root of a wait, each as its DAG, run and task."""
        return {chain.failure.holder[:3] for chain in self.live_chains if chain.failure}

    @cached_property
    def schedules(self) -> Schedules:
        return Schedules(self.h, self.fleet)

    @cached_property
    def absences(self) -> Absences:
        return Absences(self.h, self.fleet, self.schedules, self.waits.assets)

    @cached_property
    def waits(self) -> Waits:
        return Waits(self.h, self.fleet, self._read_log)

    @cached_property
    def overdue_runs(self) -> list[Wait]:
        """The waits of the runs that are due and have not been created."""
        lapses = ((dag, lapse) for dag in self.fleet.dags.values() for lapse in self.schedules.lapses[dag.dag_id])
        return [self.absences.as_wait(dag, lapse) for dag, lapse in lapses if lapse.is_open and lapse.is_certain]

    @cached_property
    def chains(self) -> Chains:
        latest = (wait for dag_id in self.fleet.dags for wait in islice(self.waits.assets.waits(dag_id), 1))
        return Chains(self.h, self.waits, self.open_runs, [*self.overdue_runs, *(w for w in latest if w.is_open)])

    @cached_property
    def live_chains(self) -> list[Chain]:
        """A DAG that is switched off is meant to wait."""
        return [chain for chain in self.chains.every if chain.wait.dag_id not in self.fleet.switched_off]

    @cached_property
    def open_runs(self) -> dict[str, list[RunView]]:
        views = run_views(self.h, self.h.runs[self.h.runs.state.isin(OPEN_RUN_STATES)])
        return dict(grouped((view.run.dag_id, view) for view in views))

    @cached_property
    def pending(self) -> list[Pending]:
        """The tasks under way. A paused DAG's are meant to wait, so only those that run count."""
        running = (view for views in self.open_runs.values() for view in views if view.run.state == "running")
        tasks = (task for view in running for task in pending(self.h, view))
        return [t for t in tasks if t.dag_id not in self.fleet.switched_off or t.state == "running"]

    @cached_property
    def forecaster(self) -> Forecaster:
        return self._forecaster_for(self.judged)

    def _forecaster_for(self, judged: pd.DataFrame) -> Forecaster:
        owing = worth_weighing(self.h, judged).dropna(subset="run_id")
        keys = set(zip(owing.dag_id, owing.run_id, strict=True))
        return Forecaster(self.h, self.fleet, self.schedules, self.waits, self.chains, self.open_runs, keys)

    @cached_property
    def judged(self) -> pd.DataFrame:
        """The SLA results by the record alone, with no forecast."""
        return judge(self.h, self.slas, self.fleet, self.schedules, self.absences, self.chains)

    @cached_property
    def sla_results(self) -> pd.DataFrame:
        return with_risks(self.h, self.judged, self.forecaster)

    def sla_results_of(self, dag_id: str, run_id: str) -> pd.DataFrame:
        """One run's, in the light of the whole fleet but without the cost of judging it."""
        judged = judge(self.h, self.slas, self.fleet, self.schedules, self.absences, self.chains, dag_id)
        if (judged.status[judged.run_id == run_id] == "pending").any():
            judged = with_risks(self.h, judged, self._forecaster_for(judged))
        return judged[judged.run_id == run_id]

    @cached_property
    def gaps(self) -> Gaps:
        return Gaps(self.h, self.fleet, self.schedules, self.absences, self.failures)

    @cached_property
    def durations(self) -> pd.DataFrame:
        return trends.durations(self.h)

    @cached_property
    def slowdowns(self) -> pd.DataFrame:
        return trends.slowdowns(self.h, self.durations)
