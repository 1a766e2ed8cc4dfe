"""The place in an explorer where one panel's contents appear."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from html import escape
from typing import Any

import ipywidgets
import pandas as pd
import plotly.graph_objects as go
from itables.widget import ITable

from opskit.history import History
from opskit.widgets.content import html, readable

MOST_ROWS = 5000
_CLICKABLE_WIDTH = 980  # a FigureWidget does not fill its container
Pick = Callable[[Any], None]


class Slot:
    """Keeps its chart and table widgets between drawings, since each new one ships its own JavaScript."""

    def __init__(self) -> None:
        self.box = ipywidgets.VBox(layout={"overflow": "auto"})
        self._kept: dict[tuple[int, str], Any] = {}
        self._on_pick: Pick | None = None
        self._rows: dict[int, pd.DataFrame] = {}

    def show(self, contents: Sequence[object], h: History, on_pick: Pick | None) -> None:
        self._on_pick = on_pick
        self.box.children = [self._widget(place, content, h) for place, content in enumerate(contents)]

    def _reuse(self, place: int, kind: str, make: Callable[[], Any]) -> Any:
        if (place, kind) not in self._kept:
            self._kept[place, kind] = make()
        return self._kept[place, kind]

    def _widget(self, place: int, content: object, h: History) -> Any:
        if isinstance(content, go.Figure):
            return self._clickable(place, content) if self._on_pick else self._chart(place, content)
        if isinstance(content, pd.DataFrame):
            return self._table(place, content, h)
        widget = self._reuse(place, "html", ipywidgets.HTML)
        widget.value = html(content, h)
        return widget

    def _chart(self, place: int, figure: go.Figure) -> Any:
        widget = self._reuse(place, "chart", ipywidgets.Output)
        data = {"application/vnd.plotly.v1+json": json.loads(figure.to_json())}
        widget.outputs = ({"output_type": "display_data", "data": data, "metadata": {}},)
        return widget

    def _clickable(self, place: int, figure: go.Figure) -> Any:
        figure.layout.width = figure.layout.width or _CLICKABLE_WIDTH
        is_used = (place, "clickable") in self._kept
        widget = self._reuse(place, "clickable", lambda: go.FigureWidget(figure))
        if is_used:
            widget.data = []
            widget.layout = figure.layout
            widget.add_traces(figure.data)
        for trace in widget.data:
            trace.on_click(self._clicked)
        return widget

    def _clicked(self, trace: Any, points: Any, _: object) -> None:
        if points.point_inds and trace.customdata is not None and self._on_pick:
            self._on_pick(trace.customdata[points.point_inds[0]])

    def _table(self, place: int, frame: pd.DataFrame, h: History) -> Any:
        self._rows[place], is_long = frame, len(frame) > 8
        layout = {
            "topStart": "search" if is_long else None,
            "topEnd": None,
            "bottomStart": None,
            "bottomEnd": "paging" if len(frame) > 15 else None,
        }
        options = {
            "maxBytes": 0,
            "pageLength": 15,
            "order": [],
            "classes": "display compact",
            "layout": layout,
            "select": "single" if self._on_pick else False,
            "selected_rows": [],
            "style": "width:100%;font-size:13px",
            "caption": escape(f"The first {MOST_ROWS:,} of {len(frame):,} rows") if len(frame) > MOST_ROWS else None,
        }

        def make() -> ITable:
            table = ITable()
            table.observe(lambda change: self._selected(place, change.new), "selected_rows")
            return table

        widget = self._reuse(place, "table", make)
        widget.update(readable(frame.head(MOST_ROWS), h), **options)
        return widget

    def _selected(self, place: int, rows: list[int]) -> None:
        if rows and self._on_pick:
            self._on_pick(self._rows[place].iloc[rows[0], 0])
