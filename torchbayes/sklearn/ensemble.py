"""Ensemble as estimators."""

from typing import Any

from sklearn.base import is_regressor

from torchbayes.ensemble import Ensemble
from torchbayes.sklearn.base import Classifier, Estimator, Regressor, seed_of


class _Ensembling(Estimator):
    # For pickles from before these.
    monotone: Any = None
    keep_rows = False

    def __init__(
        self, *, random_state: Any = 0, device: str = "cpu", monotone: Any = None, keep_rows: bool = False
    ) -> None:
        self.random_state, self.device, self.monotone, self.keep_rows = random_state, device, monotone, keep_rows

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _build(self) -> Ensemble:
        return Ensemble(
            "regress" if is_regressor(self) else "classify",
            seed=seed_of(self.random_state),
            progress=False,
            monotone=self.monotone,
            keep_rows=self.keep_rows,
        )


class EnsembleClassifier(Classifier, _Ensembling):
    """`torchbayes.Ensemble` for classes. `random_state` is its `seed`."""


class EnsembleRegressor(Regressor, _Ensembling):
    """`torchbayes.Ensemble` for a number. `random_state` is its `seed`, and intervals are `model_`'s."""
