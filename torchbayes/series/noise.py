"""The noise of a series: white, AR(1), a random walk, and a slope that is AR(1), in one of several mixes.

Filtering by (1 - B)(1 - rho B) leaves of each a moving average of order 2 at most, so their covariance is banded.
"""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.series.banded import Banded

# The prior over mixes. Beside each rho, the variances of the white noise and of the AR(1) innovations.
STATIONARY = ((0, 1, 0), (0.3, 0, 1), (0.55, 0, 1), (0.75, 0, 1), (0.9, 0, 1), (0.7, 1, 0.3), (0.93, 1, 0.15))
WALKS = (0.002, 0.02, 0.15, 1.0)  # variances of a step of the walk, beside those
SLOPES = ((0.5, 30.0), (0.85, 30.0), (0.85, 0.1), (0.97, 30.0), (0.97, 0.1), (0.97, 0.003), (0.97, 1e-4))
SHARES = {"white": 0.25, "stationary": 0.3, "walk": 0.3, "slope": 0.15}


class Mixes(NamedTuple):
    """Each is (G, 1). The variances are scaled so that a forecast one row ahead has a variance of 1."""

    rho: Tensor
    white: Tensor
    autoregressive: Tensor
    walk: Tensor
    slope: Tensor
    log_prior: Tensor

    def take(self, which: Tensor) -> "Mixes":
        return Mixes(*(part[which] for part in self))


@cache
def prior_mixes(device: torch.device) -> Mixes:
    families = {
        "white": [(*STATIONARY[0], 0, 0)],
        "stationary": [(*each, 0, 0) for each in STATIONARY[1:]],
        "walk": [(*each, walk, 0) for each in STATIONARY[:4] for walk in WALKS]
        + [(0, 1, 0, 1e-4, 0), (0, 1, 0, 5, 0), (0, 0, 0, 1, 0)],
        "slope": [(rho, 1, 0, 0, slope) for rho, slope in SLOPES] + [(0.97, 1, 0, 0.3, 0.003), (0.97, 1, 0, 10, 0.3)],
    }
    rows = [(*mix, math.log(SHARES[name] / len(own))) for name, own in families.items() for mix in own]
    rho, white, ar, walk, slope, log_prior = torch.tensor(rows, dtype=torch.float64, device=device).T[..., None]
    # Kolmogorov's formula, on the spectrum of the filtered noise.
    cosines = (torch.linspace(0.5, 511.5, 512, dtype=torch.float64, device=device) * math.pi / 512).cos()
    of_steps, of_rho = 2 - 2 * cosines, 1 + rho**2 - 2 * rho * cosines
    unit = ((white * of_steps + walk) * of_rho + ar * of_steps + slope).log().mean(1, keepdim=True).exp()
    return Mixes(rho, white / unit, ar / unit, walk / unit, slope / unit, log_prior)


class Shocks(NamedTuple):
    """What differs from row to row: (n,) each."""

    elapsed: Tensor  # since the row before
    scales: Tensor  # by which every variance of a mix is multiplied
    white: Tensor  # variances that are added, as by a spike
    walk: Tensor  # and by a step


class Noise:
    """Of n rows under G mixes. The level is free, so whitening leaves m = n - 1 numbers."""

    def __init__(self, mixes: Mixes, shocks: Shocks) -> None:
        rho = self.rho = mixes.rho
        white = mixes.white * shocks.scales + shocks.white
        walk = (mixes.walk * (shocks.scales * shocks.elapsed) + shocks.walk)[:, 1:]
        innovations, slope = mixes.autoregressive * shocks.scales, mixes.slope * shocks.scales[1:]
        # The first difference has none before it, and starts from the stationary distributions.
        innovations[:, :1] *= (1 - rho) / (1 + rho)
        slope[:, :1] /= 1 - rho**2
        phi = pad(rho.expand(-1, walk.shape[1] - 1), (1, 0))
        now, before = white[:, 1:], white[:, :-1]
        diagonal = now + (1 + phi) ** 2 * before + walk + innovations[:, 1:] + innovations[:, :-1] + slope
        diagonal[:, 1:] += rho**2 * (before + walk)[:, :-1]
        first = -(1 + rho) * now - rho * ((1 + phi) * before + walk) - innovations[:, 1:]
        bands = torch.stack([diagonal, first, rho * now], dim=2)
        bands[:, -1, 1:] = bands[:, -2:, 2] = 0
        self.covariance = Banded(bands)

    def whiten(self, columns: Tensor) -> Tensor:
        """(k, n) -> (G, k, m)."""
        steps = columns.diff()[:, None]
        filtered = torch.addcmul(steps, self.rho, pad(steps[..., :-1], (1, 0)), value=-1)
        return self.covariance.solve_lower(filtered).transpose(0, 1)

    def with_steps(self, whitened: Tensor) -> Tensor:
        """The products of (G, k, m) with the whitened step into each of the rows 1 to m: (G, k, m)."""
        solved = self.covariance.solve_upper(whitened.transpose(0, 1))
        return torch.addcmul(solved, self.rho, pad(solved[..., 1:], (0, 1)), value=-1).transpose(0, 1)

    def among_steps(self) -> tuple[Tensor, Tensor]:
        """Each whitened step's product with itself, and with the next: (G, m) each."""
        on, first, second = self.covariance.inverse
        next_on, next_first = pad(on[:, 1:], (0, 1)), pad(first[:, 1:], (0, 1))
        rho = self.rho
        return on - 2 * rho * first + rho**2 * next_on, first - rho * (next_on + second) + rho**2 * next_first
