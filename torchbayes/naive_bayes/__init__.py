"""Naive Bayes with exact evidence."""

from torchbayes.naive_bayes.model import NaiveBayes

__all__ = ["NaiveBayes"]
