"""A user's series, and its rows that have no missing value."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchbayes.core.arrays import as_numbers, require_finite
from torchbayes.core.errors import InputError, require_in_graph
from torchbayes.core.table import as_table, is_frame


def as_series(X: Any, device: torch.device) -> Tensor:
    """float64 (..., N, d), NaN where a value is missing. A one-dimensional X is one channel; dates are none."""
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
    return values.detach().to(device, torch.float64, copy=True)


def has_gaps(series: Tensor) -> bool:
    if torch.compiler.is_compiling():
        require_in_graph(~series.isnan(), "A compiled or exported ChangepointScorer takes no missing values.")
        return False
    return bool(series.sum().isnan())


@dataclass(frozen=True)
class Observed:
    """Searches see only complete rows. This takes their positions to the user's row numbers and back."""

    series: Tensor  # (..., N, d) as given
    values: Tensor  # (..., n, d') complete rows of the channels that have any value
    rows: Tensor | None  # (n,) their row numbers; None if all rows are complete

    @classmethod
    def of(cls, series: Tensor) -> "Observed":
        """One series (N, d), or a batch without gaps."""
        if not has_gaps(series):
            return cls(series, series, None)
        values = series[:, ~series.isnan().all(0)]
        rows = (~values.isnan().any(1)).nonzero()[:, 0]
        if not values.numel() or not len(rows):
            raise InputError("Every row of X has a missing value (NaN), so there is nothing to search.")
        return cls(series, values[rows], rows)

    @property
    def length(self) -> int:
        return self.series.shape[-2]

    def user_rows(self, positions: Tensor) -> Tensor:
        return positions if self.rows is None else self.rows[positions]

    def positions(self, user_rows: Tensor) -> Tensor:
        """The position of the first complete row at or after each of these; n if there is none."""
        return user_rows if self.rows is None else torch.searchsorted(self.rows, user_rows)

    def spread(self, by_position: Tensor) -> Tensor:
        """(n,) -> (N,), with 0 in the rows that were left out."""
        if self.rows is None:
            return by_position
        return by_position.new_zeros(self.length).index_copy(0, self.rows, by_position)
