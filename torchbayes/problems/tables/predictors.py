"""What the test of a model and problem=predict need to know of each kind of model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.boosting import Booster
from torchbayes.boosting.objectives import is_numeric
from torchbayes.core.errors import InputError, NotFittedError
from torchbayes.ensemble import Ensemble
from torchbayes.ensemble.inspection import members_rows
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.regression import BasisRegression
from torchbayes.regression.bases.design import Beyond
from torchbayes.storage import load

MODEL = "model"  # the key of the model's own output, beside those of its members


@dataclass(frozen=True)
class Predictions:
    mean: Tensor  # (n,) or (n, targets)
    intervals: tuple[Tensor, ...] = ()  # the lower and the upper ends, if the model has them: (levels, n) each
    members: dict[str, Tensor] = field(default_factory=dict)  # (n,) each


class Predictor:
    classifies: bool
    takes_gaps = True
    unseen_levels = "get no effect of their own"  # what becomes of them, for the notes
    # With a term for each column, a gap is only one term fewer, and reasons need no typical rows.
    has_term_for_each_column = False

    def __init__(self, model: Any) -> None:
        self.model = model

    def probabilities(self, X: pd.DataFrame) -> dict[str, NDArray[np.float64]]:
        """Of the model and of any members: (n, classes) each."""
        return {MODEL: self.model.predict_proba(X).cpu().numpy()}

    def predictions(self, X: pd.DataFrame, levels: Sequence[float]) -> Predictions:
        return Predictions(self.model.predict(X), self.model.interval(X, levels))

    def beyond_range(self, X: Any) -> tuple[str, Beyond] | None:
        """The rows for which it extrapolates, as only a regression does, and the name of the first one's column."""
        return None

    def held_out_rmse(self) -> dict[str, float]:
        """Of the "mean" and of any members, if the model knows it."""
        return {}

    def training_terms(self, X: pd.DataFrame, y: Tensor, weights: Any) -> dict[str, Tensor]:
        """Scores (n,) that only this kind of model has, of which the report gives the means."""
        return {}

    def test_terms(self, X: pd.DataFrame, y: Tensor) -> dict[str, Tensor]:
        return {}


class _NaiveBayes(Predictor):
    classifies = True
    unseen_levels = "count as missing"
    has_term_for_each_column = True


class _Booster(Predictor):
    unseen_levels = "count as missing"

    def __init__(self, model: Booster) -> None:
        super().__init__(model)
        self.classifies = not is_numeric(model.loss)
        self.takes_gaps = model.takes_gaps

    def predictions(self, X: pd.DataFrame, levels: Sequence[float]) -> Predictions:
        return super().predictions(X, levels) if self._has_held_out_rows() else Predictions(self.model.predict(X))

    def _has_held_out_rows(self) -> bool:
        try:
            return bool(len(self.model.out_of_fold.rows))
        except InputError:
            return False


class _Regression(Predictor):
    def __init__(self, model: BasisRegression) -> None:
        super().__init__(model)
        self.classifies = model.likelihood == "categorical"

    def beyond_range(self, X: Any) -> tuple[str, Beyond] | None:
        beyond = self.model.beyond_range(X)
        return (list(self.model.input_columns())[beyond.column], beyond) if beyond else None

    def training_terms(self, X: pd.DataFrame, y: Tensor, weights: Any) -> dict[str, Tensor]:
        squares = (self.model.predict_left_out(X, y, sample_weight=weights) - y).square()
        return {"left out": squares.where(~squares.isnan(), 0.0), "could be left out": ~squares.isnan()}

    def test_terms(self, X: pd.DataFrame, y: Tensor) -> dict[str, Tensor]:
        predictive = self.model.predictive(X)
        possible = predictive.support.check(y) if predictive.support else torch.ones_like(y, dtype=torch.bool)
        return {"log density": predictive.log_prob(y.where(possible, 1.0)).where(possible, -torch.inf)}


class _Ensemble(Predictor):
    def __init__(self, model: Ensemble) -> None:
        super().__init__(model)
        self.classifies = model.task == "classify"

    def beyond_range(self, X: Any) -> tuple[str, Beyond] | None:
        if "additive" not in self.model.members:
            return None
        return _Regression(self.model.members["additive"]).beyond_range(members_rows(self.model, X)["additive"])

    def held_out_rmse(self) -> dict[str, float]:
        return {name.replace("ensemble", "mean"): loss for name, loss in self.model.held_out_losses.items()}

    def probabilities(self, X: pd.DataFrame) -> dict[str, NDArray[np.float64]]:
        outputs = {name: logs.exp().cpu().numpy() for name, logs in self.model.by_member(X).items()}
        return {MODEL: outputs.pop("ensemble")} | outputs

    def predictions(self, X: pd.DataFrame, levels: Sequence[float]) -> Predictions:
        outputs = self.model.by_member(X)
        mean = outputs.pop("ensemble")
        return Predictions(mean, self.model.interval(X, levels, around=mean), outputs)


_PREDICTORS: dict[type, type[Predictor]] = {
    NaiveBayes: _NaiveBayes,
    Booster: _Booster,
    BasisRegression: _Regression,
    Ensemble: _Ensemble,
}


def predictor_of(model: Any) -> Predictor:
    return next(kind for base, kind in _PREDICTORS.items() if isinstance(model, base))(model)


def open_saved(path: str | None, device: torch.device) -> Predictor:
    if path is None:
        raise InputError("problem=predict needs a saved model. Name it with model_path=FILE.")
    model: Any = load(str(path))
    if type(model) not in _PREDICTORS:
        raise InputError(f"{path} finds changepoints, and has nothing to predict. Use problem=segment.")
    try:
        model.input_columns()
    except NotFittedError as error:
        raise InputError(f"{path} was saved before it was fitted.") from error
    return predictor_of(model.to(device))
