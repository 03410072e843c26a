"""The exact evidence of a segment, under a Normal-inverse-Wishart prior that is scaled from the series."""

import math

import torch
from torch import Tensor

from torchbayes.changepoint.models.gaussian_bic import FullBIC, GaussianBIC, SharedBIC, eliminate
from torchbayes.changepoint.scoring import Scoring, aligned, total
from torchbayes.evidence.conjugate import wishart_log_normaliser

# Gaussian noise has this variance, in squares of its median step: 1 / (2 * 0.6745^2).
NOISE_VARIANCE = 1.099
# A segment's mean may lie this many times the series' own variance from the series' mean.
MEAN_BREADTH = 10.0


class GaussianEvidence(Scoring):
    """Sigma ~ IW(d + 2, noise variance I), whose mean is the noise; mean ~ N(series' mean, Sigma / kappa).

    A diagonal covariance is this for each channel alone, and a shared one keeps only the mean's prior.
    The penalty of a change is minus the log of its prior odds at one row: `penalty` times log N.
    """

    slack = math.inf  # a longer segment can win back its cost at any later time

    def __init__(self, gaussian: GaussianBIC) -> None:
        self.gaussian, self.values, self.parameters = gaussian, gaussian.values, gaussian.parameters
        self.baseline, self.term_count = gaussian.constant, gaussian.term_count
        self.penalty = gaussian.penalty_scale * math.log(self.rows)
        variance, self.centre = torch.var_mean(self.values, dim=-1, correction=0)
        self.kappa = 1 / (MEAN_BREADTH * variance.amax(0).clamp_min(NOISE_VARIANCE))
        self.joint = len(self.values) if isinstance(gaussian, FullBIC) else 1  # channels under one Wishart
        self.degrees_of_freedom = self.joint + 2.0
        self._table = self._by_count(torch.arange(self.rows + 1, dtype=torch.float64, device=self.values.device))

    def products(self, left: Tensor, right: Tensor) -> Tensor:
        return self.gaussian.products(left, right)

    def score(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        width = len(anchor)
        first, scatter = sums[:width], sums[width:]
        mean, kappa = first / count, aligned(self.kappa, first[0])
        shrinkage = kappa / (kappa + count)
        offset = mean + (anchor - aligned(self.centre, anchor))
        scatter.sub_(self.products(first, mean)).add_(self.products(offset * (shrinkage * count), offset))
        occam = width / 2 * shrinkage.log()
        if isinstance(self.gaussian, SharedBIC):
            return occam - scatter[0] / 2
        if isinstance(self.gaussian, FullBIC):
            rows = self.gaussian.triangle(scatter)
            for row in rows:
                row[0] += NOISE_VARIANCE
            floors = scatter.new_full((width,), NOISE_VARIANCE)
            pivots = torch.stack([pivot.maximum(least) for pivot, least in eliminate(rows, floors)])
        else:
            pivots = scatter + NOISE_VARIANCE
        by_count = self._by_count(count) if self._table is None else self._table[count.long()]
        return (by_count + occam).addcmul(total(pivots.log_()), count + self.degrees_of_freedom, value=-0.5)

    def bound(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        # The rows' predictive density is an average of likelihoods, so it is below the greatest of them.
        return self.gaussian.replace(floors=self.gaussian.floors.clamp_max(1e-12)).score(count, sums, anchor)

    def unbounded(self) -> "GaussianEvidence":
        """The same prior for segments of any length, as a stream has."""
        return self.replace(_table=None)

    def _by_count(self, count: Tensor) -> Tensor:
        width = len(self.values)
        normaliser = width // self.joint * wishart_log_normaliser(count, self.degrees_of_freedom, self.joint)
        # The baseline already holds the -log(2 pi) / 2 of each value.
        return normaliser + width / 2 * (
            count * math.log(2 * math.pi) + self.degrees_of_freedom * math.log(NOISE_VARIANCE)
        )
