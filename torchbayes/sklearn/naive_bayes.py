"""NaiveBayes as an estimator."""

from typing import Any, Self

import numpy as np

from torchbayes.naive_bayes import NaiveBayes
from torchbayes.naive_bayes.kinds import Likelihood
from torchbayes.sklearn.base import Array, Classifier, as_array


class NaiveBayesClassifier(Classifier):
    """`torchbayes.NaiveBayes`, whose arguments these are.

    Args:
        select_features: predict from only the features whose log Bayes factor is above 0.
        device: "cpu", "cuda[:n]" or "auto".
    """

    def __init__(
        self,
        likelihood: Likelihood = "auto",
        prior: float | tuple[float, float] | str = 1.0,
        class_prior: float | None = None,
        estimate: str = "predictive",
        structure: str = "independent",
        *,
        select_features: bool = False,
        device: str = "cpu",
        calibrate: bool = False,
    ) -> None:
        self.likelihood, self.prior, self.class_prior = likelihood, prior, class_prior
        self.estimate, self.structure, self.select_features, self.device = estimate, structure, select_features, device
        self.calibrate = calibrate

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.positive_only = self.likelihood == "multinomial"
        return tags

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """`classes` is never needed. One that is named there has probability 0 until a row of it comes."""
        labels = self._labels(y)
        known = [each for each in (getattr(self, "classes_", None), classes) if each is not None]
        self._fit(X, labels, sample_weight, partial=True)
        self.classes_ = np.unique(np.concatenate([*known, labels]))
        return self

    def predict_log_proba(self, X: Any) -> Array:
        rows = self._new_rows(X)
        logs = as_array(self.model_(rows))
        widened = np.full((len(logs), len(self.classes_)), -np.inf)
        widened[:, np.searchsorted(self.classes_, self.model_.classes.tolist())] = logs
        return widened

    def predict_proba(self, X: Any) -> Array:
        return np.exp(self.predict_log_proba(X))

    def _build(self) -> NaiveBayes:
        return NaiveBayes(
            self.likelihood, self.prior, self.class_prior, self.estimate, self.structure, calibrate=self.calibrate
        )

    def _fit(self, X: Any, y: Any, sample_weight: Any, *, partial: bool = False, **related: Any) -> Self:
        super()._fit(X, y, sample_weight, partial=partial, **related)
        if self.select_features:
            self.model_.select_features()
        return self
