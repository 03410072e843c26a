"""Learners that cut one column in two."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.boosting.learner import Picker
from torchbayes.core.settings import whole_number

TINY = 1e-300
QUANTILE_ROWS = 20_000
# With more cells than this, a round counts only a few columns afresh: the most promising and the longest unseen.
EXACT_CELLS = 500_000
FRESH_COLUMNS = 4
COLUMN, THRESHOLD, BELOW, ABOVE, MISSING, CATEGORICAL, LEVELS = range(7)


@dataclass(frozen=True)
class StumpLearner:
    """One vote on each side of a cut through one column, and a third for a missing cell.

    Args:
        bins: a column with more distinct values is cut at this many quantiles. None tries every threshold
            of every column in every round.
        discrete: vote -1 and +1, as AdaBoost does. Otherwise each side votes its weighted mean label.

    Its theta is (column, threshold, the votes at or below it, above it and if missing, whether the column
    holds categories, then the vote of each of those).
    """

    bins: int | None = 255
    discrete: bool = False

    def __post_init__(self) -> None:
        if self.bins is not None:
            whole_number("bins", self.bins, 2)

    def prepare(self, X: Tensor, y: Tensor, levels: Sequence[int] = ()) -> Picker:
        """The last columns of X hold codes of categories, with so many `levels` each."""
        return _Histograms(self, X.T, y, levels)

    def votes(self, X: Tensor, thetas: Tensor) -> Tensor:
        cells = X.T[int(thetas[0, COLUMN]), None] if len(thetas) == 1 else X.T[thetas[:, COLUMN].long()]
        below, above, missing, categorical = thetas[:, BELOW:LEVELS, None].unbind(1)
        votes = (
            torch.gt(cells.detach(), thetas[:, THRESHOLD, None], out=torch.empty_like(cells))
            .mul_(above - below)
            .add_(below)
        )
        if thetas.shape[1] > LEVELS:
            codes = cells.nan_to_num(0).clamp(0, thetas.shape[1] - LEVELS - 1).long()
            votes = thetas[:, LEVELS:].gather(1, codes).where(categorical > 0, votes)
        return votes.where(~cells.isnan(), missing) if cells.sum().isnan() else votes


def _thresholds(columns: Tensor, bins: int | None) -> Tensor:
    """Midpoints between neighbouring values, rising, filled up with inf: (d, n) -> (d, bins)."""
    if bins is not None and columns.shape[1] > max(QUANTILE_ROWS, 8 * bins):
        rows = torch.randint(
            columns.shape[1], (max(QUANTILE_ROWS, 8 * bins),), generator=torch.Generator().manual_seed(0), device="cpu"
        )
        gapless = columns.nan_to_num(0) if columns.sum().isnan() else columns  # a rare value is mostly an extreme one
        columns = torch.cat([columns[:, rows], gapless.amin(1, keepdim=True), gapless.amax(1, keepdim=True)], dim=1)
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


class _Histograms:
    """Each round, the weight of each label in each bin of each column. The last bin is of the missing cells."""

    def __init__(self, learner: StumpLearner, columns: Tensor, y: Tensor, levels: Sequence[int]) -> None:
        self.discrete, self.numeric, self.levels = learner.discrete, len(columns) - len(levels), max(levels, default=0)
        thresholds = _thresholds(columns, learner.bins)
        self.thresholds = pad(thresholds, (0, max(self.levels - thresholds.shape[1], 0)), value=torch.inf)
        bins = torch.searchsorted(self.thresholds, columns.contiguous())
        bins[self.numeric :] = columns[self.numeric :].nan_to_num(0)
        if columns.sum().isnan():
            bins.masked_fill_(columns.isnan(), self.thresholds.shape[1])
        self.cells = bins.mul_(2).add_(y > 0)
        self.lazy = learner.bins is not None and columns.numel() > EXACT_CELLS and len(columns) > FRESH_COLUMNS
        self.every = torch.arange(len(columns), device=y.device)
        self.gains, self.ages = torch.zeros_like(columns[:, 0]), torch.zeros_like(self.every)
        self.round = 0

    def __call__(self, weights: Tensor) -> Tensor:
        self.round += 1
        if self.lazy and self.round > 1:
            each = max(FRESH_COLUMNS, len(self.every) // 5) // 2
            promising = self.gains.topk(each).indices
            theta = self._best(
                torch.cat([promising, self.ages.index_fill(0, promising, -1).topk(each).indices]).sort().values, weights
            )
            if self.gains[theta[COLUMN].long()] > 1e-12:
                return theta
        return self._best(self.every, weights)

    def _best(self, columns: Tensor, weights: Tensor) -> Tensor:
        counts = weights.new_zeros(len(columns), 2 * self.thresholds.shape[1] + 2)
        if columns is self.every:
            counts.scatter_add_(1, self.cells, weights.expand_as(self.cells))
        else:  # any two columns are a strided view, so they are counted side by side without a copy
            for pair, (first, second) in zip(counts.split(2), columns.view(-1, 2).tolist(), strict=True):
                pair.scatter_add_(1, self.cells[first : second + 1 : second - first], weights.expand(2, -1))
        counts, missing = counts[:, :-2].unflatten(1, (-1, 2)), counts[:, None, -2:]
        categorical = columns >= self.numeric
        if self.levels:  # the best cut of categories is between neighbours in their order by mean label
            means = ((counts[..., 1] - counts[..., 0]) / counts.sum(2)).nan_to_num(torch.inf)
            order = means.where(categorical[:, None], 0.0).argsort(dim=1, stable=True)
            counts = counts.gather(1, order[..., None].expand_as(counts))
        below, above = counts.cumsum(1), pad(counts.flip(1).cumsum(1).flip(1)[:, 1:], (0, 0, 0, 1))
        sides = torch.stack([below, above, missing.expand_as(below)], dim=2)
        signed, total = sides[..., 1] - sides[..., 0], sides[..., 1] + sides[..., 0]
        if self.discrete:
            lean = (signed[..., 0] - signed[..., 1]).sign()
            votes = torch.stack([lean, -lean, signed[..., 2].sign()], dim=2)
        else:
            votes = signed / total.clamp_min(TINY)
        is_cut = (total > 0).sum(2) > 1
        gains, cuts = (votes * signed).sum(2).mul_(is_cut).max(1)
        self.gains[columns], self.ages = gains, (self.ages + 1).index_fill_(0, columns, 0)
        best = gains.argmax()
        column, cut = columns[best], cuts[best]
        chosen = votes[best, cut] * is_cut[best, cut]
        chosen = chosen / chosen.abs().max().clamp_min(TINY)
        theta = torch.cat([torch.stack([column, self.thresholds[column, cut]]), chosen, categorical[best, None]])
        if not self.levels:
            return theta
        by_level = torch.where(order[best].argsort() <= cut, chosen[0], chosen[1]).where(
            means[best].isfinite(), chosen[2]
        )
        return torch.cat([theta, by_level[: self.levels]])
