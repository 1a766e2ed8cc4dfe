"""Requests to addresses that are themselves secrets, and the generic JSON webhook."""

from __future__ import annotations

import json
import logging
import re
import ssl
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from typing import Any

import httpx

from opskit.notify.message import COLOURS, Message
from opskit.support.errors import DeliveryError, RefusedError
from opskit.support.masking import quotable
from opskit.support.retries import PassingError, retried
from opskit.support.tls import verifying_context

TRIES = 3
TIMEOUT_SECONDS = 10
FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 30
_CODE_OF_SUCCESS = re.compile(r"(?i)none|0+|20\d|ok|success|accepted")

is_hushed: ContextVar[bool] = ContextVar("is_hushed", default=False)
for _name in ("httpx", "apprise", "urllib3.connectionpool"):
    logging.getLogger(_name).addFilter(lambda record: not is_hushed.get())


@contextmanager
def hushed() -> Iterator[None]:
    """HTTP libraries log each URL, and on a worker that would go into the task's log."""
    token = is_hushed.set(True)
    try:
        yield
    finally:
        is_hushed.reset(token)


@lru_cache(maxsize=4)
def _tls_context(ca_bundle: str | None, minute: int) -> ssl.SSLContext:
    """Loading the authorities costs far more than a request, so it is done once in each `minute`."""
    return verifying_context(ca_bundle)


def request(
    what: str,
    url: str,
    ca_bundle: str | None,
    fault_in: Callable[[httpx.Response], str | None],
    secrets: Sequence[str],
    **body: Any,
) -> httpx.Response:
    """POSTs `body` (or GETs, without one) until the reply has no fault, or one that will not pass."""

    def attempt() -> httpx.Response:
        try:
            reply = client.request("POST" if body else "GET", url, **body)
        except (httpx.InvalidURL, httpx.UnsupportedProtocol):
            raise DeliveryError(f"{what}'s address is not an https:// URL.") from None
        except httpx.RequestError as error:
            why = quotable(str(error), secrets) or type(error).__name__
            raise PassingError(f"{what} could not be reached ({why}).") from None
        if not (fault := fault_in(reply)):
            return reply
        if reply.status_code == 429 or reply.is_server_error:
            raise PassingError(f"{what} {fault}.", reply.headers.get("Retry-After", ""))
        raise RefusedError(f"{what} {fault}.")

    context = _tls_context(ca_bundle, int(time.monotonic() // 60))
    with hushed(), httpx.Client(verify=context, timeout=TIMEOUT_SECONDS) as client:
        try:
            return retried(attempt, tries=TRIES, first_pause=FIRST_PAUSE_SECONDS, longest_pause=LONGEST_PAUSE_SECONDS)
        except PassingError as error:
            raise DeliveryError(str(error)) from None


def call(what: str, url: str, payload: object = None, ca_bundle: str | None = None) -> str:
    """The reply to `payload`, as JSON. No error repeats the URL."""

    def fault_in(reply: httpx.Response) -> str | None:
        return None if reply.is_success else f"answered {reply.status_code} {_without(url, reply.text)}".strip()

    body = {} if payload is None else {"json": payload}
    return request(what, url, ca_bundle, fault_in, _parts_of(url), **body).text


def call_pager(what: str, url: str, payload: object, ca_bundle: str | None) -> None:
    if call(what, url, payload, ca_bundle).lstrip().startswith("<"):
        raise DeliveryError(f"{what} answered with a web page. Check that its address is the API's, with no sign-in.")


def _parts_of(url: str) -> list[str]:
    return [part for part in re.split("[/?&=@]", url.partition("://")[2]) if len(part) > 3]


def _without(url: str, text: str) -> str:
    """A reply may quote the address."""
    return quotable(text, _parts_of(url), 120)


def object_in(text: str) -> dict[str, Any]:
    """Empty for a reply that is no JSON object."""
    with suppress(ValueError):
        if isinstance(body := json.loads(text), dict):
            return body
    return {}


def check_reply(what: str, url: str, text: str) -> None:
    """Several chat services refuse a message with HTTP 200 and an error in the body."""
    body = object_in(text)
    is_error_code = not _CODE_OF_SUCCESS.fullmatch(str(body.get("code"))) and body.get("success") is not True
    if body.get("ok") is False or body.get("errcode") or is_error_code:
        raise RefusedError(f"{what} refused the message: {_without(url, text)}")


@dataclass(frozen=True)
class Webhook:
    url: str = field(repr=False)
    ca_bundle: str | None = None

    def __call__(self, message: Message) -> None:
        payload = asdict(message) | {"colour": COLOURS[message.tone], "exception": message.short_exception()}
        del payload["has_shared_alertname"]
        check_reply("The webhook", self.url, call("The webhook", self.url, payload, self.ca_bundle))
