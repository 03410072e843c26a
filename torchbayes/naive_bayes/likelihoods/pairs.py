"""Counts of each pair of levels in each class, from which a tree of dependences is chosen."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from torchbayes.core.devices import row_chunks
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Level
from torchbayes.core.state import Stateful
from torchbayes.naive_bayes.likelihoods.base import Rows
from torchbayes.naive_bayes.likelihoods.slots import as_slots, slots_among, starts
from torchbayes.naive_bayes.likelihoods.tally import Tally

# A column of more levels takes no part in the tree.
MOST_LEVELS = 64
MOST_CELLS = 50_000_000


class PairCounts(Stateful):
    _described_by = ("columns", "levels")
    counts: Tensor  # (slots, slots, classes)

    def __init__(self) -> None:
        super().__init__(counts=torch.float64)
        self.columns: list[int] = []
        self.levels: list[list[Level]] = []

    def count(self, rows: Rows, tally: Tally) -> None:
        size = self._follow(tally, rows.classes)
        counts = self.counts.new_zeros(rows.classes, size, size)
        if self.columns:
            slots = as_slots(rows.table, self.columns, self.device)
            ours = slots_among(self.levels, slots.levels, self.device)
            for chunk in row_chunks(rows.table.rows, size, self.device, least=4096):
                indicators = counts.new_zeros(chunk.stop - chunk.start, size + 1)  # the last is for missing cells
                indicators = indicators.scatter_(1, ours[slots[chunk]], 1.0)[:, :-1]
                for label in rows.labels[chunk].unique().tolist():
                    members = rows.labels[chunk] == label
                    own = indicators[members]
                    counts[label].addmm_(own.T if rows.weights is None else own.T * rows.weights[chunk][members], own)
        self.counts = counts.permute(1, 2, 0)

    def add(self, other: Self, tally: Tally, positions: tuple[Tensor, Tensor]) -> None:
        """`tally` has been merged already, and `positions` finds each side's classes among its own."""
        self._take([self, other], tally, positions)

    def widen(self, tally: Tally, positions: Tensor) -> None:
        """Follow a tally that has gained levels or classes."""
        self._take([self], tally, [positions])

    def _take(self, parts: Sequence[Self], tally: Tally, positions: Sequence[Tensor]) -> None:
        sides = [(side.columns, side.levels, side.counts) for side in parts]
        size = self._follow(tally, tally.counts.shape[1])
        counts = self.counts.new_zeros(size + 1, size + 1, tally.counts.shape[1])
        known = dict(zip(self.columns, zip(starts(self.levels), self.levels, strict=False), strict=True))
        for (columns, levels, theirs), classes in zip(sides, positions, strict=True):
            slots = [
                known[column][0] + known[column][1].index(level) if column in known else size
                for column, own in zip(columns, levels, strict=True)
                for level in own
            ]
            index = torch.tensor(slots, dtype=torch.int64, device=self.device)
            counts.index_put_((index[:, None, None], index[:, None], classes), theirs, accumulate=True)
        self.counts = counts[:-1, :-1]

    def _follow(self, tally: Tally, classes: int) -> int:
        """Take the tally's columns that have few levels; returns the number of their slots."""
        few = [
            index
            for index, levels in enumerate(tally.levels)
            if len(levels) <= MOST_LEVELS and not tally.dropped[index]
        ]
        self.columns = [tally.columns[index] for index in few]
        self.levels = [tally.levels[index] for index in few]
        size = starts(self.levels)[-1]
        if size * size * classes > MOST_CELLS:
            raise InputError(
                f'structure="tree" would count {size:,} x {size:,} pairs of levels in {classes} classes, more than '
                f'{MOST_CELLS:,} in all. Use fewer columns, or structure="independent".'
            )
        return size
