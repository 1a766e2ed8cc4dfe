"""Tasks that triggered a run of another DAG, waited for it, and failed because it did."""

from __future__ import annotations

import pandas as pd

from opskit.analysis.evidence import Evidence
from opskit.analysis.failures import Failure
from opskit.analysis.incidents.episodes import Episode
from opskit.history.frames import read_rows, rows_of
from opskit.history.instants import CLOCK_SKEW, length_of
from opskit.history.schema import Attempt, Run

# A task that was deferred may show only the time since it resumed.
_RESUMES_WITHIN = pd.Timedelta(minutes=2)


def caller_of(evidence: Evidence, failure: Failure) -> Attempt | None:
    """The failed try that was waiting for the run of `failure`."""
    h = evidence.h
    if not (links := [link for link in evidence.fleet.links.get(failure.dag_id, ()) if link.kind == "trigger"]):
        return None
    [run] = read_rows(rows_of(h.runs, failure.dag_id, run_id=failure.run_id), Run)
    over = failure.failed_at if failure.is_cleared else run.ended_at  # a clear moves the run's end
    if not over or failure.is_hidden or run.run_type not in ("manual", "operator_triggered"):
        return None
    found = []
    for link in links:
        tries = rows_of(h.attempts, link.upstream_dag_id, task_id=link.upstream_task_id, state="failed")
        for one in read_rows(tries[tries.ended_at >= failure.failed_at].dropna(subset="started_at"), Attempt):
            assert one.started_at and one.ended_at
            if one.started_at - _RESUMES_WITHIN <= over <= one.ended_at + length_of(CLOCK_SKEW):
                found.append((one.ended_at, one))
    return min(found, key=lambda pair: pair[0])[1] if found else None


def callers_among(evidence: Evidence, casualties: list[Episode], failing: list[Episode]) -> dict[Failure, Attempt]:
    """Each failure's caller, if that has yet to pass. Its re-run triggers a new run, so clearing both works twice."""
    lost, found = {failure[:3] for episode in casualties for failure in episode.failures}, {}
    for failure in (failure for episode in failing for failure in episode.failures if lost):
        if (caller := caller_of(evidence, failure)) and caller[:3] in lost:
            same = {"run_id": caller.run_id, "task_id": caller.task_id, "map_index": caller.map_index}
            if rows_of(evidence.h.task_instances, caller.dag_id, **same, state="success").empty:
                found[failure] = caller
    return found
