"""The noise of a series: white, AR(1), a random walk, and a slope that is AR(1), in one of several mixes."""

import math
from functools import cache
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.kernels.dispatch import expect
from torchbayes.kernels.noise import dot_among_steps, dot_steps, factor_noise, whiten

# The prior over mixes. Beside each rho, the variances of the white noise and of the AR(1) innovations.
STATIONARY = ((0.3, 0, 1), (0.55, 0, 1), (0.75, 0, 1), (0.9, 0, 1), (0.97, 0, 1), (0.7, 1, 0.3), (0.93, 1, 0.15))
# Each family's prior probability, and its mixes, as rows of `Mixes.table`.
NOISE_PRIOR: dict[str, tuple[float, list[tuple[float, ...]]]] = {
    "white": (0.35, [(0, 1, 0, 0, 0)]),
    "stationary": (0.2, [(*each, 0, 0) for each in STATIONARY]),
    "walk": (0.2, [*((0, 1, 0, walk, 0) for walk in (0.05, 0.15, 0.6, 4.0)), (0, 0, 0, 1, 0)]),
    "walk and AR": (0.15, [(*each, walk, 0) for each in STATIONARY[:3] for walk in (0.002, 0.02, 0.15, 1.0)]),
    "slight walk": (0.07, [(0, 1, 0, walk, 0) for walk in (1e-4, 0.002, 0.02)]),
    "curve": (
        0.03,
        [(rho, 1, 0, 0, slope) for rho, slope in ((0.995, 3e-6), (0.97, 1e-4), (0.99, 3e-3), (0.97, 0.1), (0.9, 5.0))],
    ),
}
BESIDE_COUNTS = (0.75, 0.9, 0.97), (0.1, 0.6, 3.0), (0, 0.02)  # rho, the innovations' variance, and the walk's over it


class Mixes(NamedTuple):
    table: Tensor  # (G, 5) rho; then the variances of the white noise, and of the shocks to AR(1), walk and slope
    log_prior: Tensor  # (G, 1)

    def take(self, which: Tensor) -> "Mixes":
        return Mixes(self.table[which], self.log_prior[which])

    def about_a_level(self) -> "Mixes":
        """Those that scatter about a level, and so have a spread. In the others, most of a shock lasts."""
        rho, white, autoregressive = self.table.T[:3]
        return self.take(white + autoregressive * (1 - rho**2) > 0.6)

    @property
    def walk(self) -> Tensor:
        """(G, 1)."""
        return self.table[:, 3:4]


@cache
def prior_mixes(device: torch.device) -> Mixes:
    """Scaled so that a forecast one row ahead has a variance of 1."""
    rows = [(*mix, math.log(share / len(mixes))) for share, mixes in NOISE_PRIOR.values() for mix in mixes]
    rho, white, ar, walk, slope, log_prior = torch.tensor(rows, dtype=torch.float64, device=device).T[..., None]
    # Kolmogorov's formula, on the spectrum of the filtered noise.
    cosines = (torch.linspace(0.5, 511.5, 512, dtype=torch.float64, device=device) * math.pi / 512).cos()
    of_steps, of_rho = 2 - 2 * cosines, 1 + rho**2 - 2 * rho * cosines
    unit = ((white * of_steps + walk) * of_rho + ar * of_steps + slope).log().mean(1, keepdim=True).exp()
    return Mixes(torch.cat([rho, white / unit, ar / unit, walk / unit, slope / unit], dim=1), log_prior)


@cache
def mixes_of_counts(device: torch.device) -> Mixes:
    """Their white noise is the counts' own, and has a variance of 1. AR(1) noise comes beside it, never alone."""
    table, log_prior = prior_mixes(device)
    has_white = table[:, 1] > 0
    scaled = torch.cat([table[:, :1], table[:, 1:] / table[:, 1:2]], dim=1)[has_white]
    others = table.new_tensor([(rho, 1, walk, share * walk, 0) for rho, walk, share in product(*BESIDE_COUNTS)])
    of_others = (log_prior[~has_white].logsumexp(0) - math.log(len(others))).expand(len(others), 1)
    return Mixes(torch.cat([scaled, others]), torch.cat([log_prior[has_white], of_others]))


class Shocks(NamedTuple):
    """What differs from row to row: (n,) each."""

    elapsed: Tensor  # since the row before
    scales: Tensor  # by which the white and the AR(1) variance are multiplied
    relative: Tensor  # by which the white one is multiplied too, as for an exposure
    white: Tensor  # variances that are added, as by a spike
    walk: Tensor  # and by a step


class Noise:
    """Of n rows under G mixes. The level is free, so whitening leaves m = n - 1 numbers."""

    def __init__(self, mixes: Mixes, shocks: Shocks) -> None:
        self.rho, self.shape = mixes.table[:, :1].contiguous(), (len(mixes.table), len(shocks.white) - 1)
        expect(1e-3 + 3e-7 * math.prod(self.shape), self.rho)
        self.lower = self.rho.new_empty(*self.shape, 3)
        factor_noise(mixes.table, torch.stack(shocks), self.lower)

    def log_volume(self) -> Tensor:
        """Half the log determinant of the covariance: (G,)."""
        return self.lower[..., 0].contiguous().log_().sum(1)

    def whiten(self, columns: Tensor) -> Tensor:
        """(k, n) -> (G, k, m)."""
        whitened = columns.new_empty(self.shape[0], columns.shape[0], self.shape[1])
        whiten(self.lower, self.rho, columns, whitened)
        return whitened

    def with_steps(self, whitened: Tensor) -> Tensor:
        """The products of (G, k, m) with the whitened step into each row from 0 to n: (G, k, n + 1)."""
        products = whitened.new_empty(*whitened.shape[:2], self.shape[1] + 2)
        dot_steps(self.lower, self.rho, whitened, products)
        return products

    def among_steps(self) -> Tensor:
        """Each of those steps' product with itself, and with the next: (2, G, n + 1)."""
        products = self.rho.new_empty(2, self.shape[0], self.shape[1] + 2)
        dot_among_steps(self.lower, self.rho, products)
        return products
