"""A user's series, and the rows of it that a search sees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from torchbayes.core.answers import History
from torchbayes.core.arrays import as_numbers, place, require_finite
from torchbayes.core.clock import Clock
from torchbayes.core.conversion import as_table, is_frame, name_of
from torchbayes.core.devices import is_tracing
from torchbayes.core.errors import InputError, require_in_graph
from torchbayes.core.settings import column_position, listing
from torchbayes.core.table import Table
from torchbayes.core.times import Time, dates_in

ColumnName = str | int


def column_name(setting: str, value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, str | int | None):
        raise InputError(f"{setting} is a column of X, given by its name or position, not a {type(value).__name__}.")
    return value


@dataclass(frozen=True)
class Series:
    values: Tensor  # (..., N, d) float64, NaN where a value is missing
    names: list[str] | None = None
    times: Clock | None = None
    time_name: str = ""
    labels: list[Any] | None = None  # of rows that have no times

    @classmethod
    def of(cls, history: History, device: torch.device | str) -> "Series":
        times = history["times"]
        clock = None if times is None else Clock.found(times.to(device), history["zone"], "time")
        return cls(history["values"].to(device), history["names"], clock, history["time_name"], history["labels"])

    def history(self) -> History:
        clock, width = self.clock, self.values.shape[-1]
        return History(
            values=self.values,
            names=self.names or (["the series"] if width == 1 else [f"channel {index}" for index in range(width)]),
            time_name="" if clock.times is None and self.labels is None else self.time_name or "time",
            times=clock.times,
            zone=None if clock.days is None else clock.zone,
            labels=self.labels,
        )

    def at(self, time: Any, rows: int) -> Self:
        """With the user's times for so many rows."""
        clock = Clock.given(time, rows, self.values.device)
        return replace(self, times=clock, time_name=name_of(time), labels=None)

    @property
    def clock(self) -> Clock:
        return self.times or Clock.of_rows(self.values.shape[-2], self.values.device)

    def position(self, column: ColumnName, setting: str) -> int:
        return column_position(column, self.names, self.values.shape[-1], setting)

    def each(self) -> list[Self]:
        """The series of a batch, one by one."""
        return [replace(self, values=one) for one in self.values.reshape(-1, *self.values.shape[-2:])]

    @property
    def has_gaps(self) -> bool:
        if is_tracing():
            require_in_graph(~self.values.isnan(), "A compiled or exported ChangepointScorer takes no missing values.")
            return False
        return bool(self.values.sum().isnan())


def as_series(X: Any, device: torch.device, find_time: Callable[[Table], Time | None] = dates_in) -> Series:
    """A one-dimensional X is one channel. A frame's time, in its columns or as its index, is none."""
    if isinstance(X, Series):
        return X
    names = [name] if (name := name_of(X)) else None
    clock, time_name = None, ""
    if is_frame(X):
        table = as_table(X)
        time = find_time(table)
        of_time = {*table.dates, *(time.columns if time else ())}
        channels = [index for index in range(table.width) if index not in of_time]
        if not channels:
            raise InputError("X has only dates, and no column of numbers to search.")
        if time is not None:
            clock = Clock.found(time.days.to(device), time.zone, table.place(time.columns[0]))
            time_name = " and ".join((table.names or [])[index] for index in time.columns)
        values = table.numbers(channels)
        names = [(table.names or [])[index] for index in channels]
    else:
        values = as_numbers(X, "X")
    if values.ndim == 0 or values.numel() == 0:
        raise InputError(f"X is empty or a single number: its shape is {tuple(values.shape)}.")
    require_finite(values, "X", names if values.ndim > 1 else None, or_nan=True)
    values = values[:, None] if values.ndim == 1 else values
    series = Series(values.detach().to(device, torch.float64, copy=True), names, clock, time_name)
    return series if clock else _with_index(series, None if isinstance(X, Tensor) else getattr(X, "index", None))


def _with_index(series: Series, index: Any) -> Series:
    """pandas' index is the time if it holds dates. Any other labels the rows, unless it only numbers them."""
    if getattr(index, "nlevels", 0) != 1 or (index.dtype.kind in "iuf" and index.name is None):
        return series
    series = replace(series, time_name=name_of(index))
    if index.dtype.kind in "MO" and (time := dates_in(as_table(index.to_frame(), "The index of X"))):
        return replace(series, times=Clock.found(time.days.to(series.values.device), time.zone, "The index of X"))
    return replace(series, labels=(index if index.dtype.kind in "iuf" else index.astype(str)).tolist())


@dataclass(frozen=True)
class Observed:
    """The rows that a search sees. This takes their positions to the user's row numbers and back."""

    series: Series
    values: Tensor  # (..., n, d') those rows, of the channels that have any value
    rows: Tensor | None  # (n,) their row numbers; None if they are all the rows
    kept: list[int] | None = None  # the channels' positions; None if they are all the channels
    # Whether a stream goes on from here, so that a channel which tells nothing yet must be kept.
    more_to_come: bool = False
    exposure: Tensor | None = None  # (n, 1) of counts, from their season

    @classmethod
    def of(cls, series: Series) -> "Observed":
        """The complete rows of one series (N, d), or a batch without gaps."""
        if not series.has_gaps:
            return cls(series, series.values, None)
        kept = (~series.values.isnan().all(0)).nonzero()[:, 0].tolist()
        values = series.values[:, kept]
        rows = (~values.isnan().any(1)).nonzero()[:, 0]
        if not values.numel() or not len(rows):
            raise InputError(
                "Every row of X has a missing value (NaN), and a scorer takes only complete rows. "
                "Search each channel alone, or use find_changepoints."
            )
        return cls(series, values[rows], rows, kept)

    @classmethod
    def with_any_value(cls, series: Series) -> "Observed":
        """The rows of one series (N, d) that are not wholly missing."""
        rows = (~series.values.isnan().all(1)).nonzero()[:, 0]
        if not len(rows):
            raise InputError("Every row of X has only missing values (NaN), so there is nothing to search.")
        if len(rows) == len(series.values):
            return cls(series, series.values, None)
        return cls(series, series.values[rows], rows)

    @property
    def every_channel(self) -> Tensor:
        """The rows that are seen, whole: (n, d)."""
        return self.series.values if self.rows is None else self.series.values[self.rows]

    @property
    def length(self) -> int:
        return self.series.values.shape[-2]

    @property
    def ticks(self) -> Tensor:
        """The time of each row that is seen: (n,)."""
        ticks = self.series.clock.ticks
        return ticks if self.rows is None else ticks[self.rows]

    def apart(self, columns: Sequence[ColumnName], setting: str) -> tuple["Observed", "Observed"]:
        """The other channels, and these."""
        chosen = [self.series.position(column, setting) for column in columns]
        if empty := [name for name, index in zip(columns, chosen, strict=True) if index not in self.channels]:
            raise InputError(f"X has no value in {listing(empty)} ({setting}).")
        others = [index for index in self.channels if index not in chosen]
        if not others:
            raise InputError(f"X has no channel to search, apart from the {setting}.")
        return self._only(others), self._only(chosen)

    def _only(self, channels: list[int]) -> "Observed":
        return replace(self, values=self.values[..., [self.channels.index(index) for index in channels]], kept=channels)

    @property
    def channels(self) -> list[int]:
        """Which of the series' channels `values` holds."""
        return list(range(self.values.shape[-1])) if self.kept is None else self.kept

    def require(self, valid: Tensor, fault: str) -> None:
        """Name the first value that is not `valid` (..., n, d')."""
        if not valid.all():
            *batch, position, channel = index = (~valid).nonzero()[0].tolist()
            row = position if self.rows is None else int(self.rows[position])
            if self.more_to_come:
                row = int(self.ticks[position])
            where = place(
                "The stream" if self.more_to_come else "X", [*batch, row, self.channels[channel]], self.series.names
            )
            raise InputError(f"{where}: {float(self.values[tuple(index)]):g} {fault}.")

    def user_rows(self, positions: Tensor) -> Tensor:
        return positions if self.rows is None else self.rows[positions]

    def positions(self, user_rows: Tensor) -> Tensor:
        """The position of the first row that is seen, at or after each of these; n if there is none."""
        return user_rows if self.rows is None else torch.searchsorted(self.rows, user_rows)

    def in_all_rows(self, by_position: Tensor, otherwise: float = 0.0) -> Tensor:
        """(n, ...) -> (N, ...), filling the rows that were left out."""
        if self.rows is None:
            return by_position
        every_row = by_position.new_full((self.length, *by_position.shape[1:]), otherwise)
        return every_row.index_copy(0, self.rows, by_position)
