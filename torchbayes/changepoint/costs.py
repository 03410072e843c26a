"""The score of a segment from its sums, for each kind of covariance.

Sums are always of deviations from one of the segment's own rows, its anchor. Running sums over the
whole series would cancel wherever the level is large against the spread; anchored sums cannot.
"""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from torchbayes.changepoint.series import Channels
from torchbayes.evidence import bic

# Elimination leaves about this share of a variance as rounding error.
ROUNDING = 1e-14


class Cost(ABC):
    """A hypothesis scores `baseline`, plus its segments' scores, minus `price` for each change."""

    def __init__(self, channels: Channels, penalty: float) -> None:
        self.values = channels.values  # (d, ..., N)
        self.floors = channels.floors
        self.width, self.rows = len(self.values), self.values.shape[-1]
        informative = channels.informative.sum(0).double()
        parameters = self.parameters(informative)
        constant = -self.rows * (informative / 2 * math.log(2 * math.pi) + channels.units.log().sum(0))
        self.baseline = bic(constant, penalty * parameters, self.rows)  # (...)
        self.price = penalty * (parameters + 1) / 2 * math.log(self.rows)  # (...)

    @staticmethod
    @abstractmethod
    def parameters(channels: Tensor) -> Tensor:
        """Free parameters of one segment."""

    @abstractmethod
    def terms(self, deviations: Tensor) -> Tensor:
        """What each row adds to a segment's sums: (d, ...) -> (terms, ...)."""

    @abstractmethod
    def score(self, count: Tensor, sums: Tensor) -> Tensor:
        """Segments of `count` (...) rows with these sums (terms, ...) -> (...). May overwrite the sums."""

    def _floor(self, channel: int, like: Tensor) -> Tensor:
        floor = self.floors[channel]
        return floor.reshape(*floor.shape, *[1] * (like.ndim - floor.ndim))


def _fit(variance: Tensor, floor: Tensor) -> Tensor:
    """-2 log L per row, but for log 2 pi, under the best variance that is not below the floor."""
    allowed = variance.maximum(floor)
    return allowed.log().addcdiv_(variance.clamp_min(0), allowed)


class FullCost(Cost):
    """Each segment has its own mean and covariance. The products are the upper triangle, row by row."""

    @staticmethod
    def parameters(channels: Tensor) -> Tensor:
        return channels + channels * (channels + 1) / 2

    def terms(self, deviations: Tensor) -> Tensor:
        return torch.cat([deviations, *(deviations[i] * deviations[i:] for i in range(self.width))])

    def score(self, count: Tensor, sums: Tensor) -> Tensor:
        # Gaussian elimination across the whole batch. Pivot i is channel i's variance given the earlier ones.
        mean, *rows = sums.div_(count).split([self.width, *range(self.width, 0, -1)])
        floors = [self._floor(i, row[0]).maximum(ROUNDING * row[0]) for i, row in enumerate(rows)]
        for i, row in enumerate(rows):
            row.addcmul_(mean[i], mean[i:], value=-1)
        total = torch.zeros_like(mean[0])
        for i, row in enumerate(rows):
            total += _fit(row[0], floors[i])
            shares = row[1:] / row[0].maximum(ROUNDING * floors[i])
            for j, later in enumerate(rows[i + 1 :]):
                later.addcmul_(shares[j], row[j + 1 :], value=-1)
        return total.mul_(-count / 2)


class DiagonalCost(Cost):
    """Each segment has its own mean and variance in each channel."""

    @staticmethod
    def parameters(channels: Tensor) -> Tensor:
        return 2 * channels

    def terms(self, deviations: Tensor) -> Tensor:
        return torch.cat([deviations, deviations.square()])

    def score(self, count: Tensor, sums: Tensor) -> Tensor:
        mean, square = sums.div_(count).chunk(2)
        floors = self.floors.reshape(*self.floors.shape, *[1] * (mean.ndim - self.floors.ndim))
        return _fit(square.addcmul_(mean, mean, value=-1), floors).sum(0).mul_(-count / 2)


class SharedCost(Cost):
    """Only the mean changes. The covariance is half that of the steps from row to row."""

    def __init__(self, channels: Channels, penalty: float) -> None:
        super().__init__(channels, penalty)
        rows = self.values.movedim(0, -1)
        steps = rows.diff(dim=-2) / math.sqrt(2 * max(self.rows - 1, 1))
        placeholders = torch.diag_embed((~channels.informative).movedim(0, -1).double())
        factor = torch.linalg.qr(torch.cat([steps, placeholders], dim=-2), mode="r").R
        whitened = torch.linalg.solve_triangular(factor, rows, upper=True, left=False)
        self.values = whitened.movedim(-1, 0).contiguous()
        self.baseline = self.baseline - self.rows * factor.diagonal(dim1=-2, dim2=-1).abs().log().sum(-1)

    @staticmethod
    def parameters(channels: Tensor) -> Tensor:
        return channels

    def terms(self, deviations: Tensor) -> Tensor:
        return torch.cat([deviations, deviations.square().sum(0, keepdim=True)])

    def score(self, count: Tensor, sums: Tensor) -> Tensor:
        return (sums[:-1].square_().sum(0) / count - sums[-1]) / 2


COSTS: dict[str, type[Cost]] = {"full": FullCost, "diagonal": DiagonalCost, "shared": SharedCost}
