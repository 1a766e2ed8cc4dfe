"""opskit check"""

from __future__ import annotations

import os
import signal
import sys
import time
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from threading import Lock
from typing import NoReturn

import pandas as pd

from opskit.alerts.check import Checked, Sent, routing_for
from opskit.alerts.last_settings import settings_for_check
from opskit.alerts.mistakes import unknown_kinds
from opskit.alerts.replay import replay
from opskit.alerts.trial import try_channel
from opskit.alerts.watcher import Watcher
from opskit.cli import EXIT_ERROR
from opskit.cli.output import say, say_each
from opskit.config import Settings, read_settings
from opskit.config.reading import find_file
from opskit.history.times import format_moment, now, parse_length
from opskit.loading.airflows import airflows
from opskit.loading.load import BASELINE_DAYS, load_for_watching
from opskit.loading.silences import source_name
from opskit.metrics.collector import Metrics
from opskit.metrics.server import serving
from opskit.notify.mail import parse_addresses
from opskit.support.errors import DeliveryError, InputError
from opskit.support.problems import describe
from opskit.support.text import count, facts, first_few, of_airflow
from opskit.wording.incidents import verdict_text

_MOST_PROBLEMS = 20
_SECONDS_TO_FINISH = 20  # Kubernetes kills after 30
_STAMP = "%Y-%m-%dT%H:%M:%SZ"
_PRINTING = Lock()


def run(arguments: Namespace) -> int:
    to = parse_addresses(arguments.to)
    if arguments.metrics is not None and not arguments.every:
        raise InputError("--metrics needs --every, since only a check that keeps running can be scraped.")
    if arguments.test:
        return _test(arguments, airflows(read_settings(), arguments.airflow), to)
    if arguments.replay:
        return _replay(arguments, airflows(read_settings(), arguments.airflow), to)
    every = _airflows_to_check(arguments, to)
    if not arguments.every:
        return _once(arguments, every, to)
    with nullcontext() if arguments.metrics is None else serving(arguments.metrics) as metrics:
        return _keep_checking(arguments, every, to, metrics)


def _airflows_to_check(arguments: Namespace, to: tuple[str, ...]) -> list[Settings]:
    """Raises if these settings could never alert."""
    every = airflows(settings_for_check(to, keeps_copy=not arguments.dry_run), arguments.airflow)
    routing_for(max(every, key=lambda one: len(one.route)), to, sends=not arguments.dry_run)
    return every


def _once(arguments: Namespace, every: list[Settings], to: tuple[str, ...]) -> int:
    checks: list[Checked] = []
    problems = Watcher(to, checks.append, dry_run=arguments.dry_run).poll(every, None)
    with suppress(OSError, UnicodeError):  # the output may go to the disk that is full, or take only ASCII
        _show((one for checked in checks for one in checked.sent), arguments, every[0])
    problems += [problem for checked in checks for problem in _problems_of(checked, every[0])]
    if problems:
        raise DeliveryError(_in_a_line(problems))
    return 0


def _keep_checking(arguments: Namespace, every: list[Settings], to: tuple[str, ...], metrics: Metrics | None) -> int:
    """No error stops it. On SIGTERM, the checks that are under way get a little time to deliver."""
    pause = parse_length(arguments.every).total_seconds()

    def on_checked(checked: Checked) -> None:
        if metrics:
            with _complaining("Its metrics are left out."):
                metrics.record(checked)
        _log(checked, arguments, every[0])

    watcher = Watcher(to, on_checked, dry_run=arguments.dry_run)
    before = signal.signal(signal.SIGTERM, _terminate)
    try:
        while True:
            began = time.monotonic()
            if metrics:
                metrics.watch(every, pause)
            with _complaining():
                if problems := watcher.poll(every, pause):
                    raise DeliveryError(_in_a_line(problems))
            time.sleep(max(pause - (time.monotonic() - began), 0))
            # They are read for every poll, so that a new mute, route or Airflow needs no restart.
            with _complaining("The settings from before stay in force."):
                if every[0].file and not find_file():
                    raise InputError(f"{every[0].file} is gone.")
                every = _airflows_to_check(arguments, to)
    except _Terminated:
        has_finished = watcher.wait(_SECONDS_TO_FINISH)
        with suppress(OSError):
            say(f"{now():{_STAMP}} stopped", file=sys.stderr)
        if not has_finished:  # what is not yet sent is in the outbox, or is found again by the next check
            os._exit(0)
        return 0
    finally:
        signal.signal(signal.SIGTERM, before)


class _Terminated(BaseException):
    pass


def _terminate(*_: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise _Terminated


def _log(checked: Checked, arguments: Namespace, settings: Settings) -> None:
    """One line for the check on standard error, after what it sent."""
    verdict = "Airflow cannot be read"
    if situation := checked.situation:
        verdict = verdict_text(situation.verdict, situation.history)
    problems = _problems_of(checked, replace(settings, name=None))
    sent = f"{count(len(checked.sent), 'message')} {'due' if arguments.dry_run else 'sent'}"
    line = facts(verdict, sent, problems and _in_a_line(problems))
    with _PRINTING:
        with _complaining(), suppress(OSError, UnicodeError):
            if checked.sent or arguments.json:
                _show(checked.sent, arguments, settings)
        with suppress(OSError):
            say(f"{checked.at:{_STAMP}} {of_airflow(line, settings.name and checked.airflow)}", file=sys.stderr)


def _problems_of(checked: Checked, settings: Settings) -> list[str]:
    """A mistake in the settings is no one Airflow's."""
    name = settings.name and checked.airflow
    return [problem if problem in settings.mistakes else of_airflow(problem, name) for problem in checked.problems]


def _in_a_line(problems: list[str]) -> str:
    listed = first_few(list(dict.fromkeys(problems)), _MOST_PROBLEMS)
    return " ".join(" ".join([*listed, "The next check tries again."]).split())


@contextmanager
def _complaining(remark: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:
        with suppress(OSError):
            say(f"opskit: {describe(error)} {remark}".rstrip(), file=sys.stderr)


def _replay(arguments: Namespace, every: list[Settings], to: tuple[str, ...]) -> int:
    if mistake := next((mistake for settings in every for mistake in unknown_kinds(settings)), None):
        raise InputError(mistake)
    length = parse_length(arguments.replay)

    def replayed(settings: Settings) -> Iterable[Sent]:
        h = load_for_watching(days=BASELINE_DAYS + length / pd.Timedelta(days=1), settings=settings)
        return replay(h, max(h.as_of - length, h.coverage.since), routing_for(settings, to, sends=False), settings)

    _show((one for settings in every for one in replayed(settings)), arguments, every[0])
    return 0


def _test(arguments: Namespace, every: list[Settings], to: tuple[str, ...]) -> int:
    if arguments.dry_run:
        raise InputError("--test really sends, so it does not go with --dry-run.")
    settings = replace(every[0], route=tuple(route for one in every for route in one.route))
    routing = routing_for(settings, to, sends=True)

    def tried(name: str) -> dict[str, str]:
        took_it, detail = try_channel(name, routing, source_name(settings), _until_it_rang)
        return {"channel": name, "status": "ok" if took_it else "failed", "detail": detail}

    results = say_each(map(tried, routing.names), "{status:<8}{channel}: {detail}".format_map, as_json=arguments.json)
    return EXIT_ERROR if any(result["status"] == "failed" for result in results) else 0


def _until_it_rang() -> None:
    """A page that is resolved at once may never ring."""
    if sys.stdin.isatty():
        say("A test page is open. Press Enter to resolve it.", file=sys.stderr)
        sys.stdin.readline()


def _show(sent: Iterable[Sent], arguments: Namespace, settings: Settings) -> None:
    def line(one: Sent) -> str:
        return f"{format_moment(one.at, settings.timezone)}  {one.channel}  {one.message.headline}"

    total = len(say_each(sent, line, as_json=arguments.json))
    if (arguments.replay or arguments.dry_run) and not arguments.json:
        say(f"{count(total, 'message')} would have been sent.")
