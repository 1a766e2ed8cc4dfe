"""Teams, Telegram, DingTalk, Feishu and other services, through Apprise."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache, wraps
from typing import Any

from opskit.notify.message import Message
from opskit.notify.webhook import check_reply, hushed
from opskit.support.errors import DeliveryError, RefusedError
from opskit.support.extras import require

_TYPES = {"bad": "failure", "warning": "warning", "good": "success", "quiet": "info"}
# Each service has its own mentions and links; these look-alikes mean nothing to any of them.
_INERT = str.maketrans("<>@[]`", "‹›＠［］ˋ")
_replies: ContextVar[list[Any]] = ContextVar("replies")


@cache
def _overhear_replies() -> None:
    """DingTalk refuses with HTTP 200, which its plugin calls success, and no result, log or hook gives the body.

    Whichever way a plugin calls `requests`, it ends in `Session.send`. Other callers pass through untouched.
    """
    session = require("requests", "apprise").Session
    send = session.send

    @wraps(send)
    def overheard(*arguments: Any, **options: Any) -> Any:
        reply = send(*arguments, **options)
        _replies.get([]).append(reply)
        return reply

    session.send = overheard


def _body(message: Message, *, is_verbatim: bool) -> str:
    """A service that reads Markdown or HTML may change a command, and so may the look-alikes."""
    if item := message.item:
        item = item.shortened(4, 250).with_commands(
            room=1200, survives=lambda c: is_verbatim and c.translate(_INERT) == c
        )
    return (replace(message, item=item).as_text(3500) or message.state).translate(_INERT)


@dataclass(frozen=True)
class Apprise:
    url: str = field(repr=False)

    def __call__(self, message: Message) -> None:
        apprise = require("apprise", "apprise")
        replies: list[Any] = []
        with hushed():
            services = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
            if not services.add(self.url):
                raise DeliveryError("Apprise does not recognise its URL. See Apprise's list of services.")
            _overhear_replies()
            body = _body(message, is_verbatim=all(service.notify_format == "text" for service in services))
            listening = _replies.set(replies)
            try:
                was_sent = services.notify(
                    title=message.headline.translate(_INERT),
                    body=body,
                    notify_type=_TYPES[message.tone],
                    body_format="text",
                )
            finally:
                _replies.reset(listening)
        for reply in replies:
            if reply.ok or not was_sent:  # a plugin sees an error's status itself, and may get past it
                check_reply("The service", reply.url, reply.text)
        if not was_sent:
            status = replies[-1].status_code if replies else None
            failure = RefusedError if status in range(400, 429) else DeliveryError
            raise failure(f"Apprise could not deliver{f' (HTTP {status})' if status else ''}.")
