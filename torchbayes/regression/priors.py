"""Priors on the weights: w ~ N(0, 1 / alpha), with alpha shared in different ways."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from torchbayes.core.arrays import sums_by
from torchbayes.core.errors import InputError
from torchbayes.core.settings import number_or, one_of
from torchbayes.evidence.quadratic import trusted_inverse
from torchbayes.evidence.spectrum import Spectrum, rounding_noise, tune
from torchbayes.regression.features import Groups

MOST_UPDATES = 300
# A weight that the data determines to less than this share is pruned without waiting for it to reach 0.
UNDETERMINED = 1e-4
# No other function can stand in for one whose variance inflation factor is below this.
ON_ITS_OWN = 1.1
# With so many rows for each function, pruning hardly moves the noise variance.
ROWS_TO_KNOW_THE_NOISE = 20

# A group's variance leans towards those of its kind as if so many more of its weights had that variance.
POOLING = 1.0


def relevances(triangle: Tensor, rows: Tensor, flat: bool, noise: float | None) -> tuple[Tensor, Tensor]:
    """Each function's alpha (functions,), which is inf if it is pruned and 0 if flat, and the noise variance ().

    MacKay's updates climb the evidence from the best single alpha. A third of all useless functions would
    survive that, by chance, so one stays only if it raises the evidence by the log of their number.
    """
    functions, first = len(triangle) - 1, int(flat)
    degrees = rows - first
    least_noise = rounding_noise(triangle, functions, rows)[0]
    gram = triangle[first:].T @ triangle[first:]
    noise_is_known = degrees > ROWS_TO_KNOW_THE_NOISE * functions
    if noise_is_known and (inverse := trusted_inverse(gram[first:-1, first:-1])) is not None:
        # The best single alpha is then all but that of least squares, which needs no SVD.
        variance = (triangle[-1, -1].square() / (rows - functions)).maximum(least_noise)
        variance = variance if noise is None else rows.new_tensor(noise)
        squares = (inverse.T @ (inverse @ gram[first:-1, -1])).square().sum()
        start = len(inverse) / (squares + variance * inverse.square().sum())
    else:
        start, variance = tune(Spectrum.of(triangle, functions, rows, flat), None, noise)[:, 0]
    kept = torch.arange(first, functions, device=triangle.device)
    design = triangle[first:, :functions]
    target = triangle[first:, -1]
    penalty = math.log(max(len(kept), 1))
    alphas = start.expand(len(kept))
    if 2 * len(kept) > degrees:  # from so many, the climb would end at a fit through every row
        kept = kept[_forward_selection(design[:, kept], target, float(degrees), penalty, float(least_noise))]
        alphas = design[:, kept].square().sum(0) / target.square().sum() / 100
        variance = variance if noise is not None else (target.square().sum() / degrees / 100).maximum(least_noise)
    for update in range(1, MOST_UPDATES + functions):
        if not len(kept):
            break
        scales = (alphas * variance).rsqrt()
        means, spreads = _posterior(design, target, gram, kept, scales)
        means = means / variance.sqrt()
        determined = (1 - spreads).clamp_min(0)
        if noise is None:
            residual = (target - design[:, kept] @ (means / alphas.sqrt())).square().sum()
            variance = (residual / (degrees - determined.sum()).clamp_min(1e-6)).maximum(least_noise)
        change = determined / means.square().clamp_min(1e-100)
        alphas, stays = alphas * change, determined > UNDETERMINED
        settled = bool(change.log().abs().max() < 1e-6)
        gains = log_gains(means.square(), determined)
        if noise_is_known:
            inflation = spreads * (1 + gram.diagonal()[kept] * scales.square())
            stays &= (gains > penalty / 2) | (inflation > ON_ITS_OWN)
        if settled or update % 6 == 0:
            weak = weakest(gains, penalty)
            if settled and not len(weak):
                break
            stays[weak] = False
        kept, alphas = kept[stays], alphas[stays]
    if noise is None and not len(kept):
        variance = (target.square().sum() / degrees).maximum(least_noise)
    every = torch.full_like(triangle[0, :functions], torch.inf).index_copy(0, kept, alphas)
    every[:first] = 0
    return every, variance


def _posterior(design: Tensor, target: Tensor, gram: Tensor, kept: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    """The means and variances (k,) under a unit prior and noise, for the `kept` columns (k,) times their `scales`."""
    precision = gram[kept][:, kept] * scales.outer(scales)
    precision.diagonal().add_(1)
    if (inverse := trusted_inverse(precision)) is not None:
        return inverse.T @ (inverse @ (gram[kept, -1] * scales)), inverse.square().sum(0)
    identity = torch.eye(len(kept), len(kept) + 1, dtype=target.dtype, device=target.device)
    stacked = torch.cat([torch.cat([design[:, kept] * scales, target[:, None]], 1), identity])
    factor = torch.linalg.qr(stacked, mode="r").R
    inverse = torch.linalg.solve_triangular(factor[:-1, :-1], identity[:, :-1], upper=True)
    return inverse @ factor[:-1, -1], inverse.square().sum(1)


def log_gains(squares: Tensor, determined: Tensor) -> Tensor:
    """What each function adds to the log evidence at its best alpha. `squares` are of weights over their priors'."""
    ratios = (squares / ((1 - determined) * determined).clamp_min(1e-100)).clamp_min(1)
    return (ratios - 1 - ratios.log()) / 2


def weakest(gains: Tensor, penalty: float) -> Tensor:
    """The functions to prune: only a third of the weak ones, since two that duplicate each other both look weak."""
    return gains.argsort()[: (int((gains < penalty).sum()) + 2) // 3]


def _forward_selection(design: Tensor, target: Tensor, rows: float, penalty: float, least_noise: float) -> list[int]:
    """Add the column that explains most of what is left, while it gains more than the penalty."""
    chosen: list[int] = []
    least = 1e-12 * design.square().sum(0)
    while 2 * len(chosen) < rows and (left := float(target @ target)) > rows * least_noise:
        lengths = design.square().sum(0)
        explained, best = ((target @ design).square() / lengths).where(lengths > least, 0.0).max(0)
        if float(explained) <= -left * math.expm1(-2 * penalty / rows):
            break
        chosen.append(int(best))
        axis = design[:, best] / lengths[best].sqrt()
        design = design - torch.outer(axis, axis @ design)
        target = target - axis * (axis @ target)
    return sorted(chosen)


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
            return sums_by(values, index, len(groups.kinds))[index]

        owners = groups.of_function
        kind = groups.kinds[groups.of_function]
        counted = determined * (alpha > 0) + 1e-12
        squares, fitted, fitted_of_kind = (
            summed(squares * (alpha > 0), owners),
            summed(counted, owners),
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
