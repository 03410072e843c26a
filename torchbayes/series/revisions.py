"""How the steps, bends and pulses of a fit might be dropped, moved or exchanged."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.series.events import Bend, Event, Pulse, Step
from torchbayes.series.fit import Fit
from torchbayes.series.moves import SHORTEST, Move, free_rows, leeway, pulses_before, weighed
from torchbayes.series.posterior import Score
from torchbayes.series.removal import COLOURS, Removal
from torchbayes.series.spreads import revised_spreads

Option = tuple[int, float, Event]  # the position of an event, and the gain in evidence of another in its place


def revisions(fit: Fit, longest: int) -> list[Move]:
    """Each event dropped, and each exchanged for the best that could stand in its place."""
    moves = revised_spreads(fit)
    for kind, others in ((Step, _for_steps), (Bend, _for_bends), (Pulse, _for_pulses)):
        if not (events := fit.of_kind(kind)):
            continue
        removal, best = Removal.of(fit, events), dict[int, Move]()
        priors = [event.log_prior(fit.rows, len(events) - 1) for event in events]
        factors = removal.log_bayes_factors.tolist()
        moves += [Move(-factor - prior, (event,)) for event, factor, prior in zip(events, factors, priors, strict=True)]
        options = _weighed_columns(fit, removal, others(fit, longest))
        options += [] if kind is Pulse else _best_steps(fit, removal, events)
        for at, gain, other in options:
            move = Move(gain + other.log_prior(fit.rows, len(events) - 1) - priors[at], (events[at],), (other,))
            best[at] = max(best.get(at, move), move, key=lambda each: each.gain)
        moves += best.values()
    return moves


def exchanges(fit: Fit, longest: int) -> list[Move]:
    """Two steps for a pulse, and a pulse that touches a step for a step at its other end. No gain is foreseen."""
    steps, taken = {step.row: step for step in fit.of_kind(Step)}, pulses_before(fit).tolist()
    moves = [
        Move(0.0, (first, second), (Pulse(first.row, first.variance, second.row - first.row),))
        for first, second in pairwise(steps.values())
        if second.row - first.row <= longest and taken[first.row] == taken[second.row]
    ]
    for pulse in fit.of_kind(Pulse):
        for here, there in ((pulse.row, pulse.stop), (pulse.stop, pulse.row)):
            if here in steps and free_rows(fit, Step, steps[here])[there]:
                moves.append(Move(0.0, (pulse, steps[here]), (replace(steps[here], row=there),)))
    return moves


class StepPlaces(NamedTuple):
    """Of a step at each of j rows, under each mix: (G, j)."""

    first_row: int
    score: Score
    log_joint: Tensor  # relative to the fit's evidence; -inf where no step may lie
    variances: Tensor


def step_in_place_of(fit: Fit, removal: Removal, events: Sequence[Event], at: int) -> StepPlaces:
    """At any row between the neighbours of one of the `events`."""
    steps = fit.posterior.steps
    near = slice(events[at - 1].row + 1 if at else 1, events[at + 1].row if at + 1 < len(events) else fit.rows)
    score = Score(steps.gradient[:, near], steps.information[:, near], steps.squares)
    score = removal.adjusted(score, removal.with_steps(at)[:, near], [at])
    factors, variances = fit.posterior.log_bayes_factors(score)
    joint = (factors + removal.log_chances[:, [at]]).where(free_rows(fit, Step, events[at])[near], -math.inf)
    return StepPlaces(near.start, score, joint, variances)


def _best_steps(fit: Fit, removal: Removal, events: Sequence[Event]) -> list[Option]:
    options = list[Option]()
    for at in range(len(events)):
        first, _, joint, variances = step_in_place_of(fit, removal, events, at)
        gains = joint.logsumexp(0)
        if gains[best := int(gains.argmax())] > -math.inf:
            variance = float(variances[joint[:, best].argmax(), best])
            options.append((at, float(gains[best]), Step(first + best, variance, leeway=leeway(gains, gains[best]))))
    return options


def _weighed_columns(fit: Fit, removal: Removal, others: list[tuple[int, Event]]) -> list[Option]:
    if not others:
        return []
    places = torch.tensor([at for at, _ in others], device=fit.device)
    columns = torch.stack([other.column(fit.ticks) for _, other in others])
    products = (removal.coloured[:, places % COLOURS, 1:-1] * columns.diff()).sum(2)
    score = removal.adjusted(fit.posterior.score(columns), products, places)
    gains, variances = weighed(fit.posterior, score, removal.log_chances[:, places])
    found = zip(others, gains.tolist(), variances.tolist(), strict=True)
    return [(at, gain, replace(other, variance=variance)) for (at, other), gain, variance in found]


def _for_steps(fit: Fit, longest: int) -> list[tuple[int, Event]]:
    """A bend there, or the trend."""
    steps, free = fit.of_kind(Step), free_rows(fit, Bend).tolist()
    free[0] = all(bend.row for bend in fit.of_kind(Bend))
    few = steps if len(steps) <= COLOURS else []
    return [(at, Bend(row, 0)) for at, step in enumerate(few) for row in (0, step.row) if free[row]]


def _for_bends(fit: Fit, longest: int) -> list[tuple[int, Event]]:
    shifts = [sign * 2**power for sign in (1, -1) for power in range((fit.rows // 8).bit_length())]
    others = list[tuple[int, Event]]()
    for at, bend in enumerate(fit.of_kind(Bend)):
        free = free_rows(fit, Bend, bend).tolist()
        rows = [bend.row + by for by in shifts if bend.row and 0 < bend.row + by < fit.rows and free[bend.row + by]]
        others += [(at, replace(bend, row=row)) for row in (bend.row, *rows)]
    return others


def _for_pulses(fit: Fit, longest: int) -> list[tuple[int, Event]]:
    """A long one with either end moved. Of spikes there may be very many, and a long pulse is proposed anew."""
    others = list[tuple[int, Event]]()
    for at, pulse in enumerate(fit.of_kind(Pulse)):
        if pulse.length == 1:
            continue
        taken = pulses_before(fit, pulse).tolist()
        shifts = {0, 1, -1, pulse.length // 4, -(pulse.length // 4)}
        ends = {(pulse.row + by, pulse.stop) for by in shifts} | {(pulse.row, pulse.stop + by) for by in shifts}
        for first, stop in sorted(ends):
            margin = int(stop - first >= SHORTEST)
            if margin <= first < stop <= min(fit.rows - margin, first + longest) and taken[first] == taken[stop]:
                others.append((at, Pulse(first, 0, stop - first)))
    return others
