"""Results for a terminal and for scripts."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Any, TextIO, TypeVar

if TYPE_CHECKING:
    import pandas as pd

Result = TypeVar("Result")


def json_rows(frame: pd.DataFrame) -> Any:
    """Times are ISO 8601, and lengths of time are seconds."""
    seconds = {name: frame[name].dt.total_seconds() for name in frame.select_dtypes("timedelta")}
    return json.loads(frame.assign(**seconds).to_json(orient="records", date_format="iso"))


def say(*lines: str, file: TextIO | None = None) -> None:
    """Without the control characters by which a log's or a server's text could drive the terminal."""
    print(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", "\n".join(lines)), file=file, flush=True)


def say_each(results: Iterable[Result], in_words: Callable[[Result], str], *, as_json: bool) -> list[Result]:
    """Each on a line as it comes, or all as one JSON list."""
    seen = []
    for result in results:
        seen.append(result)
        if not as_json:
            say(in_words(result))
    if as_json:
        say(json.dumps(seen, default=_as_json))
    return seen


def _as_json(value: Any) -> object:
    return value.isoformat() if isinstance(value, datetime) else asdict(value)
