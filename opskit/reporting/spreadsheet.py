"""CSV that Excel opens as UTF-8, and in which no cell is read as a formula."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable

_FORMULA = re.compile(r"\s*[=+@]|\s*-(?![\d.]+$)|[\t\r]")


def to_csv(rows: Iterable[Iterable[str]]) -> bytes:
    csv.writer(text := io.StringIO()).writerows(
        [f"'{cell}" if _FORMULA.match(cell) else cell for cell in row] for row in rows
    )
    return text.getvalue().encode("utf-8-sig")
