"""What every way of solving for the weights must give."""

from abc import ABC, abstractmethod
from typing import Any, Self

import torch
from torch import Tensor

from torchbayes.core.ranks import Ranks
from torchbayes.core.state import Stateful
from torchbayes.regression.features import Features
from torchbayes.regression.priors import Prior


class Posterior(ABC):
    """A Gaussian over the weights of each of T outputs."""

    weights: Tensor  # (functions, T)
    noise: Tensor  # (T,)

    @abstractmethod
    def leverage(self, features: Features) -> Tensor:
        """The variance of the linear predictor over that of the noise: (n, T)."""

    @abstractmethod
    def root(self) -> Tensor:
        """L with L L' the weights' covariance: (T, functions, k)."""

    @abstractmethod
    def log_evidence(self) -> Tensor:
        """(T,)."""


class Solver(Stateful, ABC):
    """Sufficient statistics of the rows, and the hyperparameters that were found from them."""

    _described_by = ("target_shape",)
    rows: Tensor  # () counting their weights
    alpha: Tensor  # in the shape that the model shows
    noise: Tensor  # (T,)

    def __init__(self, prior: Prior, *buffers: str) -> None:
        super().__init__(**dict.fromkeys(("rows", "alpha", "noise", *buffers), torch.float64))
        self.prior = prior
        self.target_shape: list[int] = []  # [] for one output, else [T]

    @property
    def outputs(self) -> int:
        return (self.target_shape or [1])[0]

    def shaped(self, by_output: Tensor) -> Tensor:
        """(..., T) -> the same, or (...) for one output."""
        return by_output if self.target_shape else by_output[..., 0]

    @abstractmethod
    def clear(self) -> None:
        """Forget the rows."""

    @abstractmethod
    def take(self, features: Features, responses: Tensor, precisions: Tensor | None, count: Tensor | float) -> None:
        """Add rows with Gaussian `responses` (n, T) of relative `precisions` (n,), which count as so many."""

    @abstractmethod
    def add(self, other: Self) -> None:
        """Add the rows of another."""

    @abstractmethod
    def reduce(self, ranks: Ranks) -> None:
        """Add the other ranks' rows."""

    @abstractmethod
    def solve(self, noise: float | None) -> None:
        """Find the prior's alpha and, unless it is given, the noise variance."""

    @abstractmethod
    def posterior(self, alpha: Any = None) -> Posterior:
        """At the fitted alpha, or at other alphas (...), which then lead every shape."""
