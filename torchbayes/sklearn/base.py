"""What all the estimators share."""

import dataclasses
import inspect
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data
from torch import Tensor

from torchbayes.core.conversion import is_frame
from torchbayes.core.devices import choose_device
from torchbayes.core.errors import InputError
from torchbayes.core.roles import Kind
from torchbayes.core.settings import listing
from torchbayes.regression import AdditiveBasis, PolynomialBasis, RBFBasis

Array = NDArray[Any]


class Estimator(BaseEstimator, ABC):  # type: ignore[misc]
    device: str
    _is_related = False  # whether `fit` was given groups

    @abstractmethod
    def _build(self) -> Any:
        """A new module with these settings."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle lacks the arguments that came after it, whose defaults do as it did."""
        arguments = inspect.signature(type(self)).parameters.values()
        super().__setstate__({each.name: each.default for each in arguments if each.default is not each.empty} | state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep)
        if not deep:
            return params
        for name, part in self._parts().items():
            params |= {f"{name}__{key}": value for key, value in settings_of(part).items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """`learner__depth` and the like apply after a new `learner`."""
        super().set_params(**{key: value for key, value in params.items() if "__" not in key})
        nested = {key: value for key, value in params.items() if "__" in key}
        for name, part in self._parts().items():
            keys = [key for key in nested if key.startswith(f"{name}__")]
            if keys and not hasattr(part, "set_params"):
                setattr(self, name, rebuilt(name, part, {key.partition("__")[2]: nested.pop(key) for key in keys}))
        return super().set_params(**nested)

    def _parts(self) -> dict[str, Any]:
        """The learner or the basis in use, by its argument's name."""
        return {}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    @torch.no_grad()
    def _fit(self, X: Any, y: Any, sample_weight: Any, *, partial: bool = False, **related: Any) -> Self:
        """A fit that fails leaves the estimator as it was."""
        rows = self._rows(X)
        if partial and hasattr(self, "model_"):
            validate_data(self, X, reset=False, skip_check_array=True)
            self.model_.partial_fit(rows, y, sample_weight)
            return self
        model = self._build().to(choose_device(self.device))
        related = {name: value for name, value in related.items() if value is not None}
        self.model_: Any = (model.partial_fit if partial else model.fit)(rows, y, sample_weight, **related)
        self._is_related = "groups" in related
        validate_data(self, X, skip_check_array=True)
        return self

    def _rows(self, X: Any) -> Any:
        """Frames, gaps and text go to the model as they are, which is more than scikit-learn's checks let pass."""
        if is_frame(X):
            return X
        if isinstance(X, Tensor):
            X = X.detach().cpu()
        mixed = isinstance(X, list) and np.asarray(X).dtype.kind == "U"
        rows = np.asarray(X, object) if mixed else X
        return check_array(rows, accept_sparse=True, dtype=None, ensure_all_finite=False, estimator=self)

    def _new_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        rows = self._rows(X)
        groups = (
            {name for name, column in self.model_.input_columns().items() if column.kind is Kind.GROUP}
            if self._is_related
            else ()
        )
        if not (is_frame(X) and groups):  # a frame need not say its rows' groups, and the model checks its names
            validate_data(self, X, reset=False, skip_check_array=True)
        return rows

    def _require_y(self, y: Any) -> None:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")


class Classifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, time: Any = None) -> Self:
        """`groups` and `time` are as for `torchbayes.Ensemble.fit`."""
        labels = self._labels(y)
        self._fit(X, labels, sample_weight, groups=groups, time=time)
        self.classes_: Array = np.unique(labels)
        return self

    def predict(self, X: Any) -> Array:
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> Array:
        rows = self._new_rows(X)
        return as_array(self.model_.predict_proba(rows))

    def _labels(self, y: Any) -> Array:
        self._require_y(y)
        labels = column_or_1d(y, warn=True)
        check_classification_targets(labels)
        return labels


class Regressor(RegressorMixin, Estimator):  # type: ignore[misc]
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, time: Any = None, exposure: Any = None
    ) -> Self:
        """`groups`, `time` and `exposure` are as for `torchbayes.Ensemble.fit`."""
        self._require_y(y)
        targets = check_array(column_or_1d(y, warn=True), ensure_2d=False, input_name="y", estimator=self)
        return self._fit(X, targets, sample_weight, groups=groups, time=time, exposure=exposure)

    def predict(self, X: Any) -> Array:
        rows = self._new_rows(X)
        return as_array(self.model_.predict(rows))


def seed_of(random_state: Any) -> int:
    is_generator = random_state is None or isinstance(random_state, np.random.RandomState)
    return check_random_state(random_state).randint(2**31) if is_generator else random_state


def as_array(values: Tensor) -> Array:
    return values.detach().cpu().numpy()


def settings_of(part: Any) -> dict[str, Any]:
    """Of a learner or a basis, as nested parameters.

    Nothing for a part, such as a network, that could not be built again from its arguments.
    """
    if isinstance(part, type) or not (
        dataclasses.is_dataclass(part) or isinstance(part, AdditiveBasis | PolynomialBasis | RBFBasis)
    ):
        return {}
    names = inspect.signature(type(part)).parameters
    return {name: getattr(part, name) for name in names} if all(hasattr(part, name) for name in names) else {}


def rebuilt(name: str, part: Any, changes: dict[str, Any]) -> Any:
    """A new part, since its settings are checked when it is built and others may hold the old one."""
    settings = settings_of(part)
    if unknown := [f"{name}__{key}" for key in changes if key not in settings]:
        has = f"its settings are {listing(settings)}" if settings else f"first give a {name} that has that setting"
        raise InputError(f"Invalid parameter {listing(unknown)} for {name}={part!r}: {has}.")
    return type(part)(**settings | changes)
