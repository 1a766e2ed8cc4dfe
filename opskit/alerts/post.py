"""Emptying the outbox."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from opskit.alerts.digest import digest
from opskit.alerts.memory import Letter, Memory
from opskit.notify.channels import is_machine
from opskit.notify.message import Message
from opskit.support.errors import OpskitError, RefusedError

MOST_SEPARATE = 5
_CUT_SHORT = "This channel refused the full message twice. `opskit status` has the rest."


def post(
    memory: Memory, channels: list[str], send: Callable[[str, Message], object], record: Callable[[], object]
) -> list[str]:
    """Sends each channel's letters in order, calling `record` after each delivery. Returns what went wrong."""
    problems = []
    for channel in channels:
        letters = [letter for letter in memory.outbox if letter.channel == channel]
        is_digest = len(letters) > MOST_SEPARATE and not is_machine(channel)
        for batch in [letters] if is_digest else [[letter] for letter in letters]:
            try:
                message = _deliver(batch, partial(send, channel))
            except OpskitError as error:
                record()
                problems.append(f"{channel}: {error}")
                break
            memory.outbox = [letter for letter in memory.outbox if letter not in batch]
            opened = {letter.message.id for letter in batch}
            for thread in (thread for thread in memory.threads if thread.id in opened):
                thread.id = message.id or thread.id
            record()
    return problems


def _deliver(batch: list[Letter], send: Callable[[Message], object]) -> Message:
    """What is refused at a second check goes bare, or it would hold back every later letter for good."""
    try:
        send(message := _as_one([letter.message for letter in batch]))
    except RefusedError:
        if not batch[0].was_refused:
            batch[0].was_refused = True
            raise
        send(message := _as_one([letter.message.bare() for letter in batch]).with_note(_CUT_SHORT))
    return message


def _as_one(messages: list[Message]) -> Message:
    return messages[0] if len(messages) == 1 else digest(messages)
