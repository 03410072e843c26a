"""A series: what changes, forecasts, effects and monitoring all start from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from torchbayes.core.answers import History
from torchbayes.core.arrays import as_numbers, place, require_finite
from torchbayes.core.clock import Clock
from torchbayes.core.conversion import as_table, is_frame, name_of
from torchbayes.core.devices import is_tracing, require_in_graph
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Coded
from torchbayes.core.settings import column_position, listing
from torchbayes.core.table import Table

HolidaySetting = str | tuple[str, ...] | None  # a country's code, or dates in ISO 8601


@dataclass(frozen=True)
class Series:
    """Values, with all that is known of their rows. A part of a series knows its place in the `whole`."""

    values: Tensor  # (..., n, d) float64, NaN where a value is missing
    names: list[str] | None = None  # of the whole's channels
    times: Clock | None = None
    labels: list[Any] | None = None  # of the whole's rows, if they have no times
    covariates: Mapping[str, Tensor] = field(default_factory=dict)  # (n,) each
    exposure: Tensor | None = None  # (n,)
    exposure_name: str = "exposure"
    period: Any = "auto"
    holidays: HolidaySetting = None
    notes: Sequence[str] = ()  # what was assumed or left out as it was read
    to_come: int = 0  # how many of the last rows only tell of the future
    part_of: "Series | None" = None
    kept: list[int] | None = None  # the channels' positions in the whole, unless it has no others
    is_stream: bool = False  # then more rows will come, and a channel that tells nothing yet must be kept

    @classmethod
    def of(cls, history: History, device: torch.device | str) -> Self:
        values, times = history["values"].to(device), history["times"]
        clock = (
            Clock.of_rows(len(values), values.device)
            if times is None
            else Clock.found(times.to(device), history["zone"], "time")
        )
        return cls(values, history["names"], replace(clock, name=history["time_name"]), history["labels"])

    def history(self) -> History:
        clock, width = self.clock, self.values.shape[-1]
        return History(
            values=self.values,
            names=self.names or (["the series"] if width == 1 else [f"channel {index}" for index in range(width)]),
            time_name="" if clock.times is None and self.labels is None else clock.name or "time",
            times=clock.times,
            zone=None if clock.days is None else clock.zone,
            labels=self.labels,
            notes=list(self.notes),
        )

    def __len__(self) -> int:
        return self.values.shape[-2]

    @property
    def whole(self) -> "Series":
        return self if self.part_of is None else self.part_of

    @property
    def clock(self) -> Clock:
        return self.times or Clock.of_rows(self.values.shape[-2], self.values.device)

    @property
    def channels(self) -> list[int]:
        """Which of the whole's `values` holds."""
        return list(range(self.values.shape[-1])) if self.kept is None else self.kept

    @property
    def rates(self) -> Tensor:
        """For each unit of any exposure, and NaN where there is none of that: (n, d)."""
        return self.values if self.exposure is None else self.values / self.exposure[:, None]

    @property
    def has_gaps(self) -> bool:
        if is_tracing():
            require_in_graph(~self.values.isnan(), "A compiled or exported ChangepointScorer takes no missing values.")
            return False
        return bool(self.values.sum().isnan())

    def each(self) -> list[Self]:
        """The series of a batch, one by one."""
        return [replace(self, values=one) for one in self.values.reshape(-1, *self.values.shape[-2:])]

    def take(self, rows: Tensor | slice) -> Self:
        return replace(
            self,
            values=self.values[rows],
            times=self.clock.take(rows),
            covariates={name: column[rows] for name, column in self.covariates.items()},
            exposure=None if self.exposure is None else self.exposure[rows],
            part_of=self.whole,
        )

    def alone(self) -> Self:
        """These rows as a whole of their own."""
        rows = torch.arange(len(self), device=self.values.device)
        return replace(self, times=replace(self.clock, rows=rows), labels=None, part_of=None)

    def complete(self) -> Self:
        """Of one series, the channels that have any value and the rows that have all those. Or a batch without gaps."""
        if not self.has_gaps:
            return self
        part = self._only((~self.values.isnan().all(0)).nonzero()[:, 0].tolist())
        if not part.kept or not len(rows := (~part.values.isnan().any(1)).nonzero()[:, 0]):
            raise InputError(
                "Every row of X has a missing value (NaN), and a scorer takes only complete rows. "
                "Search each channel alone, or use find_changepoints."
            )
        return part.take(rows)

    def position(self, column: str | int, setting: str) -> int:
        return column_position(column, self.names, self.whole.values.shape[-1], setting)

    def apart(self, columns: Sequence[str | int], setting: str) -> tuple[Self, Self]:
        """The other channels, and these."""
        chosen = [self.position(column, setting) for column in columns]
        if empty := [name for name, index in zip(columns, chosen, strict=True) if index not in self.channels]:
            raise InputError(f"X has no value in {listing(empty)} ({setting}).")
        if not (others := [index for index in self.channels if index not in chosen]):
            raise InputError(f"X has no channel to search, apart from the {setting}.")
        return self._only(others), self._only(chosen)

    def _only(self, channels: list[int]) -> Self:
        values = self.values[..., [self.channels.index(index) for index in channels]]
        return replace(self, values=values, kept=channels, part_of=self.whole)

    def require(self, valid: Tensor, fault: str) -> None:
        """Name the first value that is not `valid` (..., n, d)."""
        if not valid.all():
            *batch, row, channel = index = (~valid).nonzero()[0].tolist()
            cell = [*batch, int(self.clock.rows[row]), self.channels[channel]]
            where = place("The stream" if self.is_stream else "X", cell, self.names)
            raise InputError(f"{where}: {float(self.values[tuple(index)]):g} {fault}.")

    def in_all_rows(self, by_row: Tensor, otherwise: float = torch.nan) -> Tensor:
        """(n, ...) -> (N, ...), in the order of the whole, and filling the rows that were left out."""
        return by_row.new_full((len(self.whole), *by_row.shape[1:]), otherwise).index_copy_(0, self.clock.rows, by_row)


def as_series(X: Any, device: torch.device) -> Series:
    """A series or a batch as it is, for a scorer. Only a frame's dates, or an index of dates, are no channel."""
    if isinstance(X, Series):
        return X
    table, indexed = with_index(X) if is_frame(X) or hasattr(X, "to_frame") else (None, ())
    channels = [at for at in range(table.width) if at not in table.dates and at not in indexed] if table else []
    if table and not channels:
        raise InputError("X has only dates, and no column of numbers to search.")
    values, names = (table.numbers(channels), table.only(channels).names) if table else (as_numbers(X, "X"), None)
    if values.ndim == 0 or values.numel() == 0:
        raise InputError(f"X is empty or a single number: its shape is {tuple(values.shape)}.")
    require_finite(values, "X", names if is_frame(X) else None, or_nan=True)
    series = Series(
        (values[:, None] if values.ndim == 1 else values).detach().to(device, torch.float64, copy=True), names
    )
    if not table or not (table.dates or indexed):
        return series
    at = min(table.dates, default=table.width - 1)
    clock = (
        Clock.found(table.host_numbers(at).to(device), table.dates[at], table.place(at))
        if table.dates
        else series.clock
    )
    labels = None if table.dates else labels_of(table.coded(at))
    return replace(series, times=replace(clock, name=(table.names or [])[at]), labels=labels)


def with_index(X: Any) -> tuple[Table, range]:
    """A frame or one column as a table, and its last columns, which were pandas' index unless that only counted."""
    frame = X.to_frame(name_of(X) or "the series") if hasattr(X, "to_frame") and not is_frame(X) else X
    index = getattr(frame, "index", None)
    if index is None or (index.nlevels == 1 and index.dtype.kind in "iuf" and index.name is None):
        return as_table(frame), range(0)
    names = [f"{name} (index)" if name in frame else name for name in (each or "time" for each in index.names)]
    table = as_table(frame.assign(**{str(name): index.get_level_values(at) for at, name in enumerate(names)}))
    return table, range(frame.shape[1], table.width)


def labels_of(column: Coded) -> list[Any]:
    return ["" if (level := column.levels[code]) is None else level for code in column.codes.tolist()]
