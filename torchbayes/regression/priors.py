"""Priors on the weights: w ~ N(0, 1 / alpha), with alpha shared in different ways."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from torchbayes.core.errors import InputError
from torchbayes.core.settings import number_or, one_of
from torchbayes.evidence.relevance import relevances
from torchbayes.evidence.ridge import tune
from torchbayes.evidence.spectrum import Spectrum


@dataclass(frozen=True)
class Prior(ABC):
    flat: bool  # whether the constant's weight is left free

    @property
    def proper(self) -> bool:
        return True

    @abstractmethod
    def optimum(
        self, triangle: Tensor, spectrum: Callable[[], Spectrum], rows: Tensor, noise: float | None
    ) -> tuple[Tensor, Tensor]:
        """Alpha (..., T) and the noise variance (T,), from the triangular factor of [Phi, Y] or its spectrum."""

    def scales(self, alpha: Tensor) -> Tensor | None:
        """Each weight's prior deviation (functions,), or None if all share alpha."""
        return None

    def require_targets(self, targets: int) -> None:  # noqa: B027 - most take any number
        """Refuse more targets than it can serve."""


@dataclass(frozen=True)
class FixedPrior(Prior):
    """One given alpha. 0 is maximum likelihood."""

    alpha: float

    @property
    def proper(self) -> bool:
        return self.alpha > 0

    def optimum(
        self, triangle: Tensor, spectrum: Callable[[], Spectrum], rows: Tensor, noise: float | None
    ) -> tuple[Tensor, Tensor]:
        if not self.proper:
            spectrum().warn_if_singular(self.flat)
        alpha, variance = tune(spectrum(), self.alpha, noise)
        return alpha, variance


@dataclass(frozen=True)
class GroupPrior(Prior):
    """One alpha for each group of weights, by the evidence. A fixed basis is one group."""

    def optimum(
        self, triangle: Tensor, spectrum: Callable[[], Spectrum], rows: Tensor, noise: float | None
    ) -> tuple[Tensor, Tensor]:
        alpha, variance = tune(spectrum(), None, noise)
        return alpha, variance


@dataclass(frozen=True)
class RelevancePrior(GroupPrior):
    """Groups of one, which are pruned unless the evidence needs them."""

    def optimum(
        self, triangle: Tensor, spectrum: Callable[[], Spectrum], rows: Tensor, noise: float | None
    ) -> tuple[Tensor, Tensor]:
        alphas, variance = relevances(triangle, rows, self.flat, noise)
        return alphas[:, None], variance[None]

    def scales(self, alpha: Tensor) -> Tensor:
        return alpha.rsqrt()

    def require_targets(self, targets: int) -> None:
        if targets > 1:
            raise InputError('alpha="ard" takes one target. Fit a model for each.')


LEARNT = {"evidence": GroupPrior, "ard": RelevancePrior}


def prior_for(alpha: float | str, intercept: str) -> Prior:
    given = number_or(LEARNT, "alpha", alpha, or_zero=True)
    one_of("intercept", intercept, ["auto", "shrunk", "flat"])
    if given is None:
        return LEARNT[str(alpha)](flat=intercept != "shrunk")
    return FixedPrior(flat=intercept == "flat", alpha=given)
