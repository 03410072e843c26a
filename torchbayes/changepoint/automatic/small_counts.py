"""A channel of small counts, or of yes and no."""

import math

import torch
from torch import Tensor

from torchbayes.changepoint import noise
from torchbayes.changepoint.automatic.description import Description
from torchbayes.changepoint.automatic.parts import Part
from torchbayes.changepoint.models.counts import NegativeBinomial, binomial_log_likelihood, poisson_log_likelihood
from torchbayes.changepoint.models.level_or_line import MIN_SIZE
from torchbayes.changepoint.models.summed import SegmentModel, SummedBIC
from torchbayes.changepoint.scoring import Scoring
from torchbayes.changepoint.search.hypotheses import split_scores, with_ends
from torchbayes.changepoint.seasons.season import Season
from torchbayes.changepoint.series import Observed, Series
from torchbayes.core.bounds import TINY
from torchbayes.core.sampling import sample_rows

# The first is Poisson, for all that any data could tell.
DISPERSIONS = (1e-6, *(2 ** (exponent / 2) for exponent in range(-12, 13)))
# A trend takes the rate from the first row to the last by one of these factors, in a line or by steady growth.
TREND_RATIOS = tuple(math.exp(math.sinh(step / 16)) for step in range(-40, 41))
TREND_BINS = 64
LEAST_EXPOSURE = 0.05
SAMPLE_ROWS = 10_000
# Spikes in more than this share of the rows with any count are the way that the counts come.
RARE = 0.02


class TwoOutcomes(SegmentModel):
    """Successes and failures, which is what both the Bernoulli and the negative binomial likelihood read."""

    def __init__(self, fraction: Tensor) -> None:
        self.fraction = fraction

    def parameters(self, channels: int) -> int:
        return 1

    def statistics(self, x: Tensor) -> Tensor:
        return x

    def log_likelihood(self, count: Tensor, sums: Tensor) -> Tensor:
        return self.fraction * binomial_log_likelihood(sums[0], sums[1])


class SmallCounts(Part):
    """Negative binomial counts (n,), whose season and trend are an exposure."""

    width = 1

    def __init__(self, column: int, counts: Tensor, ticks: Tensor, present: Tensor, periods: list[float]) -> None:
        self.column, self.raw, self.ticks, self.present = column, counts, ticks, present
        self.counts = counts = _without_rare_spikes(counts)
        self.season = Season(counts / counts.mean(), ticks, periods)
        self.seasons = [self.season]
        self.trend = torch.ones_like(counts)
        self.fraction = counts.new_ones(())
        mean = counts.mean()
        steps = (counts - mean * self.exposure).diff()
        self.dispersion = max(float((steps.square().mean() / 2 - mean) / mean**2), DISPERSIONS[0])
        trend, gain = self._best_trend(ticks.new_empty(0, dtype=torch.int64))
        scoring = self.scoring()
        scores = split_scores(scoring, scoring.values, MIN_SIZE)
        if gain > max(float(scores[1:].max() - scores[0]) - scoring.penalty, 0):
            self.trend = trend

    @property
    def seasonal_factor(self) -> Tensor:
        return (1 + self.season.fitted).clamp_min(LEAST_EXPOSURE)

    @property
    def exposure(self) -> Tensor:
        return self.seasonal_factor * self.trend

    def scoring(self) -> Scoring:
        pairs = torch.stack([self.counts, self._failures()], dim=1)
        scoring = SummedBIC(TwoOutcomes(self.fraction), Observed.of(Series(pairs)), 1.0)
        return scoring.replace(penalty=1.5 * math.log(len(pairs)))

    def learn(self, changes: Tensor, searches: int) -> bool:
        before = self.exposure, self.dispersion, self.fraction
        trend, gain = self._best_trend(changes)
        self.trend = trend if gain > 0 else torch.ones_like(trend)
        if searches == 1 and self.season.cycles:
            level = self._rates(changes) * self.trend
            self.season.refit(self.season.fitted + (self.counts / level - self.seasonal_factor).where(level > 0, 0.0))
        means = self._rates(changes) * self.exposure
        self.dispersion = self._best_dispersion(means)
        residuals = (self.counts - means) / self._variances(means).sqrt().clamp_min(1e-9)
        self.fraction = noise.effective_fraction(noise.residual_correlation(residuals[:, None], len(changes) / 2))[0]
        return bool(
            (self.exposure / before[0]).log().abs().max() > 0.02
            or abs(self.dispersion - before[1]) * means.mean() > 0.05
            or (self.fraction / before[2]).log().abs() > 0.1
        )

    def describe(self, description: Description) -> None:
        cells = self.present, self.column
        levels = description.levels
        description.adjusted[cells] = self.raw / self.seasonal_factor
        levels.values[cells] = self.counts / self.seasonal_factor
        description.weights[cells] = self.seasonal_factor
        levels.sloped[self.column] = (self.trend != 1).any()
        description.models[self.column] = "Poisson" if self.dispersion == DISPERSIONS[0] else "negative binomial"

    def _failures(self) -> Tensor:
        return self.exposure / self.dispersion

    def _variances(self, means: Tensor) -> Tensor:
        return means + self.dispersion * means.square() / self.exposure

    def _segment(self, changes: Tensor) -> Tensor:
        return torch.repeat_interleave(with_ends(changes, len(self.counts)).diff())

    def _rates(self, changes: Tensor) -> Tensor:
        """Of each row's segment: (n,)."""
        segment = self._segment(changes)
        return (segment.bincount(self.counts) / segment.bincount(self.exposure))[segment]

    def _best_dispersion(self, means: Tensor) -> float:
        sample = sample_rows(len(means), SAMPLE_ROWS)
        counts, means = self.counts[sample], means[sample]
        failures = self.exposure[sample] / means.new_tensor(DISPERSIONS)[:, None]
        ways = NegativeBinomial(1).log_constant(torch.stack([counts.expand_as(failures), failures]))
        fits = (ways + counts.xlogy(means / (means + failures)) - failures * (means / failures).log1p()).sum(1)
        fits[0] += 1  # the others have a parameter more
        return DISPERSIONS[int(fits.argmax())]

    def _best_trend(self, changes: Tensor) -> tuple[Tensor, float]:
        """One trend for all segments (n,), and what it gains over none, less its penalty."""
        elapsed = (self.ticks - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]).clamp_min(TINY)
        segment = self._segment(changes)
        cells, cell = (segment * TREND_BINS + (elapsed * (TREND_BINS - 1)).long()).unique(return_inverse=True)
        events = cell.bincount(self.counts)
        exposure = cell.bincount(self.seasonal_factor)
        ratios = elapsed.new_tensor(TREND_RATIOS)[:, None]

        def trends(elapsed: Tensor, ratios: Tensor) -> Tensor:
            return torch.cat([1 + (ratios - 1) * elapsed, ratios**elapsed])

        factors = trends(cell.bincount(elapsed) / cell.bincount(), ratios)  # (trends, cells)
        owners = cells // TREND_BINS
        by_segment = factors.new_zeros(len(factors), len(changes) + 1).index_add_(1, owners, factors * exposure)
        fits = factors.log() @ events + poisson_log_likelihood(owners.bincount(events), by_segment).sum(1)
        shape, best = divmod(int(fits.argmax()), len(ratios))
        trend = trends(elapsed, ratios[best, None])[shape]
        mean = self.counts.mean()
        gain = (fits.max() - fits[len(ratios) // 2]) * self.fraction * mean / self._variances(mean).mean()
        return trend / trend.mean(), float(gain) - math.log(len(elapsed)) / 2


def _without_rare_spikes(counts: Tensor) -> Tensor:
    roots = 2 * (counts + 3 / 8).sqrt()  # Anscombe's, whose noise is about 1
    cleaned = noise.without_spikes(roots[:, None])[:, 0]
    if (cleaned != roots).sum() > RARE * counts.count_nonzero():
        return counts
    return (cleaned.square() / 4 - 3 / 8).round().abs()


class YesOrNo(SmallCounts):
    """Bernoulli, counting the rarer answer. With a season or trend it is Poisson, which errs towards no change."""

    def __init__(self, column: int, answers: Tensor, ticks: Tensor, present: Tensor, periods: list[float]) -> None:
        super().__init__(column, answers if answers.mean() <= 0.5 else 1 - answers, ticks, present, periods)

    def describe(self, description: Description) -> None:
        description.models[self.column] = "Bernoulli"

    def _failures(self) -> Tensor:
        return 1 - self.counts if (self.exposure == 1).all() else self.exposure / DISPERSIONS[0]

    def _variances(self, means: Tensor) -> Tensor:
        return means * (1 - means).clamp_min(LEAST_EXPOSURE)

    def _best_dispersion(self, means: Tensor) -> float:
        return DISPERSIONS[0]
