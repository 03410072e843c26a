"""Where a fit might gain a step, a pulse or a bend."""

import math

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d

from torchbayes.series.events import Bend, Pulse, Step
from torchbayes.series.fit import Fit
from torchbayes.series.moves import SHORTEST, Move, adding, free_rows, leeway, pulses_before, weighed
from torchbayes.series.posterior import Score

LEAST_PROMISE = 2.0  # the log Bayes factor from which a place is proposed
LEAST_WALK = 0.1  # of a mix, in which one step does not depend on the next
STEP_REACH = 10  # rows on either side, among which only the best step is proposed
PULSE_LENGTHS, BEND_PLACES = 6, 12  # that are tried at once


def new_steps(fit: Fit) -> list[Move]:
    return _steps(fit, fit.screening.log_chances)


def hidden_steps(fit: Fit) -> list[Move]:
    """Many steps pass for noise until all are in the model, but they stand out from a random walk."""
    chances = fit.screening.log_chances.where(fit.screening.mixes.walk > LEAST_WALK, -math.inf)
    return _steps(fit, chances.log_softmax(0))


def _steps(fit: Fit, log_chances: Tensor) -> list[Move]:
    gains, variances = weighed(fit.screening, fit.screening.steps, log_chances)
    gains, moves = gains.where(free_rows(fit, Step), 0.0), []
    for row in _peaks(gains, STEP_REACH // 2):
        near = gains[max(row - STEP_REACH, 0) : row + STEP_REACH + 1]
        moves.append(adding(fit, float(gains[row]), Step(row, float(variances[row]), leeway=leeway(near, gains[row]))))
    return moves


def new_pulses(fit: Fit, longest: int) -> list[Move]:
    """A long one's information is taken to be that of one in the middle of the series."""
    posterior, taken, moves = fit.posterior, pulses_before(fit), []
    lengths = sorted({round(longest ** (order / PULSE_LENGTHS)) for order in range(PULSE_LENGTHS + 1)})
    middle = posterior.score(torch.stack([Pulse((fit.rows - own) // 2, 0, own).column(fit.ticks) for own in lengths]))
    gradient = posterior.steps.gradient
    for length, information in zip(lengths, middle.information.T, strict=True):
        score = Score(gradient[:, :-length] - gradient[:, length:], information[:, None], posterior.squares)
        gains, variances = weighed(posterior, posterior.spikes if length == 1 else score)
        if length == 1:
            gains[[pulse.row for pulse in fit.of_kind(Pulse) if pulse.length == 1]] = 0
        else:
            gains[taken[length:] > taken[:-length]] = 0
        if length >= SHORTEST:  # at an end it would be a step
            gains[0] = gains[-1] = 0
        peaks = _peaks(gains, length)
        moves += [adding(fit, float(gains[row]), Pulse(row, float(variances[row]), length)) for row in peaks]
    return moves


def new_bends(fit: Fit) -> list[Move]:
    """The trend, and the best bend. That brings the trend with it, since the series may slope before it."""
    posterior, moves, trend = fit.screening, [], tuple[Bend, ...]()
    if all(bend.row for bend in fit.of_kind(Bend)):
        gains, variances = weighed(posterior, posterior.score(Bend.columns([0], fit.ticks)))
        moves.append(adding(fit, float(gains), Bend(0, float(variances))))
        trend = (Bend(0, 10 * float(variances) + fit.rows),)
        posterior = fit.changed(new=trend).screening
    spacing, free = math.ceil(fit.rows / BEND_PLACES), free_rows(fit, Bend).tolist()
    places = range(spacing // 2, fit.rows, spacing)
    for _ in ("coarse", "fine"):
        if not (rows := [row for row in places if 0 < row < fit.rows and free[row]]):
            return moves
        gains, variances = weighed(posterior, posterior.score(Bend.columns(rows, fit.ticks)))
        best = int(gains.argmax())
        if gains[best] < LEAST_PROMISE:
            return moves
        bend = Bend(rows[best], float(variances[best]), leeway=leeway(gains, gains[best]) + math.log(places.step))
        places = range(bend.row - spacing, bend.row + spacing, math.ceil(2 * spacing / BEND_PLACES))
    return [*moves, adding(fit, float(gains[best]), bend)._replace(new=(bend, *trend))]


def _peaks(gains: Tensor, reach: int) -> list[int]:
    highest = max_pool1d(gains[None], 2 * reach + 1, 1, reach)[0]
    return ((gains == highest) & (gains > LEAST_PROMISE)).nonzero()[:, 0].tolist()
