"""Where the noise might change its spread, from the sizes of the errors one row ahead."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor

from torchbayes.core.bounds import TINY
from torchbayes.series.structure.events import SeasonalSpread, Spread
from torchbayes.series.structure.fit import Fit
from torchbayes.series.structure.moves import Move, adding

SHORTEST_SPREAD = 10  # rows
MOST_PHASES = 12  # of a cycle, that each have a spread of their own
LEAST_SIZE = 1e-4  # of an error, as a share of the mean one


def new_spreads(fit: Fit) -> list[Move]:
    """The best change of spread in each stretch between the present ones."""
    if not fit.likelihood.has_own_spread:
        return []
    stretches = pairwise([1, *(each.row for each in fit.of_kind(Spread)), fit.rows])
    return [
        adding(fit, *_best(*_gains(fit.errors[first - 1 : stop - 1], fit.longest), first)) for first, stop in stretches
    ]


def seasonal_spreads(fit: Fit) -> list[Move]:
    """A spread for each phase of the daily or weekly cycle, in place of any that the fit has."""
    if not (fit.turn and fit.likelihood.has_own_spread):
        return []
    present = tuple(fit.of_kind(SeasonalSpread))
    old = present[0] if present else SeasonalSpread(0, 1.0, fit.turn, (1.0,) * min(round(fit.turn), MOST_PHASES))
    phases, sizes = old.phases(fit.clock.local[1:]), fit.errors.abs()
    sizes = sizes.clamp_max(6 * sizes.median()) + TINY  # which spikes would set otherwise
    counts = phases.bincount(minlength=len(old.factors))
    ratios = (phases.bincount(sizes / sizes.mean(), len(old.factors)) + 1) / (counts + 1)
    factors = ratios.square() * ratios.new_tensor(old.factors)
    new = replace(old, factors=tuple((factors / factors.log().mean().exp()).tolist()))
    gain = -float(counts.double() @ ratios.log()) / (math.pi / 2 - 1)
    return [Move(gain + (0 if present else new.log_prior(fit.places, 0)), present, (new,))]


def revised_spreads(fit: Fit) -> list[Move]:
    """Each one dropped, or moved and given the factor that now suits it."""
    moves = []
    for spread, first, gains, factors in _without_each(fit):
        (gain, other), present = _best(gains, factors, first), float(gains[spread.row - first])
        fewest = min(spread.row - first, first + len(gains) - spread.row)
        moves.append(Move(-present - spread.log_prior(fit.places, 0), (spread,)))
        moves.append(
            Move(gain - present + fewest * math.log(other.variance / spread.variance) ** 2 / 8, (spread,), (other,))
        )
    return moves


def spread_places(fit: Fit) -> list[tuple[int, Tensor]]:
    """For each one, the first row that it could take, and its log odds at each row from there."""
    return [(first, gains + spread.log_prior(fit.places, 0)) for spread, first, gains, _ in _without_each(fit)]


def _without_each(fit: Fit) -> Iterator[tuple[Spread, int, Tensor, Tensor]]:
    spreads = fit.of_kind(Spread)
    bounds = [1, *(each.row for each in spreads), fit.rows]
    for spread, first, stop in zip(spreads, bounds, bounds[2:], strict=False):
        errors = fit.errors[first - 1 : stop - 1].clone()
        errors[spread.row - first :] *= spread.variance**0.5
        yield spread, first, *_gains(errors, fit.longest, spread.row - first)


def _gains(errors: Tensor, longest_pulse: int, own: int = -1) -> tuple[Tensor, Tensor]:
    """Of a change at each of the errors (m,), and the factor of the variance there: (m,) each."""
    sizes = errors.abs() + LEAST_SIZE * errors.abs().mean() + TINY
    before = torch.arange(len(errors), device=errors.device)
    sums, after = sizes.cumsum(0) - sizes, len(errors) - before
    earlier, later = sums.clamp_min(TINY) / before.clamp_min(1), (sizes.sum() - sums) / after
    gains = len(errors) * sizes.mean().log() - before * earlier.log() - after * later.log()
    is_free = (before.minimum(after) >= max(SHORTEST_SPREAD, 2 * longest_pulse)) | (before == own)
    # Those gains are for Laplace's distribution. A Gaussian's sizes vary less, and so tell more.
    return (gains / (math.pi / 2 - 1)).where(is_free, -math.inf), (later / earlier).square()


def _best(gains: Tensor, factors: Tensor, first: int) -> tuple[float, Spread]:
    best = int(gains.argmax())
    return float(gains[best]), Spread(first + best, float(factors[best]))
