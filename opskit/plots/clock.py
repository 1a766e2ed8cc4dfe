"""A time axis in a labelled zone that runs forward through daylight saving."""

from __future__ import annotations

import pandas as pd
import plotly.graph_objects as go

_STEPS = [pd.Timedelta(minutes=minutes) for minutes in (1, 5, 10, 15, 30, 60, 180, 360, 720, 1440)]
_MOST_TICKS = 8


class Clock:
    """A figure's x axis. Plotly knows no zones, so times are placed at one offset, and relabelled if it changes."""

    def __init__(self, figure: go.Figure, zone: str, start: pd.Timestamp, end: pd.Timestamp) -> None:
        margin = max((end - start) / 50, pd.Timedelta(milliseconds=200))
        self._zone, self._start, self._end = zone, start - margin, end + margin
        self._offset = start.tz_convert(zone).utcoffset()
        self._label(figure)

    def place(self, times: pd.Series) -> pd.Series:
        return times.dt.tz_localize(None) + self._offset

    def place_one(self, time: pd.Timestamp) -> pd.Timestamp:
        return time.tz_convert(None) + self._offset

    def _label(self, figure: go.Figure) -> None:
        ends = [self.place_one(self._start), self.place_one(self._end)]
        figure.update_xaxes(type="date", range=ends, title={"text": f"Time in {self._zone}", "standoff": 6})
        samples = [*pd.date_range(self._start, self._end, freq="30D"), self._end]
        if all(time.tz_convert(self._zone).utcoffset() == self._offset for time in samples):
            return
        least = (self._end - self._start) / _MOST_TICKS
        step = next((step for step in _STEPS if step >= least), least.ceil("D"))
        if step >= pd.Timedelta(days=1):
            first, last = (time.tz_convert(self._zone).date() for time in (self._start, self._end))
            ticks = pd.date_range(first, last, freq=step).tz_localize(self._zone, "NaT", "shift_forward").dropna()
        else:
            ticks = pd.date_range(ends[0].ceil(step), ends[1], freq=step) - self._offset
            ticks = ticks.tz_localize("UTC").tz_convert(self._zone)
        figure.update_xaxes(
            tickmode="array",
            tickvals=[self.place_one(tick) for tick in ticks],
            ticktext=[f"{tick:%H:%M %Z}<br>{tick.day} {tick:%b}" for tick in ticks],
        )
