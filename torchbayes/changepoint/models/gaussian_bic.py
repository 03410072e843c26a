"""BIC of a Gaussian segment, for each kind of covariance."""

import math
from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.changepoint.models.channels import LEAST_VARIANCE, Channels
from torchbayes.changepoint.scoring import MomentScoring, aligned, total
from torchbayes.core.series import Series
from torchbayes.kernels.partitions import Family, Recipe

# Elimination leaves about this share of a variance as rounding error.
ROUNDING = 1e-14


def misfit(variance: Tensor, floor: Tensor) -> Tensor:
    """-2 log L per row, but for log 2 pi, under the best variance that is not below the floor."""
    allowed = variance.maximum(floor)
    return allowed.log().addcdiv_(variance, allowed)


def _log_likelihood(count: Tensor, misfits: Tensor) -> Tensor:
    return misfits.mul_(count).mul_(-0.5)


class GaussianBIC(MomentScoring):
    """BIC: the greatest log-likelihood, with half a log N charged for each parameter."""

    covariates = 0  # how many of the first channels are given, and not scored
    family: Family | None = None

    def __init__(self, channels: Channels, penalty_scale: float, parameters: int) -> None:
        self.values, self.floors, self.parameters = channels.values, channels.floors, parameters
        self.channels = channels
        self.constant = -self.rows * (channels.units * math.sqrt(2 * math.pi)).log().sum(0)
        self.penalty_scale, self.term_count = penalty_scale, len(self.terms(self.values[..., :0]))
        self.penalty = penalty_scale * (parameters + 1) / 2 * math.log(self.rows)

    @property
    def baseline(self) -> Tensor:  # type: ignore[override]
        return self.constant - self.penalty_scale * self.parameters / 2 * math.log(self.rows)

    def values_of(self, series: Series) -> Tensor:
        return self.channels.scaled(series.values)

    def recipe(self) -> Recipe | None:
        return None if self.family is None else Recipe.for_bic(self.family, self.values, self.floors, self.covariates)


class FullBIC(GaussianBIC):
    """Each segment has its own mean and covariance. The products are the upper triangle, row by row."""

    family = Family.FULL

    def __init__(self, channels: Channels, penalty_scale: float, covariates: int = 0) -> None:
        width = len(channels.values) - covariates
        super().__init__(channels, penalty_scale, width * (covariates + 1) + width * (width + 1) // 2)
        self.covariates = covariates
        self.fewest_rows = covariates + width + 1
        self.min_size = 3 * (covariates + width) + 2

    def products(self, left: Tensor, right: Tensor) -> Tensor:
        return left * right if len(left) == 1 else torch.cat([left[i] * right[i:] for i in range(len(left))])

    def score(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        width = len(anchor)
        if width == 1:  # the same, in half the calls
            mean, square = sums.div_(count).unbind()
            return _log_likelihood(count, misfit(square.addcmul_(mean, mean, value=-1), aligned(self.floors, sums)[0]))
        mean, second = sums.div_(count)[:width], sums[width:]
        rows = triangle(second, width)
        for i, row in enumerate(rows):
            row.addcmul_(mean[i], mean[i:], value=-1)
        pivots = islice(eliminate(rows, aligned(self.floors, mean)), self.covariates, None)
        first, *others = (misfit(*pivot) for pivot in pivots)
        for other in others:
            first += other
        return _log_likelihood(count, first)


def triangle(products: Tensor, width: int) -> tuple[Tensor, ...]:
    """The rows of an upper triangle, as views."""
    return products.split_with_sizes(list(range(width, 0, -1)))


def eliminate(rows: tuple[Tensor, ...], floors: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Each channel's variance given the earlier ones, with the least value that it can be trusted to.

    Gaussian elimination, in place, on the rows of an upper triangle. Going entry by entry across the whole
    batch is many times faster than a batched Cholesky factorisation of matrices this small.
    """
    noise = [ROUNDING * row[0] + LEAST_VARIANCE for row in rows] if len(rows) > 1 else []
    for i, row in enumerate(rows):
        if len(row) > 1:
            shares = row[1:] / row[0].abs().maximum(noise[i])
            for j, later in enumerate(rows[i + 1 :]):
                later.addcmul_(shares[j], row[j + 1 :], value=-1)
        yield (row[0].clamp_min_(0), noise[i].maximum(floors[i])) if i else (row[0], floors[0])


class DiagonalBIC(GaussianBIC):
    """Each segment has its own mean and variance in each channel."""

    family, fewest_rows, min_size = Family.DIAGONAL, 2, 5

    def __init__(self, channels: Channels, penalty_scale: float) -> None:
        super().__init__(channels, penalty_scale, 2 * len(channels.values))

    def products(self, left: Tensor, right: Tensor) -> Tensor:
        return left * right

    def score(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        mean, square = sums.div_(count).chunk(2)
        return _log_likelihood(count, total(misfit(square.addcmul_(mean, mean, value=-1), aligned(self.floors, mean))))


class SharedBIC(GaussianBIC):
    """Only the mean changes. The covariance is half that of the steps from row to row."""

    family, min_size = Family.SHARED, 2

    def __init__(self, channels: Channels, penalty_scale: float) -> None:
        super().__init__(channels, penalty_scale, len(channels.values))
        steps = self.values.movedim(0, -1).diff(dim=-2)
        if len(self.values) == 1:
            factor = steps.norm(dim=-2, keepdim=True)
        else:
            factor = torch.linalg.qr(pad(steps, (0, 0, 0, max(len(self.values) - steps.shape[-2], 0))), mode="r").R
        factor = factor / math.sqrt(2 * max(self.rows - 1, 1))
        silent = factor.diagonal(dim1=-2, dim2=-1).abs() < math.sqrt(LEAST_VARIANCE)
        self.factor = factor + torch.diag_embed(silent.double())
        self.values = self._whitened(self.values)
        self.constant = self.constant - self.rows * self.factor.diagonal(dim1=-2, dim2=-1).abs().log().sum(-1)

    def values_of(self, series: Series) -> Tensor:
        return self._whitened(super().values_of(series))

    def _whitened(self, values: Tensor) -> Tensor:
        """It may overwrite them."""
        if len(values) == 1:
            return values.div_(self.factor[..., 0])
        rows = torch.linalg.solve_triangular(self.factor, values.movedim(0, -1), upper=True, left=False)
        return rows.movedim(-1, 0).contiguous()

    def products(self, left: Tensor, right: Tensor) -> Tensor:
        return total(left * right)[None]

    def score(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        return total(sums[:-1].square_()).div_(count).sub_(sums[-1]).mul_(0.5)

    def split_gains(self, windows: Tensor, lengths: Tensor) -> Tensor:
        """The squares cancel, which leaves the CUSUM statistic."""
        sums = windows.sub_(windows[..., :1].clone()).cumsum_(-1)
        count = torch.arange(1, sums.shape[-1] + 1, dtype=sums.dtype, device=sums.device)
        whole = lengths.double()
        means = sums.gather(-1, (lengths - 1).expand(len(sums), -1, -1)) / whole
        squares = total(sums.addcmul_(means, count, value=-1).square_())
        return squares.div_((2 * count).addcmul(count.square(), -2 / whole))
