"""Rows and models that several test modules use."""

import numpy as np
import pandas as pd

import torchbayes as tb

MODELS = {
    "naive_bayes": lambda: tb.NaiveBayes(prior="evidence"),
    "tree": lambda: tb.NaiveBayes(structure="tree"),
    "stumps": lambda: tb.Booster(rounds=8),
    "trees": lambda: tb.Booster(tb.TreeLearner(3), rounds=4, shrinkage=0.3),
    "trees_of_numbers": lambda: tb.Booster(tb.TreeLearner(3), "poisson", "auto", shrinkage=0.5, patience=3),
    "regression": lambda: tb.BasisRegression(tb.PolynomialBasis(2)),
    "additive": lambda: tb.BasisRegression(tb.AdditiveBasis(), likelihood="auto"),
    "additive_classes": lambda: tb.BasisRegression(tb.AdditiveBasis(), likelihood="categorical"),
}


def mixed_rows(rows, seed=0):
    """Sorted by size, so that the first and last rows differ in their range, their levels and their classes."""
    random = np.random.default_rng(seed)
    size = np.sort(random.normal(size=rows))
    y = np.digitize(size + random.normal(size=rows) / 2, [-0.6, 1.5])
    colour = np.where(size > 1, "violet", np.array(["red", "green", "blue"])[(y + (random.random(rows) < 0.3)) % 3])
    columns = {"size": size, "colour": colour, "count": random.poisson(1 + y), "flag": random.integers(0, 2, rows)}
    return pd.DataFrame(columns), y
