"""A curve through time, taken as a random walk with a drift."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.core.bounds import TINY

STEPS, CURVE_ROWS = 12, 100  # the curve is read at so many times, as the mean over so many rows
# Rows may lie so many training spans beyond the last before a trend is held level.
REACH = 2.0
# As shares of a column's range: a value this far outside it is still near, and one farther counts as no farther.
LEEWAY, FARTHEST = 0.05, 5.0


def drift_of(curve: Tensor, span: float) -> float:
    """The slope of values (k,) at even steps over this span, as far as it stands out from their wandering."""
    steps = curve.diff()
    return shrunk(float(steps.mean()), float(steps.var()) / len(steps)) * len(steps) / span


class Wandering(NamedTuple):
    walk: float  # the variance that a unit of time adds
    turn: float = 0.0  # the variance of the slope from one third of the span to another, beyond the walk's

    @classmethod
    def of(cls, curve: Tensor, span: float) -> "Wandering":
        """From values (k,) at even steps over this span."""
        length = span / (len(curve) - 1)
        slopes = curve.diff() / length
        thirds = torch.stack([part.mean() for part in slopes.tensor_split(min(3, len(slopes)))])
        return cls(float(slopes.var()) * length, max(float(thirds.var() - 3 * slopes.var() / len(slopes)), 0.0))

    def variance(self, horizons: Tensor, span: float) -> Tensor:
        """Of the walk, of the doubt about its drift, and of a turn."""
        return self.walk * horizons * (1 + horizons / span) + 2 * self.turn * horizons.square()


def shrunk(estimate: float, variance: float) -> float:
    """The empirical Bayes estimate: the posterior mean under the best Gaussian prior about 0."""
    return estimate * max(1 - variance / max(estimate**2, TINY), 0.0)


def beyond(values: Tensor, low: float, high: float) -> Tensor:
    """How far each lies outside a range, with its sign; 0 for a gap."""
    return (values - values.clamp(low, high)).nan_to_num(0.0)
