"""Priors on the weights: w ~ N(0, 1 / alpha), with alpha shared in different ways."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from torchbayes.core.errors import InputError
from torchbayes.core.settings import number_or, one_of
from torchbayes.evidence.relevance import UNDETERMINED, log_gains, relevances, weakest
from torchbayes.evidence.spectrum import Spectrum, tune
from torchbayes.regression.features import Groups

# A group's variance leans towards those of its kind as if so many more of its weights had that variance.
POOLING = 1.0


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

    def first(self, guess: Tensor) -> Tensor:
        """The alphas (functions,) to start MacKay's updates from."""
        return self._with_intercept(guess)

    @abstractmethod
    def updated(
        self, alpha: Tensor, squares: Tensor, determined: Tensor, groups: Groups, bounds: tuple[Tensor, Tensor]
    ) -> Tensor:
        """One such update, from each function's squared weights and how far the data determine them: (functions,)."""

    def shown(self, alpha: Tensor, groups: int) -> Tensor:
        """One number if the weights share it."""
        return alpha[-1] if groups <= 2 else alpha

    def _with_intercept(self, alpha: Tensor) -> Tensor:
        return torch.cat([alpha.new_zeros(1), alpha[1:]]) if self.flat else alpha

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

    def first(self, guess: Tensor) -> Tensor:
        return self._with_intercept(torch.full_like(guess, self.alpha))

    def updated(
        self, alpha: Tensor, squares: Tensor, determined: Tensor, groups: Groups, bounds: tuple[Tensor, Tensor]
    ) -> Tensor:
        return alpha

    def shown(self, alpha: Tensor, groups: int) -> Tensor:
        return alpha.new_tensor(self.alpha)


@dataclass(frozen=True)
class GroupPrior(Prior):
    """One alpha for each group of weights, by the evidence. A fixed basis is one group."""

    def optimum(
        self, triangle: Tensor, spectrum: Callable[[], Spectrum], rows: Tensor, noise: float | None
    ) -> tuple[Tensor, Tensor]:
        alpha, variance = tune(spectrum(), None, noise)
        return alpha, variance

    def updated(
        self, alpha: Tensor, squares: Tensor, determined: Tensor, groups: Groups, bounds: tuple[Tensor, Tensor]
    ) -> Tensor:
        def summed(values: Tensor, index: Tensor) -> Tensor:
            return values.new_zeros(len(groups.kinds)).index_add_(0, index, values)[index]

        own = groups.of_function
        kind = groups.kinds[groups.of_function]
        counted = determined * (alpha > 0) + 1e-12
        squares, fitted, fitted_of_kind = (
            summed(squares * (alpha > 0), own),
            summed(counted, own),
            summed(counted, kind),
        )
        # A geometric mean over the other groups, in which those that have faded count for little.
        logs = -counted * alpha.where(alpha > 0, 1.0).log()
        typical = (summed(logs, kind) / fitted_of_kind).exp()
        pooling = POOLING * (fitted_of_kind > fitted * (1 + 1e-9))
        return self._with_intercept(((fitted + pooling) / (squares + pooling * typical)).clamp(*bounds))


@dataclass(frozen=True)
class RelevancePrior(GroupPrior):
    """Groups of one, which are pruned unless the evidence needs them."""

    def optimum(
        self, triangle: Tensor, spectrum: Callable[[], Spectrum], rows: Tensor, noise: float | None
    ) -> tuple[Tensor, Tensor]:
        alphas, variance = relevances(triangle, rows, self.flat, noise)
        return alphas[:, None], variance[None]

    def updated(
        self, alpha: Tensor, squares: Tensor, determined: Tensor, groups: Groups, bounds: tuple[Tensor, Tensor]
    ) -> Tensor:
        updated = (determined / squares).maximum(bounds[0]).where(determined > UNDETERMINED, torch.inf)
        # Only a weight whose alpha has stopped falling is judged.
        judged = (updated.isfinite() & (alpha > 0) & (updated > 0.9 * alpha)).nonzero()[:, 0]
        gains = log_gains((alpha * squares)[judged], determined[judged].clamp_max(1 - 1e-12))
        updated[judged[weakest(gains, math.log(len(alpha)))]] = torch.inf
        return self._with_intercept(updated)

    def shown(self, alpha: Tensor, groups: int) -> Tensor:
        return alpha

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
