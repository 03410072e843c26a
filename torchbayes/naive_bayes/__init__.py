"""Naive Bayes with exact evidence."""

from torchbayes.core.pickling import export
from torchbayes.naive_bayes.model import NaiveBayes

__all__ = ["NaiveBayes"]

export("torchbayes", NaiveBayes)
