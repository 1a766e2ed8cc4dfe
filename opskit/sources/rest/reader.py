"""Reads a whole History over the REST API."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import pandas as pd

from opskit.errors import NotFoundError, SourceError
from opskit.history import BlindSpot, Coverage, History, Source, Window
from opskit.history.coverage import NO_POKES
from opskit.history.schema import OPEN_RUN_STATES
from opskit.history.window import LATEST_RUNS
from opskit.sources.normalise import run_tables
from opskit.sources.progress import Jobs
from opskit.sources.rest import lists, rows
from opskit.sources.rest.api import Api, Json, path_of
from opskit.sources.rest.paging import IncompleteError, page_of
from opskit.times import now

Job = Callable[[], list[Json]]

_NOTES = (
    "The REST API gives no task sla=, task groups or DAG time zones; zones are inferred from run times.",
    NO_POKES,
)
_NO_EARLIER_TRIES = "Before Airflow 2.10 the REST API gives only the last try of each task."
# Up to this many DAGs, asking for each one's runs is quicker than sifting everyone's.
_FEW_DAGS = 10


class RestReader:
    def __init__(self, api: Api, jobs: Jobs) -> None:
        self._api, self._jobs = api, jobs
        self._blind_spots: list[BlindSpot] = []

    def read(self, window: Window) -> History:
        """At least the runs of `window`, as they stand now."""
        api, as_of = self._api, now()
        dags = self._read_dags(window)
        runs = self._read_runs(window, dags)
        graphs = self._read_graphs([d for d in dags if rows.is_active(dags[d]) or d in runs], dags)
        instances = self._read_instances(runs, graphs)
        keeps_tries = api.release >= (2, 10)
        dag_rows = [rows.dag_row(dag, graphs.get(dag_id, [])) for dag_id, dag in dags.items()]
        tasks = [(dag_id, task) for dag_id, graph in graphs.items() for task in graph]
        tables = {
            "dags": dag_rows,
            "tasks": [rows.task_row(*task) for task in tasks],
            "edges": [edge for task in tasks for edge in rows.edge_rows(*task)],
            **self._read_platform(),
            **run_tables(
                [rows.run_row(run) for of_dag in runs.values() for run in of_dag],
                instances,
                self._read_earlier_tries(instances) if keeps_tries else [],
                dag_rows,
                counts_tries_at_start=not keeps_tries,
            ),
        }
        coverage = Coverage(
            since=window.since,
            until=as_of,
            dags=window.dags,
            notes=_NOTES if keeps_tries else (*_NOTES, _NO_EARLIER_TRIES),
            blind_spots=tuple(sorted(set(self._blind_spots), key=str)),
        )
        return History(Source(api.url, api.version, api.url), as_of, coverage, "UTC", **tables)

    def _or_blind_spot(self, table: str, dag_id: str | None, job: Job, *, vital: bool = False) -> Job:
        """`job`, with a failure recorded in place of being raised. Of a `vital` one, only a partial result."""

        def guarded() -> list[Json]:
            try:
                return job()
            except SourceError as error:
                if vital and not isinstance(error, IncompleteError):
                    raise
                self._blind_spots.append(BlindSpot(table, str(error), dag_id))
                return error.rows if isinstance(error, IncompleteError) else []

        return guarded

    def _read_dags(self, window: Window) -> dict[str, Json]:
        filters = self._api.dialect.with_inactive_dags if self._api.release >= (2, 2) else {}
        job = partial(lists.get_all, self._api, "/dags", "dags", "dag_id", **filters)
        [listed] = self._jobs.run("DAGs", [self._or_blind_spot("dags", None, job, vital=True)])
        dags = {dag["dag_id"]: dag for dag in listed}
        return {dag_id: dags[dag_id] for dag_id in window.choose_dags(dags)}

    def _read_runs(self, window: Window, dags: dict[str, Json]) -> dict[str, list[Json]]:
        """Each DAG's runs in date order."""
        date = self._api.dialect.run_date
        since, until = window.since.isoformat(), window.until and window.until.isoformat()
        inside = {f"{date}_gte": since} | ({f"{date}_lte": until} if until else {})
        still_open = {f"{date}_lte": since, "state": list(OPEN_RUN_STATES)}
        ended_inside = {f"{date}_lte": since, "end_date_gte": since}
        scopes = list(dags) if window.dags and len(dags) <= _FEW_DAGS else ["~"]
        found: dict[str, dict[str, Json]] = defaultdict(dict)

        def read(label: str, jobs: list[Job]) -> None:
            for listed in self._jobs.run(label, jobs):
                for run in listed:
                    if run["dag_id"] in dags:
                        found[run["dag_id"]][run["dag_run_id"]] = run

        # Open runs are listed before and after ended ones, so that one changing sides is in a list.
        for round_ in ([inside, still_open], [ended_inside], [still_open]):
            jobs = [partial(lists.list_runs, self._api, scope, **filters) for scope in scopes for filters in round_]
            read("runs", [self._or_blind_spot("runs", None, job, vital=True) for job in jobs])
        if window.latest_runs:
            quiet = [d for d in dags if rows.is_active(dags[d]) and _regular(found.get(d, {})) < LATEST_RUNS]
            read(
                "latest runs",
                [self._or_blind_spot("runs", d, partial(self._last_runs, d, since)) for d in quiet],
            )
        return {d: sorted(runs.values(), key=lambda run: pd.Timestamp(run[date])) for d, runs in found.items()}

    def _last_runs(self, dag_id: str, before: str) -> list[Json]:
        date = self._api.dialect.run_date
        query = {"order_by": f"-{date}", f"{date}_lte": before, "limit": lists.PAGE_ROWS // 4}
        runs, _ = page_of(self._api.get(path_of("dags", dag_id, "dagRuns"), **query), "dag_runs")
        return [run for run in runs if run.get("run_type") != "backfill"][:LATEST_RUNS]

    def _read_graphs(self, dag_ids: list[str], dags: dict[str, Json]) -> dict[str, list[Json]]:
        def graph(dag_id: str) -> list[Json]:
            try:
                return page_of(self._api.get(path_of("dags", dag_id, "tasks")), "tasks")[0]
            except NotFoundError:
                if rows.is_active(dags[dag_id]):
                    raise
                return []  # Airflow drops the graph of a DAG whose file is gone

        jobs = [self._or_blind_spot("tasks", dag_id, partial(graph, dag_id)) for dag_id in dag_ids]
        return dict(zip(dag_ids, self._jobs.run("graphs", jobs), strict=True))

    def _read_instances(self, runs: dict[str, list[Json]], graphs: dict[str, list[Json]]) -> list[Json]:
        jobs = [
            self._or_blind_spot("task_instances", dag_id, partial(lists.list_instances, self._api, part))
            for dag_id, of_dag in runs.items()
            for part in lists.slices(of_dag, len(graphs[dag_id]))
        ]
        return [row for part in self._jobs.run("task instances", jobs) for row in part]

    def _read_earlier_tries(self, instances: list[Json]) -> list[Json]:
        jobs = [
            self._or_blind_spot("attempts", row["dag_id"], partial(lists.list_tries, self._api, row))
            for row in instances
            if _has_earlier_tries(row)
        ]
        return [row for tries in self._jobs.run("earlier tries", jobs) for row in tries]

    def _read_platform(self) -> dict[str, list[Json]]:
        api = self._api
        sources: dict[str, Job] = {
            "pools": partial(lists.get_all, api, "/pools", "pools", "name"),
            "import_errors": partial(lists.get_all, api, "/importErrors", "import_errors", "import_error_id"),
            "health": lambda: rows.health_rows(api.get(api.dialect.health_path)),
        }
        jobs = [self._or_blind_spot(table, None, job) for table, job in sources.items()]
        pools, import_errors, health = self._jobs.run("pools and health", jobs)
        return {
            "pools": [rows.pool_row(pool) for pool in pools],
            "import_errors": [rows.import_error_row(error) for error in import_errors],
            "health": health,
        }


def _regular(runs: dict[str, Json]) -> int:
    return sum(run.get("run_type") != "backfill" for run in runs.values())


def _has_earlier_tries(row: Json) -> bool:
    was_cleared = row["state"] in (None, "upstream_failed", "skipped", "removed") and row["try_number"]
    return bool(was_cleared or (row["try_number"] or 0) > 1)
