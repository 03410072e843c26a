"""problem=bic: exact evidence, Laplace and BIC of one model as the data grows."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.settings import listing, positive_number, whole_number
from torchbayes.data.source import DataSource
from torchbayes.data.stream import read_split
from torchbayes.evidence import laplace
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.report.plots.canvas import GREY, name_axes, panels
from torchbayes.report.plots.charts import lines
from torchbayes.report.result import Grid, Picture, Result


def run(data: DataSource, model: Callable[..., NaiveBayes], features: int, smallest: int, sizes: int) -> Result:
    split = read_split(data)
    X = pd.concat([split.train.X, split.test.X]).iloc[:, : whole_number("problem.features", features, 1)]
    y = pd.concat([split.train.y, split.test.y])
    order = np.random.default_rng(data.seed).permutation(len(y))
    smallest = min(whole_number("problem.smallest", smallest, 2), len(y))
    counts = sorted({round(n) for n in np.geomspace(smallest, len(y), whole_number("problem.sizes", sizes, 2))})
    # A row of weight 0 adds no count. All classes are still known, so every size has the same classes.
    fits = [model().fit(X.iloc[order], y.iloc[order], sample_weight=np.arange(len(y)) < n) for n in counts]
    exact = np.array([float(fit.log_evidence()) for fit in fits])
    by_laplace = np.array([_laplace_evidence(fit) for fit in fits])
    by_bic = np.array([float(fit.bic()) for fit in fits])

    figure, (left, right) = panels(2)
    lines(left, counts, {"Laplace": exact - by_laplace, "BIC": exact - by_bic}, log="x", marker="o")
    left.axhline(0, color=GREY, linewidth=0.8)
    name_axes(left, "rows", "exact minus approximation (nats)")
    lines(right, counts, {"Laplace": by_laplace / exact, "BIC": by_bic / exact}, log="x", marker="o")
    name_axes(right, "rows", "approximation over exact")

    laplace_gap, bic_gap = np.abs(exact - by_laplace), np.abs(exact - by_bic)
    return Result(
        "BIC and Laplace against the exact evidence",
        f"From {counts[0]:,} to {counts[-1]:,} rows, Laplace's error goes from {laplace_gap[0]:.2g} to "
        f"{laplace_gap[-1]:.2g} nats, and BIC's from {bic_gap[0]:.2g} to {bic_gap[-1]:.2g}.",
        {
            "rows_read": split.counts.read,
            "rows": counts,
            "log_evidence": exact,
            "laplace": by_laplace,
            "bic": by_bic,
        },
        [
            f"The model is naive Bayes on {listing(X.columns)}. Laplace's method expands the log joint to second "
            "order at its mode, here in log odds; a first-order expansion is flat there, and its integral diverges. "
            "BIC keeps only the terms that grow with the rows, so its error need not vanish, only its relative "
            f"error: at {counts[-1]:,} rows BIC is {by_bic[-1] / exact[-1]:.5f} times the exact value.",
            Picture(
                "errors",
                "Each approximation's difference from the exact log evidence, and its ratio to it.",
                figure,
            ),
            Grid(
                "Log evidence",
                ["rows", "exact", "Laplace", "BIC"],
                list(zip(counts, exact, by_laplace, by_bic, strict=True)),
            ),
        ],
        [
            f"Read {split.counts.read:,} rows, and took ever more of them in a random order (seed {data.seed}).",
            *split.notes[1:],
        ],
    )


def _laplace_evidence(fit: NaiveBayes) -> float:
    """The log joint is a sum over count vectors that share no parameter, so each is integrated alone."""
    prior = positive_number("model.prior", fit.prior)
    posteriors = [
        fit.class_counts[None] + prior,
        *(fit.posterior(i).concentration for i in range(len(fit.kinds))),
    ]
    return sum(_laplace_of_counts(posterior, prior) for posterior in posteriors if posterior.shape[1] > 1)


def _laplace_of_counts(posterior: Tensor, prior: float) -> float:
    """For count vectors plus their prior (vectors, levels), with log odds against the first level as parameters."""
    concentration = torch.full_like(posterior, prior)
    log_normaliser = concentration.lgamma().sum() - concentration.sum(1).lgamma().sum()

    def log_joint(log_odds: Tensor) -> Tensor:
        return (posterior * pad(log_odds, (1, 0)).log_softmax(1)).sum() - log_normaliser

    return float(laplace(log_joint, torch.zeros_like(posterior[:, 1:])))
