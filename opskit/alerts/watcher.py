"""Checks of all the Airflows, each in a thread of its own, and the heartbeat that says that they work."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import partial

from opskit.alerts.check import Checked, check
from opskit.alerts.lost_source import lost_plain_source
from opskit.alerts.mistakes import unmatched_routes
from opskit.alerts.state_store import AlertStateStore
from opskit.config import Settings
from opskit.config.keys import DEFAULT_NAME
from opskit.history.times import now
from opskit.loading.airflows import rules_that_fit_no_airflow, with_default_store
from opskit.notify.webhook import call
from opskit.support.problems import contained, describe
from opskit.support.threads import in_background


class Watcher:
    """`on_checked` hears of each check as it ends, in that check's thread."""

    def __init__(self, to: Sequence[str], on_checked: Callable[[Checked], object], *, dry_run: bool) -> None:
        self._to = to
        self._on_checked = on_checked
        self._dry_run = dry_run
        self._state_stores: dict[str, AlertStateStore] = defaultdict(AlertStateStore)  # by store
        self._checks: dict[str, Future[None]] = {}
        self._latest: dict[str, Checked] = {}  # since the last time that every Airflow had been checked

    def poll(self, airflows: Sequence[Settings], seconds: float | None) -> list[str]:
        """Starts a check of each Airflow that is not still being checked, and waits so long for them.

        Returns what went wrong that is no one Airflow's.
        """
        names = [one.name or DEFAULT_NAME for one in airflows]
        for name, settings in zip(names, airflows, strict=True):
            if name not in self._checks or self._checks[name].done():
                self._checks[name] = in_background(partial(self._check, name, settings))
        self.wait(seconds)
        for name in [name for name, future in self._checks.items() if future.done()]:
            self._checks.pop(name).result()  # raises what `on_checked` did
        if not all(name in self._latest for name in names):
            return []
        return self._after_all(airflows, [self._latest.pop(name) for name in names])

    def wait(self, seconds: float | None) -> bool:
        """Returns whether every check has ended."""
        return not wait(self._checks.values(), seconds).not_done

    def _check(self, name: str, settings: Settings) -> None:
        try:
            state_store = self._state_stores[str(with_default_store(settings).store)]
            checked = check(settings, self._to, dry_run=self._dry_run, state_store=state_store)
        except Exception as error:
            checked = Checked(name, now(), None, [], [describe(error)])
        self._latest[name] = checked
        self._on_checked(checked)

    def _after_all(self, airflows: Sequence[Settings], checks: Sequence[Checked]) -> list[str]:
        settings = airflows[0]
        histories = [checked.situation.history for checked in checks if checked.situation]
        problems = rules_that_fit_no_airflow(airflows, histories)
        if settings.others and len(histories) > len(settings.others) and not self._to:
            problems += unmatched_routes([route for one in airflows for route in one.route], *histories)
        if self._dry_run:
            return problems
        if lost := lost_plain_source(settings):
            return [*problems, lost]
        if settings.check_heartbeat_url and all(checked.has_watched for checked in checks):
            with contained(problems, "OPSKIT_CHECK_HEARTBEAT_URL"):
                call("The heartbeat URL", settings.check_heartbeat_url, ca_bundle=settings.ca_bundle)
        return problems
