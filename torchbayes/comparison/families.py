"""Likelihoods of yes or no, and of counts, in the linear predictor."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import softplus

from torchbayes.core.bounds import LARGEST_EXPONENT
from torchbayes.evidence.conjugate import log_rising_factorial
from torchbayes.evidence.counts import binomial_log_density, negative_binomial_slopes, poisson_log_density


class Family(ABC):
    name: str
    scale: str
    unit_variance: float  # the inverse of one row's information, at a predictor of 0

    @abstractmethod
    def intercept(self, mean: Tensor) -> Tensor: ...

    @abstractmethod
    def log_likelihood(self, y: Tensor, predictor: Tensor) -> Tensor:
        """Less the `constant`: (n,), (m, n) -> (m, n)."""

    @abstractmethod
    def slopes(self, y: Tensor, predictor: Tensor) -> tuple[Tensor, Tensor]:
        """The first derivative, and minus the second."""

    def constant(self, y: Tensor) -> Tensor:
        """What tells one family of counts from another, and does not depend on the predictor: (n,)."""
        return y * 0


class Bernoulli(Family):
    name, scale, unit_variance = "bernoulli", "odds ratio", 4.0

    def intercept(self, mean: Tensor) -> Tensor:
        return mean.logit()

    def log_likelihood(self, y: Tensor, predictor: Tensor) -> Tensor:
        return -softplus(predictor * (1 - 2 * y), threshold=40)

    def slopes(self, y: Tensor, predictor: Tensor) -> tuple[Tensor, Tensor]:
        chances = predictor.sigmoid()
        return y - chances, chances * (1 - chances)


class Poisson(Family):
    name, scale, unit_variance = "poisson", "rate ratio", 1.0

    def intercept(self, mean: Tensor) -> Tensor:
        return mean.log()

    def log_likelihood(self, y: Tensor, predictor: Tensor) -> Tensor:
        return poisson_log_density(y, predictor)

    def slopes(self, y: Tensor, predictor: Tensor) -> tuple[Tensor, Tensor]:
        means = predictor.clamp_max(LARGEST_EXPONENT).exp()
        return y - means, means


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    shape: float
    name = "negative_binomial"

    def constant(self, y: Tensor) -> Tensor:
        return log_rising_factorial(y.new_tensor(self.shape), y)

    def log_likelihood(self, y: Tensor, predictor: Tensor) -> Tensor:
        return binomial_log_density(y, y.new_tensor(self.shape), predictor - math.log(self.shape))

    def slopes(self, y: Tensor, predictor: Tensor) -> tuple[Tensor, Tensor]:
        return negative_binomial_slopes(y, predictor, y.new_tensor(self.shape))
