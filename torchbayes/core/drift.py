"""A curve through time, taken as a random walk with a drift."""

from typing import NamedTuple

from torch import Tensor

from torchbayes.core.bounds import TINY

STEPS, PROBED_ROWS = 12, 100  # the curve is read at so many times, as the mean over so many rows
# Rows may lie so many training spans beyond the last before a trend is held level.
REACH = 2.0


class Drift(NamedTuple):
    slope: float  # for each unit of time; 0 unless it stands out from the wandering
    variance: float  # that the walk adds in a unit of time

    @classmethod
    def of(cls, curve: Tensor, span: float) -> "Drift":
        """From values (k,) at even steps over this span."""
        steps, length = curve.diff(), span / (len(curve) - 1)
        mean, variance = float(steps.mean()), float(steps.var())
        return cls(shrunk(mean, variance / len(steps)) / length, variance / length)


def shrunk(estimate: float, variance: float) -> float:
    """The empirical Bayes estimate: the posterior mean under the best Gaussian prior about 0."""
    return estimate * max(1 - variance / max(estimate**2, TINY), 0.0)


def beyond(values: Tensor, low: float, high: float) -> Tensor:
    """How far each lies outside a range, with its sign; 0 for a gap."""
    return (values - values.clamp(low, high)).nan_to_num(0.0)
