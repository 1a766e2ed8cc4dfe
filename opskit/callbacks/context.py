"""From what Airflow hands a callback to a Message. Airflow itself is imported only when one fires."""

from __future__ import annotations

import datetime as dt
import json
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any

from opskit.notify.message import Message
from opskit.support.airflow.pages import link
from opskit.support.airflow.releases import release_of
from opskit.support.masking import mask
from opskit.support.text import format_seconds

Context = Mapping[str, Any]
VARIABLE = "opskit_secrets"  # Airflow hides a Variable whose name says "secret"


def _version() -> str:
    return str(getattr(sys.modules.get("airflow"), "__version__", ""))


def _airflow(on_3: str, on_2: str) -> Any:
    return import_module(on_3 if _version() >= "3" else on_2)


def current_context() -> Context:
    with suppress(Exception):
        return _airflow("airflow.sdk", "airflow.operators.python").get_current_context()  # type: ignore[no-any-return]
    return {}


def variable() -> dict[str, str]:
    """The settings in the Airflow Variable, under the names that they have in the environment."""
    if not _version():
        return {}
    text = _airflow("airflow.sdk", "airflow.models").Variable.get(VARIABLE, "{}")
    saved = json.loads(text) if isinstance(text, str) else text
    names = {key: "OPSKIT_" + key.upper().removeprefix("OPSKIT_") for key in saved}
    return {names[key]: ",".join(value) if isinstance(value, list) else str(value) for key, value in saved.items()}


def _link(*ids: str | None, map_index: int = -1) -> str | None:
    with suppress(Exception):
        section = "api" if _version() >= "3" else "webserver"
        base = import_module("airflow.configuration").conf.get(section, "base_url", fallback="")
        return link(base.rstrip("/") if base.startswith("http") else None, _version(), *ids, map_index=map_index)
    return None


def _duration(subject: Any) -> str:
    start, end = (getattr(subject, name, None) for name in ("start_date", "end_date"))
    return (
        format_seconds(((end if end and end >= start else dt.datetime.now(dt.UTC)) - start).total_seconds())
        if start
        else ""
    )


def message(state: str, tone: str, context: Context, *, is_timed: bool = True) -> Message:
    if "reason" in context:
        return _run_message(state, tone, context)
    if (instance := context.get("ti")) is None:
        return Message(state, tone, "a task")
    index, error = getattr(instance, "map_index", -1), context.get("exception")
    task = instance.task_id + (f" [{index}]" if index not in (None, -1) else "")
    # Before 2.10, `try_number` reads one higher as soon as the try has ended.
    number = instance._try_number if release_of(_version()) < (2, 10) else instance.try_number
    fields = {
        "DAG": instance.dag_id,
        "Task": task,
        "Run": instance.run_id,
        "Try": f"{number} of {max((instance.max_tries or 0) + 1, number)}",
        "Duration": _duration(instance) if is_timed else "",
        "Owner": getattr(context.get("task"), "owner", ""),
    }
    exception = f"{type(error).__name__}: {error}" if isinstance(error, BaseException) else str(error or "")
    url = _link(instance.dag_id, instance.run_id, instance.task_id, map_index=-1 if index is None else index)
    return Message(state, tone, f"{instance.dag_id}.{task}", fields=fields, exception=mask(exception), url=url)


def _run_message(state: str, tone: str, context: Context) -> Message:
    """The context of a DAG's callback also holds some task, which says nothing about the run."""
    dag, run = context["dag"], context.get("dag_run")
    run_id = context.get("run_id") or getattr(run, "run_id", None)
    fields = {"DAG": dag.dag_id, "Run": run_id, "Duration": _duration(run), "Owner": dag.owner}
    try:
        failed = _failed_tasks(dag, run, run_id)
        text = (
            "The run shows success, but these tasks failed:"
            if failed and tone == "good"
            else "Failed tasks:" * bool(failed)
        )
    except NotImplementedError:
        failed, text = [], f"Airflow {_version()} does not tell a DAG's callback which tasks failed."
    except Exception as error:
        failed, text = [], f"Airflow would not list the run's failed tasks ({type(error).__name__})."
    if "timed_out" in str(context["reason"]):
        text = f"The run timed out. {text}"
    tone = "warning" if failed and tone == "good" else tone
    return Message(state, tone, dag.dag_id, text, fields, items=tuple(sorted(failed)), url=_link(dag.dag_id, run_id))


def _failed_tasks(dag: Any, run: Any, run_id: str | None) -> list[str]:
    if hasattr(run, "get_task_instances"):
        return list({instance.task_id for instance in run.get_task_instances(state=["failed"])})
    if release_of(_version()) < (3, 1, 1):  # the DAG processor would never answer
        raise NotImplementedError
    runner = import_module("airflow.sdk.execution_time.task_runner").RuntimeTaskInstance
    states = runner.get_task_states(dag_id=dag.dag_id, run_ids=[run_id])[run_id]
    return [task for task, state in states.items() if state == "failed"]


def sla_message(state: str, tone: str, context: Context) -> Message:
    dag = context["dag"]
    items = [f"{miss.task_id}, for {miss.execution_date.isoformat()}" for miss in context["slas"]]
    fields = {
        "DAG": dag.dag_id,
        "Owner": dag.owner,
        "Blocked by": ", ".join(ti.task_id for ti in context["blocking_tis"]),
    }
    return Message(state, tone, dag.dag_id, fields=fields, items=tuple(items), url=_link(dag.dag_id))
