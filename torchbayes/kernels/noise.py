"""The algebra of a series' noise, under G mixes of white noise, AR(1), a random walk and an AR(1) slope.

Filtering n rows by (1 - B)(1 - rho B) leaves m = n - 1 numbers whose covariance has five diagonals. `lower` (G, m, 3)
is its Cholesky factor: the diagonal and the two below it. Each row waits for the one before, which no device does
quicker than LAPACK on the host. One after another, the G factors are the blocks of one.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.kernels.dispatch import twinned


@twinned
def factor_noise(mixes: Tensor, shocks: Tensor, lower: Tensor) -> None:
    """`mixes` (G, 5) and `shocks` (5, n) are laid out as in series/noise.py."""
    from scipy.linalg import lapack

    rho, of_white, of_innovations, of_walk, of_slope = mixes.T[..., None]
    elapsed, scales, relative, more_white, more_walk = shocks
    white = of_white * (scales * relative) + more_white
    walk = (of_walk * elapsed + more_walk)[:, 1:]
    innovations, slope = of_innovations * scales, of_slope.repeat(1, walk.shape[1])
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
    factor, failure = lapack.dpbtrf(bands.view(-1, 3).cpu().numpy().T, lower=1)
    lower.copy_(torch.from_numpy(factor.T * (torch.nan if failure else 1)).view_as(lower))


@twinned
def whiten(lower: Tensor, rho: Tensor, columns: Tensor, whitened: Tensor) -> None:
    """(k, n) -> (G, k, m). `rho` is (G, 1)."""
    steps = columns.diff()[:, None]
    filtered = torch.addcmul(steps, rho, pad(steps[..., :-1], (1, 0)), value=-1)
    whitened.copy_(solve_banded(lower, filtered).transpose(0, 1))


@twinned
def dot_steps(lower: Tensor, rho: Tensor, whitened: Tensor, products: Tensor) -> None:
    """Of (G, k, m) with the whitened step into each row from 0 to n: (G, k, n + 1)."""
    solved = solve_banded(lower, whitened.transpose(0, 1), "T")
    within = torch.addcmul(solved, rho, pad(solved[..., 1:], (0, 1)), value=-1)
    products.copy_(pad(within.transpose(0, 1), (1, 1)))


@twinned
def dot_among_steps(lower: Tensor, rho: Tensor, products: Tensor) -> None:
    """Of each of those steps with itself, and with the next, by Takahashi's recursion: (2, G, n + 1)."""
    diagonal, first, second = lower.unbind(2)
    a, b = first / diagonal, second / diagonal
    # The recursion is itself a banded triangle, in the inverse's entries Z[t, t] and Z[t, t + 1] by turns.
    recursion = a.new_zeros(*a.shape, 2, 5)
    recursion[..., 0] = 1
    recursion[..., 0, 2], recursion[..., 0, 3], recursion[..., 0, 4] = -a * a, -2 * a * b, -b * b
    recursion[..., 1, 1], recursion[..., 1, 2] = a, b
    given = torch.stack([diagonal**-2, torch.zeros_like(a)], dim=2)
    on, beside = solve_banded(recursion, given[None], "T")[0].unbind(2)
    next_on, next_beside = pad(on[:, 1:], (0, 1)), pad(beside[:, 1:], (0, 1))
    apart = -a * next_beside - b * on.roll(-2, 1)
    with_next = beside - rho * (next_on + apart) + rho**2 * next_beside
    products.copy_(pad(torch.stack([on - 2 * rho * beside + rho**2 * next_on, with_next]), (1, 1)))


def solve_banded(lower: Tensor, columns: Tensor, transposed: str = "N") -> Tensor:
    """By a lower triangle (..., bands), or with "T" its transpose: (k, ...) -> the same."""
    from scipy.linalg import lapack

    if not len(columns):
        return columns
    triangle, given = lower.reshape(-1, lower.shape[-1]), columns.reshape(len(columns), -1)
    found = lapack.dtbtrs(triangle.cpu().numpy().T, given.cpu().numpy().T, uplo="L", trans=transposed)[0]
    return torch.from_numpy(found.T).view(columns.shape).to(columns.device)
