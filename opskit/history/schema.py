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
Rows: TypeAlias = pd.DataFrame | Iterable[Mapping[str, Any]]

RUN_KEY = ["dag_id", "run_id"]
TASK_KEY = ["dag_id", "task_id"]
INSTANCE_KEY = [*RUN_KEY, "task_id", "map_index"]
ATTEMPT_KEY = [*INSTANCE_KEY, "try_number"]

OPEN_RUN_STATES = ("queued", "running")
FAILED_STATES = ("failed", "upstream_failed")
FINAL_STATES = ("success", "skipped", "removed", *FAILED_STATES)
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
    },
    "task_instances": _TRY,
    "attempts": _TRY,
    "pools": {"pool": NAME, "slots": COUNT, "running": COUNT, "queued": COUNT, "scheduled": COUNT},
    "import_errors": {"file": TEXT, "seen_at": TIME, "error": TEXT, "traceback": TEXT},
    "health": {"component": NAME, "status": NAME, "last_heartbeat_at": TIME},
}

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

_DEFAULTS = {
    "map_index": -1,
    "try_number": 0,
    "state": "none",
    "is_active": True,
    "schedule_kind": "other",
}


def conform(rows: Rows, columns: Columns) -> pd.DataFrame:
    """Exactly these columns with these types. A column that `rows` lacks is missing throughout."""
    frame = rows.reset_index(drop=True) if isinstance(rows, pd.DataFrame) else pd.DataFrame(list(rows))
    blank = pd.Series(pd.Categorical.from_codes(np.full(len(frame), -1, "int8"), pd.Index([], dtype=TEXT)))
    typed = {}
    for name, dtype in columns.items():
        column = frame.get(name, blank)
        default = _DEFAULTS.get(name, False if dtype is FLAG else None)
        if default is not None and column.hasnans:
            column = fill(column, column.isna(), default)
        typed[name] = _cast(column, dtype)
    return pd.DataFrame(typed, copy=False)


def _cast(column: pd.Series, dtype: Any) -> pd.Series:
    if dtype is NAME:
        if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.categories.dtype == TEXT:
            return column
        return column.astype(TEXT).astype(NAME)
    if column.dtype == dtype:
        return column
    if column.isna().all():
        return pd.Series(index=column.index, dtype=dtype)
    if dtype is TIME:
        column = pd.to_datetime(column, utc=True, format="ISO8601")
    if dtype is NAMES:
        return pd.Series(pa.array(column, NAMES.pyarrow_dtype, from_pandas=True), dtype=NAMES)
    return column.astype(dtype)


def fill(column: pd.Series, where: pd.Series, value: Any) -> pd.Series:
    """`column` with `value` in the rows `where`, even if that is a new category."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        if not isinstance(value, str):
            column = column.astype(object)
        elif value not in column.cat.categories:
            column = column.cat.add_categories([value])
    return column.mask(where, value)


def share_categories(frames: Iterable[pd.DataFrame]) -> None:
    """Gives like columns the same sorted categories, in place, so that they join and compare."""
    alike: dict[str, list[tuple[pd.DataFrame, str]]] = {}
    for frame in frames:
        for name in frame.select_dtypes("category"):
            alike.setdefault(name.removeprefix("upstream_"), []).append((frame, name))
    for places in alike.values():
        used = [_used_categories(frame[name]) for frame, name in places]
        categories = used[0].append(used[1:]).unique().sort_values()
        for frame, name in places:
            frame[name] = frame[name].cat.set_categories(categories)


def _used_categories(column: pd.Series) -> pd.Index:
    used = np.zeros(len(column.cat.categories) + 1, bool)
    used[column.array.codes] = True  # a missing value has code -1, the spare last place
    return column.cat.categories[used[:-1]]


def stack(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Concatenates frames of one table, keeping their categoricals."""
    copies = [frame.copy(deep=False) for frame in frames]
    share_categories(copies)
    return pd.concat(copies, ignore_index=True)


def lookup(rows: pd.DataFrame, table: pd.DataFrame, key: list[str], column: str) -> pd.Series:
    """For each of `rows`, `column` from the row of `table` with the same key."""
    found = rows[key].merge(table[[*key, column]], on=key, how="left")[column]
    return found.set_axis(rows.index)


def records(frame: pd.DataFrame) -> list[Any]:
    """The rows as named tuples in which every missing value is None."""
    return list(frame.astype(object).where(frame.notna(), None).itertuples(index=False))


def among(rows: pd.DataFrame, table: pd.DataFrame, key: list[str]) -> pd.Series:
    """Whether each of `rows` has its key in `table`."""
    keys = table[key].drop_duplicates().assign(_found=1)
    return lookup(rows, keys, key, "_found").notna()
