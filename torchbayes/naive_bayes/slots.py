"""Categorical cells as slots: one run of whole numbers that covers every level of every column."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from torchbayes.core.levels import Level
from torchbayes.core.table import Table

# Small whole numbers are their own codes, up to this many possible values a column.
OWN_CODES = 256


@dataclass(frozen=True)
class Slots:
    levels: list[Sequence[Level | None]]  # each column's; some may not occur
    codes: Tensor  # (n, columns)
    shifts: Tensor  # (columns,) takes a code to its slot; on the model's device

    @property
    def size(self) -> int:
        return sum(map(len, self.levels))

    def __getitem__(self, rows: slice) -> Tensor:
        """(rows, columns) int64, in new memory on the model's device."""
        return self.codes[rows].to(self.shifts.device, torch.int64) + self.shifts


def starts(levels: Sequence[Sequence[object]]) -> list[int]:
    """The first slot of each column, then the number of slots."""
    return [0, *accumulate(map(len, levels))]


def as_slots(table: Table, columns: list[int], device: torch.device) -> Slots:
    if isinstance(table.cells, Tensor):
        codes = table.numbers(columns).detach()
        if not codes.is_floating_point() or torch.equal(codes, codes.round()):
            low, high = map(int, codes.aminmax())
            if high - low < OWN_CODES and max(-low, high) < 2**53:
                own: list[Sequence[Level | None]] = [range(low, high + 1)] * len(columns)
                return Slots(own, codes, torch.tensor(starts(own)[:-1], device=device) - low)
    coded = [table.coded(column) for column in columns]
    levels = [column.levels for column in coded]
    codes = torch.stack([column.codes for column in coded], dim=1)
    return Slots(levels, codes, torch.tensor(starts(levels)[:-1], device=device))
