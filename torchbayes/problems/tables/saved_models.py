"""What problem=predict needs to know of each kind of saved model."""

from typing import Any

import pandas as pd
import torch
from torch import Tensor

from torchbayes.boosting import Booster
from torchbayes.boosting.objectives import is_numeric
from torchbayes.core.errors import InputError, NotFittedError
from torchbayes.ensemble import Ensemble
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.problems.tables.prediction_columns import has_intervals
from torchbayes.regression import BasisRegression
from torchbayes.storage import load


class SavedModel:
    classifies: bool
    takes_gaps = True
    unseen_levels = "get no effect of their own"  # what becomes of them, for the notes
    # With a term for each column, a gap is only one term fewer, and reasons need no typical rows.
    has_term_for_each_column = False

    def __init__(self, model: Any) -> None:
        self.model = model

    def numbers(self, X: pd.DataFrame) -> tuple[Tensor, ...]:
        """The predictions and, if the model has them, the ends of their intervals: each (n,) or (n, T)."""
        return self.model.predict(X), *self.model.interval(X)


class _SavedNaiveBayes(SavedModel):
    classifies = True
    unseen_levels = "count as missing"
    has_term_for_each_column = True


class _SavedBooster(SavedModel):
    unseen_levels = "count as missing"

    def __init__(self, model: Booster) -> None:
        super().__init__(model)
        self.classifies = not is_numeric(model.loss)
        self.takes_gaps = model.takes_gaps

    def numbers(self, X: pd.DataFrame) -> tuple[Tensor, ...]:
        return super().numbers(X) if has_intervals(self.model) else (self.model.predict(X),)


class _SavedRegression(SavedModel):
    def __init__(self, model: BasisRegression) -> None:
        super().__init__(model)
        self.classifies = model.likelihood == "categorical"


class _SavedEnsemble(SavedModel):
    def __init__(self, model: Ensemble) -> None:
        super().__init__(model)
        self.classifies = model.task == "classify"

    def numbers(self, X: pd.DataFrame) -> tuple[Tensor, ...]:
        mean = self.model.predict(X)
        return mean, *self.model.interval(X, around=mean)


_KINDS: dict[type, type[SavedModel]] = {
    NaiveBayes: _SavedNaiveBayes,
    Booster: _SavedBooster,
    BasisRegression: _SavedRegression,
    Ensemble: _SavedEnsemble,
}


def open_saved(path: str | None, device: torch.device) -> SavedModel:
    if path is None:
        raise InputError("problem=predict needs a saved model. Name it with model_path=FILE.")
    model: Any = load(str(path))
    if type(model) not in _KINDS:
        raise InputError(f"{path} finds changepoints, and has nothing to predict. Use problem=segment.")
    try:
        model.input_columns()
    except NotFittedError as error:
        raise InputError(f"{path} was saved before it was fitted.") from error
    return _KINDS[type(model)](model.to(device))
