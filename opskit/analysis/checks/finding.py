"""One thing worth a person's attention."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Finding:
    """It began at `since`, if that is known, and is over if it has an `until`.

    `subject` tells apart findings of one kind about the same DAG and task.
    """

    kind: str
    severity: str
    summary: str
    dag_id: str | None = None
    run_id: str | None = None
    task_id: str | None = None
    since: pd.Timestamp | None = None
    until: pd.Timestamp | None = None
    subject: str = ""
