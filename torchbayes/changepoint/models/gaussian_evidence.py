"""The exact evidence of a Gaussian segment, under a Normal-inverse-Wishart prior that is scaled from the series."""

import math
from abc import abstractmethod

import torch
from torch import Tensor

from torchbayes.changepoint.models.gaussian_bic import GaussianBIC, eliminate, triangle
from torchbayes.changepoint.scoring import MomentScoring, aligned, total
from torchbayes.core.series import Series
from torchbayes.evidence.conjugate import wishart_log_normaliser
from torchbayes.kernels.partitions import Recipe

# Gaussian noise has this variance, in squares of its median step: 1 / (2 * 0.6745^2).
NOISE_VARIANCE = 1.099
# A segment's mean may lie this many times the series' own variance from the series' mean.
MEAN_BREADTH = 10.0
# The variance of a covariate that has not varied yet, in squares of its step.
LEAST_SPREAD = 1e-3


class GaussianEvidence(MomentScoring):
    """The mean is N(series' mean, Sigma / kappa). A change has prior odds of N^-penalty_scale at each row."""

    slack = math.inf  # a longer segment can win back its cost at any later time
    noise_variance = NOISE_VARIANCE

    def __init__(self, bic: GaussianBIC, more_to_come: bool) -> None:
        self.bic, self.values, self.parameters = bic, bic.values, bic.parameters
        self.baseline, self.term_count, self.min_size = bic.constant, bic.term_count, bic.min_size
        self.penalty = bic.penalty_scale * math.log(self.rows)
        self.width = len(self.values) - bic.covariates
        variance, self.centre = torch.var_mean(self.values, dim=-1, correction=0)
        self.kappa = 1 / (MEAN_BREADTH * variance[bic.covariates :].amax(0).clamp_min(NOISE_VARIANCE))
        ridges = self.kappa * variance[: bic.covariates].clamp_min(LEAST_SPREAD)
        # Of the prior's scatter, (d, ...). A covariate may spread the target as much as the mean's prior does.
        self.diagonal = torch.cat([ridges, torch.full_like(self.centre[bic.covariates :], self.noise_variance)])
        counts = torch.arange(self.rows + 1, dtype=torch.float64, device=self.values.device)
        self._normalisers = None if more_to_come else self._normaliser(counts)

    @property
    @abstractmethod
    def joint(self) -> int:
        """How many channels are under one Wishart. It has two degrees of freedom more, and the noise as its mean."""

    @abstractmethod
    def _misfit(self, count: Tensor, scatter: Tensor) -> Tensor:
        """The part of -2 log evidence that depends on the scatter (products, ...), which it overwrites."""

    def values_of(self, series: Series) -> Tensor:
        return self.bic.values_of(series)

    def products(self, left: Tensor, right: Tensor) -> Tensor:
        return self.bic.products(left, right)

    def score(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        first, scatter = sums[: len(anchor)], sums[len(anchor) :]
        mean, kappa = first / count, aligned(self.kappa, first[0])
        shrinkage = kappa / (kappa + count)
        offset = mean + (anchor - aligned(self.centre, anchor))
        scatter.sub_(self.products(first, mean)).add_(self.products(offset * (shrinkage * count), offset))
        normaliser = self._normaliser(count) if self._normalisers is None else self._normalisers[count.long()]
        return (normaliser + self.width / 2 * shrinkage.log()).sub(self._misfit(count, scatter), alpha=0.5)

    def bound(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        return self._greatest.bound(count, sums, anchor)

    def recipe(self) -> Recipe | None:
        if (recipe := self._greatest.recipe()) is None or self._normalisers is None:
            return None
        counts = torch.arange(self.rows + 1, device=self.values.device)
        by_count = self._normalisers + self.width / 2 * (self.kappa / (self.kappa + counts)).log()
        by_count += self.width / 2 * self.diagonal[: self.bic.covariates].log().sum()
        prior = torch.stack([self.centre, self.diagonal, self.kappa.expand_as(self.centre)])
        return recipe._replace(prior=prior, by_count=by_count)

    @property
    def _greatest(self) -> GaussianBIC:
        # The rows' predictive density is an average of likelihoods, so it is below the greatest of them.
        return self.bic.replace(floors=self.bic.floors.clamp_max(1e-12))

    def _normaliser(self, count: Tensor) -> Tensor:
        degrees_of_freedom = self.joint + 2.0
        wisharts = self.width // self.joint * wishart_log_normaliser(count, degrees_of_freedom, self.joint)
        # The baseline already holds the -log(2 pi) / 2 of each value.
        by_channel = count * math.log(2 * math.pi) + degrees_of_freedom * math.log(NOISE_VARIANCE)
        return wisharts + self.width / 2 * by_channel


class FullEvidence(GaussianEvidence):
    @property
    def joint(self) -> int:
        return self.width

    def _misfit(self, count: Tensor, scatter: Tensor) -> Tensor:
        rows = triangle(scatter, len(self.values))
        diagonal = aligned(self.diagonal, scatter)
        given = self.bic.covariates
        for row, prior in zip(rows, diagonal, strict=True):
            row[0] += prior
        logs = torch.stack([pivot.maximum(least) for pivot, least in eliminate(rows, diagonal)]).log_()
        misfit = total(logs[given:]) * (count + self.joint + 2)
        return misfit + self.width * total(logs[:given] - diagonal[:given].log()) if given else misfit


class DiagonalEvidence(GaussianEvidence):
    joint = 1

    def _misfit(self, count: Tensor, scatter: Tensor) -> Tensor:
        return total(scatter.add_(NOISE_VARIANCE).log_()) * (count + self.joint + 2)


class SharedEvidence(GaussianEvidence):
    """The covariance is known, so only the mean has a prior."""

    joint, noise_variance = 1, 0.0

    def _misfit(self, count: Tensor, scatter: Tensor) -> Tensor:
        return scatter[0]

    def _normaliser(self, count: Tensor) -> Tensor:
        return torch.zeros_like(count)
