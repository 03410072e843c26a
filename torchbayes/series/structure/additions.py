"""Moves that add events to a fit: a step, a pulse, a trend, or a change of spread."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d

from torchbayes.core.bounds import TINY
from torchbayes.core.sampling import sample_rows
from torchbayes.series.structure.events import Event, Lull, Pulse, Ramp, SeasonalSpread, Spread, Step
from torchbayes.series.structure.fit import Fit
from torchbayes.series.structure.posterior import LEAST_INFORMATION, MixPosterior, Score

SHORTEST = 3  # rows between two steps, or a step and an end

LEAST_WALK = 0.1  # with this much random walk in a mix of noise, one step's score hardly depends on another's
STEP_REACH = 10  # rows on either side, among which only the best step is proposed
PULSE_LENGTHS, MOST_LONG_PULSES = 6, 12  # that are tried at once

SHORTEST_SPREAD = 10  # rows
MOST_PHASES = 12  # of a cycle, that each have a spread of their own
LEAST_SIZE = 1e-4  # of an error, as a share of the mean one


class Move(NamedTuple):
    gain: float  # in log posterior
    gone: tuple[Event, ...] = ()
    new: tuple[Event, ...] = ()


def adding(fit: Fit, log_bayes_factor: float, event: Event) -> Move:
    return Move(log_bayes_factor + event.log_prior(fit.places, len(fit.of_kind(type(event)))), (), (event,))


def moved(fit: Fit, batch: Sequence[Move]) -> Fit:
    return fit.changed([each for move in batch for each in move.gone], [each for move in batch for each in move.new])


def weighed(posterior: MixPosterior, score: Score, log_chances: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Each column's log Bayes factor over all mixes, and its best prior variance under the likeliest: (k,) each."""
    factors, variances = posterior.log_bayes_factors(score)
    joint = factors + (posterior.log_chances if log_chances is None else log_chances)
    return joint.logsumexp(0), variances.where(joint == joint.amax(0), 0.0).amax(0)  # argmax is slow along this axis


def log_positions(gains: Tensor, best: Tensor) -> float:
    """The log of how many positions are as good as the best, from the gains (k,) around it."""
    return float((gains.clamp_max(best) - best).logsumexp(0))


def free_rows(fit: Fit, but: Event | None = None) -> Tensor:
    """Where one more step may lie: (n + 1,) bool."""
    rows = torch.tensor([0, fit.rows, *(each.row for each in fit.of_kind(Step) if each is not but)], device=fit.device)
    near = (rows[:, None] + torch.arange(1 - SHORTEST, SHORTEST, device=fit.device)).clamp(0, fit.rows)
    return torch.ones(fit.rows + 1, dtype=torch.bool, device=fit.device).index_fill_(0, near.flatten(), False)


def pulses_before(fit: Fit, but: Event | None = None) -> Tensor:
    """How many rows before each are within pulses of several rows: (n + 1,)."""
    within = torch.zeros(fit.rows + 1, dtype=torch.int64, device=fit.device)
    for pulse in fit.of_kind(Pulse):
        if pulse.length > 1 and pulse is not but:
            within[pulse.row + 1 : pulse.stop + 1] = 1
    return within.cumsum(0)


def new_steps(fit: Fit) -> list[Move]:
    return _steps(fit, fit.screening.steps, fit.screening.log_chances)


def hidden_steps(fit: Fit) -> list[Move]:
    """Many steps pass for noise until all are in the model, but they stand out from a random walk's median step."""
    posterior, walks = fit.screening, fit.screening.mixes.walk
    kept = (walks >= walks.max().clamp_max(LEAST_WALK)).nonzero()[:, 0]
    gradient, information, squares = (each[kept] for each in posterior.steps)
    if fit.likelihood.has_own_spread:
        explained = gradient.square() / information.clamp_min(LEAST_INFORMATION)
        squares = squares.minimum(_typical(explained) * posterior.degrees + explained)
    steps = _steps(fit, Score(gradient, information, squares), posterior.log_chances[kept].log_softmax(0))
    rows = [move.new[0].row for move in steps if move.gain > -3]
    rises = (posterior.step_gradients[posterior.likeliest, rows] > 0).tolist()
    # Two that soon undo each other are more likely a pulse.
    pairs = [at for at in range(1, len(rows)) if rows[at] - rows[at - 1] <= fit.longest and rises[at] != rises[at - 1]]
    alone = {*rows} - {rows[at - back] for at in pairs for back in (0, 1)}
    steps = [move for move in steps if move.new[0].row in alone]
    return steps if sum(move.gain > 0 for move in steps) > 1 else []


def best_step(fit: Fit) -> Move:
    """The likeliest new step, however unlikely that is."""
    gains, variances = _step_gains(fit, fit.screening.steps, fit.screening.log_chances)
    return _step_at(fit, gains, variances, int(gains.argmax()))


def _steps(fit: Fit, score: Score, log_chances: Tensor) -> list[Move]:
    gains, variances = _step_gains(fit, score, log_chances)
    least = max(math.log(fit.places / STEP_REACH**2), 2)
    return [_step_at(fit, gains, variances, row) for row in _peaks(gains, STEP_REACH // 2, least)]


def _step_gains(fit: Fit, score: Score, log_chances: Tensor) -> tuple[Tensor, Tensor]:
    gains, variances = weighed(fit.screening, score, log_chances)
    return gains.where(free_rows(fit), -math.inf), variances


def _step_at(fit: Fit, gains: Tensor, variances: Tensor, row: int) -> Move:
    near = gains[max(row - STEP_REACH, 0) : row + STEP_REACH + 1]
    return adding(
        fit, float(gains[row]), Step(row, float(variances[row]), log_positions=log_positions(near, gains[row]))
    )


def new_pulses(fit: Fit) -> list[Move]:
    posterior = fit.posterior
    gains, variances = weighed(posterior, posterior.spikes)
    gains[[pulse.row for pulse in fit.of_kind(Pulse) if pulse.length == 1]] = 0
    rows = _peaks(gains, 1, -Pulse(0, 0).log_prior(fit.places, len(fit.of_kind(Pulse))))
    found = [*zip([Pulse(row, 0) for row in rows], gains[rows].tolist(), variances[rows].tolist(), strict=True)]
    if longer := _long_pulses(fit):
        score = posterior.score(torch.stack([pulse.column(fit.ticks) for pulse in longer]))
        found += zip(longer, *(each.tolist() for each in weighed(posterior, score)), strict=True)
    return [adding(fit, gain, replace(pulse, variance=variance)) for pulse, gain, variance in found]


def _long_pulses(fit: Fit) -> list[Pulse]:
    """The most promising under the likeliest mix, as if each had the information of a typical one of its length."""
    posterior, mix, taken = fit.posterior, fit.posterior.likeliest, pulses_before(fit)
    lengths = sorted({round(fit.longest ** (order / PULSE_LENGTHS)) for order in range(PULSE_LENGTHS + 1)} - {1})
    starts = torch.arange(fit.rows + 1, device=fit.device)
    stops = (starts + starts.new_tensor(lengths)[:, None]).clamp_max(fit.rows)
    squares = (posterior.step_gradients[mix] - posterior.step_gradients[mix, stops]).square()
    gains = squares / _typical(squares).clamp_min(TINY) / 2
    is_free = (taken[stops] == taken) & (stops - starts == starts.new_tensor(lengths)[:, None])
    is_free &= ((starts > 0) & (stops < fit.rows)) | (stops - starts < SHORTEST)  # or it would be a step
    best, which = (gains * is_free).max(0)
    least = -Pulse(0, 0).log_prior(fit.places, len(fit.of_kind(Pulse)))
    rows = sorted(_peaks(best, 2, least), key=lambda row: -best[row])[:MOST_LONG_PULSES]
    return [Pulse(row, 0, lengths[at]) for row, at in zip(rows, which[rows].tolist(), strict=True)]


def new_lulls(fit: Fit) -> list[Move]:
    """Turns of a daily or weekly cycle that are damped or raised."""
    if not fit.turn:
        return []
    cycle, local = torch.zeros_like(fit.ticks) + fit.held + fit.offset, fit.clock.local
    phases = (local % fit.turn).long()
    lowest = (phases.bincount(cycle) / phases.bincount()).nan_to_num(torch.inf).argmin()
    _, turns, lengths = ((local - lowest) // fit.turn).unique_consecutive(return_inverse=True, return_counts=True)
    profile = cycle - cycle.new_zeros(len(lengths)).scatter_reduce_(0, turns, cycle, "amin", include_self=False)[turns]
    profile = (profile / profile.max()).nan_to_num(0)
    posterior, solves = fit.posterior, turns % 4  # turns that far apart hardly touch one another, and share a solve
    columns = profile * (solves == torch.arange(4, device=fit.device)[:, None])
    solved = -posterior.with_steps(columns).diff()[:, solves, torch.arange(fit.rows, device=fit.device)]
    products = torch.stack([posterior.spike_gradients, solved]) * profile
    gradient, information = products.new_zeros(2, len(solved), len(lengths)).index_add_(2, turns, products)
    gains, variances = weighed(posterior, Score(gradient, information, posterior.squares))
    starts, taken, moves = (lengths.cumsum(0) - lengths).tolist(), {lull.row for lull in fit.of_kind(Lull)}, []
    for at in ((gains > math.log(fit.places / 10)) & (lengths >= SHORTEST)).nonzero()[:, 0].tolist():
        row, length = starts[at], int(lengths[at])
        if taken.isdisjoint(range(row - length // 2, row + length // 2)):
            lull = Lull(row, float(variances[at]), length, profile[row : row + length])
            moves.append(adding(fit, float(gains[at]), lull))
    return moves


def new_trend(fit: Fit) -> list[Move]:
    if fit.of_kind(Ramp):
        return []
    gain, variance = weighed(fit.screening, fit.screening.score(Ramp(0, 0).column(fit.ticks)[None]))
    return [adding(fit, float(gain), Ramp(0, float(variance)))]


def _typical(squares: Tensor) -> Tensor:
    """The variance of Gaussian numbers, whatever a few others among them, from their squares: (k, n) -> (k, 1)."""
    # The median of chi-square.
    return squares[:, sample_rows(squares.shape[1], 1_000)].median(1, keepdim=True).values / 0.455


def _peaks(gains: Tensor, reach: int, least: float) -> list[int]:
    highest = max_pool1d(gains[None], 2 * reach + 1, 1, reach)[0]
    return ((gains == highest) & (gains > least)).nonzero()[:, 0].tolist()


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


def _gains(errors: Tensor, longest_pulse: int, left_out: int = -1) -> tuple[Tensor, Tensor]:
    """Of a change at each of the errors (m,), and the factor of the variance there: (m,) each."""
    sizes = errors.abs() + LEAST_SIZE * errors.abs().mean() + TINY
    before = torch.arange(len(errors), device=errors.device)
    sums, after = sizes.cumsum(0) - sizes, len(errors) - before
    earlier, later = sums.clamp_min(TINY) / before.clamp_min(1), (sizes.sum() - sums) / after
    gains = len(errors) * sizes.mean().log() - before * earlier.log() - after * later.log()
    is_free = (before.minimum(after) >= max(SHORTEST_SPREAD, 2 * longest_pulse)) | (before == left_out)
    # Those gains are for Laplace's distribution. A Gaussian's sizes vary less, and so tell more.
    return (gains / (math.pi / 2 - 1)).where(is_free, -math.inf), (later / earlier).square()


def _best(gains: Tensor, factors: Tensor, first: int) -> tuple[float, Spread]:
    best = int(gains.argmax())
    return float(gains[best]), Spread(first + best, float(factors[best]))
