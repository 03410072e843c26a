"""Boosting with any loss and any learner."""

from torchbayes.boosting.booster import Booster
from torchbayes.boosting.learners import Learner, LinearSVMLearner, RBFLearner, StumpLearner, TreeLearner
from torchbayes.core.pickling import export

__all__ = ["Booster", "Learner", "LinearSVMLearner", "RBFLearner", "StumpLearner", "TreeLearner"]

export("torchbayes", Booster, LinearSVMLearner, RBFLearner, StumpLearner, TreeLearner)
