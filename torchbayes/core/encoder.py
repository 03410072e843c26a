"""A table's columns as numbers and as codes of categories, for the models that compute with them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.arrays import require_finite
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Coded, Level, ordered
from torchbayes.core.sparse import SparseRows
from torchbayes.core.state import Stateful
from torchbayes.core.table import Table, as_table

MOST_LEVELS = 255


class Encoder(Stateful):
    """Remembers which columns are categories, and their levels."""

    _described_by = ("names", "numeric", "categorical", "levels")

    def __init__(self, title: str) -> None:
        super().__init__()
        self.title = title
        self.names: list[str] | None = None
        self.numeric: list[int] = []
        self.categorical: list[int] = []
        self.levels: list[list[Level]] = []

    @property
    def width(self) -> int:
        return len(self.numeric) + len(self.categorical)

    def name(self, column: int) -> str:
        return self.names[column] if self.names else f"x{column}" if self.width > 1 else "x"

    def columns(self) -> dict[str, list[Any] | None]:
        """Each column's name or position, with its levels, or None for numbers."""
        levels = dict(zip(self.categorical, self.levels, strict=True))
        return {self.names[index] if self.names else str(index): levels.get(index) for index in range(self.width)}

    def learn(self, table: Table) -> None:
        cells = table.cells if isinstance(table.cells, list) else []
        coded = {index: column for index, column in enumerate(cells) if isinstance(column, Coded)}
        self.names, self.categorical = table.names, list(coded)
        self.numeric = [index for index in range(table.width) if index not in coded]
        self.levels = [ordered(column.levels) for column in coded.values()]
        for index, levels in zip(self.categorical, self.levels, strict=True):
            if levels and isinstance(levels[-1], str) and not isinstance(levels[0], str):
                table.numbers([index])  # text among numbers is a mistake, which this names
            if len(levels) > MOST_LEVELS:
                raise InputError(
                    f"{table.place(index)} has {len(levels):,} different values, and a column of categories may have "
                    f"{MOST_LEVELS}. If it names the rows, leave it out."
                )

    def table(self, X: object, *, or_nan: bool = False, learn: bool = False) -> Table:
        """X with the columns that were learnt, and with finite numbers."""
        table = as_table(X, self.title)
        if isinstance(table.cells, SparseRows):
            table = Table(table.numbers(), title=self.title)
        if learn:
            self.learn(table)
        table = table.like(self.names, self.width)
        if isinstance(table.cells, Tensor):
            require_finite(table.cells, self.title, or_nan=or_nan)
        else:
            for index in self.numeric:
                column = table.column(index)
                values = column if isinstance(column, Tensor) else table.numbers([index])[:, 0]
                require_finite(values, table.place(index), or_nan=or_nan)
        return table

    def numbers(self, table: Table) -> Tensor:
        """(n, numeric columns) float64, on our device."""
        if not self.numeric:
            return torch.empty(table.rows, 0, dtype=torch.float64, device=self.device)
        return table.numbers(self.numeric).to(self.device, torch.float64)

    def codes(self, table: Table) -> Tensor:
        """(n, categorical columns), with -1 for a missing cell or a level that was never seen."""
        codes = [
            table.coded(i).positions_in(levels).to(self.device)
            for i, levels in zip(self.categorical, self.levels, strict=True)
        ]
        return torch.stack(codes, dim=1) if codes else torch.empty(table.rows, 0, dtype=torch.int64, device=self.device)

    def level_names(self, skip: int = 0) -> list[str]:
        return [
            f"{self.name(i)}={level}"
            for i, levels in zip(self.categorical, self.levels, strict=True)
            for level in levels[skip:]
        ]

    def indicators(self, table: Table, skip: int = 0) -> Tensor:
        """A column of 0 and 1 for each level but the first `skip` of each column: (n, levels)."""
        sizes = np.array([max(len(levels) - skip, 0) for levels in self.levels], dtype=int)
        owners = np.repeat(np.arange(len(sizes)), sizes)
        wanted = np.arange(len(owners)) - (sizes.cumsum() - sizes)[owners] + skip
        codes = self.codes(table)
        return (codes[:, codes.new_tensor(owners)] == codes.new_tensor(wanted)).double()
