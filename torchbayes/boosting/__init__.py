"""Boosting with any margin loss and any learner."""

from torchbayes.boosting.booster import Booster
from torchbayes.boosting.learner import Learner
from torchbayes.boosting.rbf import RBFLearner
from torchbayes.boosting.stump import StumpLearner
from torchbayes.boosting.svm import LinearSVMLearner

__all__ = ["Booster", "Learner", "LinearSVMLearner", "RBFLearner", "StumpLearner"]
