"""The search for the best stump: each round, the weight of each label in each bin of each column."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.devices import can_peek, may_have_gaps
from torchbayes.core.ranks import Ranks

TINY = 1e-300
QUANTILE_ROWS = 20_000
# With more cells than this, a round counts only a few columns afresh: the most promising and the longest unseen.
EXACT_CELLS = 500_000
FRESH_COLUMNS = 4
# Gains this close are a tie, which goes to the first. So the order of a sum cannot change the choice.
TIED = 1e-11


def _sample(columns: Tensor, rows_by_rank: list[int], bins: int | None, ranks: Ranks) -> Tensor:
    """The rows that the thresholds come from, which are the same however the ranks share them: (d, n) -> (d, k)."""
    total, first, wanted = sum(rows_by_rank), sum(rows_by_rank[: ranks.index]), max(QUANTILE_ROWS, 8 * (bins or 0))

    def of_all_ranks(own: Tensor) -> Tensor:
        return own if ranks.alone else torch.cat(ranks.gather(own.cpu().clone()), dim=1).to(own.device)

    if bins is None or total <= wanted:
        return of_all_ranks(columns)
    rows = torch.randint(total, (wanted,), generator=torch.Generator().manual_seed(0), device="cpu") - first
    gapless = columns.nan_to_num(0) if may_have_gaps(columns) else columns
    # A rare value is mostly an extreme one.
    ends = of_all_ranks(torch.stack([gapless.amin(1), gapless.amax(1)], dim=1) if columns.numel() else columns)
    drawn = of_all_ranks(columns[:, rows[(rows >= 0) & (rows < columns.shape[1])]])
    return torch.cat([drawn, ends.amin(1, keepdim=True), ends.amax(1, keepdim=True)], dim=1)


def _thresholds(columns: Tensor, bins: int | None) -> Tensor:
    """Midpoints between neighbouring values, rising, filled up with inf: (d, n) -> (d, bins)."""
    values = columns.nan_to_num(torch.inf, torch.inf).sort(dim=1).values
    low, high = values[:, :-1], values[:, 1:]
    middle = low / 2 + high / 2
    middle = middle.where((middle < high) | high.isinf(), low).masked_fill_(low == high, torch.inf)
    thresholds = pad(middle, (0, 1), value=torch.inf).sort(dim=1).values
    if bins is None or bins >= values.shape[1]:
        return thresholds
    ranks = (
        torch.arange(1, bins + 1, device=values.device) * values.isfinite().sum(1, keepdim=True) // bins - 1
    ).clamp_min(0)
    at_quantiles = thresholds.gather(1, torch.searchsorted(thresholds, values.gather(1, ranks)))
    return thresholds[:, :bins].where(thresholds[:, bins - 1, None].isinf(), at_quantiles)


def _first_best(gains: Tensor) -> tuple[Tensor, Tensor]:
    """Along the last dimension, the greatest gain and its position, each (..., 1)."""
    best = gains.amax(-1, keepdim=True)
    return best, (gains >= best * (1 - TIED)).byte().argmax(-1, keepdim=True)


class Histograms:
    """Maps this rank's row weights to the best stump of all ranks' rows. The last bin is of the missing cells."""

    def __init__(
        self, columns: Tensor, y: Tensor, levels: Sequence[int], bins: int | None, discrete: bool, ranks: Ranks
    ) -> None:
        self.discrete, self.ranks = discrete, ranks
        self.numeric, self.levels = len(columns) - len(levels), max(levels, default=0)
        rows_by_rank = ranks.gather(columns.shape[1])
        thresholds = _thresholds(_sample(columns, rows_by_rank, bins, ranks), bins)
        self.thresholds = pad(thresholds, (0, max(self.levels - thresholds.shape[1], 0)), value=torch.inf)
        cells = torch.searchsorted(self.thresholds, columns.contiguous())
        cells[self.numeric :] = columns[self.numeric :].nan_to_num(0)
        if may_have_gaps(columns):
            cells.masked_fill_(columns.isnan(), self.thresholds.shape[1])
        self.cells = cells.mul_(2).add_(y > 0)
        large = sum(rows_by_rank) * len(columns) > EXACT_CELLS
        self.lazy = bins is not None and large and len(columns) > FRESH_COLUMNS
        self.every = torch.arange(len(columns), device=y.device)
        # In float32, so that gains which differ only by rounding tie.
        self.gains, self.ages = torch.zeros_like(self.every, dtype=torch.float32), torch.zeros_like(self.every)
        self.round = 0

    def __call__(self, weights: Tensor) -> Tensor:
        self.round += 1
        if self.lazy and self.round > 1:
            each = max(FRESH_COLUMNS, len(self.every) // 5) // 2
            promising = self.gains.argsort(descending=True, stable=True)[:each]
            unseen = self.ages.index_fill(0, promising, -1).argsort(descending=True, stable=True)[:each]
            theta, gain = self._best(torch.cat([promising, unseen]).sort().values, weights)
            if gain > 1e-12:
                return theta
        return self._best(self.every, weights)[0]

    def _counts(self, columns: Tensor, weights: Tensor) -> Tensor:
        """(columns, bins + 1, 2), for the labels -1 and +1."""
        counts = weights.new_zeros(len(columns), 2 * self.thresholds.shape[1] + 2)
        if columns is self.every or not can_peek(columns):
            cells = self.cells if columns is self.every else self.cells[columns]
            counts.scatter_add_(1, cells, weights.expand_as(cells))
        else:  # any two columns are a strided view, so they are counted side by side without a copy
            for pair, (first, second) in zip(counts.split(2), columns.view(-1, 2).tolist(), strict=True):
                pair.scatter_add_(1, self.cells[first : second + 1 : second - first], weights.expand(2, -1))
        return self.ranks.sum(counts).unflatten(1, (-1, 2))

    def _best(self, columns: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The best theta among these columns, and its gain. Indices stay vectors, which the host need not read."""
        counts = self._counts(columns, weights)
        counts, missing = counts[:, :-1], counts[:, -1:]
        categorical = columns >= self.numeric
        if self.levels:  # the best cut of categories is between neighbours in their order by mean label
            means = ((counts[..., 1] - counts[..., 0]) / counts.sum(2)).nan_to_num(torch.inf)
            order = means.where(categorical[:, None], 0.0).float().argsort(dim=1, stable=True)
            counts = counts.gather(1, order[..., None].expand_as(counts))
        below, above = counts.cumsum(1), pad(counts.flip(1).cumsum(1).flip(1)[:, 1:], (0, 0, 0, 1))
        sides = torch.stack([below, above, missing.expand_as(below)], dim=2)
        signed, total = sides[..., 1] - sides[..., 0], sides[..., 1] + sides[..., 0]
        if self.discrete:
            lean = (signed[..., 0] - signed[..., 1]).sign()
            undecided = signed[..., 2].abs() <= TIED * total[..., 2]
            votes = torch.stack([lean, -lean, signed[..., 2].sign() * ~undecided], dim=2)
        else:
            votes = signed / total.clamp_min(TINY)
        is_cut = (total > 0).sum(2) > 1
        gains, cuts = (part[:, 0] for part in _first_best((votes * signed).sum(2).mul_(is_cut)))
        self.gains[columns], self.ages = gains.float(), (self.ages + 1).index_fill_(0, columns, 0)
        gain, best = _first_best(gains)
        column, cut = columns[best], cuts[best]
        chosen = votes[best, cut][0] * is_cut[best, cut]
        chosen = chosen / chosen.abs().max().clamp_min(TINY)
        theta = torch.cat([column, self.thresholds[column, cut], chosen, categorical[best]])
        if not self.levels:
            return theta, gain
        by_level = torch.where(order[best][0].argsort() <= cut, chosen[0], chosen[1])
        return torch.cat([theta, by_level.where(means[best][0].isfinite(), chosen[2])[: self.levels]]), gain
