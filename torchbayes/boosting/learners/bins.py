"""The rows as small codes, from which stumps and trees count their histograms."""

import copy
from collections.abc import Sequence
from itertools import accumulate
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.boosting.learners.base import Context
from torchbayes.core.devices import can_peek, may_have_gaps, row_chunks
from torchbayes.core.ranks import Ranks
from torchbayes.core.sampling import sample_rows
from torchbayes.kernels import histograms
from torchbayes.kernels.dispatch import expect

QUANTILE_ROWS = 20_000


class BinnedRows:
    """Code 0 is a missing cell. A number's code is 1 more than the thresholds below it, and a level's than its own."""

    def __init__(self, X: Tensor, levels: Sequence[int], most: int | None, ranks: Ranks) -> None:
        self.numeric = X.shape[1] - len(levels)
        self.levels = list(levels)
        self.ranks = ranks
        rows_by_rank = ranks.gather(len(X))
        self.rows = sum(rows_by_rank)
        self.first_row = sum(rows_by_rank[: ranks.index])
        sample = self._sample(X.detach()[:, : self.numeric], most)
        self.thresholds = _thresholds(sample, most)  # (numeric, k), ending in inf
        self.sizes = [*(self.thresholds.isfinite().sum(1) + 2).tolist(), *(size + 1 for size in levels)]
        self.offsets = torch.tensor([0, *accumulate(self.sizes)], device=X.device)  # (d + 1,) in a histogram
        dtype = next(
            each for each in (torch.uint8, torch.int16, torch.int32) if max(self.sizes) - 1 <= torch.iinfo(each).max
        )
        self.cells = torch.empty(X.shape[1], len(X), dtype=dtype, device=X.device)
        expect(X.numel() * 2e-6, X)  # the seconds of a whole fit of stumps
        histograms.code_cells(X, self.thresholds, self.cells)

    @classmethod
    def of(cls, context: Context, most: int | None) -> Self:
        if (cls, most) not in context.shared:
            context.shared[cls, most] = cls(context.X, context.levels, most, context.ranks)
        return context.shared[cls, most]

    def _sample(self, X: Tensor, most: int | None) -> Tensor:
        """The rows that the thresholds come from, the same however the ranks share them: (n, d) -> (d, k)."""
        wanted = max(QUANTILE_ROWS, 8 * (most or 0))
        ranks = self.ranks

        def of_all_ranks(local: Tensor) -> Tensor:
            return local if ranks.alone else torch.cat(ranks.gather(local.cpu().clone())).to(local.device)

        if most is None or self.rows <= wanted:
            return of_all_ranks(X).T
        rows = sample_rows(self.rows, wanted) - self.first_row
        # A rare value is mostly an extreme one.
        parts = (X[chunk] for chunk in row_chunks(len(X), X.shape[1], X.device))
        parts = (part.nan_to_num(0) if may_have_gaps(part) else part for part in parts)
        ends = of_all_ranks(torch.cat([X[:0], *(torch.stack([part.amin(0), part.amax(0)]) for part in parts)]))
        drawn = of_all_ranks(X[rows[(rows >= 0) & (rows < len(X))]])
        return torch.cat([drawn, ends.amin(0, keepdim=True), ends.amax(0, keepdim=True)]).T


class Grids:
    """Bins with about so many `cuts` of each number. Each draw has other cuts, so that together they have them all."""

    def __init__(self, fine: BinnedRows, cuts: int) -> None:
        self.fine = fine
        all_cuts = np.array(fine.sizes[: fine.numeric], np.int64) - 2
        self.strides = -(-all_cuts.clip(1) // cuts)
        sizes = -(-all_cuts // self.strides) + 2
        self.coarse = coarse = copy.copy(fine)
        coarse.sizes = [*sizes.tolist(), *fine.sizes[fine.numeric :]]
        coarse.offsets = fine.offsets.new_tensor([0, *accumulate(coarse.sizes)])
        coarse.thresholds = fine.thresholds.new_empty(fine.numeric, sizes.max(initial=2) - 1)
        coarse.cells = fine.cells.clone()

    def draw(self, random: np.random.Generator) -> None:
        """Write over the `coarse` bins."""
        fine, coarse = self.fine, self.coarse
        strides, shifts = torch.from_numpy(np.stack([self.strides, random.integers(self.strides)])).to(
            fine.cells.device
        )
        cells, fewer = fine.cells[: fine.numeric], coarse.cells[: fine.numeric]
        histograms.coarsen_cells(cells, fine.thresholds, strides, shifts, coarse.thresholds, fewer)


def _sorted(rows: Tensor) -> Tensor:
    """NumPy's sort finds no order of indices, and is several times quicker."""
    return torch.from_numpy(np.sort(rows.numpy())) if can_peek(rows) else rows.sort().values


def _thresholds(columns: Tensor, most: int | None) -> Tensor:
    """Midpoints between neighbouring values, rising, filled up with inf: (d, n) -> (d, most)."""
    values = _sorted(columns.contiguous().nan_to_num(torch.inf, torch.inf))
    low, high = values[:, :-1], values[:, 1:]
    middle = low / 2 + high / 2
    middle = middle.where((middle < high) | high.isinf(), low).masked_fill_(low == high, torch.inf)
    above = pad(middle, (0, 1), value=torch.inf)
    if most is None or most >= values.shape[1]:
        return _sorted(above)
    steps = torch.arange(1, most + 1, device=values.device)
    orders = (steps * values.isfinite().sum(1, keepdim=True) // most - 1).clamp_min(0)
    at_quantiles = above.gather(1, torch.searchsorted(values, values.gather(1, orders), right=True) - 1)
    first = _sorted(above)[:, :most]
    return first.where(first[:, -1:].isinf(), at_quantiles)
