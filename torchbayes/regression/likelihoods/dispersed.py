"""Counts, and amounts that are often 0: the predictor is the mean's log, and the evidence tunes a dispersion."""

import math
from abc import abstractmethod
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, distributions
from torch.distributions import Distribution, LogNormal, constraints

from torchbayes.core.bounds import TINY
from torchbayes.core.errors import InputError
from torchbayes.core.table import Table
from torchbayes.evidence.conjugate import negative_binomial_log_density, negative_binomial_slopes
from torchbayes.regression.equations import Equations
from torchbayes.regression.likelihoods.base import Latent, Outcomes
from torchbayes.regression.likelihoods.generalised import Generalised
from torchbayes.regression.likelihoods.links import bounded_exp
from torchbayes.regression.posterior import Posterior, Solver
from torchbayes.regression.rows import DesignChunk, Rows

# Changes to try in the log shape. The middle three give the derivatives for Newton's step.
SPAN = 0.01
TRIED = (-4, -2, -0.7, -SPAN, 0, SPAN, 0.7, 2, 4)

LARGEST_COUNT = 1e12
# The shape stays above LEAST_SHAPE, and below POISSON times the greatest count, where counts are as good as Poisson.
LEAST_SHAPE, POISSON = 1e-3, 1e3

# The number of payments in an amount of the usual size stays between these.
FEWEST_PAYMENTS, MOST_PAYMENTS = 1e-4, 1e6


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

    def intercept(self, chunk: DesignChunk) -> Tensor:
        return (chunk.weighted(chunk.targets).sum(0).clamp_min(self.least_total) / chunk.count).log()

    def log_likelihood(self, targets: Tensor, predictor: Tensor) -> Tensor:
        return self.log_density(targets, predictor, targets.new_tensor(self.shape))

    def derivatives(self, chunk: DesignChunk, predictor: Tensor) -> tuple[Tensor, Tensor]:
        gradients, curvatures = self.slopes(chunk.targets, predictor, predictor.new_tensor(self.shape))
        return chunk.weighted(gradients), chunk.weighted(curvatures)

    def adapt(self, rows: Rows, solver: Equations) -> float:
        """Raise the evidence in the shape: the log-likelihood, less what its curvature adds to the determinant."""
        posterior = solver.posterior()
        shapes = self.shape * solver.rows.new_tensor(TRIED).exp()

        def scores(chunk: DesignChunk) -> Tensor:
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

    def comparable_evidence(self, sample: DesignChunk, posterior: Posterior) -> float:
        return super().comparable_evidence(sample, posterior) + float(self.intercept(sample))

    def mean(self, predictor: Tensor) -> Tensor:
        return bounded_exp(predictor)

    def noise_variance(self, solver: Solver) -> Tensor:
        """The dispersion."""
        return solver.noise.new_tensor(1 / self.shape)


class NegativeBinomialLikelihood(Dispersed):
    """The variance is mean + mean^2 / shape."""

    name = "negative_binomial"

    def learn(self, outcomes: Outcomes) -> None:
        super().learn(outcomes)
        if not 0 < outcomes.greatest[0] <= LARGEST_COUNT:
            raise InputError(
                f'The greatest y is {outcomes.greatest[0]:g}, and likelihood="negative_binomial" needs one from 1 to '
                f"{LARGEST_COUNT:g}."
            )
        self.least_shape, self.largest_shape = LEAST_SHAPE, POISSON * outcomes.greatest[0]

    def encode(self, y: Table) -> Tensor:
        targets = super().encode(y).double()
        if (wrong := (targets < 0) | (targets != targets.round())).any():
            row, column = wrong.nonzero()[0].tolist()
            raise InputError(
                f'y, row {row}: {targets[row, column]:g} is not a count, as likelihood="negative_binomial" needs. '
                'Use likelihood="auto".'
            )
        return targets

    @staticmethod
    def log_density(targets: Tensor, predictor: Tensor, shape: Tensor) -> Tensor:
        return negative_binomial_log_density(targets, predictor, shape) - (targets + 1).lgamma()

    slopes = staticmethod(negative_binomial_slopes)

    def of_new_targets(self, latent: Latent) -> distributions.Distribution:
        shape = self._widened_shape(latent)[:, 0]
        return distributions.NegativeBinomial(shape, logits=self.centre_of(latent)[:, 0] - shape.log())

    def quantiles(self, latent: Latent, shares: Tensor) -> Tensor:
        from scipy.stats import nbinom  # only those who ask for an interval wait for SciPy

        shape = self._widened_shape(latent)
        mean = self.mean(self.centre_of(latent)).clamp_max(LARGEST_COUNT)
        arguments = (part.detach().cpu().numpy() for part in (shares, shape, shape / (shape + mean)))
        return mean.new_tensor(nbinom.ppf(*arguments))

    def _widened_shape(self, latent: Latent) -> Tensor:
        """Of the Gamma variable whose variance also holds the doubt about the predictor: (n, 1)."""
        return (1 / (math.log1p(1 / self.shape) + latent.variance).expm1()).clamp_min(min(self.shape, 0.1))


class Tweedie(Dispersed):
    """The variance is mean^1.5 / shape."""

    name = "tweedie"

    def learn(self, outcomes: Outcomes) -> None:
        super().learn(outcomes)
        if outcomes.greatest[0] <= 0:
            raise InputError('y is never above 0, and likelihood="tweedie" needs some amounts that are.')
        usual = math.sqrt(outcomes.squares / outcomes.rows)
        self.shape, self.least_total = 1 / math.sqrt(usual), usual / outcomes.rows
        self.least_shape, self.largest_shape = FEWEST_PAYMENTS * self.shape, MOST_PAYMENTS * self.shape

    def encode(self, y: Table) -> Tensor:
        targets = super().encode(y).double()
        if (targets < 0).any():
            row = int((targets < 0).nonzero()[0, 0])
            raise InputError(f"y, row {row}: {targets[row, 0]:g} is negative, which a count or an amount cannot be.")
        return targets

    @staticmethod
    def log_density(targets: Tensor, predictor: Tensor, shape: Tensor) -> Tensor:
        root, roots = bounded_exp(predictor / 2), targets.clamp_min(TINY).sqrt()
        bessel = torch.special.i1e(4 * shape * roots) * 2 * shape / roots
        return -2 * shape * (roots - root).square() / root + bessel.log().where(targets > 0, 0.0)

    @staticmethod
    def slopes(targets: Tensor, predictor: Tensor, shape: Tensor) -> tuple[Tensor, Tensor]:
        root = bounded_exp(predictor / 2)
        return shape * (targets / root - root), shape * (targets / root + root) / 2

    def quantiles(self, latent: Latent, shares: Tensor) -> Tensor:
        return self.of_new_targets(latent).icdf(shares[:, None]).T

    def of_new_targets(self, latent: Latent) -> "CompoundPoisson":
        mean = self.mean(self.centre_of(latent))[:, 0]
        return CompoundPoisson(mean, 1 / (1 / self.shape + mean.sqrt() * latent.variance[:, 0].clamp_max(2).expm1()))


class CompoundPoisson(distributions.Distribution):
    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    support = constraints.nonnegative

    def __init__(self, mean: Tensor, shape: Tensor) -> None:
        super().__init__(mean.shape)
        self._shape, self.rate, self.size = shape, 2 * shape * mean.sqrt(), mean.sqrt() / (2 * shape)

    @property
    def mean(self) -> Tensor:
        return self.rate * self.size

    @property
    def variance(self) -> Tensor:
        return 2 * self.rate * self.size.square()

    def log_prob(self, value: Tensor) -> Tensor:
        return Tweedie.log_density(value, self.mean.log(), self._shape)

    def sample(self, sample_shape: torch.Size | list[int] | tuple[int, ...] = ()) -> Tensor:
        payments = torch.poisson(self.rate.expand(self._extended_shape(sample_shape)))
        return distributions.Gamma(payments.clamp_min(1), 1 / self.size).sample() * (payments > 0)

    def icdf(self, value: Tensor) -> Tensor:
        """P(Y > y) = P(X < 2 rate), for a chi-square X of 2 degrees with noncentrality 2 y / size."""
        from scipy.special import chndtrinc

        shares, rates = (part.detach().cpu().numpy() for part in torch.broadcast_tensors(value, self.rate))
        halves = np.where(shares > np.exp(-rates), chndtrinc(2 * rates, 2, 1 - shares) / 2, 0)
        return self.size * self.size.new_tensor(halves)
