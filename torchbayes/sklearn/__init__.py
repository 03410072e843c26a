"""The models as scikit-learn estimators: NumPy out, settings read at `fit`, and the fitted module as `model_`."""

try:
    from sklearn.utils.validation import validate_data  # noqa: F401 - which came with 1.6
except ImportError as error:
    raise ImportError(
        'torchbayes.sklearn needs scikit-learn 1.6 or later. Install it, or torchbayes with the extra "sklearn".'
    ) from error

from torchbayes.core.pickling import export
from torchbayes.sklearn.estimators import (
    BasisClassifier,
    BasisRegressor,
    BoostingClassifier,
    BoostingRegressor,
    EnsembleClassifier,
    EnsembleRegressor,
    NaiveBayesClassifier,
)

__all__ = [
    "BasisClassifier",
    "BasisRegressor",
    "BoostingClassifier",
    "BoostingRegressor",
    "EnsembleClassifier",
    "EnsembleRegressor",
    "NaiveBayesClassifier",
]

export(__name__, *(globals()[name] for name in __all__))
