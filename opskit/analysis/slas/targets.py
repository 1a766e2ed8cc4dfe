"""From SLAs, which may name globs, to the promises about single DAGs and tasks."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Protocol, TypeAlias

import pandas as pd

from opskit.analysis.facts import Facts
from opskit.analysis.facts.fleet import Fleet, target_of
from opskit.analysis.slas.usual import Allowances
from opskit.history import History, Window
from opskit.history.deadline_alerts import Anchor, alerts_by_dag
from opskit.history.frames import read_rows
from opskit.history.schema import Task
from opskit.history.slas import Promise, Sla
from opskit.support.errors import InputError

Slas: TypeAlias = Sla | Iterable[Sla] | None
_ANCHORS = {"queued_at": "being queued", "logical_date": "its logical date"}


class FactsWithSlas(Protocol):
    """What is needed here of an Evidence, which is built on this module."""

    h: History
    slas: tuple[Sla, ...] | None

    @property
    def fleet(self) -> Fleet: ...


@dataclass(frozen=True)
class Target:
    """One promise about one DAG, or about one task of it."""

    promise: Promise
    dag_id: str
    task_id: str | None
    zone: str
    # Named outright, a DAG owes its runs even while it is paused or gone.
    is_named: bool = True
    # Airflow holds only scheduled runs to its own SLAs, and no task that was skipped.
    is_airflows_own: bool = False
    anchor: Anchor | None = None  # what a deadline alert counts from, in place of the due time
    unmatched: Sla | None = None  # the SLA, if it matches nothing
    allowances: Allowances | None = field(default=None, compare=False)  # if the promise is "usual"

    def length_at(self, due: pd.Timestamp) -> pd.Timedelta | None:
        """How long a run that is due then is allowed, unless there is too little history to say."""
        if not self.allowances:
            return self.promise.length
        allowance = self.allowances.at(due)
        return allowance.length if allowance else None


def listed(slas: Slas) -> tuple[Sla, ...] | None:
    if slas is None:
        return None
    chosen = tuple(slas) if isinstance(slas, Iterable) else (slas,)
    if not all(isinstance(sla, Sla) for sla in chosen):
        raise InputError('slas must be a list such as [opskit.Sla("etl", finish_by="06:00")].')
    return chosen


def targets_of(facts: Facts, slas: tuple[Sla, ...] | None) -> tuple[list[Target], list[Target]]:
    """What there is to judge, and the promises that match nothing. By default, the History's and Airflow's own."""
    h = facts.h
    targets = [*_airflows_own(h), *_deadline_alerts(h)] if slas is None else []
    unmatched = []
    for sla in h.slas if slas is None else slas:
        dag_ids = _dags_of(facts, sla)
        promises = sla.promises
        targets += [
            Target(promise, dag_id, sla.task, sla.timezone or h.timezone, is_named=dag_id == sla.dag)
            for dag_id in dag_ids
            for promise in promises
        ]
        # An SLA may be about DAGs that were not loaded.
        if not dag_ids and Window(dags=h.coverage.dags).wants(sla.dag):
            unmatched += [Target(promise, sla.dag, sla.task, h.timezone, unmatched=sla) for promise in promises]
    return list(dict.fromkeys(targets)), list(dict.fromkeys(unmatched))


def dags_with_an_sla(evidence: FactsWithSlas) -> set[str]:
    """The DAGs that the user's SLAs choose, by name, glob, tag or owner. One for every DAG singles out none."""
    choosy = (sla for sla in _slas_of(evidence) if sla.dag != "*" or sla.filter.tag or sla.filter.owner)
    return {dag_id for sla in choosy for dag_id in _dags_of(evidence, sla)}


def is_named_by_an_sla(evidence: FactsWithSlas, dag_id: str) -> bool:
    """Whether one names the DAG outright, and so expects its runs even while it is paused."""
    return any(sla.dag == dag_id for sla in _slas_of(evidence))


def _slas_of(evidence: FactsWithSlas) -> tuple[Sla, ...]:
    return evidence.h.slas if evidence.slas is None else evidence.slas


def _dags_of(facts: Facts | FactsWithSlas, sla: Sla) -> list[str]:
    """The DAGs that an SLA chooses, and that have its task if it names one."""
    h = facts.h
    fleet = facts.fleet
    wanted = sla.filter
    dag_ids = [sla.dag] if sla.dag in fleet.dags else [name for name in fleet.dags if fnmatchcase(name, sla.dag)]
    if wanted.tag or wanted.owner:
        dag_ids = [dag_id for dag_id in dag_ids if wanted.chooses(target_of(fleet, dag_id))]
    if sla.task:
        with_task = {d for rows in (h.tasks, h.task_instances) for d in rows.dag_id[rows.task_id == sla.task].unique()}
        dag_ids = [dag_id for dag_id in dag_ids if dag_id in with_task]
    return dag_ids


def _deadline_alerts(h: History) -> list[Target]:
    """Airflow 3's deadline alerts, which hold for a run by hand too."""
    targets = []
    for dag_id, alert in alerts_by_dag(h.dags):
        if alert.anchor:
            [promise] = Sla(dag_id, finish_within=pd.Timedelta(seconds=alert.seconds)).promises
            promise = replace(promise, label=f"{promise.label} of {_ANCHORS[alert.anchor]}")
            targets.append(Target(promise, dag_id, None, h.timezone, is_named=False, anchor=alert.anchor))
    return targets


def _airflows_own(h: History) -> list[Target]:
    return [
        Target(promise, task.dag_id, task.task_id, h.timezone, is_named=False, is_airflows_own=True)
        for task in read_rows(h.tasks[h.tasks.sla > pd.Timedelta(0)], Task)
        for promise in Sla(task.dag_id, finish_within=task.sla).promises
    ]
