"""Gaussian segments."""

from dataclasses import dataclass
from typing import Any

from torchbayes.changepoint.models.base import Model
from torchbayes.changepoint.models.channels import as_channels
from torchbayes.changepoint.models.gaussian_bic import DiagonalBIC, FullBIC, SharedBIC
from torchbayes.changepoint.models.gaussian_evidence import DiagonalEvidence, FullEvidence, SharedEvidence
from torchbayes.changepoint.scoring import ModelScoring
from torchbayes.core.errors import InputError
from torchbayes.core.series import Series
from torchbayes.core.settings import one_of

COVARIANCES: dict[str, tuple[Any, Any]] = {
    "full": (FullBIC, FullEvidence),
    "diagonal": (DiagonalBIC, DiagonalEvidence),
    "shared": (SharedBIC, SharedEvidence),
}
# A full covariance has a sum for each pair of channels, in every pair of start and stop.
MOST_FULL_CHANNELS = 64


@dataclass(frozen=True)
class Gaussian(Model):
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
