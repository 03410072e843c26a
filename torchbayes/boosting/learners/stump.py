"""Learners that cut one column in two."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchbayes.boosting.learners.base import Context, Follower, Picker
from torchbayes.boosting.learners.bins import Bins
from torchbayes.boosting.learners.stump_search import StumpSearch
from torchbayes.core.chunks import row_chunks
from torchbayes.core.devices import can_peek, may_have_gaps
from torchbayes.core.encoder import MOST_LEVELS
from torchbayes.core.settings import whole_number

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
    takes_gaps = takes_ranks = True
    takes_levels = MOST_LEVELS

    def __post_init__(self) -> None:
        if self.bins is not None:
            whole_number("bins", self.bins, 2)

    def prepare(self, X: Tensor, y: Tensor) -> Picker:
        return self._follower(Context.of(X), y)

    def _follower(self, context: Context, y: Tensor) -> Follower:
        return StumpSearch(Bins.of(context, self.bins), y, self.discrete, self.bins is not None)

    def shares(self, X: Tensor, thetas: Tensor, alphas: Tensor) -> Tensor:
        shares = torch.zeros_like(X)
        for chunk in row_chunks(len(X), len(thetas), X.device, least=16):
            shares[chunk].index_add_(1, thetas[:, COLUMN].long(), self.votes(X[chunk], thetas).T * alphas)
        return shares

    def votes(self, X: Tensor, thetas: Tensor) -> Tensor:
        only_one = len(thetas) == 1 and can_peek(thetas)  # then the column is a view
        cells = (X.T[int(thetas[0, COLUMN]), None] if only_one else X.T[thetas[:, COLUMN].long()]).detach()
        below, above, missing, categorical = thetas[:, BELOW:LEVELS, None].unbind(1)
        if can_peek(cells):  # straight into float64, which is twice as quick
            is_above = torch.gt(cells, thetas[:, THRESHOLD, None], out=torch.empty_like(cells))
        else:
            is_above = (cells > thetas[:, THRESHOLD, None]).to(cells)
        votes = is_above.mul_(above - below).add_(below)
        if thetas.shape[1] > LEVELS:
            codes = cells.nan_to_num(0).clamp(0, thetas.shape[1] - LEVELS - 1).long()
            votes = thetas[:, LEVELS:].gather(1, codes).where(categorical > 0, votes)
        return votes.where(~cells.isnan(), missing) if may_have_gaps(cells) else votes
