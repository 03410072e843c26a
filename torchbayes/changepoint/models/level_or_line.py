"""BIC for segments in which each channel is level or a straight line, with a variance of its own."""

import math

import torch
from torch import Tensor

from torchbayes.changepoint.models.channels import Channels
from torchbayes.changepoint.models.gaussian_bic import misfit
from torchbayes.changepoint.scoring import MomentScoring, aligned, total
from torchbayes.changepoint.series import Observed


class LevelOrLineBIC(MomentScoring):
    """Time is channel 0 of `values`; the products are each channel's square, then each one's with time.

    Rows that depend on one another tell less than independent ones: `fraction` (d,) is what one row of a
    channel counts for. A channel's variance is at least its entry in `floors` (d,); where `known` (d,) is
    set, that floor is so high that the variance is not counted as a parameter.
    """

    def __init__(self, channels: Channels, time: Tensor, floors: Tensor, fraction: Tensor, known: Tensor) -> None:
        width = len(channels.values)
        self.values, self.floors, self.fraction = torch.cat([time[None], channels.values]), floors, fraction
        self.parameters, self.term_count = 3 * width, 3 * width + 2
        self.slope_penalty = math.log(self.rows) / 2
        self.known, self.channels = known, channels
        free = 2 * width - int(known.sum())
        self.penalty = (free + 2) * self.slope_penalty  # naming one of N positions takes a whole log N
        self.slack = width * self.slope_penalty  # both halves of a line pay for its slope
        constant = -self.rows * (fraction * (channels.units * math.sqrt(2 * math.pi)).log()).sum()
        self.baseline = constant - free * self.slope_penalty

    def values_of(self, observed: Observed) -> Tensor:
        return torch.cat(
            [observed.user_rows(torch.arange(len(observed.values)))[None], self.channels.scaled(observed.values)]
        )

    def products(self, left: Tensor, right: Tensor) -> Tensor:
        return torch.cat([left * right, left[1:] * right[:1]])

    def score(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        return total(torch.maximum(*self.level_and_line(count, sums)))

    def level_and_line(self, count: Tensor, sums: Tensor) -> tuple[Tensor, Tensor]:
        """Each channel's score as a level, and as a line: (d, ...), (d, ...)."""
        width = len(self.values)
        mean, square, cross = sums.div_(count).split([width, width, width - 1])
        variance = square.addcmul_(mean, mean, value=-1)
        explained = cross.addcmul_(mean[1:], mean[:1], value=-1).square_().div_(variance[:1].clamp_min(0.1))
        floors, weight = aligned(self.floors, mean), count * aligned(self.fraction / -2, mean)
        level = misfit(variance[1:], floors).mul_(weight)
        return level, misfit((variance[1:] - explained).clamp_min_(0), floors).mul_(weight).sub_(self.slope_penalty)
