"""The solver for any likelihood and any number of alphas: the normal equations, about the weights so far."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.arrays import sums_by
from torchbayes.core.devices import row_chunks
from torchbayes.core.errors import InputError
from torchbayes.core.ranks import Ranks
from torchbayes.evidence.quadratic import Curvature, Precision, add_gram, mirrored
from torchbayes.regression.features import DesignRows, Groups
from torchbayes.regression.posterior import Posterior, Solver
from torchbayes.regression.priors import Prior

# New groups start with prior variances that together would explain this share of the noise.
FIRST_SHARE = 0.3
# A group's ridge stays within these multiples of its curvature. Below, Cholesky's factor would lose all its digits.
RIDGE_RANGE = (1e-12, 1e12)
# Sums of squares cancel, so a noise variance below this share of the target's cannot be told from 0.
LEAST_NOISE = 1e-13
MOST_UPDATES = 100
STATISTICS = ("rows", "value", "gradient", "dense", "cross", "sparse")


class Equations(Solver):
    """The log-likelihood to second order about `origin`, for a noise variance of 1.

    Several outputs are the classes of a softmax. Each gets its own block of the curvature, and their weights sum
    to zero, so that T outputs have T - 1 degrees of freedom.
    """

    _described_by = ("target_shape", "tolerance", "least_noise")
    origin: Tensor  # (functions, T)
    value: Tensor  # ()
    gradient: Tensor  # (functions, T)
    dense: Tensor  # (T, p, p); with `cross` and `sparse`, the blocks of `Curvature`
    cross: Tensor
    sparse: Tensor
    precisions: Tensor  # (functions,) each weight's alpha; NaN until it is first tuned
    groups: Tensor  # (functions,)
    kinds: Tensor  # (groups,)

    def __init__(self, prior: Prior) -> None:
        super().__init__(prior, "origin", "precisions", *STATISTICS[1:])
        for name in ("groups", "kinds"):
            self.register_buffer(name, torch.empty(0, dtype=torch.int64))
        self.tolerance = 0.0  # in nats: a smaller gain ends an iteration
        self.least_noise = 1e-200  # that the evidence may choose
        self.last_gain = 0.0  # in log evidence, of the last update of the alphas
        self._cached: tuple[Tensor, CholeskyPosterior] | None = None

    def start(self, intercept: Tensor, groups: Groups, tolerance: float) -> None:
        """From a constant predictor (T,)."""
        self.target_shape = [len(intercept)] if len(intercept) > 1 else []
        self.tolerance = tolerance
        self.origin = pad(intercept[None], (0, 0, 0, groups.sparse))
        self.precisions = intercept.new_full((1 + groups.sparse,), torch.nan)
        self.resize(groups, kept=1)

    def resize(self, groups: Groups, kept: int) -> None:
        """For a design that has kept its first dense functions, and its sparse ones, and has new ones between."""
        added = len(groups.of_function) - groups.sparse - kept
        tail = len(self.origin) - groups.sparse
        self.origin = torch.cat([pad(self.origin[:kept], (0, 0, 0, added)), self.origin[tail:]])
        self.precisions = torch.cat([pad(self.precisions[:kept], (0, added), value=torch.nan), self.precisions[tail:]])
        self.groups, self.kinds = groups.of_function, groups.kinds
        self.sparse = self.origin.new_zeros(self.outputs, groups.sparse)

    @property
    def curvature(self) -> Curvature:
        return Curvature(self.dense, self.cross, self.sparse)

    @property
    def free_share(self) -> float:
        """How much each output's block counts."""
        return 1 - 1 / self.outputs if self.outputs > 1 else 1.0

    def tied(self, weights: Tensor) -> Tensor:
        """(functions, T), summing to zero over several outputs."""
        return weights - weights.mean(1, keepdim=True) if self.outputs > 1 else weights

    def clear(self) -> None:
        levels, zeros = self.sparse.shape[1], self.origin.new_zeros
        size = len(self.origin) - levels
        self.rows = zeros(())
        self.value = zeros(())
        self.gradient = zeros(self.origin.shape)
        self.dense, self.cross = zeros(self.outputs, size, size), zeros(self.outputs, levels, size)
        self.sparse = zeros(self.outputs, levels)

    @torch.no_grad()
    def take(self, features: DesignRows, responses: Tensor, precisions: Tensor | None, count: Tensor | float) -> None:
        residuals = responses - features @ self.origin
        curvatures = torch.ones_like(residuals) if precisions is None else precisions[:, None]
        gradients = curvatures * residuals
        self.take_derivatives(features, -(gradients * residuals).sum() / 2, gradients, curvatures, count)

    def take_derivatives(
        self, features: DesignRows, value: Tensor, gradients: Tensor, curvatures: Tensor, count: Tensor | float
    ) -> None:
        """Add rows with this log-likelihood () at the origin, and these derivatives (n, T) in their predictors."""
        self.rows = self.rows + count
        self.value = self.value + value
        self.gradient = self.gradient + features.sums(gradients, len(self.origin))
        # This makes the blocks exact for classes that are equally likely, and for two.
        curvatures = curvatures / self.free_share
        dense = self.dense.clone()
        for rows in row_chunks(len(curvatures), features.dense.shape[1], self.device, least=1_024):
            for total, curvature in zip(dense, curvatures[rows].T, strict=True):
                add_gram(total, features.dense[rows].T * curvature.sqrt())
        self.dense = dense
        if features.codes is not None:
            codes = features.codes.clamp_min(0)
            curvatures = (curvatures * (features.codes >= 0)[:, None]).T
            self.sparse = self.sparse.index_add(1, codes, curvatures)
            cross = self.cross.clone()
            for rows in row_chunks(len(codes), features.dense.shape[1], self.device):
                by_row = features.dense[rows].contiguous()
                for total, curvature in zip(cross, curvatures[:, rows], strict=True):
                    total.index_add_(0, codes[rows], by_row * curvature[:, None])
            self.cross = cross

    def add(self, other: Self) -> None:
        theirs = {name: getattr(other, name).to(self.device) for name in STATISTICS}
        moved = other.at(self.origin.to(other.device))
        theirs["value"], theirs["gradient"] = (part.to(self.device) for part in moved)
        for name in STATISTICS:
            setattr(self, name, getattr(self, name) + theirs[name])

    def reduce(self, ranks: Ranks) -> None:
        ranks.gather(None)  # hear of another rank's bad rows before waiting for its sums
        for name in STATISTICS:
            setattr(self, name, ranks.sum(getattr(self, name)))
        self.dense = mirrored(self.dense)

    def at(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The value () and the gradient that the quadratic has at other weights (functions, T)."""
        step = weights - self.origin
        gradient = self.gradient - self.curvature @ step
        return self.value + (step * (self.gradient + gradient)).sum() / 2, gradient

    def solve(self, noise: float | None) -> None:
        weights = self.tune(noise, MOST_UPDATES)
        self.value, self.gradient = self.at(weights)
        self.origin = weights

    def tune(self, noise: float | None, updates: int, reach: float = math.inf) -> Tensor:
        """MacKay's updates of the alphas and, unless it is given, the noise. Returns the weights at the peak.

        No alpha falls by more than the factor `reach`.
        """
        scatter = (-2 * self.value - self.gradient[0, 0].square() / self.dense[0, 0, 0]) / self.rows
        least_noise = (LEAST_NOISE * scatter + (1e-15 * self.origin[0, 0]).square()).clamp_min(self.least_noise)
        variance = self.rows.new_tensor(noise) if noise is not None else scatter.maximum(least_noise)
        if noise is None and len(self.noise):
            variance = self.noise[0].maximum(least_noise)
        traces = self._by_group(self.curvature.diagonal().mean(1)).clamp_min(1e-100)[self.groups]
        new_groups = (self._by_group(self.precisions.isnan().double()) > 0).sum()
        guess = traces * new_groups / (FIRST_SHARE * variance * self.rows)
        alpha = self.prior.first(self.precisions.where(~self.precisions.isnan(), guess))
        before = -math.inf
        lowest = (alpha / reach).nan_to_num(0.0, posinf=0.0)
        for left in reversed(range(updates + 1)):
            ridge = alpha * variance
            precision = Precision(self.curvature, ridge)
            start = self.origin.where(alpha.isfinite()[:, None], 0.0)
            weights = start + self.tied(precision.solve(self.at(start)[1] - shrinkage(ridge, start)))
            value = self.at(weights)[0]
            evidence = float(self.log_evidence(precision, value, weights, alpha, variance))
            self.last_gain = abs(evidence - before)
            if not left or self.last_gain < self.tolerance:
                break
            determined = self.determined(precision, ridge)
            before = evidence
            if noise is None:
                variance = (-2 * value / (self.rows - determined.sum()).clamp_min(1e-3)).maximum(least_noise)
            least, most = (end * traces / variance for end in RIDGE_RANGE)
            least = least.maximum(lowest)
            groups = Groups(self.groups, self.kinds)
            alpha = self.prior.updated(alpha, weights.square().sum(1), determined, groups, (least, most))
        self.precisions, self.noise = alpha, variance.expand(self.outputs).clone()
        self.alpha = self.prior.shown(alpha, len(self.kinds))
        self._cached = self.precisions, CholeskyPosterior(self, precision)
        return weights

    def determined(self, precision: Precision, ridge: Tensor) -> Tensor:
        """How far the data, and not the prior, fix each function's weights, from 0 to the outputs: (functions,)."""
        shares = (1 - ridge[:, None] * precision.variances()).nan_to_num(0.0).clamp_min(0)
        return shares.sum(1) * self.free_share

    def log_evidence(
        self, precision: Precision, value: Tensor, weights: Tensor, alpha: Tensor, noise: Tensor
    ) -> Tensor:
        """With a density of 1 for each free weight: ()."""
        free = (alpha == 0).sum() * self.outputs * self.free_share
        fit = 2 * value / noise - (self.rows - free) * torch.log(2 * math.pi * noise)
        return (fit - (weights * shrinkage(alpha, weights)).sum() - self.free_share * precision.log_occam().sum()) / 2

    def posterior(self, alpha: Any = None) -> "CholeskyPosterior":
        if alpha is not None:
            raise InputError(
                'Other alphas can be tried without a new fit only for a fixed basis, with likelihood "gaussian" or '
                '"lognormal". Fit a model for each alpha.'
            )
        if self._cached is None or self._cached[0] is not self.precisions:
            self._cached = self.precisions, CholeskyPosterior(self, Precision(self.curvature, self.ridge))
        return self._cached[1]

    @property
    def ridge(self) -> Tensor:
        return self.precisions * self.noise[0]

    def lean_state(self) -> dict[str, Tensor]:
        """Of the curvature only its first row and its diagonal, side by side: (T, 2p)."""
        is_whole = self.dense.ndim == 3
        dense = torch.cat([self.dense[:, 0], self.dense.diagonal(0, 1, 2)], dim=1) if is_whole else self.dense
        return {"dense": dense, "cross": dense.new_empty(0)}

    def fill_in(self) -> None:
        """After a lean state was loaded. The functions are taken as uncorrelated, with their own means and spreads."""
        if self.dense.ndim == 2:
            sums, squares = self.dense.chunk(2, dim=1)
            means = sums / sums[:, :1]
            self.dense = sums[:, :, None] * means[:, None] + (squares - sums * means).clamp_min(0).diag_embed()
            self.cross = self.sparse[:, :, None] * means[:, None]

    def _by_group(self, values: Tensor) -> Tensor:
        return sums_by(values, self.groups, len(self.kinds))

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_cached": None}  # type: ignore[no-untyped-call]


def shrinkage(alpha: Tensor, weights: Tensor) -> Tensor:
    """Minus the gradient of the log prior, and 0 where pruned: (functions,), (functions, T) -> (functions, T)."""
    return alpha.nan_to_num(posinf=0.0)[:, None] * weights


class CholeskyPosterior(Posterior):
    """Centred on the origin of the equations, wherever a fit has left that."""

    def __init__(self, equations: Equations, precision: Precision) -> None:
        self.equations, self.precision, self.noise = equations, precision, equations.noise
        self.alphas = equations.precisions[:, None].expand(-1, equations.outputs)
        self.free_share = equations.free_share

    @property
    def weights(self) -> Tensor:
        return self.equations.origin

    def leverage(self, features: DesignRows) -> Tensor:
        return self.precision.leverage(features.dense, features.codes)

    @cached_property
    def root(self) -> Tensor:
        return self.precision.root * self.noise[0].sqrt()

    def variances(self) -> Tensor:
        return self._variances

    @cached_property
    def _variances(self) -> Tensor:
        return self.precision.variances() * self.noise

    def curvature(self) -> Curvature:
        return self.equations.curvature

    def degrees_of_freedom(self) -> Tensor:
        system = self.equations
        return (system.rows - system.determined(self.precision, system.ridge).sum()).expand_as(self.noise)

    def deviations(self, normal: Callable[[int], Tensor]) -> Tensor:
        dense = super().deviations(normal)
        precision = self.precision
        of_sparse = (precision.sparse_variance * self.noise[0]).sqrt()[..., None] * normal(precision.coupling.shape[1])
        return torch.cat([dense, of_sparse - precision.coupling @ dense], dim=1)

    def log_evidence(self) -> Tensor:
        system = self.equations
        evidence = system.log_evidence(self.precision, system.value, system.origin, system.precisions, self.noise[0])[
            None
        ]
        return evidence if system.prior.proper else evidence - math.inf

    def log_bayes_factor(self, functions: Tensor) -> Tensor:
        system = self.equations
        if functions[0] < self.precision.size:
            return super().log_bayes_factor(functions)
        # The covariance of so many levels is too large to form, so solve again without them.
        alpha = system.precisions.index_fill(0, functions, torch.inf)
        start = system.origin.index_fill(0, functions, 0.0)
        ridge = alpha * self.noise[0]
        precision = Precision(system.curvature, ridge)
        weights = start + system.tied(precision.solve(system.at(start)[1] - shrinkage(ridge, start)))
        return self.log_evidence()[0] - system.log_evidence(
            precision, system.at(weights)[0], weights, alpha, self.noise[0]
        )
