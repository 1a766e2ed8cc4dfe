"""History: what an Airflow did, as typed DataFrames."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from html import escape
from pathlib import Path
from typing import Any, TypeVar, cast

import pandas as pd

from opskit.diagnosis import Log
from opskit.history import incident_file
from opskit.history.actions import confirmed
from opskit.history.coverage import Coverage, Source
from opskit.history.earlier import EarlierRuns
from opskit.history.frames import conform, in_key_order, isin, read_rows, rows_of, share_categories, stack
from opskit.history.gap_rules import GapRule
from opskit.history.logs import Logs, TryKey
from opskit.history.rewind import rewind
from opskit.history.schema import ATTEMPT_KEY, ENDED_TRY_STATES, RUN_KEY, RUN_TABLES, SORT_ORDER, TABLES, Tables
from opskit.history.silences import Silences
from opskit.history.slas import Sla
from opskit.history.times import Moment, format_moment, parse_moment
from opskit.history.window import Window
from opskit.support.errors import InputError, suggestion
from opskit.support.text import count

Answer = TypeVar("Answer")
_CARRIED_BACK = "Where no earlier one is on record, a later graph, schedule or pause state is assumed to have held."
_NOT_REWOUND = "Import errors, component health and pool load are not known for a past moment."
_NO_POOL_LOAD = "Pool load is not known for a past moment."
_HALF_A_YEAR = pd.Timedelta(days=180).total_seconds()


@dataclass(frozen=True, eq=False, repr=False)
class History:
    """An Airflow as it stood at `as_of`, as `opskit.load` returns it.

    Its tables are DataFrames, such as `dags`, `tasks`, `edges`, `runs`, `task_instances` and `attempts`. `coverage`
    says what was read and what could not be. `timezone` is the zone in which times are shown and typed, and `slas` are
    those in force when it was loaded.
    """

    source: Source
    as_of: pd.Timestamp
    coverage: Coverage
    timezone: str = "UTC"
    dags: pd.DataFrame = field(default_factory=pd.DataFrame)
    tasks: pd.DataFrame = field(default_factory=pd.DataFrame)
    edges: pd.DataFrame = field(default_factory=pd.DataFrame)
    runs: pd.DataFrame = field(default_factory=pd.DataFrame)
    task_instances: pd.DataFrame = field(default_factory=pd.DataFrame)
    attempts: pd.DataFrame = field(default_factory=pd.DataFrame)
    pools: pd.DataFrame = field(default_factory=pd.DataFrame)
    import_errors: pd.DataFrame = field(default_factory=pd.DataFrame)
    health: pd.DataFrame = field(default_factory=pd.DataFrame)
    past_dags: pd.DataFrame = field(default_factory=pd.DataFrame)
    past_tasks: pd.DataFrame = field(default_factory=pd.DataFrame)
    past_edges: pd.DataFrame = field(default_factory=pd.DataFrame)
    dag_versions: pd.DataFrame = field(default_factory=pd.DataFrame)
    actions: pd.DataFrame = field(default_factory=pd.DataFrame)
    logs: Logs = field(default_factory=Logs)
    slas: tuple[Sla, ...] = ()
    gap_rules: tuple[GapRule, ...] = ()
    silences: Silences = field(default_factory=Silences)
    earlier: EarlierRuns | None = None  # only a store gives these
    loader: Callable[..., History] | None = None
    bookmark: incident_file.Bookmark | None = None
    # In a what-if: by DAG and run, when each run that it delayed or lost was really due, in microseconds.
    really_due: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    past_pools: pd.DataFrame = field(default_factory=pd.DataFrame)
    past_import_errors: pd.DataFrame = field(default_factory=pd.DataFrame)
    past_health: pd.DataFrame = field(default_factory=pd.DataFrame)
    scheduler_failures: pd.DataFrame = field(default_factory=pd.DataFrame)
    asset_events: pd.DataFrame = field(default_factory=pd.DataFrame)
    code_changes: pd.DataFrame = field(default_factory=pd.DataFrame)

    def __post_init__(self) -> None:
        tables = {name: conform(getattr(self, name), columns) for name, columns in TABLES.items()}
        share_categories(tables.values())
        for name, table in tables.items():
            object.__setattr__(self, name, in_key_order(table, SORT_ORDER[name]))
        if len(self.actions):
            object.__setattr__(self, "actions", self.actions.assign(is_confirmed=confirmed(self.tables)))

    @property
    def tables(self) -> Tables:
        return {name: getattr(self, name) for name in TABLES}

    def relabelled(self, **fields: Any) -> History:
        """A copy with another source, coverage, timezone or logs, which shares its tables."""
        twin = copy.copy(self)
        vars(twin).update(fields)
        return twin

    def remembered(self, question: object, answer: Answer) -> Answer:
        """The last answer instead, if it was to the same question and no table has been edited in place since."""
        asked, known, tables = vars(self).get("_memory") or (None, None, {})
        if tables and asked == question and all(getattr(self, name).equals(rows) for name, rows in tables.items()):
            return cast(Answer, known)
        # pandas copies on write, so these keep the present values at no cost.
        vars(self)["_memory"] = question, answer, {name: rows.copy(deep=False) for name, rows in self.tables.items()}
        return answer

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_memory": None}

    def with_earlier_runs(self) -> History:
        """This History with the runs from before its window that open trouble reaches back to, if a store gave any."""
        earlier = self.earlier
        if not earlier or not (is_whole := earlier.is_whole).any():
            return self
        whole = earlier.tables | {"runs": earlier.runs[is_whole]}
        tables = {name: stack([getattr(self, name), rows]) for name, rows in whole.items()}
        return replace(self, earlier=EarlierRuns.of(earlier.since, {"runs": earlier.runs[~is_whole]}), **tables)

    def has_every_run_since(self, dag_id: str) -> pd.Timestamp:
        """The start of the window, or of the DAG's earlier runs if it has any."""
        since = self.coverage.since
        return min(self.earlier.since.get(dag_id, since), since) if self.earlier else since

    def reload(self, **changes: Any) -> History:
        """The same `load` again, with any of its arguments changed."""
        return self.loader(**changes) if self.loader else self

    def code(self, dag_id: str) -> str:
        """The DAG's source code as it is now, with what looks like a credential masked."""
        if not self.logs.remote:
            raise InputError("This source has no DAG code. It comes from Airflow's API: see `airflow_url`.")
        return self.logs.remote.code(self.dag(dag_id).dag_id)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes one portable file, with the SLAs and the logs fetched so far, that `opskit.load` opens offline."""
        file = Path(path).expanduser()
        if file.suffix != incident_file.SUFFIX:
            file = file.with_name(file.name + incident_file.SUFFIX)
        fetched = pd.DataFrame(list(self.logs.kept), columns=ATTEMPT_KEY)
        tries = self.with_earlier_runs().attempts
        ended = tries[isin(tries, fetched, ATTEMPT_KEY) & tries.state.isin(ENDED_TRY_STATES)]
        logs = {key: self.logs.kept[key] for key in read_rows(ended, TryKey)}
        return incident_file.write(file, self, logs)

    def log(self, dag_id: str, run_id: str, task_id: str, map_index: int = -1, try_number: int | None = None) -> Log:
        """The end of one try's log (by default the last try's), fetched when first asked for."""
        tries = rows_of(self.attempts, dag_id, run_id=run_id, task_id=task_id, map_index=map_index)
        tries = tries if try_number is None else tries[tries.try_number == try_number]
        if tries.empty:
            return Log(problem="the task did not run")
        has_ended = tries.state.iloc[-1] in ENDED_TRY_STATES
        if not has_ended and self.coverage.is_rewound:
            return Log(problem="the try had not ended at this moment")
        key = TryKey(dag_id, run_id, task_id, int(map_index), int(tries.try_number.iloc[-1]))
        return self.logs.get(key, has_ended=has_ended, ended_at=tries.ended_at.iloc[-1])

    def at(self, moment: Moment) -> History:
        """The History as it stood then, with nothing from later."""
        then = parse_moment(moment, self.timezone, self.as_of)
        if then == self.as_of:
            return self
        if not self.coverage.since <= then < self.as_of:
            raise InputError(
                f"{self.format(then)} is outside this History, which covers "
                f"{self.coverage.span(self.timezone)}. Load a window that holds it."
            )
        first_due = self.runs[isin(self.runs, self.task_instances, RUN_KEY)].groupby("dag_id").due_at.min()
        unborn = tuple(sorted({*self.coverage.not_yet_on_record, *first_due.index[first_due > then]}))
        coverage = replace(self.coverage, until=then, not_yet_on_record=unborn, is_rewound=True)
        coverage = coverage.noting(_CARRIED_BACK, _NOT_REWOUND if coverage.is_platform_unchecked else _NO_POOL_LOAD)
        tables = rewind(self.tables, coverage)
        return replace(self, as_of=then, coverage=coverage, **tables)

    def within(self, window: Window) -> History:
        """The part of this History that `window` asks for."""
        since = max(window.since, self.coverage.since)
        whole = self
        if window.until is not None and window.until < self.as_of:
            earliest = min(self.coverage.since, window.until)
            whole = self.relabelled(coverage=replace(self.coverage, since=earliest)).at(window.until)
        tables = whole.tables
        earlier = whole.earlier
        if window.dags:
            chosen = window.choose_dags(whole.dags.dag_id)
            earlier = earlier and earlier.of_dags(set(chosen))
            tables |= {name: rows[rows.dag_id.isin(chosen)] for name, rows in tables.items() if "dag_id" in rows}
        runs = window.choose_runs(tables["runs"])
        if len(runs) < len(tables["runs"]):
            is_kept = {name: isin(tables[name], runs, RUN_KEY) for name in RUN_TABLES}
            earlier = earlier and earlier.plus({name: tables[name][~is_kept[name]] for name in RUN_TABLES})
            tables |= {name: tables[name][is_kept[name]] for name in RUN_TABLES}
        coverage = replace(
            whole.coverage,
            since=min(since, whole.as_of),
            dags=window.dags or whole.coverage.dags,
            blind_spots=tuple(s for s in whole.coverage.blind_spots if not s.dag_id or window.wants(s.dag_id)),
        )
        if all(len(rows) == len(getattr(whole, name)) for name, rows in tables.items()):
            return whole.relabelled(coverage=coverage)
        return replace(whole, coverage=coverage, earlier=earlier, **tables)

    def only(self, dag_id: str) -> History:
        """This History for one DAG."""
        return self.within(Window(dags=(self.dag(dag_id).dag_id,)))

    def dag(self, dag_id: str) -> pd.Series:
        found = self.dags[self.dags.dag_id == str(dag_id)]
        if found.empty:
            raise InputError(f"There is no DAG {dag_id!r} here.{suggestion(str(dag_id), self.dags.dag_id)}")
        return found.iloc[0]

    def run(self, dag_id: str, run_id: str | None = None) -> pd.Series | None:
        """The run so named, or else the DAG's latest; None if the DAG has no run here."""
        runs = rows_of(self.runs, self.dag(dag_id).dag_id)
        if run_id is None:
            return None if runs.empty else runs.iloc[-1]
        found = runs[runs.run_id == str(run_id)]
        if found.empty:
            raise InputError(f"{dag_id} has no run {run_id!r} here.{suggestion(str(run_id), runs.run_id)}")
        return found.iloc[0]

    def format(self, moment: pd.Timestamp, *, seconds: bool = False, year: bool = False) -> str:
        is_far = pd.notna(moment) and abs(moment.timestamp() - self.as_of.timestamp()) > _HALF_A_YEAR
        return format_moment(moment, self.timezone, seconds=seconds, year=year or is_far)

    def briefly(self, moment: pd.Timestamp, beside: pd.Timestamp | None = None) -> str:
        """The time alone, if its day is today, or that of the time which it is written `beside`."""
        local, other = (one.tz_convert(self.timezone) for one in (moment, beside or self.as_of))
        is_same_day = (local.date(), local.utcoffset()) == (other.date(), other.utcoffset())
        return f"{local:%H:%M}" if is_same_day else self.format(moment)

    @property
    def size(self) -> str:
        tables = {"DAG": self.dags, "run": self.runs, "task instance": self.task_instances}
        return ", ".join(count(len(table), noun) for noun, table in tables.items())

    def __repr__(self) -> str:
        title = f"History of {self.source} as of {self.format(self.as_of)}"
        span = f"Covers {self.coverage.span(self.timezone)}"
        return "\n".join([title, self.size, span, *map(str, self.coverage.blind_spots)])

    def _repr_html_(self) -> str:
        title, *lines = map(escape, repr(self).splitlines())
        return f'<div class="tex2jax_ignore mathjax_ignore"><b>{title}</b><br>{"<br>".join(lines)}</div>'


def require_history(h: object) -> None:
    if not isinstance(h, History):
        raise InputError(f"The first argument must be a History from opskit.load(), not {type(h).__name__}.")
