"""Learners that cut one column in two, and the search for the best cut in each round's histograms."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.boosting.learners.base import Context, Follower, Picker, Slopes
from torchbayes.boosting.learners.bins import BinnedRows
from torchbayes.core.bounds import TINY
from torchbayes.core.devices import is_tracing, may_have_gaps, row_chunks
from torchbayes.core.levels import MOST_LEVELS
from torchbayes.core.settings import whole_number
from torchbayes.kernels import histograms

# With more cells than this, a round counts only a few columns afresh: the most promising and the longest unseen.
EXACT_CELLS = 500_000
FRESH_COLUMNS = 4
# Gains this close are a tie, which goes to the first. So the order of a sum cannot change the choice.
TIED = 1e-11


def _first_best(gains: Tensor) -> tuple[Tensor, Tensor]:
    """Along the last dimension, the greatest gain and its position, each (..., 1)."""
    best = gains.amax(-1, keepdim=True)
    return best, (gains >= best * (1 - TIED)).byte().argmax(-1, keepdim=True)


class StumpSearch(Follower):
    """Maps this rank's row weights to the best stump of all ranks' rows. Indices stay tensors, which the host need
    not read."""

    def __init__(self, bins: BinnedRows, y: Tensor, discrete: bool, may_skip: bool) -> None:
        self.bins, self.y, self.discrete = bins, y, discrete
        self.levels = max(bins.levels, default=0)
        self.width = max(bins.sizes)
        columns = len(bins.sizes)
        grown = (0, self.width - 1 - bins.thresholds.shape[1], 0, len(bins.levels))
        self.thresholds = pad(bins.thresholds, grown, value=torch.inf)
        self.lazy = may_skip and bins.rows * columns > EXACT_CELLS and columns > FRESH_COLUMNS
        self.every = torch.arange(columns, device=y.device)
        self.offsets = torch.arange(columns + 1, device=y.device) * self.width
        # In float32, so that gains which differ only by rounding tie.
        self.gains = torch.zeros_like(self.every, dtype=torch.float32)
        self.ages = torch.zeros_like(self.every)
        self.round = 0

    def follow(self, slopes: Slopes) -> Tensor:
        """Each fold's best stump. For labels, a side votes its weighted mean label; for numbers, its Newton step."""
        self.round += 1
        weights = slopes.residuals.abs() if slopes.of_labels else slopes.steady_curvatures(self.bins.ranks)
        if self.lazy and self.round > 1:
            each = max(FRESH_COLUMNS, len(self.every) // 5) // 2
            promising = self.gains.argsort(descending=True, stable=True)[:each]
            unseen = self.ages.index_fill(0, promising, -1).argsort(descending=True, stable=True)[:each]
            in_order = torch.cat([promising, unseen]).topk(2 * each, largest=False).values
            thetas, gain = self._best(in_order, slopes.residuals, weights)
            if gain > 1e-12:
                return thetas
        return self._best(self.every, slopes.residuals, weights)[0]

    def votes(self, thetas: Tensor) -> Tensor:
        cells = self.bins.cells.index_select(0, self.columns)
        histograms.look_up(self.by_code, cells, votes := self.by_code.new_empty(cells.shape))
        return votes

    def _best(self, columns: Tensor, residuals: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Each fold's best theta among these columns, and the least of their gains."""
        counts = residuals.new_zeros(len(residuals), len(self.every) * self.width, 2)
        histograms.count_rows(self.bins.cells, self.offsets, columns, residuals, weights, counts)
        counts = self.bins.ranks.sum(counts.unflatten(1, (-1, self.width))[:, columns])
        counts = counts / counts[:, :1, :, 1:].sum(2, keepdim=True).clamp_min(TINY)
        counts, missing, categorical = counts[:, :, 1:], counts[:, :, :1], columns >= self.bins.numeric
        if self.levels:  # the best cut of categories is between neighbours in their order by mean label
            means = (counts[..., 0] / counts[..., 1]).nan_to_num(torch.inf)
            order = means.where(categorical[:, None], 0.0).float().argsort(dim=2, stable=True)
            counts = counts.gather(2, order[..., None].expand_as(counts))
        below = counts.cumsum(2)
        above = pad(counts.flip(2).cumsum(2).flip(2)[:, :, 1:], (0, 0, 0, 1))
        signed, total = torch.stack([below, above, missing.expand_as(below)], dim=3).unbind(4)
        if self.discrete:
            lean = (signed[..., 0] - signed[..., 1]).sign()
            undecided = signed[..., 2].abs() <= TIED * total[..., 2]
            votes = torch.stack([lean, -lean, signed[..., 2].sign() * ~undecided], dim=3)
        else:
            votes = signed / total.clamp_min(TINY)
        is_cut = (total > 0).sum(3) > 1
        gains, cuts = (part[..., 0] for part in _first_best((votes * signed).sum(3).mul_(is_cut)))
        if self.lazy:
            self.gains[columns], self.ages = gains.amax(0).float(), (self.ages + 1).index_fill_(0, columns, 0)
        gain, best = (part[:, 0] for part in _first_best(gains))
        folds = torch.arange(len(best), device=best.device)
        self.columns, cut = columns[best], cuts[folds, best]
        chosen = votes[folds, best, cut] * is_cut[folds, best, cut, None]
        chosen = chosen / chosen.abs().amax(1, keepdim=True).clamp_min(TINY)
        places = order[folds, best].argsort() if self.levels else torch.arange(self.width - 1, device=best.device)
        by_bin = torch.where(places <= cut[:, None], chosen[:, :1], chosen[:, 1:2])
        if self.levels:
            by_bin = by_bin.where(means[folds, best].isfinite() | ~categorical[best, None], chosen[:, 2:])
        self.by_code = torch.cat([chosen[:, 2:], by_bin], dim=1)
        rule = torch.stack([self.columns, self.thresholds[self.columns, cut]], dim=1)
        return torch.cat([rule, chosen, categorical[best, None], by_bin[:, : self.levels]], dim=1), gain.min()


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
    takes_gaps = takes_ranks = True
    takes_levels = MOST_LEVELS

    def __post_init__(self) -> None:
        if self.bins is not None:
            whole_number("bins", self.bins, 2)

    def prepare(self, X: Tensor, y: Tensor) -> Picker:
        return self._follower(Context.of(X), y)

    def _follower(self, context: Context, y: Tensor) -> Follower:
        return StumpSearch(BinnedRows.of(context, self.bins), y, self.discrete, self.bins is not None)

    def shares(self, X: Tensor, thetas: Tensor, alphas: Tensor) -> Tensor:
        shares = torch.zeros_like(X)
        for chunk in row_chunks(len(X), len(thetas), X.device, least=16):
            shares[chunk].index_add_(1, thetas[:, 0].long(), self.votes(X[chunk], thetas).T * alphas)
        return shares

    def votes(self, X: Tensor, thetas: Tensor) -> Tensor:
        columns, thresholds, below, above, missing, categorical = thetas[:, :6, None].unbind(1)
        cells, of_levels = X.T[columns[:, 0].long()].detach(), thetas[:, 6:]
        is_above = (cells > thresholds).to(cells) if is_tracing() else cells.clone().gt_(thresholds)  # the quicker
        votes = is_above.mul_(above - below).add_(below)
        if of_levels.shape[1]:
            codes = cells.nan_to_num(0).clamp(0, of_levels.shape[1] - 1).long()
            votes = of_levels.gather(1, codes).where(categorical > 0, votes)
        return votes.where(~cells.isnan(), missing) if may_have_gaps(cells) else votes
