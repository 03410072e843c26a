"""Where a fit might gain a step, a pulse or a trend."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d

from torchbayes.core.bounds import TINY
from torchbayes.core.sampling import sample_rows
from torchbayes.series.structure.events import Lull, Pulse, Ramp, Step
from torchbayes.series.structure.fit import Fit
from torchbayes.series.structure.moves import SHORTEST, Move, adding, free_rows, log_positions, pulses_before, weighed
from torchbayes.series.structure.posterior import LEAST_INFORMATION, Score

MEDIAN_CHI_SQUARE = 0.455
LEAST_WALK = 0.1  # with this much random walk in a mix of noise, one step's score hardly depends on another's
STEP_REACH = 10  # rows on either side, among which only the best step is proposed
PULSE_LENGTHS, MOST_LONG_PULSES = 6, 12  # that are tried at once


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
    return squares[:, sample_rows(squares.shape[1], 1_000)].median(1, keepdim=True).values / MEDIAN_CHI_SQUARE


def _peaks(gains: Tensor, reach: int, least: float) -> list[int]:
    highest = max_pool1d(gains[None], 2 * reach + 1, 1, reach)[0]
    return ((gains == highest) & (gains > least)).nonzero()[:, 0].tolist()
