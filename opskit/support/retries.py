"""Trying again after trouble that may pass."""

from __future__ import annotations

import datetime as dt
import random
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import TypeVar

Result = TypeVar("Result")


class PassingError(Exception):
    """Trouble that another try may not meet. `retry_after` is the server's Retry-After header."""

    def __init__(self, problem: str, retry_after: str = "") -> None:
        super().__init__(problem)
        self.asked_pause = _seconds(retry_after)


def retried(
    attempt: Callable[[], Result],
    *,
    tries: int,
    first_pause: float = 0,
    longest_pause: float = 0,
    passing: type[Exception] | tuple[type[Exception], ...] = PassingError,
    wait: Callable[[float], bool | None] = time.sleep,
) -> Result:
    """The first result, or else the last `passing` error. Pauses double, and `wait` ends the tries if true."""
    for earlier_tries in range(tries - 1):
        try:
            return attempt()
        except passing as error:
            asked_pause = error.asked_pause if isinstance(error, PassingError) else 0
            pause = max(first_pause * 2**earlier_tries * random.uniform(0.8, 1.2), asked_pause)
            if pause > longest_pause:
                raise PassingError(f"{error} It asks for a pause of {pause:.0f} s: try again after that.") from None
            if wait(pause):
                raise
    return attempt()


def _seconds(retry_after: str) -> float:
    with suppress(ValueError):
        return float(retry_after)
    with suppress(ValueError, TypeError):
        return (parsedate_to_datetime(retry_after) - dt.datetime.now(dt.UTC)).total_seconds()
    return 0
