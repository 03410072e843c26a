"""Categorical cells as slots: one run of whole numbers that covers every level of every column."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from torchbayes.core.arrays import SparseRows
from torchbayes.core.devices import is_accelerator, row_chunks
from torchbayes.core.levels import Coded, Level, as_keys
from torchbayes.core.notes import without_warning
from torchbayes.core.table import Table

Levels = Sequence[Sequence[Level | None]]

# Small whole numbers are their own codes, up to this many possible values a column.
OWN_CODES = 256


def slot_sums(by_slot: Tensor, terms: int) -> Callable[[Tensor], Tensor]:
    """For a table (slots, classes), a function from slots (n, terms) to the sums of their rows (n, classes).

    On a CPU, `embedding_bag` is many times faster in float32. So each value is split into a multiple of a
    power of 2, whose float32 sums are exact, and a remainder so small that its rounding does not matter.
    """
    largest = float(by_slot.abs().max()) * terms
    if is_accelerator(by_slot.device) or not 0 < largest < math.inf:
        return lambda slots: embedding_bag(slots, by_slot, mode="sum")
    unit = 2.0 ** (math.ceil(math.log2(largest)) - 23)
    coarse = (by_slot / unit).round() * unit
    halves = torch.cat([coarse, by_slot - coarse], dim=1).float()
    classes = by_slot.shape[1]

    def sums(slots: Tensor) -> Tensor:
        both = embedding_bag(slots, halves, mode="sum")
        return both[:, :classes].double().add_(both[:, classes:])

    return sums


def sparse_product(rows: SparseRows, weights: Tensor, *, presence: bool = False) -> Tensor:
    """rows (n, width) @ weights (width, classes), where a weight of -inf times 0 is 0.

    With `presence`, every positive entry counts as 1.
    """
    impossible = weights.isinf()
    if impossible.any():
        both = sparse_product(rows, torch.cat([weights.masked_fill(impossible, 0), impossible], 1), presence=presence)
        sums, misses = both.chunk(2, 1)
        return sums.masked_fill(misses > 0, -torch.inf)
    weights, products = weights.contiguous(), []
    for _, part in rows.parts(weights.device):
        products.append(as_csr(part, (part.values > 0 if presence else part.values).double()) @ weights)
    return torch.cat(products)


def as_csr(rows: SparseRows, values: Tensor) -> Tensor:
    with without_warning("Sparse CSR tensor support is in beta"):
        offsets = rows.offsets.to(rows.columns.dtype)
        return torch.sparse_csr_tensor(
            offsets, rows.columns, values, rows.shape, device=values.device, check_invariants=False
        )


def sparse_counts(
    rows: SparseRows, labels: Tensor, weights: Tensor | None, classes: int, *, presence: bool = False
) -> Tensor:
    """The column sums of each class's rows: (width, classes)."""
    counts = torch.zeros(classes * rows.width, dtype=torch.float64, device=labels.device)
    for chunk, part in rows.parts(labels.device):
        lengths, entries = part.offsets.diff(), len(part.values)
        cells = (labels[chunk] * rows.width).repeat_interleave(lengths, output_size=entries).add_(part.columns)
        values = (part.values > 0 if presence else part.values).double()
        if weights is not None:
            values = values * weights[chunk].repeat_interleave(lengths, output_size=entries)
        counts.scatter_add_(0, cells, values)
    return counts.view(classes, rows.width).T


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
                ranges = [range(low, high + 1)] * len(columns)
                return Slots(ranges, codes, torch.tensor(starts(ranges)[:-1], device=device) - low)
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
