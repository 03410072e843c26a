"""Segments of counts, of yes or no, and of amounts that are often 0."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchbayes.changepoint.models.base import column_name
from torchbayes.changepoint.models.summed import SegmentModel
from torchbayes.changepoint.scoring import total
from torchbayes.changepoint.sizes import SegmentValues
from torchbayes.core.bounds import TINY
from torchbayes.core.series import Series
from torchbayes.core.settings import positive_number
from torchbayes.evidence.conjugate import (
    beta_log_evidence,
    gamma_poisson_log_evidence,
    log_rising_factorial,
    wishart_log_normaliser,
)
from torchbayes.kernels.partitions import CompiledFamily, Recipe

# The prior has the series' own rate, and is as strong as having seen this many events.
PRIOR_EVENTS = 0.5
# What a row is expected to hold where no event has been seen.
LEAST_MEAN = 0.02

# Of the logs, since a segment may have only one amount.
LEAST_VARIANCE = 0.1


def binomial_log_likelihood(successes: Tensor, failures: Tensor) -> Tensor:
    trials = (successes + failures).clamp_min(TINY)
    return torch.xlogy(successes, successes / trials) + torch.xlogy(failures, failures / trials)


class CountModel(SegmentModel):
    """The last channel is the exposure, which all the others share."""

    exposure: str | int | None

    def parameters(self, channels: int) -> int:
        return channels - 1

    def statistics(self, x: Tensor) -> Tensor:
        return x

    def _channels(self, series: Series) -> Tensor:
        counts, exposure = series.apart([] if self.exposure is None else [self.exposure], "exposure")
        counts.require((counts.values >= 0) & (counts.values % 1 == 0), "is no count: a whole number from 0")
        if self.exposure is None:
            each = torch.ones_like(counts.values[..., :1]) if series.exposure is None else series.exposure[:, None]
            return torch.cat([counts.values, each], -1).movedim(-1, 0)
        possible = (exposure.values > 0) | ((exposure.values == 0) & (counts.values == 0).all(-1, keepdim=True))
        exposure.require(possible, "is no exposure: it must be above 0, or 0 where nothing was counted")
        return torch.cat([counts.values, exposure.values], -1).movedim(-1, 0)

    @property
    def _takes_a_season(self) -> bool:
        return self.exposure is None

    def _without_season(self, series: Series, season: Tensor, factors: Tensor) -> Series:
        return replace(series, exposure=factors.mean(1))

    def _levels(self, series: Series) -> SegmentValues:
        """Rates, for each unit of exposure."""
        values = series.values
        weights = torch.ones_like(values)
        if self.exposure is not None:
            column = series.position(self.exposure, "exposure")
            weights = values[:, [column]].repeat(1, values.shape[1]).index_fill_(1, values.new_tensor(column).long(), 1)
        return SegmentValues(values / weights, weights=weights)

    def _prior(self, typical: Tensor) -> tuple[Tensor, Tensor]:
        """Each channel's pseudo-counts of events and of exposure."""
        rates = typical[:-1].where(typical[:-1] > 0, LEAST_MEAN) / typical[-1].clamp_min(TINY)
        return torch.full_like(rates, PRIOR_EVENTS), PRIOR_EVENTS / rates


@dataclass(frozen=True)
class Poisson(CountModel):
    """A count's mean is its segment's rate times its `exposure`: a column of X, by name or position, or else 1."""

    exposure: str | int | None = None

    def __post_init__(self) -> None:
        column_name("exposure", self.exposure)

    def log_likelihood(self, count: Tensor, sums: Tensor) -> Tensor:
        return total(torch.xlogy(sums[:-1], sums[:-1] / sums[-1].clamp_min(TINY)) - sums[:-1])

    def log_evidence(self, count: Tensor, sums: Tensor, typical: Tensor) -> Tensor:
        return total(gamma_poisson_log_evidence(sums[:-1], sums[-1], *self._prior(typical)))

    def log_constant(self, x: Tensor) -> Tensor:
        return total(torch.xlogy(x[:-1], x[-1]) - torch.lgamma(x[:-1] + 1))

    def _recipe(self, statistics: Tensor, typical: Tensor | None) -> Recipe | None:
        prior = None if typical is None else self._prior(typical)
        return Recipe.of_counts(CompiledFamily.POISSON, statistics[:-1], statistics[-1], prior)


@dataclass(frozen=True)
class NegativeBinomial(CountModel):
    """As `Poisson`, but a count of mean m has the variance m + dispersion m^2 / exposure."""

    dispersion: float
    exposure: str | int | None = None

    def __post_init__(self) -> None:
        positive_number("dispersion", self.dispersion)
        column_name("exposure", self.exposure)

    def log_likelihood(self, count: Tensor, sums: Tensor) -> Tensor:
        return total(binomial_log_likelihood(sums[:-1], sums[-1] / self.dispersion))

    def log_evidence(self, count: Tensor, sums: Tensor, typical: Tensor) -> Tensor:
        return total(beta_log_evidence(sums[:-1], sums[-1] / self.dispersion, *self._prior(typical)))

    def log_constant(self, x: Tensor) -> Tensor:
        counts, failures = x[:-1], x[-1] / self.dispersion
        ways = log_rising_factorial(failures, counts) - torch.lgamma(counts + 1)
        return total(ways.where(counts > 0, 0.0))

    def _prior(self, typical: Tensor) -> tuple[Tensor, Tensor]:
        events, exposure = super()._prior(typical)
        return events, exposure / self.dispersion

    def _recipe(self, statistics: Tensor, typical: Tensor | None) -> Recipe | None:
        prior = None if typical is None else self._prior(typical)
        return Recipe.of_counts(CompiledFamily.BINOMIAL, statistics[:-1], statistics[-1] / self.dispersion, prior)


@dataclass(frozen=True)
class Bernoulli(SegmentModel):
    """Values are 0 or 1, and each segment has its own probability of a 1. Its prior is Jeffreys's."""

    def parameters(self, channels: int) -> int:
        return channels

    def statistics(self, x: Tensor) -> Tensor:
        return x

    def log_likelihood(self, count: Tensor, sums: Tensor) -> Tensor:
        return total(binomial_log_likelihood(sums, count - sums))

    def log_evidence(self, count: Tensor, sums: Tensor, typical: Tensor) -> Tensor:
        half = sums.new_tensor(0.5)
        return total(beta_log_evidence(sums, count - sums, half, half))

    def _recipe(self, statistics: Tensor, typical: Tensor | None) -> Recipe | None:
        half = torch.full_like(statistics[:, 0], 0.5)
        return Recipe.of_counts(
            CompiledFamily.BINOMIAL, statistics, 1 - statistics, None if typical is None else (half, half)
        )

    def _channels(self, series: Series) -> Tensor:
        series.require((series.values == 0) | (series.values == 1), "is neither 0 nor 1")
        return super()._channels(series)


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

    def _without_season(self, series: Series, season: Tensor, factors: Tensor) -> Series:
        return replace(series, values=series.values / factors)
