"""The exact evidence for steps and bends in a level that may also wander.

Cosines make the covariance of a random walk diagonal, and nearly that of AR(1) noise and of a wandering slope.
So each mix of the three is a weighted regression, and all the mixes are tried at once.
"""

import math
from bisect import bisect_left, bisect_right
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.changepoint.models.level_or_line import MIN_SIZE
from torchbayes.core.bounds import TINY

# The noise is AR(1), plus a random walk, plus a random walk of the slope. Variances are of a step, over the noise's.
CORRELATIONS = (0.0, 0.25, 0.5, 0.7, 0.85, 0.93)
LEVEL_VARIANCES = (0.0, 1e-4, 1e-3, 0.005, 0.02, 0.08, 0.3, 1.5)
SLOPE_VARIANCES = (0.0, 1e-7, 1e-5, 3e-4, 1e-2)
# The prior log odds of a level that stays, against one that wanders, and what each change that it needs takes off them.
STEADY_LOG_ODDS, FOR_EACH_CHANGE = 4.0, 1.0
# The spreads of a step, and of a bend's effect after BEND_ROWS rows, in the noise's standard deviations.
STEP_SPREAD, BEND_SPREAD, BEND_ROWS = 5.0, 5.0, 30
# Cosines whose frequencies are within this factor are taken to have the same noise.
BAND = 1.1
ROUNDING = 1e-13
# So many changes are weighed together.
GROUP = 12


class Fit(NamedTuple):
    log_evidence: Tensor  # (k,)
    weights: Tensor  # (k, 2 m + 1) in units of their priors' spreads
    covariance: Tensor  # (k, 2 m + 1, 2 m + 1) of those, over the noise's
    scatter: Tensor  # (k,) the weighted sum of squared residuals


class StepRegression:
    """Of one channel (n,) on a line, and on a step and a bend at each of the changes (m,), under each mix of noise."""

    def __init__(self, values: Tensor, ticks: Tensor, changes: Tensor) -> None:
        self.rows, self.changes = len(values), len(changes)
        steps = (torch.arange(self.rows, device=values.device) >= changes[:, None]).double()
        bends = steps * (ticks - (ticks[changes - 1] + ticks[changes])[:, None] / 2)
        columns = [steps * STEP_SPREAD, bends * (BEND_SPREAD / BEND_ROWS), ticks[None] - ticks[0], values[None]]
        modes = _cosine_transform(torch.cat(columns))
        bounds = sorted({1, self.rows, *(round(BAND**k) for k in range(int(math.log(self.rows, BAND)) + 1))})
        by_band = torch.stack([modes[:, first:stop] @ modes[:, first:stop].T for first, stop in pairwise(bounds)])
        edges = values.new_tensor(bounds)
        variances, self.wanders = _noise_spectra((edges[:-1] + edges[1:] - 1) * (math.pi / (2 * self.rows)))
        self.gram = (variances.reciprocal() @ by_band.flatten(1)).unflatten(1, by_band.shape[1:])
        # The prior's precision. In a long series, an early bend is the line to within rounding, so that is added too.
        self.gram.diagonal(dim1=1, dim2=2)[:, :-1].mul_(1 + ROUNDING).add_(1)
        self.log_noise = variances.log() @ edges.diff()

    def verdicts(self, penalty: float) -> tuple[Tensor, Tensor, Tensor]:
        """Each change's log Bayes factor given the others (m,), whether the level wanders, and the steps (2, m)."""
        mix, used = self._best(penalty)
        step, bend, line = torch.eye(len(used), dtype=torch.bool, device=used.device).split([self.changes] * 2 + [1])
        others = used & ~(step | bend)
        choices = [others, others | step, others | bend, others | step | bend, others | line]
        fit = self._fit(mix, torch.cat(choices))
        evidence = fit.log_evidence.view(len(choices), -1)
        gains = evidence[1:4].amax(0) - evidence[0].maximum(evidence[4])
        # A step's size is read with or without a bend, whichever is the more probable.
        index = torch.arange(self.changes, device=used.device)
        chosen = index + self.changes * torch.where(evidence[3] > evidence[1], 3, 1)
        errors = (fit.covariance[chosen, index, index] * fit.scatter[chosen] / (self.rows - 1)).sqrt()
        return gains, self.wanders[mix], STEP_SPREAD * torch.stack([fit.weights[chosen, index], errors])

    def _best(self, penalty: float) -> tuple[Tensor, Tensor]:
        """The best mix, and which steps, bends and line (2 m + 1,) are left under it when the weakest go in turn."""
        mixes = torch.arange(len(self.gram), device=self.gram.device)
        used = torch.ones(len(mixes), 2 * self.changes + 1, dtype=torch.bool, device=mixes.device)
        fit = self._fit(mixes, used)
        evidence, weights, covariance, scatter = fit.log_evidence, fit.weights, fit.covariance, fit.scatter
        while len(mixes):
            variances = covariance.diagonal(dim1=1, dim2=2).clamp_min(TINY)
            loss = (self.rows - 1) / 2 * (weights.square() / variances / scatter[:, None]).log1p() + variances.log() / 2
            # A change pays for its place once, so only the last of its two parts gets that back.
            alone = pad(~used[mixes, :-1].roll(self.changes, 1), (0, 1))
            gain, weakest = (penalty * alone - loss).where(used[mixes], -math.inf).max(1)
            going = (gain > 0).nonzero()[:, 0]
            mixes, weakest = mixes[going], weakest[going]
            used[mixes, weakest] = False
            # Fixing one weight at 0 conditions the others on it.
            weight = weights[going, weakest]
            variance = variances[going, weakest]
            column = covariance[going, weakest]
            evidence[mixes] -= loss[going, weakest]
            scatter = scatter[going] + weight.square() / variance
            shares = column / variance[:, None]
            weights = weights[going].sub_(shares * weight[:, None])
            covariance = covariance[going].addcmul_(shares[:, :, None], column[:, None], value=-1)
        places = used[:, :-1].unflatten(1, (2, -1)).any(1).sum(1)
        best = (evidence - penalty * places + ~self.wanders * (STEADY_LOG_ODDS - FOR_EACH_CHANGE * places)).argmax()
        return best, used[best]

    def _fit(self, mixes: Tensor, used: Tensor) -> Fit:
        """Under one mix, or one for each of k choices (k, 2 m + 1) of steps, bends and the line."""
        gram = self.gram[mixes]
        precision = gram[..., :-1, :-1] * (used[:, :, None] & used[:, None]) + torch.diag_embed((~used).double())
        projections = gram[..., :-1, -1] * used
        total = gram[..., -1, -1]
        factor = torch.linalg.cholesky(precision)
        inverse = torch.linalg.solve_triangular(
            factor, torch.eye(used.shape[1], dtype=gram.dtype, device=gram.device), upper=False
        )
        covariance = inverse.mT @ inverse
        weights = (covariance * projections[:, None]).sum(-1)
        scatter = (total - (weights * projections).sum(1)).maximum(1e-13 * total + TINY)
        occam = factor.diagonal(dim1=1, dim2=2).log().sum(1) + self.log_noise[mixes] / 2
        return Fit(-occam - (self.rows - 1) / 2 * scatter.log(), weights, covariance, scatter)


def step_evidence(
    values: Tensor, ticks: Tensor, at: Tensor, breaks: Tensor, penalty: float
) -> tuple[Tensor, Tensor, Tensor]:
    """`StepRegression.verdicts` for any number of positions (k,), in groups that cross none of the `breaks`."""
    rows = len(values)
    places, which = at.unique(return_inverse=True)
    gains = values.new_zeros(len(places))
    steps = values.new_full((2, len(places)), math.nan)
    wanders = torch.zeros_like(places, dtype=torch.bool)
    listed = places.tolist()
    for start, stop in pairwise([0, *breaks.tolist(), rows]):
        inside = range(bisect_right(listed, start + 1), bisect_left(listed, stop - 1))
        groups = math.ceil(len(inside) / GROUP)
        for number in range(groups):
            own = inside[len(inside) * number // groups : len(inside) * (number + 1) // groups]
            # A group's rows run as far as its neighbours' candidates, but never stop right beside one of its own.
            first = start if number == 0 else max(start, min(listed[own[0] - 1], listed[own[0]] - MIN_SIZE))
            last = stop if number == groups - 1 else min(stop, max(listed[own[-1] + 1], listed[own[-1]] + MIN_SIZE))
            group = slice(own.start, own.stop)
            regression = StepRegression(values[first:last], ticks[first:last], places[group] - first)
            gains[group], wanders[group], steps[:, group] = regression.verdicts(penalty)
    return gains[which], wanders[which], steps[:, which]


def _noise_spectra(angles: Tensor) -> tuple[Tensor, Tensor]:
    """Each mix's variance at these frequencies (mixes, bands), and whether its level wanders (mixes,)."""
    grids = [angles.new_tensor(grid) for grid in (CORRELATIONS, LEVEL_VARIANCES, SLOPE_VARIANCES)]
    correlation, level, slope = torch.cartesian_prod(*grids)[..., None].unbind(1)
    differenced = 2 - 2 * angles.cos()
    autoregressive = 1 / ((1 - correlation).square() + correlation * differenced)
    variances = autoregressive + level / differenced + slope / differenced**2
    return variances, (level + slope > 0)[:, 0]


def _cosine_transform(rows: Tensor) -> Tensor:
    """The orthonormal DCT-II, but for the constant's scale: (k, n) -> (k, n)."""
    count = rows.shape[1]
    angles = torch.arange(count, dtype=rows.dtype, device=rows.device) * (math.pi / (2 * count))
    spectrum = torch.fft.rfft(rows - rows.mean(1, keepdim=True), 2 * count)[:, :count]
    return (spectrum.real * angles.cos() + spectrum.imag * angles.sin()) * math.sqrt(2 / count)
