"""Gaussian segments: their greatest likelihood, and their evidence under a Normal-inverse-Wishart prior."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.changepoint.models.base import BaseSegmentModel
from torchbayes.changepoint.models.channels import LEAST_VARIANCE, Channels, as_channels
from torchbayes.changepoint.scoring import ModelScoring, MomentScoring, aligned, total
from torchbayes.core.errors import InputError
from torchbayes.core.series import Series
from torchbayes.core.settings import one_of
from torchbayes.evidence.conjugate import wishart_log_normaliser
from torchbayes.kernels.partitions import CompiledFamily, Recipe

# Gaussian noise has this variance, in squares of its median step: 1 / (2 * 0.6745^2).
NOISE_VARIANCE = 1.099
# A segment's mean may lie this many times the series' own variance from the series' mean.
MEAN_BREADTH = 10.0
# The variance of a covariate that has not varied yet, in squares of its step.
LEAST_SPREAD = 1e-3


def misfit(variance: Tensor, floor: Tensor) -> Tensor:
    """-2 log L per row, but for log 2 pi, under the best variance that is not below the floor."""
    allowed = variance.maximum(floor)
    return allowed.log().addcdiv_(variance, allowed)


def _log_likelihood(count: Tensor, misfits: Tensor) -> Tensor:
    return misfits.mul_(count).mul_(-0.5)


class GaussianBIC(MomentScoring):
    """BIC: the greatest log-likelihood, with half a log N charged for each parameter."""

    covariates = 0  # how many of the first channels are given, and not scored
    family: CompiledFamily | None = None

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

    family = CompiledFamily.FULL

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
    # Elimination leaves about this share of a variance as rounding error.
    noise = [1e-14 * row[0] + LEAST_VARIANCE for row in rows] if len(rows) > 1 else []
    for i, row in enumerate(rows):
        if len(row) > 1:
            shares = row[1:] / row[0].abs().maximum(noise[i])
            for j, later in enumerate(rows[i + 1 :]):
                later.addcmul_(shares[j], row[j + 1 :], value=-1)
        yield (row[0].clamp_min_(0), noise[i].maximum(floors[i])) if i else (row[0], floors[0])


class DiagonalBIC(GaussianBIC):
    """Each segment has its own mean and variance in each channel."""

    family, fewest_rows, min_size = CompiledFamily.DIAGONAL, 2, 5

    def __init__(self, channels: Channels, penalty_scale: float) -> None:
        super().__init__(channels, penalty_scale, 2 * len(channels.values))

    def products(self, left: Tensor, right: Tensor) -> Tensor:
        return left * right

    def score(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        mean, square = sums.div_(count).chunk(2)
        return _log_likelihood(count, total(misfit(square.addcmul_(mean, mean, value=-1), aligned(self.floors, mean))))


class SharedBIC(GaussianBIC):
    """Only the mean changes. The covariance is half that of the steps from row to row."""

    family, min_size = CompiledFamily.SHARED, 2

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


class SegmentEvidence(MomentScoring):
    """The mean is N(series' mean, Sigma / kappa). A change has prior odds of N^-penalty_scale at each row."""

    slack = math.inf  # a longer segment can win back its cost at any later time
    noise_variance = NOISE_VARIANCE

    def __init__(self, bic: GaussianBIC, more_to_come: bool) -> None:
        self.bic, self.values, self.parameters = bic, bic.values, bic.parameters
        self.baseline, self.term_count, self.min_size = bic.constant, bic.term_count, bic.min_size
        self.penalty = bic.penalty_scale * math.log(self.rows)
        self.width = len(self.values) - bic.covariates
        variance, self.centre = torch.var_mean(self.values, dim=-1, correction=0)
        self.kappa = 1 / (MEAN_BREADTH * variance[bic.covariates :].amax(0).clamp_min(NOISE_VARIANCE))
        ridges = self.kappa * variance[: bic.covariates].clamp_min(LEAST_SPREAD)
        # Of the prior's scatter, (d, ...). A covariate may spread the target as much as the mean's prior does.
        self.diagonal = torch.cat([ridges, torch.full_like(self.centre[bic.covariates :], self.noise_variance)])
        counts = torch.arange(self.rows + 1, dtype=torch.float64, device=self.values.device)
        self._normalisers = None if more_to_come else self._normaliser(counts)

    @property
    @abstractmethod
    def joint(self) -> int:
        """How many channels are under one Wishart. It has two degrees of freedom more, and the noise as its mean."""

    @abstractmethod
    def _misfit(self, count: Tensor, scatter: Tensor) -> Tensor:
        """The part of -2 log evidence that depends on the scatter (products, ...), which it overwrites."""

    def values_of(self, series: Series) -> Tensor:
        return self.bic.values_of(series)

    def products(self, left: Tensor, right: Tensor) -> Tensor:
        return self.bic.products(left, right)

    def score(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        first, scatter = sums[: len(anchor)], sums[len(anchor) :]
        mean, kappa = first / count, aligned(self.kappa, first[0])
        shrinkage = kappa / (kappa + count)
        offset = mean + (anchor - aligned(self.centre, anchor))
        scatter.sub_(self.products(first, mean)).add_(self.products(offset * (shrinkage * count), offset))
        normaliser = self._normaliser(count) if self._normalisers is None else self._normalisers[count.long()]
        return (normaliser + self.width / 2 * shrinkage.log()).sub(self._misfit(count, scatter), alpha=0.5)

    def bound(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        return self._greatest.bound(count, sums, anchor)

    def recipe(self) -> Recipe | None:
        if (recipe := self._greatest.recipe()) is None or self._normalisers is None:
            return None
        counts = torch.arange(self.rows + 1, device=self.values.device)
        by_count = self._normalisers + self.width / 2 * (self.kappa / (self.kappa + counts)).log()
        by_count += self.width / 2 * self.diagonal[: self.bic.covariates].log().sum()
        prior = torch.stack([self.centre, self.diagonal, self.kappa.expand_as(self.centre)])
        return recipe._replace(prior=prior, by_count=by_count)

    @property
    def _greatest(self) -> GaussianBIC:
        # The rows' predictive density is an average of likelihoods, so it is below the greatest of them.
        return self.bic.replace(floors=self.bic.floors.clamp_max(1e-12))

    def _normaliser(self, count: Tensor) -> Tensor:
        degrees_of_freedom = self.joint + 2.0
        wisharts = self.width // self.joint * wishart_log_normaliser(count, degrees_of_freedom, self.joint)
        # The baseline already holds the -log(2 pi) / 2 of each value.
        by_channel = count * math.log(2 * math.pi) + degrees_of_freedom * math.log(NOISE_VARIANCE)
        return wisharts + self.width / 2 * by_channel


class FullEvidence(SegmentEvidence):
    @property
    def joint(self) -> int:
        return self.width

    def _misfit(self, count: Tensor, scatter: Tensor) -> Tensor:
        rows = triangle(scatter, len(self.values))
        diagonal = aligned(self.diagonal, scatter)
        given = self.bic.covariates
        for row, prior in zip(rows, diagonal, strict=True):
            row[0] += prior
        logs = torch.stack([pivot.maximum(least) for pivot, least in eliminate(rows, diagonal)]).log_()
        misfit = total(logs[given:]) * (count + self.joint + 2)
        return misfit + self.width * total(logs[:given] - diagonal[:given].log()) if given else misfit


class DiagonalEvidence(SegmentEvidence):
    joint = 1

    def _misfit(self, count: Tensor, scatter: Tensor) -> Tensor:
        return total(scatter.add_(NOISE_VARIANCE).log_()) * (count + self.joint + 2)


class SharedEvidence(SegmentEvidence):
    """The covariance is known, so only the mean has a prior."""

    joint, noise_variance = 1, 0.0

    def _misfit(self, count: Tensor, scatter: Tensor) -> Tensor:
        return scatter[0]

    def _normaliser(self, count: Tensor) -> Tensor:
        return torch.zeros_like(count)


COVARIANCES: dict[str, tuple[Any, Any]] = {
    "full": (FullBIC, FullEvidence),
    "diagonal": (DiagonalBIC, DiagonalEvidence),
    "shared": (SharedBIC, SharedEvidence),
}
# A full covariance has a sum for each pair of channels, in every pair of start and stop.
MOST_FULL_CHANNELS = 64


@dataclass(frozen=True)
class Gaussian(BaseSegmentModel):
    """Each segment has its own mean and a "full" or "diagonal" covariance, or all have a "shared" one."""

    covariance: str = "full"

    def __post_init__(self) -> None:
        one_of("covariance", self.covariance, COVARIANCES)

    @property
    def _names_columns(self) -> bool:
        return False

    def _bic(self, series: Series, penalty_scale: float) -> ModelScoring:
        rows, width = series.values.shape[-2:]
        if self.covariance == "full" and width > MOST_FULL_CHANNELS and not series.is_stream:
            raise InputError(
                f'X has {rows} rows of {width} channels, and covariance="full" takes at most {MOST_FULL_CHANNELS}. '
                'Use covariance="diagonal", or transpose X if its rows are channels.'
            )
        channels = as_channels(series.values, drop_collinear=self.covariance != "diagonal", keep_all=series.is_stream)
        return COVARIANCES[self.covariance][0](channels, penalty_scale)

    def _evidence(self, series: Series, penalty_scale: float) -> ModelScoring:
        return COVARIANCES[self.covariance][1](self._bic(series, penalty_scale), series.is_stream)
