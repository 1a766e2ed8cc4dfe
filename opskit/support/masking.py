"""Masking of secrets in text from outside, such as logs and server replies.

Mask a text once, where it enters, and before it is cut to length: half a secret cannot be recognised.
"""

from __future__ import annotations

import html
import os
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from urllib.parse import unquote

from opskit.support.secrets.by_look import in_addresses, near_sign_in_words
from opskit.support.secrets.by_name import after_names
from opskit.support.secrets.by_shape import URL_PASSWORD, in_known_shapes
from opskit.support.secrets.syntax import Span
from opskit.support.text import shorten
from opskit.support.unicode import encodable

MASK = "***"
SECRET_VARIABLES = ("OPSKIT_PASSWORD", "OPSKIT_TOKEN", "OPSKIT_PAGERDUTY_KEY", "OPSKIT_SMTP_CLIENT_SECRET")
SECRET_URL_PREFIXES = (
    "OPSKIT_SLACK_WEBHOOK",
    "OPSKIT_WEBHOOK",
    "OPSKIT_APPRISE_URL",
    "OPSKIT_HEARTBEAT_URL",
    "OPSKIT_CHECK_HEARTBEAT_URL",
)
# A shorter one is often a word ("airflow"), and blanking a word everywhere gives it away.
SHORTEST_MASKED_VALUE = 8

# A character as HTML, JSON, Python or a URL escapes it, or what a reader does not see: colours, emphasis and a CR.
_ESCAPE = re.compile(
    r"""(?x) (?i: &(?:amp;){0,3}(?P<entity>quot;|apos;|lt;|gt;|amp;|\#0?\d{2,3};|\#x[\da-f]{2};)
                | (?:\\u00|%)(?P<code>[2-7][\da-f]) )
    | \\{1,4}(?P<letter>[nrt/])
    | (?:\x1b|\\x1b|\\u001b)\[[\d;]{0,30}m | \*(?<!\*\*)\*(?!\*) | </?(?:b|strong|em|code)> | [`\r]"""
)
_AFTER_BACKSLASH = {"n": "\n", "t": "\t", "/": "/"}

_from_elsewhere: dict[str, str] = {}


def also_hide(settings: Mapping[str, str]) -> None:
    """Takes settings that are named as in the environment but came from elsewhere, such as an Airflow Variable."""
    _from_elsewhere.update(settings)


def mask(text: str) -> str:
    """`text` without opskit's own secrets or anything that is written like a credential.

    It keeps its line breaks, and can be encoded whatever `text` held.
    """
    text = encodable(text)
    return _blanked(text, _secrets(text, in_prose=True))


def mask_sentence(text: str) -> str:
    """For opskit's own sentences, which may quote a URL, but in which "refresh_token: load2" names a DAG and a task."""
    return _blanked(text, _secrets(text, in_prose=False))


def quotable(reply: str, told: Iterable[str] = (), most: int = 500) -> str:
    """A server's reply on one line, masked, and without the secrets that it was `told`, whole or cut short."""
    for secret in sorted(filter(None, told), key=len, reverse=True):
        reply = re.sub(rf"{re.escape(secret)}|{re.escape(secret[:16])}\S*", MASK, reply)
    return shorten(" ".join(mask(reply).split()), most)


def holds_secret(text: str) -> bool:
    return mask(text) != encodable(text)


def _secrets(text: str, *, in_prose: bool) -> Iterator[Span]:
    """Where the secrets are, in the text as it stands and as it reads once unescaped."""
    places, lost = [], [0]  # where each escape lands, and how much shorter the text has become before each

    def unescaped(escape: re.Match[str]) -> str:
        character = _as_read(escape)
        places.append(escape.start() - lost[-1])
        lost.append(lost[-1] + len(escape[0]) - len(character))
        return character

    def found_in(text: str) -> Iterator[Span]:
        yield from chain(_own(text), in_known_shapes(text), in_addresses(text), after_names(text, in_prose=in_prose))
        if in_prose:
            yield from near_sign_in_words(text)

    yield from found_in(text)
    if (plain := _ESCAPE.sub(unescaped, text)) != text:
        for start, end in found_in(plain):
            yield start + lost[bisect_left(places, start)], end + lost[bisect_left(places, end)]


def _as_read(escape: re.Match[str]) -> str:
    if escape["entity"]:
        return html.unescape(f"&{escape['entity']}")
    return chr(int(escape["code"], 16)) if escape["code"] else _AFTER_BACKSLASH.get(escape["letter"], "")


def _own_secrets() -> Iterator[str]:
    own = ((name, os.environ[name]) for name in os.environ if name.startswith("OPSKIT_"))
    for name, value in (*own, *_from_elsewhere.items()):
        if name.startswith(SECRET_VARIABLES + SECRET_URL_PREFIXES):
            yield from (value.strip(), value.strip().partition("://")[2].partition("/")[2])
        elif (url := re.search(URL_PASSWORD, value)) and url["secret"]:
            yield from (url["secret"], unquote(url["secret"]))


def _own(text: str) -> Iterator[Span]:
    for secret in _own_secrets():
        if len(secret) >= SHORTEST_MASKED_VALUE:
            wrapped_anywhere = r"(?:\r?\n)?".join(map(re.escape, secret))
            yield from (found.span() for found in re.finditer(wrapped_anywhere, text))


def _blanked(text: str, spans: Iterable[Span]) -> str:
    pieces: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start > position or not pieces:
            pieces += [text[position:start], MASK]
        if end > position:
            pieces.append("\n" * text.count("\n", max(start, position), end))
            position = end
    return "".join([*pieces, text[position:]])
