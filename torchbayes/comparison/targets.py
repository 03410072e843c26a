"""Which likelihood a target has."""

import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.comparison.evidence import Regression
from torchbayes.comparison.families import Bernoulli, Poisson
from torchbayes.comparison.gaussian import GaussianEvidence
from torchbayes.comparison.laplace import Fitter, LaplaceEvidence
from torchbayes.comparison.rows import Rows
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Coded, Level, ordered
from torchbayes.core.settings import listing
from torchbayes.core.table import Table
from torchbayes.evidence.counts import negative_binomial_log_density

LIKELIHOODS = ("auto", "gaussian", "bernoulli", "poisson", "negative_binomial")
# Priors. Whole numbers that never come this near to 0 are measurements, such as ages or grams.
# Those that do are counts, unless a bell curve suits them better by so many nats.
NEAR_ZERO, FOR_COUNTS = 10, 3.0


class Target(NamedTuple):
    values: Tensor  # (n,) float64
    likelihood: str  # "auto" is left only for counts
    event: Level | None = None  # the label that counts as 1


def target_of(y: Table, name: str, likelihood: str, weights: Tensor | None, is_rate: bool) -> Target:
    cells = y.column(0)
    if isinstance(cells, Tensor):
        cells = cells.detach().double()
        low, high = cells.aminmax()
        levels = ordered(y.coded(0).levels) if ((cells == low) | (cells == high)).all() else []
    else:
        levels = ordered(cells.levels)
    if len(levels) == 1:
        raise InputError(f'"{name}" is {levels[0]} in every row, so there is nothing to explain.')
    if is_rate and likelihood in ("gaussian", "bernoulli"):
        raise InputError(f'An exposure is for counts, and not for likelihood="{likelihood}".')
    if likelihood == "bernoulli" or (likelihood == "auto" and levels and not is_rate):
        if len(levels) != 2:
            has = f"has {len(levels):,} values: {listing(levels, 5)}" if levels else "has more than two values"
            raise InputError(f'"{name}" {has}. Compare models of a number, a count, or a yes or no.')
        return Target(y.coded(0).positions_in(levels).double(), "bernoulli", levels[1])
    if isinstance(cells, Coded):
        raise InputError(f'"{name}" holds text, such as "{levels[-1]}", and this likelihood needs numbers.')

    wrong = (cells < 0) | (cells != cells.round())
    if likelihood == "gaussian" or (
        likelihood == "auto" and not is_rate and (wrong.any() or not _look_like_counts(cells, weights))
    ):
        return Target(cells, "gaussian")
    if wrong.any():
        needs = "an exposure" if is_rate else f'likelihood="{likelihood}"'
        raise InputError(f'"{name}" has the value {float(cells[wrong][0]):g}, which is no count, as {needs} needs.')
    return Target(cells, likelihood)


def regression_of(rows: Rows, likelihood: str) -> Regression:
    if likelihood == "gaussian":
        return partial(GaussianEvidence, rows)
    family = Bernoulli() if likelihood == "bernoulli" else Poisson()
    may_disperse = None if likelihood == "auto" else likelihood == "negative_binomial"
    return partial(LaplaceEvidence, Fitter(rows), family, may_disperse)


def _look_like_counts(y: Tensor, weights: Tensor | None) -> bool:
    """By the two likelihoods of the target alone, each with its mean and variance."""
    if y.min() > NEAR_ZERO:
        return False
    weights = torch.ones_like(y) if weights is None else weights.to(y)
    count = float(weights.sum())
    mean = float(weights @ y) / count
    variance = float(weights @ (y - mean).square()) / count
    shape = y.new_tensor(mean**2 / max(variance - mean, 1e-4 * mean))
    as_counts = negative_binomial_log_density(y, y.new_tensor(mean).log(), shape) - (y + 1).lgamma()
    as_numbers = -math.log(2 * math.pi * math.e * (variance + 1 / 12)) / 2  # each spread over its unit
    return float(weights @ as_counts) + FOR_COUNTS > count * as_numbers
