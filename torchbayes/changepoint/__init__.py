"""Changepoints in a series, by BIC."""

from torchbayes.changepoint.scorer import ChangepointScorer
from torchbayes.changepoint.segmentation import Segmentation

__all__ = ["ChangepointScorer", "Segmentation"]
