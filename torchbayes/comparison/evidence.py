"""What a search over models needs of a likelihood: its evidence, and a screen that is quick enough for millions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.comparison.expansion import Expansion
from torchbayes.comparison.gram import Gram, subset_sums
from torchbayes.comparison.priors import GPrior

# Kass and Raftery's (1995) marks for a log Bayes factor.
POSITIVE, STRONG = math.log(3), math.log(20)


@dataclass(frozen=True)
class Screen:
    """A log evidence that is quick enough for millions of models.

    It depends on a model through its R² and rank, summed over the settings of the noise.
    """

    gram: Gram
    log_factor: Callable[[Tensor, Tensor], Tensor]  # of R² and rank
    log_weights: Tensor  # (settings,)
    offsets: Tensor | None = None  # (terms,) added for each that a model has

    def __call__(self, subsets: Tensor) -> Tensor:
        """(m, terms) -> (m,)."""
        logs = (self.log_factor(*self.gram.explained(subsets)) + self.log_weights[:, None]).logsumexp(0)
        return logs if self.offsets is None else logs + subsets.double() @ self.offsets

    def of_all(self, kept: Tensor, free: Tensor) -> Tensor:
        """In the order of `Gram.explained_by_all`: (2^p,)."""
        logs = self.log_weights.new_tensor(-math.inf)
        for setting, log_weight in enumerate(self.log_weights):
            logs = logs.logaddexp(self.log_factor(*self.gram.explained_by_all(setting, kept, free)) + log_weight)
        return logs if self.offsets is None else logs + self.offsets[kept].sum() + subset_sums(self.offsets[free])

    def calibrated(self, subsets: Tensor, log_evidence: Tensor, weights: Tensor) -> "Screen":
        """Moved towards the true log evidence (m,) of some models, by a ridge regression with these weights (m,)."""
        ranks = self.gram.explained(subsets)[1][0]
        ours, usual = self(subsets), weights @ ranks.double()
        features = torch.column_stack([ours, (ranks - usual).square(), subsets.double()])
        features -= weights @ features
        ridge = weights.square().sum() * torch.eye(features.shape[1], dtype=ours.dtype, device=ours.device)
        slopes = torch.linalg.solve(
            features.T * weights @ features + ridge, features.T * weights @ (log_evidence - ours)
        )
        scale = (1 + slopes[0]).clamp_min(0.1)
        return Screen(
            self.gram,
            lambda shares, ranks: scale * self.log_factor(shares, ranks) + slopes[1] * (ranks - usual).square(),
            self.log_weights,
            slopes[2:],
        )


class Components(NamedTuple):
    """Student's t distributions, flat, of which each column's posterior is a mixture."""

    columns: Tensor
    weights: Tensor
    means: Tensor  # in the columns' own units
    scales: Tensor


class Evidence(ABC):
    """Of any set of terms, up to a constant that all share. `subsets` are (m, terms) bool."""

    likelihood: str
    scale: str  # on which a coefficient is given
    degrees: float  # of freedom of the `Components`
    screen: Screen  # quick enough for millions of models
    is_screen_exact: bool
    affordable: int  # how many models may be looked at one by one
    expansion: Expansion  # about a typical model
    information = 1.0  # of a typical coefficient in one row, in units of what the prior takes it to be

    @abstractmethod
    def __call__(self, subsets: Tensor) -> Tensor:
        """The log evidence: (m,)."""

    @abstractmethod
    def components(self, subsets: Tensor, weights: Tensor) -> Components:
        """Of models with these weights (m,)."""

    @abstractmethod
    def cautions(self, subset: Tensor, names: list[str]) -> list[str]:
        """What makes this model's (terms,) answer doubtful."""

    @abstractmethod
    def under(self, prior: GPrior) -> "Evidence":
        """The same likelihood and noise."""

    def shown(self, coefficients: Tensor) -> Tensor:
        return coefficients


# The evidence under a prior, most accurate for models like one (terms,), at which the noise is studied.
Regression = Callable[[GPrior, Tensor], Evidence]
