"""A log likelihood to second order, about one model's mode."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.comparison.gram import Gram, centred, inverse_root
from torchbayes.comparison.modes import Fitter, MixedCurvature, NoiseSetting

# A limit. Up to this skewness, a log likelihood is within half a nat of its quadratic over three standard errors.
NEARLY_QUADRATIC = 0.1
AS_IF_KNOWN = 10_000  # a limit: the rows from which a variance that was estimated acts like one that is known


class Quadratic(NamedTuple):
    """A log likelihood of `linear` @ b - b @ `precision` @ b / 2, with b in the columns' own units."""

    precision: Tensor  # (d, d)
    linear: Tensor  # (d,)
    misfit: Tensor  # the chi-square that is left at its peak

    def widened(self, spread: Tensor) -> "Quadratic":
        """With the same peak, and a covariance of `spread` (d, d) in place of the identity along `inverse_root`."""
        root = inverse_root(self.precision)
        back = self.precision @ root
        return Quadratic(
            back @ (scaled := torch.linalg.solve(spread, back.T)), self.linear @ root @ scaled, self.misfit
        )

    def gram(self, owners: Tensor) -> Gram:
        """Of a least squares problem with this likelihood."""
        total = self.misfit + (self.linear @ inverse_root(self.precision)).square().sum()
        products = torch.column_stack([self.precision, self.linear])
        return Gram(torch.cat([products, torch.cat([self.linear, total[None]])[None]])[None], owners)


class Expansion:
    """Least squares on the working response: score tests to add terms, and Wald's to drop them."""

    def __init__(self, fitter: Fitter, noise: NoiseSetting, typical: Tensor) -> None:
        rows = fitter.rows
        self.fitter, self.rows, self.noise, self.typical = fitter, rows, noise, typical
        self.mode = fitter.mode(typical[None], noise)
        self.point = self.mode.point
        self.weights = self.point.weights[0].clamp_min(1e-10 / noise.family.unit_variance)
        self.predictor = self.mode.predictor[0] - rows.offsets  # for an exposure of 1
        columns = torch.cat([fitter.columns, (self.predictor - self.predictor.mean())[None]])
        absorbed = self.point.absorbed(columns[None])
        columns[-1] += self.point.residuals[0] / self.weights
        self.curvature = MixedCurvature(
            columns[None], (self.weights * rows.frequencies)[None], rows, noise.group_variance
        )
        self.products = centred(self.curvature.matrix - absorbed)[0]  # (d + 1, d + 1) of standardised columns
        self.size = max(rows.count, AS_IF_KNOWN * noise.family.discreteness)  # of the least squares that stand in

    @cached_property
    def root(self) -> Tensor:
        """Of the columns' products: (d, d)."""
        return inverse_root(self.products[:-1, :-1])

    @cached_property
    def whitened(self) -> Tensor:
        """Columns (d, n) whose coefficients have unit variance and no correlation, each near to its original."""
        means = self.curvature.matrix[0, 0, 1:-1] / self.curvature.matrix[0, 0, 0]
        return self.root.T @ (self.fitter.columns[1:] - means[:, None])

    @cached_property
    def is_nearly_quadratic(self) -> bool:
        if not (discreteness := self.noise.family.discreteness):
            return True
        skewness = discreteness * self.whitened.abs().pow_(3) @ (self.weights * self.rows.frequencies)
        return bool((skewness < NEARLY_QUADRATIC).all())

    @cached_property
    def quadratic(self) -> Quadratic:
        """A number's misfit tells its variance. That of any other outcome is taken to be as expected."""
        among, linear = self.products[:-1, :-1], self.products[-1, :-1]
        root, deviations = self.root, self.fitter.deviations
        misfit = self.products[-1, -1] - (linear @ root).square().sum()
        if self.noise.family.discreteness:
            misfit = self.size - 1 - (among @ root * root).sum()
        return Quadratic(among * deviations * deviations[:, None], linear * deviations, misfit.clamp_min(0))

    def coefficients(self) -> Tensor:
        """At the mode, in the columns' own units: (d,)."""
        columns = self.fitter.gram.columns_of(self.typical[None])
        slopes = (self.fitter.basis(columns)[0] @ self.mode.slopes[0]) * self.fitter.units[columns[0]]
        return torch.zeros_like(self.fitter.units).index_add_(0, columns[0], slopes)[:-2]
