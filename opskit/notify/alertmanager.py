"""Prometheus Alertmanager, which knows an alert by its labels. Its peers share no alerts, so each is told."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from opskit.notify.message import Message
from opskit.notify.pagerduty import dedup_key
from opskit.notify.webhook import call_pager
from opskit.support.errors import DeliveryError, RefusedError
from opskit.support.text import shorten

# Far longer than between any two checks: opskit falling silent is no recovery.
FIRES_FOR = dt.timedelta(days=7)
_PATH = "/api/v2/alerts"
_NAME = "AirflowIncident"
# An end that is still ahead by the server's clock would be ignored.
_CLOCKS_DIFFER_BY = dt.timedelta(minutes=10)
_LONGEST_TEXT = 4000
# A password may hold a comma, so only one that comes before an address separates.
_BETWEEN_URLS = re.compile(r"[\s,]+(?=https?://)", re.IGNORECASE)


class Alertmanager:
    """`urls` has the address of each peer, with commas or spaces between. A message is delivered once any has it."""

    def __init__(self, urls: str, ca_bundle: str | None = None) -> None:
        self._urls = [url.rstrip("/").removesuffix(_PATH) + _PATH for url in _BETWEEN_URLS.split(urls.strip(", "))]
        self._ca_bundle = ca_bundle
        self._failures: dict[str, DeliveryError] = {}

    def __call__(self, message: Message) -> None:
        self.tell([message, *ended_by(message)] if message.is_open else [message])

    def tell(self, messages: Iterable[Message], fires_for: dt.timedelta = FIRES_FOR) -> None:
        """A peer that was out of reach is not tried again, since waiting for it would hold back every message."""
        alerts = [_alert(message, fires_for) for message in messages]
        for number, url in enumerate(self._urls, 1):
            if url in self._failures and not isinstance(self._failures[url], RefusedError):
                continue
            name = f"Alertmanager {number} of {len(self._urls)}" if len(self._urls) > 1 else "Alertmanager"
            try:
                call_pager(name, url, alerts, self._ca_bundle)
                self._failures.pop(url, None)
            except DeliveryError as error:
                self._failures[url] = error
        if all(url in self._failures for url in self._urls):
            self.raise_if_a_peer_failed()

    def raise_if_a_peer_failed(self) -> None:
        if errors := list(self._failures.values()):
            is_refused = any(isinstance(error, RefusedError) for error in errors)
            raise (RefusedError if is_refused else DeliveryError)(" ".join(map(str, errors)))


def ended_by(message: Message) -> list[Message]:
    """The alerts that a message resolves. Severity is a label, so a change of it ends one alert and starts another."""
    if not message.is_open:
        return [message]
    if message.severity_before:
        return [replace(message, severity=message.severity_before, is_open=False)]
    return []


def labels_of(message: Message) -> dict[str, str]:
    """Each incident has an `alertname` of its own.

    Stock settings put all alerts of one name in one notification, and let a critical one inhibit the warnings.
    """
    labels = {
        "alertname": _NAME,
        "key": message.key,
        "source": message.source,
        # An alert keeps its labels, and so the name that its Airflow had when it was opened.
        "airflow": str(message.key).partition(":")[0].rpartition("/")[0],
        "severity": message.severity,
        "dag_id": message.dag_id,
        "owner": message.owner,
    }
    if not message.has_shared_alertname:
        labels["alertname"] = f"{_NAME} {dedup_key(message.source, str(message.key), 0)}"
        labels["job"] = "opskit"
    return {name: text for name, text in labels.items() if text}


def _alert(message: Message, fires_for: dt.timedelta) -> dict[str, Any]:
    now = dt.datetime.now(dt.UTC)
    start = now if message.is_open else now - _CLOCKS_DIFFER_BY
    end = now + fires_for if message.is_open else start
    notes = {
        "summary": message.title,
        "description": message.as_text(),
        "category": message.category,
        "act_by": message.act_by,
    }
    alert = {
        "labels": labels_of(message),
        "annotations": {name: shorten(text, _LONGEST_TEXT) for name, text in notes.items() if text},
        "startsAt": start.isoformat(),
        "endsAt": end.isoformat(),
    }
    if message.url:
        alert["generatorURL"] = message.url
    return alert
