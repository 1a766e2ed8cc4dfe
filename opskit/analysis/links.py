"""Addresses of Airflow's own pages."""

from __future__ import annotations

from urllib.parse import quote, urlencode

from opskit.history import Source


def link(
    source: Source, dag_id: str | None = None, run_id: str | None = None, task_id: str | None = None
) -> str | None:
    """The most specific page for these ids, or None if the source has no web address."""
    if not source.url or not dag_id:
        return source.url
    page = f"{source.url}/dags/{quote(dag_id, safe='')}"
    if (source.version or "3") < "3":
        query = {name: value for name, value in {"dag_run_id": run_id, "task_id": task_id}.items() if value}
        return f"{page}/grid?{urlencode(query)}" if query else f"{page}/grid"
    parts = {"runs": run_id, "tasks": task_id}
    return page + "".join(f"/{name}/{quote(value, safe='')}" for name, value in parts.items() if value)
