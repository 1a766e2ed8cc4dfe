"""The tables of a History: their columns, types and keys."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

NAME = "category"
TEXT = pd.StringDtype(na_value=np.nan)
TIME = pd.DatetimeTZDtype("us", "UTC")
LENGTH = np.dtype("timedelta64[us]")
COUNT = pd.Int32Dtype()
INDEX = np.dtype("int32")
FLAG = np.dtype("bool")
NAMES = pd.ArrowDtype(pa.list_(pa.string()))

Columns = Mapping[str, Any]
Tables: TypeAlias = dict[str, pd.DataFrame]
Rows: TypeAlias = pd.DataFrame | Iterable[Mapping[str, Any]]

RUN_KEY = ["dag_id", "run_id"]
TASK_KEY = ["dag_id", "task_id"]
INSTANCE_KEY = [*RUN_KEY, "task_id", "map_index"]
ATTEMPT_KEY = [*INSTANCE_KEY, "try_number"]

OPEN_RUN_STATES = ("queued", "running")
FAILED_STATES = ("failed", "upstream_failed")
FINAL_STATES = ("success", "skipped", "removed", *FAILED_STATES)
ENDED_TRY_STATES = ("success", "failed", "skipped")
# The scheduler marks these successful without running them.
INSTANT_OPERATORS = ("EmptyOperator", "DummyOperator")

_TRY: Columns = {
    "dag_id": NAME,
    "run_id": NAME,
    "task_id": NAME,
    "map_index": INDEX,
    "state": NAME,
    "try_number": INDEX,
    "queued_at": TIME,
    "started_at": TIME,
    "ended_at": TIME,
    "duration": LENGTH,
    "pool": NAME,
    "pool_slots": COUNT,
    "queue": NAME,
    "hostname": NAME,
    "operator": NAME,
    "max_tries": COUNT,
}

TABLES: dict[str, Columns] = {
    "dags": {
        "dag_id": NAME,
        "owner": NAME,
        "tags": NAMES,
        "description": TEXT,
        "file": NAME,
        "schedule_kind": NAME,
        "schedule": NAME,
        "interval": LENGTH,
        "timezone": NAME,
        "starts_at": TIME,
        "ends_at": TIME,
        "next_due_at": TIME,
        "is_paused": FLAG,
        "is_active": FLAG,
        "last_parsed_at": TIME,
        "max_active_runs": COUNT,
        "max_active_tasks": COUNT,
        "first_seen_at": TIME,
    },
    "tasks": {
        "dag_id": NAME,
        "task_id": NAME,
        "operator": NAME,
        "owner": NAME,
        "task_group": NAME,
        "trigger_rule": NAME,
        "retries": COUNT,
        "pool": NAME,
        "is_mapped": FLAG,
        "execution_timeout": LENGTH,
        "sla": LENGTH,
    },
    "edges": {
        "dag_id": NAME,
        "task_id": NAME,
        "upstream_dag_id": NAME,
        "upstream_task_id": NAME,
        "kind": NAME,
    },
    "runs": {
        "dag_id": NAME,
        "run_id": NAME,
        "run_type": NAME,
        "state": NAME,
        "due_at": TIME,
        "queued_at": TIME,
        "started_at": TIME,
        "ended_at": TIME,
        "duration": LENGTH,
        "logical_date": TIME,
        "dag_version": COUNT,
        "is_deleted": FLAG,
    },
    "task_instances": {**_TRY, "is_deleted": FLAG},
    "attempts": _TRY,
    "pools": {"pool": NAME, "slots": COUNT, "running": COUNT, "queued": COUNT, "scheduled": COUNT},
    "import_errors": {"file": TEXT, "first_seen_at": TIME, "seen_at": TIME, "error": TEXT, "traceback": TEXT},
    "health": {"component": NAME, "status": NAME, "last_heartbeat_at": TIME},
}

RUN_TABLES = ("runs", "task_instances", "attempts")
PLATFORM_TABLES = ("pools", "import_errors", "health")
# Each of these has a past_ twin: a DAG's rows as they were until `replaced_at`.
DEFINITION_TABLES = ("dags", "tasks", "edges")
TABLES |= {f"past_{name}": {**TABLES[name], "replaced_at": TIME} for name in DEFINITION_TABLES}

SORT_ORDER = {
    "dags": ["dag_id"],
    "tasks": TASK_KEY,
    "edges": list(TABLES["edges"]),
    "runs": ["dag_id", "due_at", "run_id"],
    "task_instances": INSTANCE_KEY,
    "attempts": ATTEMPT_KEY,
    "pools": ["pool"],
    "import_errors": ["file"],
    "health": ["component"],
}
SORT_ORDER |= {f"past_{name}": ["replaced_at", *SORT_ORDER[name]] for name in DEFINITION_TABLES}
