"""What the model asks of a likelihood."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import Distribution

from torchbayes.core.batches import Batches
from torchbayes.core.errors import InputError
from torchbayes.core.ranks import Ranks
from torchbayes.core.state import Stateful
from torchbayes.core.table import Table
from torchbayes.regression.posterior import Solver
from torchbayes.regression.rows import Chunk, Rows


@dataclass(frozen=True)
class Latent:
    """The posterior of the linear predictor at some rows."""

    table: Table
    mean: Tensor  # (n, T)
    variance: Tensor  # (n, T)
    noise: Tensor  # (T,) the variance of Gaussian noise about it


class Likelihood(Stateful, ABC):
    """How a target depends on the linear predictor."""

    log_jacobian: Tensor  # () or (T,): what the solver's evidence lacks of the targets' own

    def __init__(self, *buffers: str) -> None:
        super().__init__(**dict.fromkeys(("log_jacobian", *buffers), torch.float64))

    def readable(self, batches: Batches, ranks: Ranks) -> Batches:
        """The rows in the form that `fit` needs."""
        return batches

    def encode(self, y: Table) -> Tensor:
        """y as numbers: (n, T)."""
        return y.finite_numbers()

    @abstractmethod
    def fit(self, rows: Rows, solver: Solver) -> None:
        """Leave the solver at the posterior of these rows."""

    def extend(self, rows: Rows, solver: Solver) -> None:
        """Add these rows to those that the solver has."""
        self.require_one_pass()

    def merge(self, other: "Likelihood", solver: Solver) -> None:
        """After the solver has taken in the rows of another model."""
        self.require_one_pass()

    def require_one_pass(self) -> None:
        raise InputError(f"{self} needs several passes over all rows, so it has no partial_fit or merge.")

    @abstractmethod
    def derivatives(self, chunk: Chunk, predictor: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient and curvature of each row's log-likelihood in its predictor, for a noise variance of 1.

        They count the rows' weights. (..., n, T) -> two that broadcast to it.
        """

    @abstractmethod
    def mean(self, predictor: Tensor) -> Tensor:
        """Of the target: (..., n, T) -> (..., n, T)."""

    @abstractmethod
    def predictive(self, latent: Latent, noise: bool) -> Distribution:
        """Of a new target or, without `noise`, of its mean."""

    @abstractmethod
    def interval(self, latent: Latent, level: float, noise: bool) -> tuple[Tensor, Tensor]:
        """The ends of a central interval, each (n, T)."""
