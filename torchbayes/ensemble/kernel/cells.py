"""Exact Gaussian processes, each on the rows in and around one cell of the space. Their cost is linear in the rows."""

import math
from typing import Any

import torch
from torch import Tensor

from torchbayes.core.devices import row_chunks
from torchbayes.core.errors import InputError
from torchbayes.core.sampling import sample_rows
from torchbayes.core.state import Stateful
from torchbayes.ensemble.kernel.metric import Metric
from torchbayes.evidence.quadratic import invert_lower
from torchbayes.kernels.dispatch import expect
from torchbayes.kernels.matern import distances, matern, sum_rbfs

# Up to so many rows are one cell. Otherwise each cell learns from so many, and a row serves so many cells.
WHOLE_ROWS, CELL_ROWS, OVERLAP = 1_800, 1_300, 1.7
MEANS_STEPS = 8
SECONDS_PER_PAIR = 1e-8  # of torch


class Cells(Stateful):
    points: Tensor  # (n, q) the training rows
    centres: Tensor  # (cells, q); a row is predicted by the nearest
    rows: Tensor  # (cells, m) that each learns from
    weights: Tensor  # (cells, m, T) of the RBFs at those

    def __init__(self) -> None:
        super().__init__(points=torch.float32, centres=torch.float64, rows=torch.int32, weights=torch.float32)

    def learn(self, metric: Metric, points: Tensor, targets: Tensor, counts: Tensor, judged: Tensor) -> Tensor:
        """From points (n, q), targets (n, T) and weights (n,). Returns the `judged` rows' values, each left out."""
        self.points = points.float()
        points = self.points.double()
        self.centres = _centres(
            points, 1 if len(points) <= WHOLE_ROWS else math.ceil(OVERLAP * len(points) / CELL_ROWS)
        )
        apart = distances(points, self.centres)
        nearest, homes = apart.min(1)
        size = len(points) if len(self.centres) == 1 else CELL_ROWS
        # A cell's own rows, and then those that are nearest to its border.
        rows = (apart - 0.99 * nearest[:, None]).T.topk(size, largest=False).indices
        is_judged = torch.zeros_like(homes, dtype=torch.bool).index_fill_(0, judged, True)
        left_out, weights = torch.full_like(targets, torch.nan), targets.new_empty(*rows.shape, targets.shape[1])
        for cell, own in enumerate(rows):
            is_last = is_judged[own] & (homes[own] == cell)
            own.copy_(own[is_last.argsort(stable=True)])
            last = size - int(is_last.sum())
            weights[cell], precisions = _solved(metric, points[own], targets[own], counts[own], last)
            left_out[own[last:]] = targets[own[last:]] - weights[cell, last:] / precisions[:, None]
        self.rows, self.weights = rows.int(), weights.float()
        crowded_out = judged[left_out[judged, 0].isnan()]
        left_out[crowded_out] = self(metric, points[crowded_out])
        return left_out[judged]

    def forward(self, metric: Metric, points: Tensor) -> Tensor:
        """The posterior mean: (n, q) -> (n, T)."""
        means = points.new_empty(points.shape[0], self.weights.shape[2])
        expect(points.shape[0] * self.rows.shape[1] * SECONDS_PER_PAIR, points)
        sum_rbfs(points, self.points, self.centres, self.rows, self.weights, metric.smoothness, means)
        return means

    def _load_from_state_dict(self, *args: Any, **kw: Any) -> None:
        super()._load_from_state_dict(*args, **kw)
        cells, coordinates = self.centres.shape
        if not (
            self.rows.shape == self.weights.shape[:2] and (len(self.rows), self.points.shape[1]) == (cells, coordinates)
        ):
            raise InputError("its kernel's parts do not fit together")  # the compiled sums check no index


def _solved(metric: Metric, points: Tensor, targets: Tensor, counts: Tensor, last: int) -> tuple[Tensor, Tensor]:
    """The weights (m, T), and the diagonal of the covariance's inverse from row `last` on."""
    covariance = points.new_empty(len(points), len(points))
    for chunk in row_chunks(len(points), 2 * len(points), points.device):  # the factor reads only one triangle
        covariance[chunk, chunk.start :] = matern(distances(points[chunk], points[chunk.start :]), metric.smoothness)
    covariance.diagonal().add_(metric.noise[0] / counts)
    lower = torch.linalg.cholesky(covariance.T)
    # The last block of a triangle's inverse is the inverse of its last block.
    inverse = torch.zeros_like(lower[last:, last:])
    invert_lower(lower[last:, last:], inverse)
    halfway = torch.linalg.solve_triangular(lower, targets, upper=False)
    return torch.linalg.solve_triangular(lower.T, halfway, upper=True), inverse.square().sum(0)


def _centres(points: Tensor, count: int) -> Tensor:
    """By k-means: (count, q). Each centre counts as one of its own points, so that none is left empty."""
    centres = points[sample_rows(len(points), count)]
    for _ in range(MEANS_STEPS if count > 1 else 0):
        homes = distances(points, centres).argmin(1)
        centres = centres.index_add(0, homes, points) / (1 + homes.bincount(minlength=count)[:, None])
    return centres
