"""Columns that take one of several levels, and numbers that are cut into bins."""

from typing import ClassVar, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.bounds import TINY
from torchbayes.core.devices import can_peek, is_tracing, large_empty, row_chunks
from torchbayes.core.levels import Level, ordered
from torchbayes.core.table import Table
from torchbayes.evidence.conjugate import ragged_dirichlet_log_evidence
from torchbayes.naive_bayes.likelihoods.base import DirichletPrior, Features, LabelledRows, difference, log_shares
from torchbayes.naive_bayes.likelihoods.slots import Levels, Lookup, Slots, as_slots, slot_sums, slots_among, starts

MOST_BINS = 64


class CategoricalFeatures(Features):
    """`counts` is (slots, classes): the first column's levels, then the second's, and so on."""

    _described_by: ClassVar[tuple[str, ...]] = ("columns", "levels")
    _lookup: Lookup  # only in a group that predicts

    def __init__(self, **buffers: torch.dtype) -> None:
        super().__init__(**buffers)
        self.levels: list[list[Level]] = []

    @classmethod
    def of_levels(cls, counts: Tensor, columns: list[int], levels: list[list[Level]]) -> Self:
        return cls.holding(counts, columns=columns, levels=levels, _lookup=Lookup.of(levels, counts.device))

    def count(self, rows: LabelledRows) -> None:
        self._count_slots(self._slots(rows.table), rows)

    def add(self, other: Self) -> None:
        counts, levels = self.counts, self.levels
        self.levels = [ordered(ours + theirs) for ours, theirs in zip(levels, other.levels, strict=True)]
        self.counts = self._in_our_slots(counts, levels) + self._in_our_slots(other.counts, other.levels)

    def subtract(self, part: Self) -> None:
        self.counts = difference(self.counts, self._in_our_slots(part.counts, part.levels))

    def move_to(self, levels: list[list[Level]]) -> None:
        """Take these sorted levels, among which are ours."""
        before, self.levels = self.levels, levels
        self.counts = self._in_our_slots(self.counts, before)

    def forget_unused_levels(self) -> None:
        self._keep(self.counts, self.levels)

    def of_column(self, index: int) -> Tensor:
        """The counts of our column `index`: (levels, classes)."""
        first = sum(map(len, self.levels[:index]))
        return self.counts[first : first + len(self.levels[index])]

    def shares(self, table: Table, prior: DirichletPrior, used: Tensor) -> Tensor:
        return self._by_our_slot(prior, used)[self._our_slots(table)]

    def log_likelihood(self, table: Table, prior: DirichletPrior, used: Tensor) -> Tensor:
        slots = self._slots(table)
        sums = slot_sums(self._by_slot(slots.levels, prior, used), len(self.columns))
        result = large_empty(table.rows, self.counts.shape[1], self.device)
        for chunk in row_chunks(table.rows, len(self.columns), self.device):
            result[chunk] = sums(slots[chunk])
        return result

    def log_evidence(self, prior: DirichletPrior, *, pooled: bool = False) -> Tensor:
        return ragged_dirichlet_log_evidence(self._counts(pooled), self._sizes(), prior.level).sum(1)

    def count_vectors(self) -> tuple[Tensor, Tensor, Tensor]:
        totals = self._by_column(self.counts)
        return self.counts.flatten(), totals.flatten(), self._sizes()[:, None].expand_as(totals).flatten()

    def posterior(self, index: int, prior: DirichletPrior) -> Tensor:
        """Dirichlet concentrations of our column `index`: (classes, levels)."""
        return self.of_column(index).T + prior.level

    def _slots(self, table: Table) -> Slots:
        return as_slots(table, self.columns, self.device)

    def _our_slots(self, table: Table) -> Tensor:
        """Each cell's slot among our levels, or one past the last: (n, columns)."""
        if is_tracing():
            return self._lookup.slots(table.numbers(self.columns))
        slots = self._slots(table)
        return slots_among(self.levels, slots.levels, self.device)[slots[:]]

    def _count_slots(self, slots: Slots, rows: LabelledRows) -> None:
        width, cells = len(self.columns), slots.size * rows.classes
        counts = self.counts.new_zeros(cells)
        for chunk in row_chunks(rows.table.rows, width, self.device, least=cells // width + 1):
            pairs = slots[chunk].add_(rows.labels[chunk, None], alpha=slots.size)
            weights = None if rows.weights is None else rows.weights[chunk].repeat_interleave(width)
            if can_peek(pairs):  # `bincount` is the quicker, but reads the largest index first
                counts += pairs.flatten().bincount(weights, minlength=cells)
            else:
                counts.index_add_(0, pairs.flatten(), counts.new_ones(pairs.numel()) if weights is None else weights)
        self._keep(counts.view(rows.classes, slots.size).T, slots.levels)

    def _keep(self, counts: Tensor, levels: Levels) -> None:
        """Take these counts for ours, with the levels that occur, sorted."""
        occurs = iter(counts.any(dim=1).tolist())
        self.levels = [ordered([level for level in column if next(occurs)]) for column in levels]
        self.counts = self._in_our_slots(counts, levels)

    def _by_slot(self, levels: Levels, prior: DirichletPrior, used: Tensor) -> Tensor:
        """Log probabilities of the slots of these levels: (their slots, classes)."""
        return self._by_our_slot(prior, used)[slots_among(self.levels, levels, self.device)]

    def _by_our_slot(self, prior: DirichletPrior, used: Tensor) -> Tensor:
        """(slots + 1, classes). The last row, of zeros, sums out a missing cell and a level that training never saw."""
        owners = self._owners()

        def estimated(counts: Tensor) -> Tensor:
            smoothed = counts + prior.pseudo_count()
            return log_shares(smoothed, self._by_column(smoothed)[owners], self._sizes()[owners, None])

        ours = estimated(self.counts).where(used[owners, None], estimated(self._counts(pooled=True)))
        return pad(ours, (0, 0, 0, 1))

    def _sizes(self) -> Tensor:
        return torch.tensor([len(levels) for levels in self.levels], device=self.device)

    def _owners(self) -> Tensor:
        """The column of each slot: (slots,)."""
        return torch.repeat_interleave(self._sizes(), output_size=sum(map(len, self.levels)))

    def _by_column(self, by_slot: Tensor) -> Tensor:
        """Sum over each column's levels: (slots, classes) -> (columns, classes)."""
        return by_slot.new_zeros(len(self.columns), by_slot.shape[1]).index_add_(0, self._owners(), by_slot)

    def _in_our_slots(self, counts: Tensor, levels: Levels) -> Tensor:
        ours = counts.new_zeros(starts(self.levels)[-1] + 1, *counts.shape[1:])
        return ours.index_add_(0, slots_among(self.levels, levels, self.device), counts)[:-1]


def cut(values: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Rising values (k,) with their counts (k, classes) -> edges (bins - 1,) and counts (bins, classes)."""
    mass = counts.sum(1)
    bins = min(max(round(float(mass.sum()) ** (1 / 3) * 1.5), 2), MOST_BINS)
    # A value that fills a bin, as 0 often does, gets one to itself, and the others share the rest.
    heavy = mass >= mass.sum() / bins
    light = mass.where(~heavy, 0.0)
    bins = min(bins, max(round(float(light.sum()) ** (1 / 3) * 1.5), 1))
    # The nudge keeps rounding in the weights from moving a value that sits right on a boundary.
    quantile = ((light.cumsum(0) - light / 2) / light.sum().clamp_min(TINY) * bins + 1e-9).floor()
    boundary = (quantile.diff() > 0) | heavy[1:] | heavy[:-1]
    owners = pad(boundary.cumsum(0), (1, 0))
    binned = counts.new_zeros(int(boundary.sum()) + 1, counts.shape[1]).index_add_(0, owners, counts)
    return (values[1:] / 2 + values[:-1] / 2)[boundary], binned


class BinnedFeatures(CategoricalFeatures):
    """The levels are the bins' numbers. It is made from a `Tally`, and never counts rows itself."""

    edges: Tensor  # (columns, most bins - 1), filled up with inf

    def __init__(self) -> None:
        super().__init__(edges=torch.float64)

    def _slots(self, table: Table) -> Slots:
        levels = [[None, *bins] for bins in self.levels]
        return Slots(levels, self._bins(table), torch.tensor(starts(levels)[:-1], device=self.device) + 1)

    def _our_slots(self, table: Table) -> Tensor:
        bins, first = self._bins(table), starts(self.levels)
        return (bins + bins.new_tensor(first[:-1])).masked_fill(bins < 0, first[-1])

    def _bins(self, table: Table) -> Tensor:
        """(n, columns), with -1 for a missing cell."""
        values = table.numbers(self.columns).detach().to(self.device, torch.float64).T.contiguous()
        return torch.searchsorted(self.edges, values).masked_fill_(values.isnan(), -1).T
