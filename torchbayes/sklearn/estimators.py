"""The models of a table as estimators."""

import copy
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import RegressorMixin, is_regressor
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d
from torch import Tensor, nn

from torchbayes.boosting import Booster, Learner, StumpLearner
from torchbayes.boosting.learners.base import Traits
from torchbayes.boosting.objectives import LossSetting, is_numeric
from torchbayes.core.conversion import as_table
from torchbayes.core.errors import InputError
from torchbayes.core.sampling import sampled
from torchbayes.ensemble import Ensemble
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.naive_bayes.kinds import Likelihood
from torchbayes.regression import BasisRegression
from torchbayes.regression.bases import design_for
from torchbayes.sklearn.base import Array, Classifier, Estimator, Regressor, as_array, seed_of

# Importances take a prediction for each column, so of a wide table they are from fewer rows.
IMPORTANCE_CELLS, LEAST_ROWS, MOST_ROWS = 20_000_000, 30, 1_000


class _OfBasis(Estimator):
    basis: nn.Module | None

    def _parts(self) -> dict[str, Any]:
        return {"basis": self.basis}

    def _coefficients(self) -> Array:
        """In the units of X: (functions,) or (targets, functions), the constant first."""
        check_is_fitted(self)
        try:
            return as_array(self.model_.coefficients().values).T
        except InputError as error:
            raise AttributeError(str(error)) from error


class BasisClassifier(Classifier, _OfBasis):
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

    @property
    def coef_(self) -> Array:
        """Of a linear or polynomial basis: (classes, terms), or (1, terms) for the log odds of the second of two."""
        return np.atleast_2d(self._coefficients())[:, 1:]

    @property
    def intercept_(self) -> Array:
        return np.atleast_2d(self._coefficients())[:, 0]

    def predict_log_proba(self, X: Any) -> Array:
        rows = self._new_rows(X)
        return as_array(self.model_(rows))

    def _build(self) -> BasisRegression:
        return BasisRegression(
            copy.deepcopy(self.basis),
            self.alpha,
            intercept=self.intercept,
            input_range=self.input_range,
            likelihood="categorical",
        )


class BasisRegressor(RegressorMixin, _OfBasis):  # type: ignore[misc]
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
        tags.target_tags.positive_only = self.likelihood in ("lognormal", "negative_binomial", "tweedie")
        return tags

    @property
    def coef_(self) -> Array:
        """Of a linear or polynomial basis: (terms,), or (targets, terms)."""
        return self._coefficients()[..., 1:]

    @property
    def intercept_(self) -> Any:
        return self._coefficients().T[0]

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, time: Any = None, exposure: Any = None
    ) -> Self:
        """`groups`, `time` and `exposure` are as for `torchbayes.Ensemble.fit`."""
        self._require_y(y)
        targets = check_array(y, ensure_2d=False, input_name="y", estimator=self)
        if targets.shape[1:] == (1,) and not self._closed_form():
            targets = column_or_1d(targets, warn=True)
        self._fit(X, targets, sample_weight, groups=groups, time=time, exposure=exposure)
        self._target_shape = targets.shape[1:]
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean and, if asked, the standard deviation of a new y."""
        rows = self._new_rows(X)
        with torch.no_grad():
            parts = [as_array(part).reshape(-1, *self._target_shape) for part in self._moments(rows, return_std)]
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


class _Boosting(Estimator):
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
        tags = super().__sklearn_tags__()
        traits = Traits.of(self.learner or StumpLearner())
        tags.input_tags.allow_nan = traits.takes_gaps or traits.takes_means
        return tags

    def _parts(self) -> dict[str, Any]:
        return {"learner": StumpLearner() if self.learner is None else self.learner}

    def _fit(self, X: Any, y: Any, sample_weight: Any, *, partial: bool = False, **related: Any) -> Self:
        super()._fit(X, y, sample_weight, **related)
        table = as_table(self._rows(X))
        rows = max(min(IMPORTANCE_CELLS // table.width**2, MOST_ROWS), LEAST_ROWS)
        self.feature_importances_ = as_array(self.model_.feature_importances(sampled(table, rows)))
        return self

    def _build(self) -> Booster:
        if is_numeric(self.loss) != is_regressor(self):
            raise InputError(f"{type(self).__name__} cannot use loss={self.loss!r}, which is for the other kind of y.")
        return Booster(
            self.learner,
            self.loss,
            self.rounds,
            shrinkage=self.shrinkage,
            patience=self.patience,
            seed=seed_of(self.random_state),
            progress=False,
        )


class BoostingClassifier(Classifier, _Boosting):
    """`torchbayes.Booster`, whose arguments these are. `random_state` is its `seed`.

    As with `AdaBoostClassifier`, classes are weighted through `sample_weight`.
    """

    def decision_function(self, X: Any) -> Array:
        """The votes: (n,) for two classes, else (n, classes)."""
        rows = self._new_rows(X)
        return as_array(self.model_(rows))

    def predict(self, X: Any) -> Array:
        votes = self.decision_function(X)
        return self.classes_[(votes > 0).astype(int) if votes.ndim == 1 else votes.argmax(1)]


class BoostingRegressor(Regressor, _Boosting):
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
        tags.target_tags.positive_only = self.loss in ("poisson", "gamma")
        return tags
