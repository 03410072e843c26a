"""Scores and searches straight from their definitions, in NumPy."""

from itertools import pairwise

import numpy as np
from scipy import stats


def bic_by_definition(X, changepoints, covariance, penalty=1.0):
    rows, d = X.shape
    steps = np.diff(X, axis=0)
    log_likelihood = 0
    for part in np.split(X, changepoints):
        spread = {
            "full": np.cov(part.T, bias=True) if len(part) > 1 else None,
            "diagonal": np.diag(part.var(0)),
            "shared": steps.T @ steps / (2 * len(steps)),
        }[covariance]
        log_likelihood += np.sum(stats.multivariate_normal.logpdf(part, part.mean(0), spread))
    each = {"full": d + d * (d + 1) / 2, "diagonal": 2 * d, "shared": d}[covariance]
    return log_likelihood - penalty * ((len(changepoints) + 1) * each + len(changepoints)) / 2 * np.log(rows)


def hypotheses(rows, min_size, start=0):
    yield []
    for first in range(start + min_size, rows - min_size + 1):
        yield from ([first, *rest] for rest in hypotheses(rows, min_size, first))


def steps(seed, bounds, channels=1, jump=3.0, spreads=1.0):
    """Gaussian segments between these bounds, each with a mean of its own, and a spread if `spreads` > 1."""
    generator = np.random.default_rng(seed)
    return np.concatenate(
        [
            generator.normal(jump * (k % 2), spreads ** generator.uniform(-1, 1), (stop - start, channels))
            for k, (start, stop) in enumerate(pairwise(bounds))
        ]
    )
