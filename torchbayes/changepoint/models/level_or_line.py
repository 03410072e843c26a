"""Segments in which each channel is level or a straight line."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from torchbayes.changepoint.models.base import BaseSegmentModel
from torchbayes.changepoint.models.channels import Channels, as_channels
from torchbayes.changepoint.models.gaussian import NOISE_VARIANCE, GaussianBIC, SegmentEvidence, misfit
from torchbayes.changepoint.scoring import ModelScoring, aligned, total
from torchbayes.changepoint.sizes import SegmentValues
from torchbayes.core.series import Series

MIN_SIZE = 5
# A slope counts as so many parameters. At 1, a line takes the place of a step of one deviation in a third of
# simulations; at 2, a step takes the place of as gentle a line in an eighth.
SLOPE_PARAMETERS = 1.75


@dataclass(frozen=True)
class LevelOrLine(BaseSegmentModel):
    """In each segment, each channel is level or a line in time. Channels are independent."""

    def _levels(self, series: Series) -> SegmentValues:
        return SegmentValues(series.values, sloped=True)

    def _bic(self, series: Series, penalty_scale: float) -> "LevelOrLineBIC":
        series.clock.warn_of_doubt()
        channels = as_channels(series.values, drop_collinear=False, keep_all=series.is_stream)
        usual = channels.floors.clamp_min(NOISE_VARIANCE)
        return LevelOrLineBIC(channels, series.clock.ticks, penalty_scale, usual, torch.ones_like(usual))

    def _evidence(self, series: Series, penalty_scale: float) -> ModelScoring:
        return LevelOrLineEvidence(self._bic(series, penalty_scale), series.is_stream)


class LevelOrLineBIC(GaussianBIC):
    """Time is channel 0 of `values`; the products are each channel's square, then each one's with time.

    A segment pays for a slope only if it takes one, and for a variance only if it leaves the `usual` one (d, ...).
    Rows that depend on one another tell less than independent ones, so each counts for a `fraction` (d, ...).
    """

    covariates, fewest_rows, min_size = 1, 3, MIN_SIZE

    def __init__(
        self, channels: Channels, ticks: Tensor, penalty_scale: float, usual: Tensor, fraction: Tensor
    ) -> None:
        width = len(channels.values)
        super().__init__(channels, penalty_scale, width)
        self.values = torch.cat([ticks.expand_as(channels.values[:1]), channels.values])
        self.usual = usual
        self.fraction = fraction
        self.term_count = 3 * width + 2
        self.parameter_penalty = penalty_scale / 2 * math.log(self.rows)
        self.penalty = (width + 2) * self.parameter_penalty  # naming one of N positions takes a whole log N
        # Both halves pay for the slope and the variance.
        self.slack = (1 + SLOPE_PARAMETERS) * width * self.parameter_penalty
        self.constant = -self.rows * (fraction * (channels.units * math.sqrt(2 * math.pi)).log()).sum(0)

    def values_of(self, series: Series) -> Tensor:
        return torch.cat([series.clock.ticks[None], self.channels.scaled(series.values)])

    def products(self, left: Tensor, right: Tensor) -> Tensor:
        return torch.cat([left * right, left[1:] * right[:1]])

    def score(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        return total(torch.maximum(*self.level_and_line(count, sums)))

    def level_and_line(self, count: Tensor, sums: Tensor) -> tuple[Tensor, Tensor]:
        """Each channel's score as a level, and as a line: (d, ...), (d, ...)."""
        width = len(self.values)
        mean, square, cross = sums.div_(count).split([width, width, width - 1])
        variance = square.addcmul_(mean, mean, value=-1)
        explained = cross.addcmul_(mean[1:], mean[:1], value=-1).square_().div_(variance[:1].clamp_min(1e-9))
        floors = aligned(self.floors, mean)
        usual = aligned(self.usual, mean)
        weight = count * aligned(self.fraction / -2, mean)

        def best(variance: Tensor) -> Tensor:
            with_variance = misfit(variance, floors).mul_(weight).sub_(self.parameter_penalty)
            return with_variance.maximum(usual.log().addcdiv(variance, usual).mul_(weight))

        as_level = best(variance[1:])
        as_line = best((variance[1:] - explained).clamp_min_(0))
        return as_level, as_line.sub_(SLOPE_PARAMETERS * self.parameter_penalty)


class LevelOrLineEvidence(SegmentEvidence):
    """A level and a line are as likely a priori, each with the prior that `Linear` would give it."""

    joint = 1

    def _misfit(self, count: Tensor, scatter: Tensor) -> Tensor:
        time, squares, cross = scatter.split([1, self.width, self.width])
        ridge = aligned(self.diagonal[0], scatter[0])
        time, level = time + ridge, squares + NOISE_VARIANCE
        line = (level - cross.square() / time).clamp_min_(NOISE_VARIANCE)
        exponent = -(count + self.joint + 2) / 2
        either = (exponent * level.log()).logaddexp(exponent * line.log() + (ridge / time).log() / 2)
        return -2 * total(either - math.log(2))
