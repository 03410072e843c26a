"""What kind of noise a channel has. Every function takes (N, d) and answers for each channel."""

import math

from torch import Tensor

MOST_CORRELATION = 0.99


def is_noiseless(values: Tensor, run: int) -> Tensor:
    """Whether every value is held for `run` rows or more, so that rounding cannot be what makes it jump."""
    return ((values.diff(dim=0) != 0).unfold(0, run, 1).sum(-1) <= 1).all(0)


def autocorrelation(residuals: Tensor) -> Tensor:
    return (residuals[1:] * residuals[:-1]).sum(0) / residuals.square().sum(0).clamp_min(1.0)


def effective_fraction(correlation: Tensor) -> Tensor:
    """The mean of n AR(1) rows is as precise as that of n (1 - rho) / (1 + rho) independent ones."""
    rho = correlation.clamp(0, MOST_CORRELATION)
    return (1 - rho) / (1 + rho)


def residual_correlation(residuals: Tensor, lines: float) -> Tensor:
    """The lag-1 correlation of the residuals from so many fitted lines; 0 if chance explains it."""
    rows, rho = len(residuals), autocorrelation(residuals)
    # Each line that was taken out lowers the residuals' correlation by about 2 (1 + rho) / N.
    rho = rho + 2 * lines * (1 + rho) / rows
    return rho * (rho > min(2.5 / math.sqrt(rows), 0.25))
