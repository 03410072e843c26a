"""Ensemble as estimators."""

from typing import Any

from sklearn.base import is_regressor

from torchbayes.ensemble import Ensemble
from torchbayes.sklearn.base import Classifier, Estimator, Regressor, seed_of


class _Ensembling(Estimator):
    def __init__(self, *, random_state: Any = 0, device: str = "cpu") -> None:
        self.random_state, self.device = random_state, device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _build(self) -> Ensemble:
        return Ensemble(
            "regress" if is_regressor(self) else "classify", seed=seed_of(self.random_state), progress=False
        )


class EnsembleClassifier(Classifier, _Ensembling):
    """`torchbayes.Ensemble` for classes. `random_state` is its `seed`."""


class EnsembleRegressor(Regressor, _Ensembling):
    """`torchbayes.Ensemble` for a number. `random_state` is its `seed`, and intervals are `model_`'s."""
