"""Where the noise might change its spread, from the sizes of the errors one row ahead."""

import math
from itertools import pairwise

import torch
from torch import Tensor

from torchbayes.core.bounds import TINY
from torchbayes.series.events import Spread
from torchbayes.series.fit import Fit
from torchbayes.series.moves import Move, adding

SHORTEST_SPREAD = 10  # rows
LEAST_SIZE = 1e-4  # of an error, as a share of the mean one


def new_spreads(fit: Fit) -> list[Move]:
    """The best in each stretch between those that there are."""
    stretches = pairwise([1, *(each.row for each in fit.of_kind(Spread)), fit.rows])
    return [adding(fit, *_best(*_gains(fit.errors[first - 1 : stop - 1]), first)) for first, stop in stretches]


def revised_spreads(fit: Fit) -> list[Move]:
    """Each one dropped, or moved and given the factor that now suits it."""
    spreads, moves = fit.of_kind(Spread), []
    bounds = [1, *(each.row for each in spreads), fit.rows]
    for spread, first, stop in zip(spreads, bounds, bounds[2:], strict=False):
        errors = fit.errors[first - 1 : stop - 1].clone()
        errors[spread.row - first :] *= spread.variance**0.5
        gains, factors = _gains(errors)
        (gain, other), present = _best(gains, factors, first), float(gains[spread.row - first])
        of_factor = min(spread.row - first, stop - spread.row) * math.log(other.variance / spread.variance) ** 2 / 8
        moves.append(Move(-present - spread.log_prior(fit.rows, 0), (spread,)))
        moves.append(Move(gain - present + of_factor, (spread,), (other,)))
    return moves


def _gains(errors: Tensor) -> tuple[Tensor, Tensor]:
    """Of a change at each of the errors (m,), and the factor of the variance there: (m,) each."""
    sizes = errors.abs() + LEAST_SIZE * errors.abs().mean() + TINY
    before = torch.arange(len(errors), device=errors.device)
    sums, after = sizes.cumsum(0) - sizes, len(errors) - before
    earlier, later = sums.clamp_min(TINY) / before.clamp_min(1), (sizes.sum() - sums) / after
    gains = len(errors) * sizes.mean().log() - before * earlier.log() - after * later.log()
    is_free = (before >= SHORTEST_SPREAD) & (after >= SHORTEST_SPREAD)
    # Those gains are for Laplace's distribution. A Gaussian's sizes vary less, and so tell more.
    return (gains / (math.pi / 2 - 1)).where(is_free, -math.inf), (later / earlier).square()


def _best(gains: Tensor, factors: Tensor, first: int) -> tuple[float, Spread]:
    best = int(gains.argmax())
    return float(gains[best]), Spread(first + best, float(factors[best]))
