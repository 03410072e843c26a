"""Changepoints with nothing to tune."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torchbayes.changepoint import noise
from torchbayes.changepoint.lines import fit_lines
from torchbayes.changepoint.models.channels import Channels, as_channels
from torchbayes.changepoint.models.level_or_line import LevelOrLineBIC
from torchbayes.changepoint.search.binary import binary_search
from torchbayes.changepoint.search.exact import exact_search
from torchbayes.changepoint.search.hypotheses import with_ends
from torchbayes.changepoint.segmentation import Segmentation
from torchbayes.changepoint.series import Observed, as_series
from torchbayes.core.errors import InputError

MIN_SIZE = 5
# Above this many values, the binary search takes over from the exact one.
EXACT_VALUES = 5_000
MOST_FITS = 6
MOST_CORRELATION = 0.99


def find_changepoints(X: Any) -> Segmentation:
    """Where a real series (N,) or (N, d) changes in level, slope or spread. It runs on the device of X.

    Each segment is level or a line, by BIC. A row counts for less the more it depends on the one before,
    and a channel that wanders must change by much against its whole variation.
    """
    series = as_series(X, X.device if isinstance(X, Tensor) else torch.device("cpu"))
    if series.values.ndim > 2:
        raise InputError(f"find_changepoints takes one series (N, d), but X has shape {tuple(series.values.shape)}.")
    observed = Observed.of(series)
    rows, width = observed.values.shape
    if rows < 2 * MIN_SIZE:
        raise InputError(f"X is too short: it has {rows} complete rows, and two segments need {2 * MIN_SIZE}.")
    channels = as_channels(observed.values, drop_collinear=rows > 2 * width)
    channels = replace(channels, values=noise.without_spikes(channels.values.T).T.contiguous())
    fit = _Fit(channels, observed.user_rows(torch.arange(rows, device=series.values.device)).double())

    # Taken for independent, the rows give too many changes; but the steps between those show how dependent they are.
    fit.search(torch.ones_like(channels.floors))
    by_steps = noise.step_correlation(fit.values, fit.changes)
    fraction = _fraction(by_steps - 2 / math.sqrt(rows))
    if (fraction < 1).any():
        fit.search(fraction)
    wandering = noise.wanders(fit.residuals(), by_steps)
    for _ in range(MOST_FITS):
        # The correlation of a wandering channel has no meaning, so its rows count in full against a high floor.
        before, fraction = fraction, fit.effective_fraction().where(~wandering, 1.0)
        if torch.equal(wandering, fit.scoring.known) and ((fraction / before).log().abs() < 0.1).all():
            break
        fit.search(fraction, wandering)
    return Segmentation(observed, fit.scoring, MIN_SIZE, fit.changes)


def _fraction(correlation: Tensor) -> Tensor:
    """The mean of n AR(1) rows is as precise as that of n (1 - rho) / (1 + rho) independent ones."""
    rho = correlation.clamp(0, MOST_CORRELATION)
    return (1 - rho) / (1 + rho)


class _Fit:
    scoring: LevelOrLineBIC
    changes: Tensor

    def __init__(self, channels: Channels, time: Tensor) -> None:
        self.channels, self.time, self.values = channels, time, channels.values.T
        whole = fit_lines(self.values, time, torch.tensor([0, len(time)], device=time.device))
        self.detrended_variance = whole.scatter[0].square()
        # What rounding leaves of a perfect ramp must not pass for noise.
        self.floors = (channels.floors * ~noise.is_noiseless(self.values, MIN_SIZE)).clamp_min(
            min(1e-14 * len(time) ** 2, 0.01)
        )

    def search(self, fraction: Tensor, wandering: Tensor | None = None) -> None:
        known = torch.zeros_like(fraction, dtype=torch.bool) if wandering is None else wandering
        floors = self.floors.maximum(self.detrended_variance * known)
        self.scoring = LevelOrLineBIC(self.channels, self.time, floors, fraction, known)
        if self.values.numel() > EXACT_VALUES:
            self.changes = binary_search(self.scoring, MIN_SIZE)
        else:
            self.changes = torch.tensor(exact_search(self.scoring, MIN_SIZE, None), device=fraction.device).long()

    def residuals(self) -> Tensor:
        """From each segment's line, in its own standard deviations: (N, d)."""
        lines = fit_lines(self.values, self.time, with_ends(self.changes, len(self.time)))
        return (lines.residuals / lines.scatter).where(lines.scatter > 1e-6, 0.0)

    def effective_fraction(self) -> Tensor:
        residuals = self.residuals()
        rho = noise.autocorrelation(residuals)
        # Each line that was taken out lowers the residuals' correlation by about 2 (1 + rho) / N.
        rho = rho + 2 * (len(self.changes) + 1) * (1 + rho) / len(residuals)
        # With heavy tails, a variance is estimated (kurtosis - 1) / 2 times as loosely.
        return _fraction(rho) / ((noise.kurtosis(residuals) - 1) / 2).clamp_min(1)
