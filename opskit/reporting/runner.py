"""Runs a report notebook under papermill, and tells its readers if that fails."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import CellTimeoutError, DeadKernelError

from opskit.config import Settings
from opskit.errors import DeliveryError, InputError, ReportError, suggestion
from opskit.notify.mail import new_message
from opskit.redaction import holds_secret, mask
from opskit.reporting.period import day_bounds
from opskit.times import format_length
from opskit.workspace import new_output

_SECRET_NAME = re.compile(r"password|passwd|secret|token|webhook|smtp|api_?key", re.IGNORECASE)


class _OwnKernelManager(AsyncKernelManager):
    """Starts this very interpreter, whatever other kernel is registered as python3."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options, kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))


@dataclass(frozen=True)
class Outcome:
    notebook: Path
    page: Path | None
    email: Path | None
    sent_to: Sequence[str]


def run_report(
    notebook: Path, parameters: Mapping[str, object], to: Sequence[str], settings: Settings, time_limit: Any
) -> Outcome:
    declared = _declared_parameters(notebook)
    _check(parameters, declared, notebook, settings)
    if to:
        settings.mail_server()
        if "to" not in declared:
            raise InputError(
                f"{notebook.name} has no `to` parameter, so it cannot be sent. Add one, or pass --no-send."
            )
    stem = new_output(settings, notebook.stem)
    executed, page, eml = (Path(f"{stem}{suffix}") for suffix in (".ipynb", ".html", ".eml"))
    supplied = {name: value for name, value in {"to": list(to), "output": str(stem)}.items() if name in declared}
    if problem := _execute(notebook, executed, {**parameters, **supplied}, time_limit):
        was_delivery = problem.startswith(DeliveryError.__name__)
        notice = "" if was_delivery or not to else _send_failure_notice(notebook, problem, executed, to, settings)
        raise ReportError(f"{problem}\nThe notebook, as far as it ran, is {executed}.{notice}")
    return Outcome(executed, page if page.exists() else None, eml if eml.exists() else None, to if eml.exists() else ())


def _declared_parameters(notebook: Path) -> list[str]:
    try:
        return list(papermill.inspect_notebook(str(notebook)))
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        raise InputError(f"{notebook} is not a Python notebook: {error}") from None


def _check(parameters: Mapping[str, object], declared: list[str], notebook: Path, settings: Settings) -> None:
    for name, value in parameters.items():
        if _SECRET_NAME.search(name) or holds_secret(str(value)):
            raise InputError(
                f"The parameter {name} looks like a secret, and papermill writes parameters into the notebook. "
                "Put it in the environment."
            )
        if name not in declared:
            hint = suggestion(name, declared) or f" It has: {', '.join(declared) or 'none'}."
            raise InputError(f"{notebook.name} has no parameter {name!r}.{hint}")
    if day := parameters.get("day"):
        day_bounds(str(day), settings.timezone)


def _execute(notebook: Path, executed: Path, parameters: Mapping[str, object], time_limit: Any) -> str | None:
    """What went wrong, if anything did."""
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    try:
        papermill.execute_notebook(
            notebook,
            executed,
            dict(parameters),
            kernel_name="python3",
            kernel_manager_class=_OwnKernelManager,
            extra_arguments=["--log-level=ERROR"],
            progress_bar=False,
            request_save_on_cell_execute=False,
            store_widget_state=False,
            execution_timeout=max(round(time_limit.total_seconds()), 1),
            shutdown_kernel="immediate",
        )
    except papermill.PapermillExecutionError as error:
        return mask(f"{error.ename}: {error.evalue}")
    except CellTimeoutError:
        return f"A cell of {notebook.name} did not finish within {format_length(time_limit)}."
    except DeadKernelError:
        return f"The kernel running {notebook.name} died, as it does when memory runs out."
    return None


def _send_failure_notice(notebook: Path, problem: str, executed: Path, to: Sequence[str], settings: Settings) -> str:
    text = (
        f"The report {notebook.stem} could not be made, so Airflow's health is unknown.\n\n"
        f"{problem}\n\nThe notebook, as far as it ran, is {executed}\n"
    )
    subject = f"Report failed: {notebook.stem}. Airflow's health is unknown"
    try:
        settings.mail_server().send(new_message(subject, text, settings.mail_sender(), to))
    except DeliveryError as error:
        return f" The recipients could not be told: {error}"
    return " The recipients were told."
