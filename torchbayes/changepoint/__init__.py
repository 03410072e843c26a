"""Changepoints in a series: how many, where, and how sure."""

from torchbayes.changepoint.metrics import covering, f1_score
from torchbayes.changepoint.models.counts import Bernoulli, NegativeBinomial, Poisson
from torchbayes.changepoint.models.gaussian import Gaussian
from torchbayes.changepoint.models.level_or_line import LevelOrLine
from torchbayes.changepoint.models.linear import Linear
from torchbayes.changepoint.models.summed import SegmentModel
from torchbayes.changepoint.online.detector import OnlineDetector
from torchbayes.changepoint.scorer import ChangepointScorer
from torchbayes.changepoint.segmentation import Segmentation
from torchbayes.core.pickling import export

__all__ = [
    "Bernoulli",
    "ChangepointScorer",
    "Gaussian",
    "LevelOrLine",
    "Linear",
    "NegativeBinomial",
    "OnlineDetector",
    "Poisson",
    "SegmentModel",
    "Segmentation",
    "covering",
    "f1_score",
]

export("torchbayes", ChangepointScorer, OnlineDetector, Segmentation)
export(__name__, Bernoulli, Gaussian, LevelOrLine, Linear, NegativeBinomial, Poisson, SegmentModel)
