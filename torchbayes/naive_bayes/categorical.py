"""Columns that take one of several levels."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from torchbayes.core.chunks import row_chunks
from torchbayes.core.levels import Level, ordered
from torchbayes.core.table import Table
from torchbayes.evidence.conjugate import log_rising_factorial
from torchbayes.naive_bayes.features import Features, Rows
from torchbayes.naive_bayes.prior import Prior
from torchbayes.naive_bayes.slots import as_slots, starts


class CategoricalFeatures(Features):
    """`counts` is (slots, classes): the first column's levels, then the second's, and so on."""

    _described_by = ("columns", "levels")

    def __init__(self) -> None:
        super().__init__()
        self.levels: list[list[Level]] = []

    def count(self, rows: Rows) -> None:
        slots = as_slots(rows.table, self.columns, self.device)
        width, cells = len(self.columns), slots.size * rows.classes
        counts = self.counts.new_zeros(cells)
        for chunk in row_chunks(rows.table.rows, width, self.device, least=cells // width + 1):
            pairs = slots[chunk].add_(rows.labels[chunk, None], alpha=slots.size)
            weights = None if rows.weights is None else rows.weights[chunk].repeat_interleave(width)
            counts += pairs.flatten().bincount(weights, minlength=cells)
        counts = counts.view(rows.classes, slots.size).T
        occurs = iter(counts.any(dim=1).tolist())
        self.levels = [ordered([level for level in levels if next(occurs)]) for levels in slots.levels]
        self.counts = self._in_our_slots(counts, slots.levels)

    def add(self, other: Self, positions: Tensor) -> None:
        counts, levels = self.counts, self.levels
        self.levels = [ordered(ours + theirs) for ours, theirs in zip(levels, other.levels, strict=True)]
        theirs = self._in_our_slots(other.counts.to(self.device), other.levels)
        self.counts = self._in_our_slots(counts, levels).index_add(1, positions, theirs)

    def log_likelihood(self, table: Table, pseudo: Prior, used: Tensor) -> Tensor:
        slots = as_slots(table, self.columns, self.device)
        by_slot = self._log_probabilities(self.counts, pseudo.level).where(
            used[self._owners(), None], self._log_probabilities(self._counts(pooled=True), pseudo.level)
        )
        # The extra row of zeros sums out a missing cell and a level that training never saw.
        by_slot = pad(by_slot, (0, 0, 0, 1))[self._our_slots(slots.levels)]
        chunks = row_chunks(table.rows, len(self.columns), self.device)
        return torch.cat([embedding_bag(slots[chunk], by_slot, mode="sum") for chunk in chunks])

    def log_evidence(self, prior: Prior, *, pooled: bool = False) -> Tensor:
        counts = self._counts(pooled)
        concentration = counts.new_tensor(prior.level)
        levels = self._by_column(log_rising_factorial(concentration, counts))
        totals = log_rising_factorial(concentration * self._sizes().clamp_min(1)[:, None], self._by_column(counts))
        return (levels - totals).sum(1)

    def maximum_log_likelihood(self) -> Tensor:
        totals = self._by_column(self.counts)
        return self.counts.xlogy(self.counts).sum() - totals.xlogy(totals).sum()

    def parameters_per_class(self) -> int:
        return sum(max(len(levels) - 1, 0) for levels in self.levels)

    def posterior(self, index: int, prior: Prior) -> Tensor:
        """Dirichlet concentrations of our column `index`: (classes, levels)."""
        first = starts(self.levels)
        return self.counts[first[index] : first[index + 1]].T + prior.level

    def _log_probabilities(self, counts: Tensor, pseudo_count: float) -> Tensor:
        """(slots, classes) -> the same. A class that never had the column filled in spreads evenly."""
        smoothed, owners = counts + pseudo_count, self._owners()
        totals = self._by_column(smoothed)[owners]
        return (smoothed / totals).where(totals > 0, 1 / self._sizes()[owners, None].double()).log()

    def _sizes(self) -> Tensor:
        return torch.tensor([len(levels) for levels in self.levels], device=self.device)

    def _owners(self) -> Tensor:
        """The column of each slot: (slots,)."""
        return torch.repeat_interleave(self._sizes())

    def _by_column(self, by_slot: Tensor) -> Tensor:
        """Sum over each column's levels: (slots, classes) -> (columns, classes)."""
        return by_slot.new_zeros(len(self.columns), by_slot.shape[1]).index_add_(0, self._owners(), by_slot)

    def _our_slots(self, levels: Sequence[Sequence[Level | None]]) -> Tensor:
        """Our slot for each slot of these levels, or one past our last: (their slots,)."""
        first, slots = starts(self.levels), []
        for start, ours, theirs in zip(first, self.levels, levels, strict=False):
            known: dict[Level | None, int] = {level: slot for slot, level in enumerate(ours, start)}
            slots += [known.get(level, first[-1]) for level in theirs]
        return torch.tensor(slots, dtype=torch.int64, device=self.device)

    def _in_our_slots(self, counts: Tensor, levels: Sequence[Sequence[Level | None]]) -> Tensor:
        ours = counts.new_zeros(starts(self.levels)[-1] + 1, counts.shape[1])
        return ours.index_add_(0, self._our_slots(levels), counts)[:-1]
