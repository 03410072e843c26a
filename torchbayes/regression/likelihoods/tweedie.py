"""Amounts that are often 0: a Poisson number of exponential payments, which is Tweedie's distribution of power 1.5."""

import math
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, distributions
from torch.distributions import constraints

from torchbayes.core.bounds import TINY
from torchbayes.core.errors import InputError
from torchbayes.core.table import Table
from torchbayes.regression.likelihoods.base import Latent
from torchbayes.regression.likelihoods.dispersed import Dispersed
from torchbayes.regression.likelihoods.links import bounded_exp
from torchbayes.regression.likelihoods.outcomes import Outcomes

# The number of payments in an amount of the usual size stays between these.
FEWEST, MOST = 1e-4, 1e6


class Tweedie(Dispersed):
    """The variance is mean^1.5 / shape."""

    name = "tweedie"

    def learn(self, outcomes: Outcomes) -> None:
        super().learn(outcomes)
        if outcomes.greatest[0] <= 0:
            raise InputError('y is never above 0, and likelihood="tweedie" needs some amounts that are.')
        usual = math.sqrt(outcomes.squares / outcomes.rows)
        self.shape, self.least_total = 1 / math.sqrt(usual), usual / outcomes.rows
        self.least_shape, self.largest_shape = FEWEST * self.shape, MOST * self.shape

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
