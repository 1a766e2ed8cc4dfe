"""Everything worth a person's attention. Notebooks, reports and commands all show this."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import pandas as pd

from opskit.analysis.checks import failed, late, platform
from opskit.analysis.checks.finding import Finding
from opskit.analysis.links import link
from opskit.analysis.sla import Slas, judge
from opskit.history import History
from opskit.history.frames import conform, records
from opskit.history.schema import TEXT, TIME
from opskit.times import Moment, parse_moment

SEVERITIES = ("critical", "warning", "info")
STATUSES = ("new", "ongoing", "recovered")
# Most urgent first.
KINDS = ("unhealthy", "blind_spot", "sla_miss", "failed", "hidden_failure", "import_error")
COLUMNS = {
    "kind": TEXT,
    "severity": TEXT,
    "status": TEXT,
    "dag_id": TEXT,
    "run_id": TEXT,
    "task_id": TEXT,
    "owner": TEXT,
    "since": TIME,
    "until": TIME,
    "summary": TEXT,
    "url": TEXT,
    "key": TEXT,
}
ONE_DAY = pd.Timedelta(days=1)


def findings(h: History, slas: Slas = None, *, since: Moment | None = None) -> pd.DataFrame:
    """What is wrong as of `h.as_of`, most urgent first, then what has recovered.

    With `since`, only recoveries after it are listed, and what began after it is `new`.
    Without, every recovery in the History is listed, and what began in its last day is `new`.
    """
    return findings_from(h, judge(h, slas), None if since is None else parse_moment(since, h.timezone))


def findings_from(h: History, judged: pd.DataFrame, since: pd.Timestamp | None) -> pd.DataFrame:
    start = h.coverage.since if since is None else since
    found = [*failed.check(h, start), *late.check(h, start, judged), *platform.check(h, start)]
    return _table(h, found, h.as_of - ONE_DAY if since is None else since)


def _table(h: History, found: Iterable[Finding], new_since: pd.Timestamp) -> pd.DataFrame:
    owners: dict[tuple[str | None, str | None], str | None] = {(dag.dag_id, None): dag.owner for dag in records(h.dags)}
    owners |= {(task.dag_id, task.task_id): task.owner for task in records(h.tasks[["dag_id", "task_id", "owner"]])}
    rows: list[dict[str, Any]] = []
    for finding in found:
        dag_id, task_id = finding.dag_id, finding.task_id
        is_new = finding.since is not None and finding.since >= new_since
        rows.append(
            asdict(finding)
            | {
                "severity": "info" if finding.until else finding.severity,
                "status": "recovered" if finding.until else "new" if is_new else "ongoing",
                "owner": owners.get((dag_id, task_id)) or owners.get((dag_id, None)),
                "url": link(h.source, dag_id if (dag_id, None) in owners else None, finding.run_id, task_id),
                "key": ":".join([finding.kind, dag_id or "", task_id or "", finding.subject]),
            }
        )
    rows.sort(
        key=lambda row: (
            SEVERITIES.index(row["severity"]),
            STATUSES.index(row["status"]),
            KINDS.index(row["kind"]),
            -(row["since"] or h.as_of).value,
            row["key"],
        )
    )
    return conform(rows, COLUMNS)
