"""Bayesian model selection in closed form, on PyTorch."""

from torchbayes import data, evidence
from torchbayes.boosting import Booster, Learner, LinearSVMLearner, RBFLearner, StumpLearner
from torchbayes.changepoint import ChangepointScorer, Segmentation
from torchbayes.core.errors import InputError, ModelWarning, NotFittedError
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.regression import BasisRegression, LinearBasis, PolynomialBasis, RBFBasis

__all__ = [
    "BasisRegression",
    "Booster",
    "ChangepointScorer",
    "InputError",
    "Learner",
    "LinearBasis",
    "LinearSVMLearner",
    "ModelWarning",
    "NaiveBayes",
    "NotFittedError",
    "PolynomialBasis",
    "RBFBasis",
    "RBFLearner",
    "Segmentation",
    "StumpLearner",
    "data",
    "evidence",
]
