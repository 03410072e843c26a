"""Changepoints in a series: how many, where, and how sure."""

from torchbayes.changepoint.automatic import find_changepoints
from torchbayes.changepoint.metrics import covering, f1_score
from torchbayes.changepoint.models.gaussian import Gaussian
from torchbayes.changepoint.online import OnlineDetector
from torchbayes.changepoint.scorer import ChangepointScorer
from torchbayes.changepoint.segmentation import Segmentation

__all__ = [
    "ChangepointScorer",
    "Gaussian",
    "OnlineDetector",
    "Segmentation",
    "covering",
    "f1_score",
    "find_changepoints",
]
