"""Categorical cells as slots: one run of whole numbers that covers every level of every column."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from torchbayes.core.devices import row_chunks
from torchbayes.core.levels import Coded, Level, as_keys
from torchbayes.core.table import Table

Levels = Sequence[Sequence[Level | None]]

# Small whole numbers are their own codes, up to this many possible values a column.
OWN_CODES = 256


@dataclass(frozen=True)
class Slots:
    levels: Levels  # each column's; some may not occur
    codes: Tensor  # (n, columns)
    shifts: Tensor  # (columns,) takes a code to its slot; on the model's device

    @property
    def size(self) -> int:
        return sum(map(len, self.levels))

    def __getitem__(self, rows: slice) -> Tensor:
        """(rows, columns) int64, in new memory on the model's device."""
        return self.codes[rows].to(self.shifts.device, torch.int64) + self.shifts


@dataclass(frozen=True)
class Lookup:
    """Finds the slots of numbers by tensor operations alone, as a traced graph must."""

    numbers: Tensor  # (k,) that are a level of any column, rising; the last is inf
    pairs: Tensor  # (slots + 1,) column * k + position among `numbers`, rising
    order: Tensor  # (slots + 1,) the slot of each pair

    @classmethod
    def of(cls, levels: Sequence[Sequence[Level]], device: torch.device) -> "Lookup":
        keys = [key for column in levels for key in as_keys(column)]
        numbers, positions = torch.tensor([*keys, torch.inf], dtype=torch.float64, device=device).unique(
            return_inverse=True
        )
        owners = torch.repeat_interleave(torch.tensor([*map(len, levels), 1], device=device))
        return cls(numbers, *(owners * len(numbers) + positions).sort())

    def slots(self, cells: Tensor) -> Tensor:
        """One past the last for a cell that is missing or no level: (n, columns) -> (n, columns)."""
        cells = cells.detach().to(self.numbers).contiguous()
        positions = torch.searchsorted(self.numbers, cells.nan_to_num(0))
        pairs = torch.arange(cells.shape[1], device=cells.device) * len(self.numbers) + positions
        found = torch.searchsorted(self.pairs, pairs)
        known = (self.numbers[positions] == cells) & (self.pairs[found] == pairs)
        return self.order[found].where(known, len(self.order) - 1)


def starts(levels: Sequence[Sequence[object]]) -> list[int]:
    """The first slot of each column, then the number of slots."""
    return [0, *accumulate(map(len, levels))]


def as_slots(
    table: Table, columns: list[int], device: torch.device, code: Callable[[int], Coded] | None = None
) -> Slots:
    """`code` makes a column's codes, unless all columns are small whole numbers."""
    if isinstance(table.cells, Tensor):
        codes = table.numbers(columns).detach()
        chunks = row_chunks(len(codes), len(columns), codes.device)
        if not codes.is_floating_point() or all(torch.equal(codes[chunk], codes[chunk].round()) for chunk in chunks):
            low, high = map(int, codes.aminmax())
            if high - low < OWN_CODES and max(-low, high) < 2**53:
                own = [range(low, high + 1)] * len(columns)
                return Slots(own, codes, torch.tensor(starts(own)[:-1], device=device) - low)
    coded = [(code or table.coded)(column) for column in columns]
    levels = [column.levels for column in coded]
    codes = torch.stack([column.codes.to(device, torch.int32) for column in coded]).T
    return Slots(levels, codes, torch.tensor(starts(levels)[:-1], device=device))


def slots_among(ours: Levels, theirs: Levels, device: torch.device) -> Tensor:
    """Our slot for each of theirs, or one past our last: (their slots,)."""
    first, slots = starts(ours), []
    for start, our_levels, their_levels in zip(first, ours, theirs, strict=False):
        known = {level: slot for slot, level in enumerate(our_levels, start)}
        slots += [known.get(level, first[-1]) for level in their_levels]
    return torch.tensor(slots, dtype=torch.int64, device=device)
