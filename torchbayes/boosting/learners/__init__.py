"""Families of weak learners."""

from torchbayes.boosting.learners.base import Learner
from torchbayes.boosting.learners.rbf import RBFLearner
from torchbayes.boosting.learners.stump import StumpLearner
from torchbayes.boosting.learners.svm import LinearSVMLearner
from torchbayes.boosting.learners.tree import TreeLearner

__all__ = ["Learner", "LinearSVMLearner", "RBFLearner", "StumpLearner", "TreeLearner"]
