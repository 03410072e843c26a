"""Likelihoods whose predictor is the log of the mean, and whose spread has one parameter, learnt by the evidence."""

import math
from abc import abstractmethod

import torch
from torch import Tensor
from torch.distributions import Distribution, LogNormal

from torchbayes.core.bounds import TINY
from torchbayes.regression.equations import Equations
from torchbayes.regression.likelihoods.base import Latent
from torchbayes.regression.likelihoods.generalised import Generalised
from torchbayes.regression.likelihoods.links import bounded_exp
from torchbayes.regression.posterior import Posterior, Solver
from torchbayes.regression.rows import Chunk, Rows

# Changes to try in the log shape. The middle three give the derivatives for Newton's step.
SPAN = 0.01
TRIED = (-4, -2, -0.7, -SPAN, 0, SPAN, 0.7, 2, 4)


class Dispersed(Generalised):
    """The greater the `shape`, the less the spread."""

    has_log_link = True
    _described_by = (*Generalised._described_by, "shape")

    def __init__(self) -> None:
        super().__init__()
        self.shape, self.least_shape, self.largest_shape = 2.0, 0.0, math.inf
        self.least_total = 0.5  # of the targets, for a sample in which all are 0

    @staticmethod
    @abstractmethod
    def log_density(targets: Tensor, predictor: Tensor, shape: Tensor) -> Tensor:
        """(n, 1), (n, 1), (k,) -> (n, k)."""

    @staticmethod
    @abstractmethod
    def slopes(targets: Tensor, predictor: Tensor, shape: Tensor, /) -> tuple[Tensor, Tensor]:
        """Its gradient and curvature in the predictor."""

    @abstractmethod
    def of_new_targets(self, latent: Latent) -> Distribution:
        """With a variance that also holds the doubt about the predictor: batch (n,)."""

    @abstractmethod
    def quantiles(self, latent: Latent, shares: Tensor) -> Tensor:
        """Of that distribution: (k,) -> (n, k)."""

    def predictive(self, latent: Latent, noise: bool) -> Distribution:
        if noise:
            return self.of_new_targets(latent)
        return LogNormal(latent.mean[:, 0], latent.variance[:, 0].clamp_min(TINY).sqrt())

    def interval(self, latent: Latent, level: float, noise: bool) -> tuple[Tensor, Tensor]:
        tails = latent.mean.new_tensor([(1 - level) / 2, (1 + level) / 2])
        if noise:
            ends = self.quantiles(latent, tails)
        else:
            ends = self.mean(latent.mean + latent.variance.sqrt() * torch.special.ndtri(tails))
        return ends[:, :1], ends[:, 1:]

    def intercept(self, chunk: Chunk) -> Tensor:
        return (chunk.weighted(chunk.targets).sum(0).clamp_min(self.least_total) / chunk.count).log()

    def log_likelihood(self, targets: Tensor, predictor: Tensor) -> Tensor:
        return self.log_density(targets, predictor, targets.new_tensor(self.shape))

    def derivatives(self, chunk: Chunk, predictor: Tensor) -> tuple[Tensor, Tensor]:
        gradients, curvatures = self.slopes(chunk.targets, predictor, predictor.new_tensor(self.shape))
        return chunk.weighted(gradients), chunk.weighted(curvatures)

    def adapt(self, rows: Rows, solver: Equations) -> float:
        """Raise the evidence in the shape: the log-likelihood, less what its curvature adds to the determinant."""
        posterior = solver.posterior()
        shapes = self.shape * solver.rows.new_tensor(TRIED).exp()

        def scores(chunk: Chunk) -> Tensor:
            predictor = chunk.features @ posterior.weights
            occam = posterior.leverage(chunk.features) * self.slopes(chunk.targets, predictor, shapes)[1]
            return chunk.weighted(self.log_density(chunk.targets, predictor, shapes) - occam / 2).sum(0)

        totals = rows.ranks.sum(rows.add_up(scores, torch.zeros_like(shapes))).tolist()
        below, here, above = totals[3:6]
        slope = (above - below) / (2 * SPAN)
        curvature = (2 * here - above - below) / SPAN**2
        near_peak = abs(slope) < TRIED[-3] * curvature
        step = slope / curvature if near_peak else TRIED[totals.index(max(totals))]
        before = self.shape
        self.shape = min(max(self.shape * math.exp(step), self.least_shape), self.largest_shape)
        return abs(slope * math.log(self.shape / before)) / 2

    def comparable_evidence(self, sample: Chunk, posterior: Posterior) -> float:
        return super().comparable_evidence(sample, posterior) + float(self.intercept(sample))

    def mean(self, predictor: Tensor) -> Tensor:
        return bounded_exp(predictor)

    def noise_variance(self, solver: Solver) -> Tensor:
        """The dispersion."""
        return solver.noise.new_tensor(1 / self.shape)
