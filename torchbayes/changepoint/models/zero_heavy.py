"""Segments of amounts that are often 0."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchbayes.changepoint.models.counts import binomial_log_likelihood
from torchbayes.changepoint.models.summed import SegmentModel
from torchbayes.changepoint.scoring import total
from torchbayes.core.bounds import TINY
from torchbayes.core.series import Series
from torchbayes.evidence.conjugate import beta_log_evidence, wishart_log_normaliser

# Of the logs, since a segment may have only one amount.
LEAST_VARIANCE = 0.1


@dataclass(frozen=True)
class ZeroHeavy(SegmentModel):
    """Each channel is 0 with a probability of the segment's, and otherwise log-normal. The score is of the logs."""

    def parameters(self, channels: int) -> int:
        return 3 * channels

    def statistics(self, x: Tensor) -> Tensor:
        logs = x.where(x > 0, 1.0).log()
        return torch.cat([(x > 0).double(), logs, logs.square()])

    def log_likelihood(self, count: Tensor, sums: Tensor) -> Tensor:
        amounts, logs, squares = sums.chunk(3)
        scatter = squares - logs.square() / amounts.clamp_min(1)
        variance = (scatter / amounts.clamp_min(1)).clamp_min(LEAST_VARIANCE)
        by_logs = -(amounts * (2 * math.pi * variance).log() + scatter / variance) / 2
        return total(binomial_log_likelihood(amounts, count - amounts) + by_logs)

    def log_evidence(self, count: Tensor, sums: Tensor, typical: Tensor) -> Tensor:
        """The logs' prior is worth one typical amount for their mean, and three for their variance."""
        amounts, logs, squares = sums.chunk(3)
        share, mean, square = typical.chunk(3)
        centre = mean / share.clamp_min(TINY)
        variance = (square / share.clamp_min(TINY) - centre.square()).clamp_min(LEAST_VARIANCE)
        offsets = logs - amounts * centre
        scatter = squares - centre * (logs + offsets) - offsets.square() / (amounts + 1)
        normaliser = wishart_log_normaliser(amounts, 3.0, 1) - amounts.log1p() / 2 + 1.5 * (3 * variance).log()
        half = sums.new_tensor(0.5)
        by_logs = normaliser - (amounts + 3) / 2 * (3 * variance + scatter).log()
        return total(beta_log_evidence(amounts, count - amounts, half, half) + by_logs)

    def _channels(self, series: Series) -> Tensor:
        series.require(series.values >= 0, "is below 0")
        return super()._channels(series)

    @property
    def _takes_a_season(self) -> bool:
        return True

    def _without_season(self, series: Series, season: Tensor, factors: Tensor) -> Series:
        return replace(series, values=series.values / factors)
