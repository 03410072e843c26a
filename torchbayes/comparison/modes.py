"""Newton's method for many generalised linear models at once."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.comparison.families import CONVERGED, MOST_STEPS, Family, LikelihoodAt
from torchbayes.comparison.gram import centred, whitening
from torchbayes.comparison.rows import ComparedRows
from torchbayes.evidence.optimisation import MOST_HALVINGS


@dataclass(frozen=True)
class NoiseSetting:
    family: Family
    group_variance: float = 0.0


class Mode(NamedTuple):
    """Of m models, with the intercept and the groups' effects summed out."""

    slopes: Tensor  # (m, k)
    curvature: Tensor  # (m, k, k) of the log likelihood
    log_likelihood: Tensor  # (m,)
    predictor: Tensor  # (m, n)
    point: LikelihoodAt


class MixedCurvature:
    """Of the log posterior in the coefficients, once any random effects of the groups are eliminated."""

    def __init__(self, columns: Tensor, weights: Tensor, rows: ComparedRows, group_variance: float) -> None:
        """Columns (m, k, n), and the rows' curvatures (m, n)."""
        self.rows, self.weights, self.group_variance = rows, weights, group_variance
        weighted = columns * weights[:, None]
        self.of_groups = self.by_group(weights) + 1 / (group_variance or 1)  # (m, groups)
        self.between = self.by_group(weighted)  # (m, k, groups)
        self.matrix = weighted @ columns.mT - self.between / self.of_groups[:, None] @ self.between.mT

    def by_group(self, values: Tensor) -> Tensor:
        """(..., n) -> (..., groups that have an effect)."""
        return self.rows.by_group(values) if self.group_variance else values[..., :0]

    def decorrelated(self, columns: Tensor) -> Tensor:
        """Less so much of their groups' means that their weighted products are the first model's matrix: (k, n)."""
        if not self.group_variance:
            return columns
        of_groups = self.of_groups[0]
        parts = self.by_group(columns * self.weights[0]) / (of_groups + (of_groups / self.group_variance).sqrt())
        return columns - parts[:, self.rows.groups]


class Fitter:
    """The rows, standardised."""

    def __init__(self, rows: ComparedRows) -> None:
        self.rows, self.gram = rows, rows.gram
        self.deviations = self.gram.norms[0, :-1] / math.sqrt(rows.count)
        self.units = pad(1 / self.deviations, (0, 2)).nan_to_num(posinf=0)  # with the Gram's padding

    @cached_property
    def columns(self) -> Tensor:
        """A row of ones above the standardised columns: (d + 1, n)."""
        rows, (origin, products, _) = self.rows, self.rows.sums
        means = origin[:-1] + products[0, 1:-1] / rows.count
        columns = rows.y.new_ones(len(means) + 1, len(rows.y))
        for chunk in rows.chunks():
            columns[1:, chunk] = ((rows.columns(chunk) - means) * self.units[:-2]).T
        return columns

    def basis(self, columns: Tensor) -> Tensor:
        """(m, k) -> (m, k, k), which makes each model's columns orthonormal."""
        return whitening(self.gram.blocks(columns)[0][0])

    def whitened(self, columns: Tensor) -> tuple[Tensor, Tensor]:
        """(m, k) -> the bases (m, k, k), and a row of ones above the models' orthonormal columns (m, k + 1, n)."""
        basis = self.basis(columns)
        with_ones = pad(basis, (1, 0, 1, 0))
        with_ones[:, 0, 0] = 1
        # A basis is 0 on the padding, so any column may stand in for that.
        return basis, with_ones.mT @ self.columns[pad(columns + 1, (1, 0)).clamp_max(len(self.columns) - 1)]

    def mode(self, subsets: Tensor, noise: NoiseSetting, widening: float = 1.0) -> Mode:
        """Of a few models, at g = n times the `widening`."""
        rows, whitened = self.rows, self.whitened(self.gram.columns_of(subsets))[1]
        variances = whitened.new_full((len(subsets),), widening * noise.family.unit_variance)
        flat = noise.family.intercept(rows.frequencies @ rows.y / (rows.frequencies * rows.offsets.exp()).sum())
        return find_modes(whitened, rows, noise, variances, flat + rows.offsets)


def find_modes(columns: Tensor, rows: ComparedRows, noise: NoiseSetting, variances: Tensor, start: Tensor) -> Mode:
    """Columns (m, k + 1, n), the first of ones, under these prior `variances` (m,) of the others.

    They must be orthonormal over the rows' frequencies, or 0. The search starts nearest to predictors (n,) or (m, n).
    """
    family, frequencies = noise.family, rows.frequencies
    precisions = variances.reciprocal()[:, None].repeat(1, columns.shape[1])
    precisions[:, 0] = 0
    group_precision = 1 / (noise.group_variance or 1)

    def evaluated(coefficients: Tensor, effects: Tensor) -> tuple[Tensor, LikelihoodAt, Tensor]:
        predictor = (coefficients[:, None] @ columns)[:, 0] + rows.offsets
        if noise.group_variance:
            predictor += effects[:, rows.groups]
        penalty = (coefficients.square() * precisions).sum(1) + group_precision * effects.square().sum(1)
        point = family.at(rows, predictor)
        return predictor, point, point.log_likelihood - penalty / 2

    coefficients = (columns @ (frequencies * (start - rows.offsets))[..., None])[..., 0] / rows.count
    effects = columns.new_zeros(len(columns), rows.group_count if noise.group_variance else 0)
    predictor, point, height = evaluated(coefficients, effects)
    for _ in range(MOST_STEPS):
        residuals = frequencies * point.residuals
        curvature = MixedCurvature(columns, frequencies * point.weights, rows, noise.group_variance)
        matrix = curvature.matrix - point.absorbed(columns)
        of_effects = curvature.by_group(residuals) - group_precision * effects
        alone = of_effects / curvature.of_groups
        gradient = (columns @ residuals[..., None] - curvature.between @ alone[..., None])[..., 0]
        gradient -= precisions * coefficients
        step = torch.linalg.solve_ex(matrix + precisions.diag_embed(), gradient)[0].nan_to_num(0, 0, 0)
        gains = ((step * gradient).sum(1) + (alone * of_effects).sum(1)) / 2
        moving = gains > CONVERGED + 1e-14 * height.abs()
        if not moving.any():
            break
        effect_step = alone - (step[:, None] @ curvature.between)[:, 0] / curvature.of_groups
        lengths = moving.double()[:, None]
        for _ in range(MOST_HALVINGS):
            predictor, point, reached = evaluated(coefficients + lengths * step, effects + lengths * effect_step)
            if (rose := reached >= height - 1e-13 * height.abs()).all():
                break
            lengths = lengths.where(rose[:, None], lengths / 2)
        coefficients, effects, height = coefficients + lengths * step, effects + lengths * effect_step, reached

    log_determinant = matrix[:, 0, 0].log() + (curvature.of_groups / group_precision).log().sum(1)
    height = height + (coefficients.square() * precisions).sum(1) / 2 + family.constant(rows.y) @ frequencies
    return Mode(coefficients[:, 1:], centred(matrix), height + point.log_volume - log_determinant / 2, predictor, point)
