"""Results for a terminal and for scripts."""

from __future__ import annotations

import json
import re
from typing import Any

import pandas as pd


def json_rows(frame: pd.DataFrame) -> Any:
    """Times are ISO 8601, and lengths of time are seconds."""
    seconds = {name: frame[name].dt.total_seconds() for name in frame.select_dtypes("timedelta")}
    return json.loads(frame.assign(**seconds).to_json(orient="records", date_format="iso"))


def printable(text: str) -> str:
    """Without the control characters by which a log's text could drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)
