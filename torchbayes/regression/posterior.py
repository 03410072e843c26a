"""What every way of solving for the weights must give."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from torchbayes.core.pickling import Stateful
from torchbayes.core.ranks import Ranks
from torchbayes.evidence.quadratic import Curvature
from torchbayes.regression.features import DesignRows
from torchbayes.regression.priors import Prior


class Posterior(ABC):
    """A Gaussian over the weights of each of T outputs."""

    noise: Tensor  # (T,)
    alphas: Tensor  # (functions, T) of the prior
    free_share = 1.0  # how much each output counts; less where their weights are tied

    @property
    @abstractmethod
    def weights(self) -> Tensor:
        """(functions, T)."""

    @abstractmethod
    def leverage(self, features: DesignRows) -> Tensor:
        """The variance of the linear predictor over that of the noise: (n, T)."""

    @property
    @abstractmethod
    def root(self) -> Tensor:
        """L with L L' the covariance of the dense weights: (T, p, k)."""

    @abstractmethod
    def curvature(self) -> Curvature:
        """Of the log-likelihood, for a noise variance of 1."""

    @abstractmethod
    def log_evidence(self) -> Tensor:
        """(T,), or (1,) for the classes of one target."""

    @abstractmethod
    def degrees_of_freedom(self) -> Tensor:
        """The rows, less the weights that they determine: (T,)."""

    def noise_correction(self) -> Tensor:
        """What makes the noise variance unbiased: (T,)."""
        return torch.ones_like(self.noise)

    def variances(self) -> Tensor:
        """(functions, T)."""
        return self.root.square().sum(2).T

    def deviations(self, normal: Callable[[int], Tensor]) -> Tensor:
        """Draws about the mean (T, functions, draws). `normal(k)` gives standard ones: (T, k, draws)."""
        root = self.root
        return root @ normal(root.shape[-1])

    def log_bayes_factor(self, functions: Tensor) -> Tensor:
        """Of these functions against none of them, with the other alphas as they are: ().

        It is Savage and Dickey's ratio of the prior's density at zero to the posterior's.
        """
        functions = functions[self.alphas[functions, 0].isfinite()]
        scales = self.alphas[functions].T.sqrt()[..., None]
        if not scales.all():
            return scales.new_tensor(-torch.inf)
        factor = torch.linalg.qr((self.root[:, functions] * scales).mT, mode="r").R.mT
        distances = torch.linalg.solve_triangular(factor, self.weights[functions].T[..., None] * scales, upper=False)
        return distances.square().sum() / 2 + self.free_share * factor.diagonal(0, 1, 2).abs().log().sum()


class Solver(Stateful, ABC):
    """Sufficient statistics of the rows, and the hyperparameters that were found from them."""

    _described_by: ClassVar[tuple[str, ...]] = ("target_shape",)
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

    @abstractmethod
    def clear(self) -> None:
        """Forget the rows."""

    @abstractmethod
    def take(self, features: DesignRows, responses: Tensor, precisions: Tensor | None, count: Tensor | float) -> None:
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
