"""A series' time, in words."""

from collections.abc import Sequence
from functools import cached_property

import pandas as pd
import torch

from torchbayes.core.clock import Clock
from torchbayes.core.times import DAYS
from torchbayes.data.series import Series


class TimeInWords:
    def __init__(self, series: Series) -> None:
        self.series = series

    @cached_property
    def clock(self) -> Clock:
        times, rows, cpu = self.series.clock, len(self.series.channels), torch.device("cpu")
        return Clock.of_rows(rows, cpu) if times is None else Clock.given(times, rows, cpu)

    @property
    def unit(self) -> str:
        """Of periods and slopes."""
        if (step := self.clock.days) is None:
            return "row" if self.series.clock is None else "time unit"
        return next((name for name, days in DAYS.items() if abs(step / days - 1) < 0.05), "step")

    def label(self, row: int) -> object:
        return row if self.series.times is None else self.series.times[row]

    def when(self, row: int) -> str:
        if self.clock.days is None or self.series.clock is None:
            return f"at {self.series.label(row)}"
        return f"{self.at(self.series.clock.iloc[row])} (row {row})"

    def at(self, time: object) -> str:
        """Of a date or a number, which need not be a row's."""
        if not isinstance(time, pd.Timestamp):
            return f"at {'row' if self.series.clock is None else self.series.time_name} {time:.10g}"
        date, days = time.tz_localize(None), self.clock.days or 1.0
        if days > 27:
            return f"in {date.year}" if days > 360 else f"in {date:%B %Y}"
        day = f"on {date.day} {date:%B %Y}"
        return f"{day} at {date.round('s').time()}" if days < 1 else day

    def season_note(self, periods: Sequence[float]) -> list[str]:
        lengths = " and ".join(f"{period:.5g}" for period in periods)
        note = f"Allowed for a season of {lengths} {self.unit}s. Set problem.period to overrule that, or null for none."
        return [note] if periods else []

    def reading_notes(self) -> list[str]:
        series = self.series
        timed = f', with "{series.time_name}" as the time' if series.times else ""
        return [f"Read {len(series.channels):,} rows{timed}.", *series.notes]
