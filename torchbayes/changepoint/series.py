"""A user's series, and the rows of it that a search sees."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from torchbayes.core.arrays import as_numbers, require_finite
from torchbayes.core.errors import InputError, require_in_graph
from torchbayes.core.table import as_table, is_frame


@dataclass(frozen=True)
class Series:
    values: Tensor  # (..., N, d) float64, NaN where a value is missing
    names: list[str] | None = None

    def each(self) -> list[Self]:
        """The series of a batch, one by one."""
        return [replace(self, values=one) for one in self.values.reshape(-1, *self.values.shape[-2:])]

    @property
    def has_gaps(self) -> bool:
        if torch.compiler.is_compiling():
            require_in_graph(~self.values.isnan(), "A compiled or exported ChangepointScorer takes no missing values.")
            return False
        return bool(self.values.sum().isnan())


def as_series(X: Any, device: torch.device) -> Series:
    """A one-dimensional X is one channel; dates are none."""
    names = None
    if is_frame(X):
        table = as_table(X)
        channels = [index for index in range(table.width) if index not in table.dates]
        if not channels:
            raise InputError("X has only dates, and no column of numbers to search.")
        X, names = table.numbers(channels), [(table.names or [])[index] for index in channels]
    values = as_numbers(X, "X")
    if values.ndim == 0 or values.numel() == 0:
        raise InputError(f"X is empty or a single number: its shape is {tuple(values.shape)}.")
    require_finite(values, "X", names, or_nan=True)
    values = values[:, None] if values.ndim == 1 else values
    return Series(values.detach().to(device, torch.float64, copy=True), names)


@dataclass(frozen=True)
class Observed:
    """The rows that a search sees. This takes their positions to the user's row numbers and back."""

    series: Series
    values: Tensor  # (..., n, d') those rows, of the channels that have any value
    rows: Tensor | None  # (n,) their row numbers; None if they are all the rows
    # Whether a stream goes on from here, so that a channel which tells nothing yet must be kept.
    more_to_come: bool = False

    @classmethod
    def of(cls, series: Series) -> "Observed":
        """The complete rows of one series (N, d), or a batch without gaps."""
        if not series.has_gaps:
            return cls(series, series.values, None)
        values = series.values[:, ~series.values.isnan().all(0)]
        rows = (~values.isnan().any(1)).nonzero()[:, 0]
        if not values.numel() or not len(rows):
            raise InputError("Every row of X has a missing value (NaN), so there is nothing to search.")
        return cls(series, values[rows], rows)

    @property
    def length(self) -> int:
        return self.series.values.shape[-2]

    def user_rows(self, positions: Tensor) -> Tensor:
        return positions if self.rows is None else self.rows[positions]

    def positions(self, user_rows: Tensor) -> Tensor:
        """The position of the first row that is seen, at or after each of these; n if there is none."""
        return user_rows if self.rows is None else torch.searchsorted(self.rows, user_rows)

    def spread(self, by_position: Tensor) -> Tensor:
        """(n,) -> (N,), with 0 in the rows that were left out."""
        if self.rows is None:
            return by_position
        return by_position.new_zeros(self.length).index_copy(0, self.rows, by_position)
