"""Segments that each have a regression of their own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from torchbayes.changepoint.models.base import BaseSegmentModel, column_name
from torchbayes.changepoint.models.channels import Channels, as_channels
from torchbayes.changepoint.models.gaussian import MOST_FULL_CHANNELS, FullBIC, FullEvidence
from torchbayes.changepoint.scoring import ModelScoring
from torchbayes.changepoint.sizes import SegmentValues
from torchbayes.core.errors import InputError
from torchbayes.core.series import Series
from torchbayes.core.settings import whole_number


@dataclass(frozen=True)
class Linear(BaseSegmentModel):
    """Each segment has its own intercept, coefficients and noise covariance.

    Args:
        covariates: columns of X, by name or position. The other columns are regressed on them.
        trend: whether time is a covariate too.
        lags: so many earlier rows are covariates too. Before the first row, the series is taken to equal it.
    """

    covariates: Sequence[str | int] = ()
    trend: bool = False
    lags: int = 0

    def __post_init__(self) -> None:
        given = [self.covariates] if isinstance(self.covariates, str | int) else self.covariates
        object.__setattr__(self, "covariates", tuple(column_name("A covariate", name) for name in given))
        object.__setattr__(self, "lags", whole_number("lags", self.lags, 0, MOST_FULL_CHANNELS))
        if not (self.covariates or self.trend or self.lags):
            raise InputError("Linear needs covariates, trend=True or lags. With none, the model is Gaussian().")

    @property
    def _memory(self) -> int:
        return self.lags

    def _regression(self, series: Series) -> tuple[Tensor, Tensor]:
        """The covariates (..., n, k) and the targets (..., n, d)."""
        targets, covariates = (part.values for part in series.apart(self.covariates, "covariates"))
        index = torch.arange(targets.shape[-2], device=targets.device)
        columns = [covariates, *(targets[..., (index - lag).clamp_min(0), :] for lag in range(1, self.lags + 1))]
        if self.trend:
            series.clock.warn_of_doubt()
            columns.append(series.clock.ticks[:, None].expand_as(targets[..., :1]))
        return torch.cat(columns, -1), targets

    def _levels(self, series: Series) -> SegmentValues:
        return SegmentValues(series.values, sloped=self.trend)

    def _bic(self, series: Series, penalty_scale: float) -> "LinearBIC":
        parts = self._regression(series)
        if (width := sum(part.shape[-1] for part in parts)) > MOST_FULL_CHANNELS:
            raise InputError(f"Linear takes at most {MOST_FULL_CHANNELS} channels, covariates and lags, not {width}.")
        covariates, targets = (as_channels(part, drop_collinear=True, keep_all=series.is_stream) for part in parts)
        return LinearBIC(self, covariates, targets, penalty_scale)

    def _evidence(self, series: Series, penalty_scale: float) -> ModelScoring:
        return FullEvidence(self._bic(series, penalty_scale), series.is_stream)


class LinearBIC(FullBIC):
    """Eliminating the covariates from the joint covariance leaves that of the residuals."""

    def __init__(self, model: Linear, covariates: Channels, targets: Channels, penalty_scale: float) -> None:
        super().__init__(covariates.joined(targets), penalty_scale, len(covariates.values))
        self.model = model
        self.constant = -self.rows * (targets.units * math.sqrt(2 * math.pi)).log().sum(0)

    def values_of(self, series: Series) -> Tensor:
        return self.channels.scaled(torch.cat(self.model._regression(series), -1))
