"""A user's chart, made fit for a report."""

from __future__ import annotations

import datetime as dt
import io
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from matplotlib.figure import Figure
from matplotlib.text import Text

from opskit.history.times import format_length
from opskit.plots.style import OUR_OWN, REMOVED_BUTTONS, unit_for
from opskit.support.errors import InputError
from opskit.support.masking import holds_secret, mask


def presentable(original: go.Figure) -> go.Figure:
    """A copy with secrets masked, and its lengths of time as numbers or words, since plotly cannot draw them."""
    parts = original.data, original.layout, original.frames
    figure = go.Figure(*(parts if original.layout.meta == OUR_OWN else map(_masked, parts)))
    figure.update_layout(modebar_remove=REMOVED_BUTTONS)
    for letter in "xy":
        timed = [trace for trace in figure.data if letter in trace and _has_lengths(trace[letter])]
        longest = max((pd.to_timedelta(list(trace[letter])).max() for trace in timed), default=pd.Timedelta(0))
        unit, words = unit_for(longest)
        for trace in timed:
            trace[letter] = (pd.to_timedelta(list(trace[letter])) / unit).to_numpy().round(3)
            if letter == "x" and trace.type in ("bar", "box", "violin") and _has_names(trace.y):
                trace.orientation = "h"  # plotly express takes lengths for names, and so stands them upright
        for name in {trace[f"{letter}axis"] or letter for trace in timed}:
            title = figure.layout[f"{letter}axis{name[1:]}"].title
            title.text = f"{title.text} ({words.lower()})" if title.text else words
    for trace in figure.data:
        for name in (name for name in ("text", "hovertext", "customdata") if name in trace):
            if _has_lengths(trace[name]):
                trace[name] = np.frompyfunc(_in_words, 1, 1)(np.asarray(trace[name]))
    figure.to_json()  # what cannot be written fails now, and not with the whole page
    return figure


def _masked(part: Any) -> Any:
    part = part.to_plotly_json() if hasattr(part, "to_plotly_json") else part
    if isinstance(part, dict):
        return {name: value if name == "template" else _masked(value) for name, value in part.items()}
    if isinstance(part, list | tuple):
        return list(map(_masked, part))
    if isinstance(part, np.ndarray) and part.dtype.kind in "OU":
        return np.frompyfunc(_masked, 1, 1)(part)
    return mask(part) if isinstance(part, str) else part


def _has_names(values: Any) -> bool:
    return values is not None and any(isinstance(value, str) for value in values)


def _is_length(value: object) -> bool:
    return isinstance(value, dt.timedelta | np.timedelta64)


def _has_lengths(values: Any) -> bool:
    return any(map(_is_length, np.asarray(values, dtype=getattr(values, "dtype", object)).flat))


def _in_words(value: Any) -> object:
    return format_length(pd.Timedelta(value)) if _is_length(value) else None if value is pd.NaT else value


def as_png(figure: Figure) -> bytes:
    figure.savefig(picture := io.BytesIO(), format="png", dpi=1200 / figure.get_figwidth(), bbox_inches="tight")
    # Only drawing makes the ticks' labels, and it would undo any masking of them.
    if any(holds_secret(text.get_text()) for text in figure.findobj(Text)):
        raise InputError("The figure shows what looks like a secret.")
    return picture.getvalue()
