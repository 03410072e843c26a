"""Bayesian model selection in closed form, on PyTorch."""

from torchbayes import data, evidence, speech
from torchbayes.boosting import Booster, Learner, LinearSVMLearner, RBFLearner, StumpLearner
from torchbayes.changepoint import ChangepointScorer, OnlineDetector, Segmentation, find_changepoints
from torchbayes.core.errors import InputError, ModelWarning, NotFittedError
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.regression import BasisRegression, LinearBasis, PolynomialBasis, RBFBasis, compare_bases
from torchbayes.speech import find_speaker_changes
from torchbayes.storage import load, save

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
    "OnlineDetector",
    "PolynomialBasis",
    "RBFBasis",
    "RBFLearner",
    "Segmentation",
    "StumpLearner",
    "compare_bases",
    "data",
    "evidence",
    "find_changepoints",
    "find_speaker_changes",
    "load",
    "save",
    "speech",
]
