"""Newton's method for many generalised linear models at once."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.comparison.families import Family
from torchbayes.comparison.gram import centred
from torchbayes.comparison.rows import Rows

MOST_STEPS, MOST_HALVINGS = 100, 40
CONVERGED = 1e-7  # in nats


@dataclass(frozen=True)
class Noise:
    family: Family
    group_variance: float = 0.0


class Mode(NamedTuple):
    """Of m models, with the intercept and the groups' effects summed out."""

    slopes: Tensor  # (m, k)
    curvature: Tensor  # (m, k, k) of the log likelihood
    log_likelihood: Tensor  # (m,)
    predictor: Tensor  # (m, n)


class Curvature:
    """Of the log posterior in the coefficients, once the groups' effects are eliminated."""

    def __init__(self, columns: Tensor, weights: Tensor, rows: Rows, group_variance: float) -> None:
        """Columns (m, k, n), and the rows' curvatures (m, n)."""
        self.rows = rows
        weighted = columns * weights[:, None]
        self.of_groups = self.by_group(weights) + 1 / (group_variance or 1)  # (m, groups)
        self.between = self.by_group(weighted)  # (m, k, groups)
        self.matrix = weighted @ columns.mT - self.between / self.of_groups[:, None] @ self.between.mT

    def by_group(self, values: Tensor) -> Tensor:
        """(..., n) -> (..., groups)."""
        sums = values.new_zeros(*values.shape[:-1], self.rows.group_count)
        return sums if self.rows.groups is None else sums.index_add_(-1, self.rows.groups, values)


def find_modes(columns: Tensor, rows: Rows, noise: Noise, variances: Tensor, start: Tensor) -> Mode:
    """Columns (m, k + 1, n), the first of ones, under these prior `variances` (m,) of the others.

    They must be orthonormal over the rows' frequencies, or 0. The search starts nearest to predictors (n,) or (m, n).
    """
    family, frequencies = noise.family, rows.frequencies
    offsets = rows.y.new_zeros(()) if rows.exposures is None else rows.exposures.log()
    precisions = variances.reciprocal()[:, None].repeat(1, columns.shape[1])
    precisions[:, 0] = 0
    group_precision = 1 / (noise.group_variance or 1)

    def evaluated(coefficients: Tensor, effects: Tensor) -> tuple[Tensor, Tensor]:
        predictor = (coefficients[:, None] @ columns)[:, 0] + offsets
        if rows.groups is not None:
            predictor += effects[:, rows.groups]
        penalty = (coefficients.square() * precisions).sum(1) + group_precision * effects.square().sum(1)
        return predictor, family.log_likelihood(rows.y, predictor) @ frequencies - penalty / 2

    coefficients = (columns @ (frequencies * (start - offsets))[..., None])[..., 0] / rows.count
    effects = columns.new_zeros(len(columns), rows.group_count)
    predictor, height = evaluated(coefficients, effects)
    for _ in range(MOST_STEPS):
        residuals, weights = (frequencies * own for own in family.slopes(rows.y, predictor))
        curvature = Curvature(columns, weights, rows, noise.group_variance)
        of_effects = curvature.by_group(residuals) - group_precision * effects
        alone = of_effects / curvature.of_groups
        gradient = (columns @ residuals[..., None] - curvature.between @ alone[..., None])[..., 0]
        gradient -= precisions * coefficients
        step = torch.linalg.solve_ex(curvature.matrix + precisions.diag_embed(), gradient)[0].nan_to_num(0, 0, 0)
        gains = ((step * gradient).sum(1) + (alone * of_effects).sum(1)) / 2
        moving = gains > CONVERGED + 1e-14 * height.abs()
        if not moving.any():
            break
        effect_step = alone - (step[:, None] @ curvature.between)[:, 0] / curvature.of_groups
        lengths = moving.double()[:, None]
        for _ in range(MOST_HALVINGS):
            predictor, reached = evaluated(coefficients + lengths * step, effects + lengths * effect_step)
            if (rose := reached >= height - 1e-13 * height.abs()).all():
                break
            lengths = lengths.where(rose[:, None], lengths / 2)
        coefficients, effects, height = coefficients + lengths * step, effects + lengths * effect_step, reached

    matrix = curvature.matrix
    log_determinant = matrix[:, 0, 0].log() + (curvature.of_groups / group_precision).log().sum(1)
    height = height + (coefficients.square() * precisions).sum(1) / 2 + family.constant(rows.y) @ frequencies
    return Mode(coefficients[:, 1:], centred(matrix), height - log_determinant / 2, predictor)
