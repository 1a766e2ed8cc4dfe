"""Which channels an alert goes to."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from opskit.alerts.alert import Alert
from opskit.analysis.incidents.alert_scope import aliases
from opskit.config import Settings
from opskit.history.silences import OPT_IN_KINDS, AlertTarget
from opskit.notify.channels import VARIABLES, is_pager, kind_of, url_channel
from opskit.notify.email_channel import Email
from opskit.notify.message import Channel
from opskit.support.errors import InputError
from opskit.support.problems import describe
from opskit.support.tls import verifying_context


class Destination(NamedTuple):
    """`is_last_resort` if the settings gave a critical alert no working channel, so that it goes to all of them."""

    channels: list[str]
    is_last_resort: bool = False


class Routing:
    """A channel is named by an email address, or by the variable that holds its URL."""

    def __init__(self, settings: Settings, to: Sequence[str] = ()) -> None:
        self._settings = settings
        self._is_overruled = bool(to)
        self.routes = () if to else settings.route
        self.default = list(to) or [*settings.recipients, *filter(_is_set, VARIABLES.values())]
        self.names = _distinct([*self.default, *(name for route in self.routes for name in route.channels)])
        self.wants_events = any(kind in OPT_IN_KINDS for route in self.routes for kind in route.filter.kind)
        self.unusable: dict[str, str] = {}  # the reason, by channel
        self.problems: list[str] = []  # that leave the channels usable
        self._opened: dict[str, Channel] = {}

    def open(self, name: str) -> Channel:
        settings = self._settings
        if name not in self._opened:
            if kind_of(name):
                self._opened[name] = url_channel(name, os.environ, settings.ca_bundle, pages=True)
            else:
                self._opened[name] = Email(settings.mail_server(), settings.mail_sender(), [name])
        return self._opened[name]

    def open_all(self) -> None:
        """Finds the channels that are `unusable`. Their alerts wait for them, and also go elsewhere."""
        try:
            if self._settings.ca_bundle:
                verifying_context(self._settings.ca_bundle)
        except InputError as error:
            self.problems.append(f"{error}. Channels trust only the usual authorities meanwhile.")
            self._settings = replace(self._settings, ca_bundle=None)
        for name in self.names:
            try:
                self.open(name)
            except Exception as error:
                self.unusable[name] = describe(error)

    def destination_of(self, alert: Alert) -> Destination:
        """A route adds its team. The default channels are left out only if every DAG at the cause has a route."""
        channels = self._routed(alert, alert.targets, alert.kinds)
        causes = alert.at_cause or [AlertTarget()]
        is_routed = all(self._any_works(self._routed(alert, [target], aliases(alert.kind))) for target in causes)
        if is_routed or alert.kind in OPT_IN_KINDS:
            return Destination(channels)
        channels = _distinct([*channels, *_able_to_take(alert, self.default)])
        if alert.severity != "critical" or self._any_works(self.default):
            return Destination(channels)
        # With no default, trouble with Airflow as a whole is everyone's, whatever DAGs they asked for.
        if not alert.at_cause:
            return Destination(self.names)
        if self._any_works(channels):
            return Destination(channels)
        return Destination(self.names, is_last_resort=True)

    def is_own_pager(self, channel: str) -> bool:
        """Whether these settings answer for the pager's open pages, even if no route names it any more."""
        return is_pager(channel) and not self._is_overruled and _is_set(channel)

    def _routed(self, alert: Alert, targets: Sequence[AlertTarget], kinds: set[str]) -> list[str]:
        """The channels of the routes that fit any of `targets`."""
        fitting = (
            route
            for route in self.routes
            if any(route.filter.allows(target, kinds, alert.severity) for target in targets or [AlertTarget()])
        )
        return _able_to_take(alert, (name for route in fitting for name in route.channels))

    def _any_works(self, channels: Iterable[str]) -> bool:
        return any(name not in self.unusable for name in channels)


def _able_to_take(alert: Alert, channels: Iterable[str]) -> list[str]:
    """What is already over wakes nobody."""
    return _distinct(name for name in channels if not (alert.event_id and is_pager(name)))


def _is_set(variable: str) -> bool:
    return bool(os.environ.get(variable, "").strip())


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
