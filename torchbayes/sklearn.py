"""The models as scikit-learn estimators: NumPy out, settings read at `fit`, and the fitted module as `model_`."""

import copy
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_regressor
    from sklearn.utils import check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError(
        'torchbayes.sklearn needs scikit-learn 1.6 or later. Install it, or torchbayes with the extra "sklearn".'
    ) from error

from torchbayes.boosting import Booster, Learner, StumpLearner
from torchbayes.boosting.learners.base import Traits
from torchbayes.boosting.objectives import LossSetting, is_numeric
from torchbayes.core.devices import choose_device
from torchbayes.core.errors import InputError
from torchbayes.core.table import is_frame
from torchbayes.ensemble import Ensemble
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.naive_bayes.kinds import Likelihood
from torchbayes.regression import BasisRegression
from torchbayes.regression.bases import design_for

__all__ = [
    "BasisClassifier",
    "BasisRegressor",
    "BoostingClassifier",
    "BoostingRegressor",
    "EnsembleClassifier",
    "EnsembleRegressor",
    "NaiveBayesClassifier",
]

Array = NDArray[Any]


class _Estimator(BaseEstimator, ABC):  # type: ignore[misc]
    device: str

    @abstractmethod
    def _build(self) -> Any:
        """A new module with these settings."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    @torch.no_grad()
    def _fit(self, X: Any, y: Any, sample_weight: Any, *, partial: bool = False) -> Self:
        """A fit that fails leaves the estimator as it was."""
        rows = self._rows(X)
        if partial and hasattr(self, "model_"):
            validate_data(self, X, reset=False, skip_check_array=True)
            self.model_.partial_fit(rows, y, sample_weight)
            return self
        model = self._build().to(choose_device(self.device))
        self.model_: Any = (model.partial_fit if partial else model.fit)(rows, y, sample_weight)
        validate_data(self, X, skip_check_array=True)
        return self

    def _rows(self, X: Any) -> Any:
        """Frames, gaps and text go to the model as they are, which is more than scikit-learn's checks let pass."""
        if is_frame(X):
            return X
        if isinstance(X, Tensor):
            X = X.detach().cpu()
        mixed = isinstance(X, list) and np.asarray(X).dtype.kind == "U"
        return check_array(
            np.asarray(X, object) if mixed else X, True, dtype=None, ensure_all_finite=False, estimator=self
        )

    def _new_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        rows = self._rows(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        return rows

    def _require_y(self, y: Any) -> None:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")


class _Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        labels = self._labels(y)
        self._fit(X, labels, sample_weight)
        self.classes_: Array = np.unique(labels)
        return self

    def predict(self, X: Any) -> Array:
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> Array:
        rows = self._new_rows(X)
        return _array(self.model_.predict_proba(rows))

    def _labels(self, y: Any) -> Array:
        self._require_y(y)
        labels = column_or_1d(y, warn=True)
        check_classification_targets(labels)
        return labels


class NaiveBayesClassifier(_Classifier):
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
        logs = _array(self.model_(rows))
        widened = np.full((len(logs), len(self.classes_)), -np.inf)
        widened[:, np.searchsorted(self.classes_, self.model_.classes.tolist())] = logs
        return widened

    def predict_proba(self, X: Any) -> Array:
        return np.exp(self.predict_log_proba(X))

    def _build(self) -> NaiveBayes:
        return NaiveBayes(
            self.likelihood, self.prior, self.class_prior, self.estimate, self.structure, calibrate=self.calibrate
        )

    def _fit(self, X: Any, y: Any, sample_weight: Any, *, partial: bool = False) -> Self:
        super()._fit(X, y, sample_weight, partial=partial)
        if self.select_features:
            self.model_.select_features()
        return self


class _Boosting(_Estimator):
    def __init__(
        self,
        learner: Learner | None = None,
        loss: LossSetting = "logistic",
        rounds: int | str = 100,
        *,
        shrinkage: float | None = None,
        patience: int | None = None,
        random_state: Any = 0,
        device: str = "cpu",
    ) -> None:
        self.learner, self.loss, self.rounds, self.shrinkage = learner, loss, rounds, shrinkage
        self.patience, self.random_state, self.device = patience, random_state, device

    def __sklearn_tags__(self) -> Any:
        tags, traits = super().__sklearn_tags__(), Traits.of(self.learner or StumpLearner())
        tags.input_tags.allow_nan = traits.takes_gaps or traits.takes_means
        return tags

    def _build(self) -> Booster:
        if is_numeric(self.loss) != is_regressor(self):
            raise InputError(f"{type(self).__name__} cannot use loss={self.loss!r}, which is for the other kind of y.")
        return Booster(
            self.learner,
            self.loss,
            self.rounds,
            shrinkage=self.shrinkage,
            patience=self.patience,
            seed=_seed(self.random_state),
            progress=False,
        )


class BoostingClassifier(_Classifier, _Boosting):
    """`torchbayes.Booster`, whose arguments these are. `random_state` is its `seed`.

    As with `AdaBoostClassifier`, classes are weighted through `sample_weight`.
    """

    def decision_function(self, X: Any) -> Array:
        """The votes: (n,) for two classes, else (n, classes)."""
        rows = self._new_rows(X)
        return _array(self.model_(rows))

    def predict(self, X: Any) -> Array:
        votes = self.decision_function(X)
        return self.classes_[(votes > 0).astype(int) if votes.ndim == 1 else votes.argmax(1)]


class BoostingRegressor(RegressorMixin, _Boosting):  # type: ignore[misc]
    """`torchbayes.Booster` for a number, with the arguments of `BoostingClassifier`. Intervals are `model_`'s."""

    def __init__(
        self,
        learner: Learner | None = None,
        loss: LossSetting = "squared",
        rounds: int | str = 100,
        *,
        shrinkage: float | None = None,
        patience: int | None = None,
        random_state: Any = 0,
        device: str = "cpu",
    ) -> None:
        super().__init__(
            learner, loss, rounds, shrinkage=shrinkage, patience=patience, random_state=random_state, device=device
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._require_y(y)
        targets = check_array(column_or_1d(y, warn=True), ensure_2d=False, input_name="y", estimator=self)
        return self._fit(X, targets, sample_weight)

    def predict(self, X: Any) -> Array:
        rows = self._new_rows(X)
        return _array(self.model_.predict(rows))


class BasisClassifier(_Classifier):
    """`torchbayes.BasisRegression` with `likelihood="categorical"`, whose other arguments these are."""

    def __init__(
        self,
        basis: nn.Module | None = None,
        alpha: float | str = "evidence",
        intercept: str = "auto",
        *,
        input_range: Any = None,
        device: str = "cpu",
    ) -> None:
        self.basis, self.alpha, self.intercept = basis, alpha, intercept
        self.input_range, self.device = input_range, device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = design_for(self.basis, proper_prior=True).takes_gaps
        return tags

    def predict_log_proba(self, X: Any) -> Array:
        rows = self._new_rows(X)
        return _array(self.model_(rows))

    def _build(self) -> BasisRegression:
        return BasisRegression(
            copy.deepcopy(self.basis),
            self.alpha,
            intercept=self.intercept,
            input_range=self.input_range,
            likelihood="categorical",
        )


class BasisRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """`torchbayes.BasisRegression`, whose arguments these are."""

    def __init__(
        self,
        basis: nn.Module | None = None,
        alpha: float | str = "evidence",
        noise_variance: float | str = "evidence",
        intercept: str = "auto",
        *,
        input_range: Any = None,
        likelihood: str = "gaussian",
        device: str = "cpu",
    ) -> None:
        self.basis, self.alpha, self.noise_variance, self.likelihood = basis, alpha, noise_variance, likelihood
        self.intercept, self.input_range, self.device = intercept, input_range, device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = design_for(self.basis, proper_prior=True).takes_gaps
        tags.target_tags.multi_output = self._closed_form() and self.alpha != "ard" and self.noise_variance != "varying"
        tags.target_tags.positive_only = self.likelihood in ("lognormal", "negative_binomial")
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._require_y(y)
        targets = check_array(y, ensure_2d=False, input_name="y", estimator=self)
        if targets.shape[1:] == (1,) and not self._closed_form():
            targets = column_or_1d(targets, warn=True)
        self._fit(X, targets, sample_weight)
        self._target_shape = targets.shape[1:]
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean and, if asked, the standard deviation of a new y."""
        rows = self._new_rows(X)
        with torch.no_grad():
            parts = [_array(part).reshape(-1, *self._target_shape) for part in self._moments(rows, return_std)]
        return tuple(parts) if return_std else parts[0]

    def _closed_form(self) -> bool:
        return design_for(self.basis, proper_prior=True).fixed and self.likelihood in ("gaussian", "lognormal")

    def _moments(self, rows: Any, with_deviation: bool) -> list[Tensor]:
        if self.model_.likelihood == "categorical":  # which "auto" makes of 0 and 1
            chances = self.model_.predict_proba(rows)
            values = self.model_.classes.to(chances)
            mean = chances @ values
            return [mean, (chances * (values - mean[:, None]).square()).sum(1).sqrt()]
        return [self.model_(rows), *([self.model_.predictive(rows).stddev] if with_deviation else [])]

    def _build(self) -> BasisRegression:
        settings = self.alpha, self.noise_variance, self.intercept
        return BasisRegression(
            copy.deepcopy(self.basis), *settings, input_range=self.input_range, likelihood=self.likelihood
        )


class _Ensembling(_Estimator):
    def __init__(self, *, random_state: Any = 0, device: str = "cpu") -> None:
        self.random_state, self.device = random_state, device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _build(self) -> Ensemble:
        return Ensemble("regress" if is_regressor(self) else "classify", seed=_seed(self.random_state), progress=False)


class EnsembleClassifier(_Classifier, _Ensembling):
    """`torchbayes.Ensemble` for classes. `random_state` is its `seed`."""


class EnsembleRegressor(RegressorMixin, _Ensembling):  # type: ignore[misc]
    """`torchbayes.Ensemble` for a number. `random_state` is its `seed`, and intervals are `model_`'s."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._require_y(y)
        targets = check_array(column_or_1d(y, warn=True), ensure_2d=False, input_name="y", estimator=self)
        return self._fit(X, targets, sample_weight)

    def predict(self, X: Any) -> Array:
        rows = self._new_rows(X)
        return _array(self.model_(rows))


def _seed(random_state: Any) -> int:
    is_generator = random_state is None or isinstance(random_state, np.random.RandomState)
    return check_random_state(random_state).randint(2**31) if is_generator else random_state


def _array(values: Tensor) -> Array:
    return values.detach().cpu().numpy()
