"""BasisRegression as estimators."""

import copy
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d
from torch import Tensor, nn

from torchbayes.core.errors import InputError
from torchbayes.regression import BasisRegression
from torchbayes.regression.bases import design_for
from torchbayes.sklearn.base import Array, Classifier, Estimator, as_array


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
