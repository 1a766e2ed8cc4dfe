"""One account of what happened: the only code that derives outcomes, phases and reasons from Airflow's rows."""

from __future__ import annotations

from functools import cached_property
from itertools import islice

import pandas as pd

from opskit.analysis.facts.absences import Absences
from opskit.analysis.facts.assets import Assets
from opskit.analysis.facts.blockers import Chain, Chains
from opskit.analysis.facts.due_times import DueTimes
from opskit.analysis.facts.failures import Failure, failures
from opskit.analysis.facts.fleet import Fleet
from opskit.analysis.facts.gaps import Gaps
from opskit.analysis.facts.graph import TaskGraph
from opskit.analysis.facts.phases import Wait
from opskit.analysis.facts.reasons.claims import Reasons
from opskit.analysis.facts.reasons.limits import Occupancy
from opskit.analysis.facts.runs import final_failed_tries, run_table, runs_with_keys
from opskit.analysis.facts.sensors import ReadLog, Sensors
from opskit.analysis.facts.skips import Skip, skips_in
from opskit.analysis.facts.spans import Spans, Timeline
from opskit.analysis.facts.views import RunView
from opskit.history import History, require_history
from opskit.history.keys import RunKey, TaskRunKey
from opskit.support.groups import grouped


class Facts:
    """What happened in a History: one `graph`, and the tables `runs`, `due_times` and `spans`.

    Each part is worked out once, when first needed. `read_log` is asked for a sensor's log where nothing else tells
    which run it waits for.
    """

    def __init__(self, h: History, read_log: ReadLog | None = None) -> None:
        require_history(h)
        self.h = h
        self._read_log = read_log

    @cached_property
    def fleet(self) -> Fleet:
        return Fleet(self.h)

    @cached_property
    def graph(self) -> TaskGraph:
        return TaskGraph(self.h)

    @cached_property
    def runs(self) -> pd.DataFrame:
        return run_table(self.h, self.final_failed_tries)

    @cached_property
    def final_failed_tries(self) -> pd.DataFrame:
        return final_failed_tries(self.h)

    @cached_property
    def due_times(self) -> DueTimes:
        return DueTimes(self.h, self.fleet, self.runs)

    @cached_property
    def spans(self) -> Spans:
        return Spans(self.h, self.graph, self._reasons, self.limits)

    @cached_property
    def limits(self) -> Occupancy:
        return Occupancy(self.h, self.runs)

    @cached_property
    def sensors(self) -> Sensors:
        return Sensors(self.h, self.graph, self._read_log)

    @cached_property
    def assets(self) -> Assets:
        return Assets(self.h, self.fleet, self.graph)

    @cached_property
    def _reasons(self) -> Reasons:
        return Reasons(self.h, self.runs, self.due_times, self.limits, self.sensors)

    @cached_property
    def absences(self) -> Absences:
        return Absences(self.h, self.fleet, self.runs, self.assets, self._reasons)

    @cached_property
    def failures(self) -> list[Failure]:
        """Every failure. A later success does not make good one that something is still waiting behind."""
        return [
            failure._replace(recovered_at=None) if TaskRunKey.of(failure) in self.blocking_failures else failure
            for failure in failures(self.h, self.runs, self.graph, self.final_failed_tries)
        ]

    @cached_property
    def failures_by_run(self) -> dict[RunKey, list[Failure]]:
        return dict(grouped((RunKey.of(failure), failure) for failure in self.failures))

    @cached_property
    def blocking_failures(self) -> set[TaskRunKey]:
        """The failures at the root of a wait that lasts."""
        return {TaskRunKey.of(chain.failure.holder) for chain in self.live_chains if chain.failure}

    @cached_property
    def gaps(self) -> Gaps:
        return Gaps(self.h, self.fleet, self.graph, self.runs, self.due_times, self.absences, self.failures)

    @cached_property
    def overdue_runs(self) -> list[Wait]:
        """The waits of the runs that are due and have not been created."""
        return [
            self.absences.as_wait(dag, missed)
            for dag in self.fleet.dags.values()
            for missed in self.due_times.missed_due_times[dag.dag_id]
            if missed.is_open and missed.is_certain
        ]

    @cached_property
    def present(self) -> Timeline:
        """The timeline of the runs that are open."""
        return self.spans.of(self.runs[self.runs.is_open])

    @cached_property
    def open_runs(self) -> dict[str, list[RunView]]:
        """The open runs of each DAG that has any."""
        return dict(grouped((view.run.dag_id, view) for view in self.present.views))

    @cached_property
    def chains(self) -> Chains:
        """Each wait that lasts, followed to its root."""
        latest = (wait for dag_id in self.fleet.dags for wait in islice(self.assets.waits(dag_id), 1))
        without_a_run = [*self.overdue_runs, *(wait for wait in latest if wait.is_open)]
        return Chains(self.h, self.runs, self.spans, self.sensors, self.present, without_a_run)

    @cached_property
    def live_chains(self) -> list[Chain]:
        """The chains of the DAGs that are switched on. The others are meant to wait."""
        return [chain for chain in self.chains.every if chain.wait.dag_id not in self.fleet.paused_or_removed]

    def every_span(self) -> pd.DataFrame:
        """The spans of every run, and those of the waits for an asset or for a run that Airflow has not created."""
        for_assets = (wait for dag_id in self.fleet.dags for wait in self.assets.waits(dag_id))
        spans = self.spans.of(self.runs).spans
        if not (before_a_run := [*self.overdue_runs, *for_assets]):
            return spans
        rows = pd.DataFrame(before_a_run, columns=Wait._fields).assign(try_number=0, slots=0)
        rows["phase"] = ["untriggered" if wait.reason == "asset" else "due" for wait in before_a_run]
        return pd.concat([rows.astype(spans.dtypes[list(rows)]), spans[list(rows)]], ignore_index=True)

    def skip_of(self, dag_id: str, run_id: str, task_id: str) -> Skip | None:
        """Why a task was skipped, or None if it was not."""
        skips = skips_in(self.h, self.graph, runs_with_keys(self.runs, [(dag_id, run_id)]))
        return skips.get(TaskRunKey(dag_id, run_id, task_id))

    def timeline_of(self, *keys: RunKey | tuple[str, str]) -> Timeline:
        """The timeline of the runs with these DAG and run ids, in the order of the run table."""
        return self.spans.of(runs_with_keys(self.runs, keys))
