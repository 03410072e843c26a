"""A model's settings <-> JSON. Only the classes listed here are ever built from a file."""

from collections.abc import Mapping
from typing import Any

from torchbayes.boosting import Booster, LinearSVMLearner, RBFLearner, StumpLearner, TreeLearner
from torchbayes.changepoint import (
    Bernoulli,
    ChangepointScorer,
    Gaussian,
    LevelOrLine,
    Linear,
    NegativeBinomial,
    OnlineDetector,
    Poisson,
)
from torchbayes.core.errors import InputError
from torchbayes.core.pickling import arguments_of
from torchbayes.ensemble import Ensemble
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.regression import AdditiveBasis, BasisRegression, LinearBasis, PolynomialBasis, RBFBasis
from torchbayes.series import SeriesModel

Model = NaiveBayes | ChangepointScorer | OnlineDetector | Booster | BasisRegression | Ensemble | SeriesModel
MODELS = (NaiveBayes, ChangepointScorer, OnlineDetector, Booster, BasisRegression, Ensemble, SeriesModel)
PARTS = (
    RBFLearner,
    StumpLearner,
    TreeLearner,
    LinearSVMLearner,
    AdditiveBasis,
    LinearBasis,
    PolynomialBasis,
    RBFBasis,
    Gaussian,
    LevelOrLine,
    Linear,
    Poisson,
    NegativeBinomial,
    Bernoulli,
)
CLASSES: dict[str, type] = {known.__name__: known for known in MODELS + PARTS}


def described(value: Any) -> Any:
    if type(value) in CLASSES.values():
        settings = {name: described(each) for name, each in arguments_of(value, type(value)).items()}
        return {"class": type(value).__name__, "settings": settings}
    if isinstance(value, Mapping):  # as pairs, since JSON would turn a key that is a number into text
        return {"pairs": [[described(key), described(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [described(item) for item in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, str | int | float | None):
        return value
    return {"own": getattr(value, "__name__", type(value).__name__)}


def built(description: Any, own: Mapping[str, Any], name: str = "") -> Any:
    """`own` holds the user's own parts. A name in the file is only ever shown, never looked up."""
    if isinstance(description, list):
        return tuple(built(item, own) for item in description)
    if not isinstance(description, dict):
        return description
    if "pairs" in description:
        return {built(key, own): built(item, own) for key, item in description["pairs"]}
    if "own" in description:
        if own.get(name) is None:
            raise InputError(
                f"it was saved with a {name} of your own, {description['own']}. Pass that as tb.load(path, {name}=...)"
            )
        return own[name]
    return CLASSES[description["class"]](
        **{key: built(item, own, key) for key, item in description["settings"].items()}
    )
