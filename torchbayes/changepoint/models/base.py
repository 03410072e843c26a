"""What the scorer and the online detector ask of a segment model."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

from torch import Tensor

from torchbayes.changepoint.scoring import ModelScoring
from torchbayes.changepoint.sizes import SegmentValues
from torchbayes.core.errors import InputError
from torchbayes.core.series import Series


class BaseSegmentModel(ABC):
    """A model holds settings only. Given a series, it makes the `Scoring` of each criterion."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"  # with no address, since ranks compare it

    @property
    def _memory(self) -> int:
        """How many earlier rows a row's score depends on."""
        return 0

    @property
    def _takes_a_season(self) -> bool:
        return True

    @property
    def _names_columns(self) -> bool:
        """Whether some channels have a role of their own, so that it cannot do with fewer."""
        return True

    def _without_season(self, series: Series, season: Tensor, factors: Tensor) -> Series:
        """A stream's rows, given what their season adds and the factors by which it multiplies, both (n, d)."""
        return replace(series, values=series.values - season)

    def _levels(self, series: Series) -> SegmentValues:
        """What the sizes of changes are read from. The series has every channel, and the rows that were searched."""
        return SegmentValues(series.values)

    @abstractmethod
    def _bic(self, series: Series, penalty_scale: float) -> ModelScoring:
        """The greatest log-likelihood, less half a log N for each parameter and each position."""

    @abstractmethod
    def _evidence(self, series: Series, penalty_scale: float) -> ModelScoring:
        """The log evidence under a prior that is scaled from the series, less log N for each change."""


def scoring_of(model: BaseSegmentModel, series: Series, criterion: str, penalty_scale: float) -> ModelScoring:
    return (model._bic if criterion == "bic" else model._evidence)(series, penalty_scale)


def given_model(model: object, covariance: str) -> BaseSegmentModel | None:
    """The `model` argument, checked against its shorthand."""
    if model is None:
        return None
    if not isinstance(model, BaseSegmentModel):
        raise InputError(f"model must be a segment model, such as tb.changepoint.Gaussian(), not {model!r}.")
    if covariance != "full":
        raise InputError(f'covariance="{covariance}" is short for model=Gaussian("{covariance}"). Give only one.')
    return model


def column_name(setting: str, value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, str | int | None):
        raise InputError(f"{setting} is a column of X, given by its name or position, not a {type(value).__name__}.")
    return value
