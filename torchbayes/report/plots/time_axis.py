"""The times of a series' rows, as the user would write them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import date2num
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from torchbayes.changepoint.series import Series
from torchbayes.core.answers import History
from torchbayes.core.times import DAYS
from torchbayes.report.plots.canvas import date_ticks, host, plain


class TimeAxis:
    def __init__(self, history: History) -> None:
        self.name, self._labels = history["time_name"], history["labels"]
        self.clock = Series.of(history, "cpu").clock
        self.times = as_index(self.clock.shown(self.clock.instants))  # or the rows' numbers
        self.index = self.times if self._labels is None else pd.Index(self._labels)

    @property
    def unit(self) -> str:
        """Of periods and slopes."""
        if (step := self.clock.days) is None:
            return "row" if self.clock.times is None else "time unit"
        return next((name for name, days in DAYS.items() if abs(step / days - 1) < 0.05), "step")

    @cached_property
    def labels(self) -> list[Any]:
        """As the local clocks show them, with offsets only if those repeat an hour. Without times, the rows."""
        local = self.index.tz_localize(None) if isinstance(self.index, pd.DatetimeIndex) else self.index
        shown = local if local.nunique() == self.index.nunique() else self.index
        return (shown.astype(str) if self.name else shown).tolist()

    def row(self, row: int) -> str:
        return f"{self.name} {self.index[row]} (row {row})" if self.name else f"row {row}"

    def when(self, row: int) -> str:
        return f"at {self.row(row)}" if self.clock.days is None else f"{self.at(self.times[row])} (row {row})"

    def at(self, time: object) -> str:
        """Of a date or a number, which need not be a row's."""
        if not isinstance(time, pd.Timestamp):
            return f"at {'row' if self.clock.times is None else self.name} {time:.10g}"
        date, days = time.tz_localize(None), self.clock.days or 1.0
        if days > 27:
            return f"in {date.year}" if days > 360 else f"in {date:%B %Y}"
        day = f"on {date.day} {date:%B %Y}"
        return f"{day} at {date.round('s').time()}" if days < 1 else day

    def season_note(self, periods: Sequence[float]) -> list[str]:
        lengths = " and ".join(f"{period:.5g}" for period in periods)
        return [f"Allowed for a season of {lengths} {self.unit}s."] if periods else []

    @cached_property
    def places(self) -> NDArray[np.float64]:
        return places_of(self.times)

    def label(self, axes: Axes) -> None:
        """Name and tick a figure's axis of time. Call it after drawing."""
        axes.set_xlabel(plain(self.name or "row"))
        if self.clock.days is not None:
            date_ticks(axes.xaxis)
        elif labels := self._labels:
            axes.xaxis.set_major_locator(MaxNLocator(4 if len(str(labels[0])) > 10 else 8, integer=True))
            axes.xaxis.set_major_formatter(lambda row, _: plain(labels[int(row)]) if 0 <= row < len(labels) else "")


def as_index(times: Any) -> "pd.Index[Any]":
    """A clock counts in floats, and years are whole."""
    index = pd.Index(times)
    return index.astype(np.int64) if index.dtype.kind == "f" and (index == index.astype(np.int64)).all() else index


def places_of(times: "pd.Index[Any]") -> NDArray[np.float64]:
    """Along a figure's axis: (rows,)."""
    return host(date2num(times.tz_localize(None)) if isinstance(times, pd.DatetimeIndex) else times)  # type: ignore[no-untyped-call]
