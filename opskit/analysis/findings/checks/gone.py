"""DAGs that have disappeared from Airflow, one by one or many together."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

import pandas as pd

from opskit.analysis.evidence import Evidence
from opskit.analysis.findings.finding import Finding, Kind, Period
from opskit.history.frames import rows_of
from opskit.history.schema import Dag
from opskit.support.groups import bursts

DAG_GONE = Kind(
    "dag_gone",
    urgency=90,
    depth=30,
    explains_downstream=("stuck", "missing_run", "sla_miss", "at_risk"),
    explains_own=("sla_miss", "at_risk"),
    is_grave=True,
)
KINDS = (DAG_GONE,)
# Airflow parses every file within a few minutes, so DAGs that went at one stroke were last parsed this close.
_ONE_STROKE = pd.Timedelta(minutes=5)
_LEAST_TOGETHER = 3


class GoneTogether(NamedTuple):
    """So many `dags` of the `whole` fleet went at once. `place` is the file or folder that held them and no others."""

    dags: int
    whole: int
    since: pd.Timestamp | None
    place: str | None


@dataclass(frozen=True, kw_only=True, eq=False)
class DagGone(Finding):
    kind: Kind = DAG_GONE
    broken_file: str | None
    shared_cause: GoneTogether | None = None


def check(evidence: Evidence, period: Period) -> Iterator[DagGone]:
    broken_files = evidence.fleet.broken_files
    gone = [dag for dag in evidence.fleet.dags.values() if not dag.is_active and _is_missed(evidence, dag)]
    unexplained = [dag for dag in gone if dag.last_parsed_at and dag.dag_id not in broken_files]
    together: dict[str, GoneTogether] = {}
    for burst in bursts(unexplained, lambda dag: dag.last_parsed_at, _ONE_STROKE):
        for group in _without_strays(evidence, burst):
            if len(group) >= _LEAST_TOGETHER or (len(group) > 1 and len({dag.file for dag in group}) == 1):
                together |= dict.fromkeys((dag.dag_id for dag in group), _what_they_share(evidence, group))
    for dag in gone:
        yield DagGone(
            severity="warning" if dag.schedule_kind == "none" else "critical",
            dag_id=dag.dag_id,
            since=dag.last_parsed_at,
            broken_file=broken_files.get(dag.dag_id),
            shared_cause=together.get(dag.dag_id),
        )


def _is_missed(evidence: Evidence, dag: Dag) -> bool:
    """Whether it was in use when it went, or is only gone because its file is broken."""
    runs = rows_of(evidence.h.runs, dag.dag_id)
    was_in_use = len(runs) and (dag.last_parsed_at or runs.due_at.max()) >= evidence.h.coverage.since
    return not dag.is_paused and bool(was_in_use or dag.dag_id in evidence.fleet.broken_files)


def _without_strays(evidence: Evidence, burst: list[Dag]) -> list[list[Dag]]:
    """Where a whole folder or file went with all but one or two of the DAGs, the time is no reason to join those."""
    places = {str(place) for dag in burst if dag.file for place in (dag.file, *PurePosixPath(dag.file).parents)}
    groups = ([dag for dag in burst if f"{dag.file}/".startswith(f"{place}/")] for place in sorted(places))
    large = (group for group in groups if len(group) >= _LEAST_TOGETHER > len(burst) - len(group))
    whole = max((group for group in large if _what_they_share(evidence, group).place), key=len, default=burst)
    return [whole, [dag for dag in burst if dag not in whole]]


def _what_they_share(evidence: Evidence, gone: list[Dag]) -> GoneTogether:
    left = [dag for dag in evidence.fleet.dags.values() if dag.is_active]
    files = [(dag.file or "").lstrip("/") for dag in gone]
    place = posixpath.commonpath(files) if all(files) else ""
    has_survivors = any(f"{(dag.file or '').lstrip('/')}/".startswith(f"{place}/") for dag in left)
    name = posixpath.basename(place) if place and not has_survivors else None
    return GoneTogether(len(gone), len(gone) + len(left), gone[0].last_parsed_at, name)
