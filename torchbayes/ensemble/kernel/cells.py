"""Gaussian processes, each on the rows in and around one cell of the space. Their cost is linear in the rows.

They stand on the means of a few rows each. A mean has the kernel's RBF, by Nystrom's method, and a slope that fades
with the distance, for what that misses. If each row is its own mean, they are exact.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.centres import clusters_of, means_of
from torchbayes.core.devices import row_chunks
from torchbayes.core.pickling import Stateful
from torchbayes.evidence.metric import FARTHEST, Metric, distances, matern
from torchbayes.evidence.quadratic import invert_lower

# Up to so many rows are one cell. Otherwise each cell learns from so many, and a row serves so many cells.
WHOLE_ROWS, CELL_ROWS, EXACT_CELL_ROWS, OVERLAP = 1_800, 900, 1_300, 1.7
MOST_SLOPES = 600  # of one mean, for all outputs
# A slope fades over this share of the way to the next means. What the RBFs miss of the kernel's variance goes to the
# slopes so many times over, and a little of it to the noise.
WIDTH, SLOPE_VARIANCE, NOISE_VARIANCE = 0.55, 3.0, 0.05


class KernelCells(Stateful):
    points: Tensor  # (p, q) the means
    centres: Tensor  # (cells, q); a row is predicted by the nearest
    rows: Tensor  # (cells, m) the points on which each stands
    weights: Tensor  # (cells, m, T) of the RBFs at those
    axes: Tensor  # (k,) the coordinates that have slopes
    widths: Tensor  # (p,) over which a slope fades
    slopes: Tensor  # (cells, m, k T)

    def __init__(self) -> None:
        narrow = dict.fromkeys(("points", "weights", "widths", "slopes"), torch.float32)
        super().__init__(centres=torch.float64, rows=torch.int32, axes=torch.int64, **narrow)
        self._known: tuple[Tensor | None, dict[int, tuple[Tensor, ...]]] = None, {}

    def learn(
        self, metric: Metric, points: Tensor, targets: Tensor, counts: Tensor, judged: Tensor, keep_rows: bool
    ) -> Tensor:
        """From points (n, q), targets (n, T) and weights (n,). Returns the `judged` rows' values, each left out."""
        clusters = torch.arange(len(points), device=self.device) if keep_rows else clusters_of(points, len(points))
        self.points = means_of(points, clusters).float()
        means, in_cell = self.points.double(), EXACT_CELL_ROWS if keep_rows else CELL_ROWS
        cells = 1 if len(points) <= WHOLE_ROWS else math.ceil(OVERLAP * len(points) / in_cell)
        self.centres = means_of(means, clusters_of(means, cells))
        apart, homes = distances(means, self.centres), distances(points, self.centres).argmin(1)
        # A cell's own points, and then those that are nearest to its border.
        size = in_cell * len(means) // len(points) if len(self.centres) > 1 else len(means)
        self.rows = (apart - 0.99 * apart.amin(1, keepdim=True)).T.topk(size, largest=False).indices.int()
        most = 0 if keep_rows else min(max(MOST_SLOPES // targets.shape[1], 1), points.shape[1])
        self.axes = points.var(0).topk(most).indices
        self.widths = _widths(points, means, clusters).float() if most else self.widths.new_ones(len(means))
        is_judged = torch.zeros_like(homes, dtype=torch.bool).index_fill_(0, judged, True)
        left_out, weights, slopes = torch.full_like(targets, torch.nan), list[Tensor](), list[Tensor]()
        for cell, stands_on in enumerate(self.rows):
            members_of_cell = torch.isin(clusters, stands_on).nonzero()[:, 0]
            is_last = is_judged[members_of_cell] & (homes[members_of_cell] == cell)
            members_of_cell, last = (
                members_of_cell[is_last.argsort(stable=True)],
                len(members_of_cell) - int(is_last.sum()),
            )
            process = (
                _Exact(metric, points[members_of_cell])
                if keep_rows
                else _OnMeans(metric, points[members_of_cell], self, stands_on)
            )
            solved, precisions = _solved(
                process.covariance(), metric.noise[0] / counts[members_of_cell], targets[members_of_cell], last
            )
            left_out[members_of_cell[last:]] = targets[members_of_cell[last:]] - solved[last:] / precisions[:, None]
            self.rows[cell] = members_of_cell if keep_rows else stands_on
            for parts, part in zip((weights, slopes), process.weights(solved), strict=True):
                parts.append(part.float())
        self.weights, self.slopes = torch.stack(weights), torch.stack(slopes)
        crowded_out = judged[left_out[judged, 0].isnan()]
        left_out[crowded_out] = self(metric, points[crowded_out])
        return left_out[judged]

    def forward(self, metric: Metric, points: Tensor) -> Tensor:
        """The posterior mean: (n, q) -> (n, T)."""
        values = points.new_empty(points.shape[0], self.weights.shape[2])
        homes = distances(points, self.centres).argmin(1)
        for cell in (cells := set(homes.tolist())):
            means, weights, widths, slopes = self._of_cell(cell)
            for chunk in row_chunks(len(in_cell := (homes == cell).nonzero()[:, 0]), 2 * len(means), points.device):
                rows = in_cell[chunk] if len(cells) > 1 else chunk
                apart = distances(near := points[rows], means)
                found = matern(apart, metric.smoothness) @ weights
                if slopes.numel():
                    lines = (_fading(apart, widths) @ slopes).view(near.shape[0], -1, values.shape[1])
                    found += (pad(near[:, self.axes], (0, 1), value=1.0)[:, None] @ lines)[:, 0]
                values[rows] = found
        return values

    def _of_cell(self, cell: int) -> tuple[Tensor, ...]:
        """Its means, their weights and widths, and their slopes followed by their lines' values at 0."""
        if self._known[0] is not self.weights:
            self._known = self.weights, {}
        if cell not in self._known[1]:
            means, weights, slopes = (
                each.double() for each in (self.points[self.rows[cell]], self.weights[cell], self.slopes[cell])
            )
            widths = weights
            if len(self.axes):
                at_zero = -(means[:, None, self.axes] @ slopes.view(len(means), len(self.axes), -1))[:, 0]
                widths, slopes = self.widths[self.rows[cell]].double(), torch.cat([slopes, at_zero], dim=1)
            self._known[1][cell] = means, weights, widths, slopes
        return self._known[1][cell]


class _Exact:
    def __init__(self, metric: Metric, points: Tensor) -> None:
        self.smoothness, self.points = metric.smoothness, points

    def covariance(self) -> Tensor:
        """Its upper triangle: (n, n)."""
        covariance = self.points.new_empty(len(self.points), len(self.points))
        for chunk in row_chunks(len(self.points), 2 * len(self.points), self.points.device):
            covariance[chunk, chunk.start :] = self.block(chunk, slice(chunk.start, None))
        return covariance

    def block(self, rows: slice, columns: slice) -> Tensor:
        return matern(distances(self.points[rows], self.points[columns]), self.smoothness)

    def weights(self, solved: Tensor) -> tuple[Tensor, Tensor]:
        """Of the RBFs and of the slopes, from the covariance's inverse times the targets (n, T)."""
        return solved, solved[:, :0]


class _OnMeans(_Exact):
    def __init__(self, metric: Metric, points: Tensor, cells: KernelCells, stands_on: Tensor) -> None:
        means = cells.points[stands_on].double()
        apart, among = distances(points, means), matern(distances(means, means), metric.smoothness)
        among.diagonal().add_(1e-6)
        self.lower = torch.linalg.cholesky(among)
        self.whitened = torch.linalg.solve_triangular(self.lower, matern(apart, metric.smoothness).T, upper=False).T
        self.points, self.means = points[:, cells.axes], means[:, cells.axes]
        self.fading = fading = _fading(apart, cells.widths[stands_on])
        # The slopes' covariance is the sum over the means c of g(x) g(y) (x - c)'(y - c), here multiplied out.
        crossed = fading * (self.points @ self.means.T - self.means.square().sum(1) / 2)
        reached = (fading * (fading * self.points.square().sum(1, keepdim=True) - 2 * crossed)).sum(1).mean()
        self.missed = (1 - self.whitened.square().sum(1).mean()).clamp_min(0)
        self.variance = float(SLOPE_VARIANCE * self.missed / (reached + 1e-6))
        self.left = torch.cat([self.whitened, fading, crossed], dim=1)
        self.right = torch.cat([self.whitened, -self.variance * crossed, -self.variance * fading], dim=1)

    def covariance(self) -> Tensor:
        covariance = super().covariance()
        covariance.diagonal().add_(NOISE_VARIANCE * self.missed)
        return covariance

    def block(self, rows: slice, columns: slice) -> Tensor:
        local = (self.fading[rows] @ self.fading[columns].T).mul_(self.points[rows] @ self.points[columns].T)
        return local.addmm_(self.left[rows], self.right[columns].T, beta=self.variance)

    def weights(self, solved: Tensor) -> tuple[Tensor, Tensor]:
        moments = self.fading.T @ (self.points[..., None] * solved[:, None]).flatten(1)
        slopes = moments - (self.means[..., None] * (self.fading.T @ solved)[:, None]).flatten(1)
        return torch.linalg.solve_triangular(self.lower.T, self.whitened.T @ solved, upper=True), self.variance * slopes


def _fading(apart: Tensor, widths: Tensor) -> Tensor:
    return (apart / -widths).clamp_min_(-FARTHEST).exp_() / widths


def _widths(points: Tensor, means: Tensor, clusters: Tensor) -> Tensor:
    """(p,)."""
    radii = means_of((points - means[clusters]).square().sum(1, keepdim=True), clusters)[:, 0].sqrt()
    nearest = [
        distances(part, means).topk(min(3, len(means)), largest=False).values[:, -2:] for part in means.split(500)
    ]
    return WIDTH * torch.cat(nearest).mean(1).maximum(radii).clamp_min(0.01)


def _solved(covariance: Tensor, noise: Tensor, targets: Tensor, last: int) -> tuple[Tensor, Tensor]:
    """With the noise (n,): the inverse times the targets (n, T), and the inverse's diagonal from row `last` on."""
    covariance.diagonal().add_(noise)
    lower = torch.linalg.cholesky(covariance.T)
    # The last block of a triangle's inverse is the inverse of its last block.
    inverse = torch.zeros_like(lower[last:, last:])
    invert_lower(lower[last:, last:], inverse)
    halfway = torch.linalg.solve_triangular(lower, targets, upper=False)
    return torch.linalg.solve_triangular(lower.T, halfway, upper=True), inverse.square().sum(0)
