"""The channels that settings name. Their addresses are secrets, so each is known by its variable."""

from __future__ import annotations

import re
from collections.abc import Mapping

from opskit.notify.alertmanager import Alertmanager
from opskit.notify.message import Channel
from opskit.notify.pagerduty import DEFAULT_URL, PagerDuty
from opskit.notify.slack import Slack
from opskit.notify.webhook import Webhook
from opskit.support.errors import InputError

_PAGERS = {"pagerduty": "OPSKIT_PAGERDUTY_KEY", "alertmanager": "OPSKIT_ALERTMANAGER_URL"}
VARIABLES = {"slack": "OPSKIT_SLACK_WEBHOOK", "webhook": "OPSKIT_WEBHOOK", "apprise": "OPSKIT_APPRISE_URL", **_PAGERS}
_PAGERDUTY_URL = "OPSKIT_PAGERDUTY_URL"


def kind_of(variable: str) -> str | None:
    """A team's own channel is the usual variable with a suffix, such as OPSKIT_SLACK_WEBHOOK_FINANCE."""
    return next((kind for kind, name in VARIABLES.items() if variable == name or variable.startswith(f"{name}_")), None)


def is_pager(channel: str) -> bool:
    """What it is told of stays open there until it is told otherwise."""
    return kind_of(channel) in _PAGERS


def is_machine(channel: str) -> bool:
    """It follows each incident by its key, so it gets no digest, and is told however an incident ends."""
    return is_pager(channel) or kind_of(channel) == "webhook"


def takes_reminders(channel: str) -> bool:
    """PagerDuty escalates by itself. A reminder adds nothing to an open page, and reopens one resolved by hand."""
    return kind_of(channel) != "pagerduty"


def url_channel(
    variable: str, environment: Mapping[str, str], ca_bundle: str | None, *, pages: bool = False
) -> Channel:
    """Only a caller that will also resolve its `pages` may open a pager."""
    kind = kind_of(variable)
    if is_pager(variable) and not pages:
        raise InputError(f"{variable} is a pager's, and nothing here would resolve the page. Use `opskit check`.")
    if not (value := environment.get(variable, "").strip()):
        raise InputError(f"{variable} is not set. Put the channel's {'key' if kind == 'pagerduty' else 'URL'} in it.")
    if kind == "apprise":
        from opskit.notify.apprise_channel import Apprise  # few need it, and DAG files are parsed often

        return Apprise(value)
    if kind == "pagerduty":
        names = (variable.replace(_PAGERS[kind], _PAGERDUTY_URL), _PAGERDUTY_URL)
        url = next(filter(None, (environment.get(name, "").strip() for name in names)), DEFAULT_URL)
        if re.search(r"""[\s"']|://""", value):
            raise InputError(f"{variable} must hold the integration's key alone, with no quotes.")
        return PagerDuty(value, _web_address(url, _PAGERDUTY_URL), ca_bundle)
    url = _web_address(value, variable)
    if kind == "alertmanager":
        return Alertmanager(url, ca_bundle)
    return Slack(url, ca_bundle) if kind == "slack" else Webhook(url, ca_bundle)


def _web_address(value: str, variable: str) -> str:
    """A channel that can never work must be known for one before its alerts are routed."""
    if not value.lower().startswith(("https://", "http://")):
        raise InputError(f"{variable} must be an https:// URL, with no quotes.")
    return value
