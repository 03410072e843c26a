"""Learners that compare one column with a threshold."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.settings import whole_number

TINY = 1e-300


@dataclass(frozen=True)
class StumpLearner:
    """One vote at or below a threshold on one column, and another above it.

    Args:
        bins: a column with more distinct values is cut at this many quantiles. None tries every threshold.
        discrete: vote -1 and +1, as AdaBoost does. Otherwise each side votes its weighted mean label.

    Its theta is (column, threshold, vote at or below, vote above).
    """

    bins: int | None = 255
    discrete: bool = False

    def __post_init__(self) -> None:
        if self.bins is not None:
            whole_number("bins", self.bins, 2)

    def prepare(self, X: Tensor, y: Tensor) -> Callable[[Tensor], Tensor]:
        thresholds = self._thresholds(X.T)
        bins = torch.searchsorted(thresholds, X.T.contiguous())
        unusable = thresholds.isinf()

        def pick(weights: Tensor) -> Tensor:
            terms = torch.stack([weights * y, weights])[:, None].expand(-1, len(bins), -1)
            histogram = terms.new_zeros(2, *thresholds.shape).scatter_add_(2, bins.expand_as(terms), terms)
            below, above = histogram.cumsum(2), pad(histogram.flip(2).cumsum(2).flip(2)[..., 1:], (0, 1))
            signed, total = torch.stack([below, above], dim=-1)
            votes = (signed - signed.flip(-1)).sign() if self.discrete else signed / total.clamp_min(TINY)
            best = (votes * signed).sum(-1).masked_fill_(unusable, -1).argmax()
            sides = votes.flatten(0, 1)[best]
            place = torch.stack([best // thresholds.shape[1], thresholds.flatten()[best]])
            return torch.cat([place, sides / sides.abs().max().clamp_min(TINY)])

        return pick

    def votes(self, X: Tensor, thetas: Tensor) -> Tensor:
        return torch.where(X.T[thetas[:, 0].long()] <= thetas[:, 1:2], thetas[:, 2:3], thetas[:, 3:4])

    def _thresholds(self, columns: Tensor) -> Tensor:
        """Midpoints between neighbouring values, rising, filled up with inf: (d, n) -> (d, bins)."""
        values = columns.sort(dim=1).values
        low, high = values[:, :-1], values[:, 1:]
        middle = low / 2 + high / 2
        middle = middle.where(middle < high, low).masked_fill_(low == high, torch.inf)
        thresholds = pad(middle, (0, 1), value=torch.inf).sort(dim=1).values
        if self.bins is None or self.bins >= values.shape[1]:
            return thresholds
        ranks = torch.arange(1, self.bins + 1, device=values.device) * values.shape[1] // self.bins - 1
        at_quantiles = thresholds.gather(1, torch.searchsorted(thresholds, values[:, ranks].contiguous()))
        few_values = thresholds[:, self.bins - 1, None].isinf()
        return thresholds[:, : self.bins].where(few_values, at_quantiles)
