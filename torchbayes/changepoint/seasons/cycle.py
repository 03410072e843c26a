"""The shape of one cycle: harmonics that the evidence shrinks, and their drift from turn to turn."""

import math

import torch
from torch import Tensor

from torchbayes.core.bounds import TINY

# A period that is no whole number of steps has its phase rounded to one of this many.
PHASES = 16_384
LEAST_SHARE = 0.05
FEWEST_TURNS_TO_DRIFT = 4
# The variance of a harmonic's drift in one turn, over that of its noise, is 0 or one of these a priori.
DRIFTS = tuple(4.0**-exponent for exponent in range(9))


class Cycle:
    """Of `period` steps, at these times (n,), keeping so much of each harmonic (harmonics,)."""

    def __init__(self, period: float, ticks: Tensor, shares: Tensor) -> None:
        self.period, self.ticks = period, ticks
        orders = (shares > LEAST_SHARE).nonzero()[:, 0] + 1
        # What each harmonic costs in log evidence, against how closely it fits.
        self.occam = shares - (1 - shares).clamp_min(1 / len(ticks)).log()
        phases = round(period) if period == round(period) and torch.equal(ticks, ticks.round()) else PHASES
        used, self.phase = ((ticks * (phases / period)).round() % phases).long().unique(return_inverse=True)
        angles = (2 * math.pi / phases) * (used[:, None] * orders).double()
        self.orders = orders
        self.basis = torch.cat([angles.cos(), angles.sin()], 1)
        counts = self.phase.bincount().double()
        centred = self.basis - counts @ self.basis / len(ticks)
        kept = shares[orders - 1].repeat(2)
        ridge = len(ticks) / 2 * ((1 - kept) / kept).where(kept < 0.99, 1e-10)
        gram = centred.T @ (centred * counts[:, None]) + ridge.diag()
        self.centred = centred
        self.factor = torch.linalg.cholesky(gram)

    def weights(self, values: Tensor) -> Tensor:
        """Of the cosines and then the sines: (n,) -> (2 harmonics,)."""
        sums = values.new_zeros(len(self.basis)).index_add_(0, self.phase, values)
        return torch.cholesky_solve((sums @ self.centred)[:, None], self.factor)[:, 0]

    def steady(self, values: Tensor) -> Tensor:
        """The part of the values that is the same in every turn: (n,) -> (n,)."""
        return (self.centred @ self.weights(values))[self.phase]

    def corrected_period(self, values: Tensor) -> float:
        """One Gauss-Newton step towards the period that fits the values (n,) best."""
        weights = self.weights(values)
        cosines, sines = weights.chunk(2)
        slope = (self.basis @ torch.cat([sines * self.orders, -cosines * self.orders]))[self.phase]
        slope *= 2 * math.pi * (self.ticks - self.ticks.mean())
        change = slope @ (values - (self.centred @ weights)[self.phase]) / (slope @ slope).clamp_min(TINY)
        reach = 0.25 / float(self.ticks[-1] - self.ticks[0])
        return 1 / (1 / self.period + float(change.clamp(-reach, reach)))

    def drift(self, residuals: Tensor) -> Tensor:
        """What is left of the cycle in the residuals, if each harmonic takes a random walk: (n,) -> (n,).

        Cosines along the turns make a random walk's covariance diagonal, so its evidence is a sum.
        """
        width = round(self.period)
        orders = self.orders[self.orders <= width // 2]
        cell = ((self.ticks - self.ticks[0]) * (width / self.period)).round().long()
        turns = int(cell[-1]) // width + 1
        if turns < FEWEST_TURNS_TO_DRIFT or turns * width > 4 * len(cell) or not len(orders):
            return torch.zeros_like(residuals)
        table = residuals.new_zeros(turns * width).scatter_reduce_(0, cell, residuals, "mean", include_self=False)
        by_harmonic = torch.fft.rfft(table.view(turns, width))
        modes = torch.fft.fft(torch.cat([by_harmonic[:, orders], by_harmonic[:, orders].flip(0)]), dim=0)
        gains = _wiener_gains(modes[1:turns].abs().square())
        none = torch.zeros_like(gains[:1])
        smoothed = torch.fft.ifft(modes * torch.cat([none, gains, none, gains.flip(0)]), dim=0)[:turns]
        by_harmonic.zero_()[:, orders] = smoothed
        return torch.fft.irfft(by_harmonic, width).flatten()[cell]


def _wiener_gains(power: Tensor) -> Tensor:
    """The posterior share of drift in each cosine of each harmonic: (turns - 1, harmonics) -> the same."""
    modes = len(power)
    angles = torch.arange(1, modes + 1, dtype=power.dtype, device=power.device) * (math.pi / (2 * modes + 2))
    variances = 1 + power.new_tensor([0, *DRIFTS])[:, None] / (2 * angles.sin()).square()  # (drifts, modes)
    evidence = -modes * (variances.reciprocal() @ power + TINY).log() - variances.log().sum(1, keepdim=True)
    evidence[0] += math.log(len(DRIFTS))
    return (1 - variances.reciprocal()).T @ evidence.softmax(0)
