"""What the scorer and the online detector ask of a segment model."""

from abc import ABC, abstractmethod

from torchbayes.changepoint.scoring import Scoring
from torchbayes.changepoint.series import Observed, Series
from torchbayes.core.errors import InputError


class Model(ABC):
    """A model holds settings only. Given a series, it makes the `Scoring` of each criterion."""

    def _observed(self, series: Series) -> Observed:
        return Observed.of(series)

    @abstractmethod
    def _bic(self, observed: Observed, penalty_scale: float) -> Scoring:
        """The greatest log-likelihood, less half a log N for each parameter and each position."""

    @abstractmethod
    def _evidence(self, observed: Observed, penalty_scale: float) -> Scoring:
        """The log evidence under a prior that is scaled from the series, less log N for each change."""


def given_model(model: object, covariance: str) -> Model | None:
    """The `model` argument, checked against its shorthand."""
    if model is None:
        return None
    if not isinstance(model, Model):
        raise InputError(f"model must be a segment model, such as tb.changepoint.Gaussian(), not {model!r}.")
    if covariance != "full":
        raise InputError(f'covariance="{covariance}" is short for model=Gaussian("{covariance}"). Give only one.')
    return model
