"""How the steps, bends and pulses of a fit might be dropped, moved or exchanged."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.series.structure.events import Bend, Event, Lull, Pulse, Spread, Step
from torchbayes.series.structure.fit import Fit
from torchbayes.series.structure.moves import (
    LEAST_REVISION,
    SHORTEST,
    Move,
    free_rows,
    log_positions,
    pulses_before,
    weighed,
)
from torchbayes.series.structure.posterior import Score
from torchbayes.series.structure.removal import SHARED_SOLVES, Removal
from torchbayes.series.structure.spreads import revised_spreads

MOST_CLUSTERED = 6
ROUGH_FROM = 2.5  # the ratio of variances from which a pulse is offered noise of its own

Option = tuple[int, float, Event]  # the position of an event, and the gain in evidence of another in its place


def revisions(fit: Fit) -> list[Move]:
    """Each event dropped, and each exchanged for the best that could stand in its place."""
    moves = revised_spreads(fit)
    for kind, others in ((Step, _for_steps), (Bend, _for_bends), (Pulse, _for_pulses), (Lull, _for_lulls)):
        if not (events := fit.of_kind(kind)):
            continue
        removal, best = Removal.of(fit, events), dict[int, Move]()
        priors = [event.log_prior(fit.places, len(events) - 1) for event in events]
        factors = removal.log_bayes_factors.tolist()
        drops = (Move(-factor - prior, (event,)) for event, factor, prior in zip(events, factors, priors, strict=True))
        moves += [move for move in drops if not getattr(move.gone[0], "roughness", 0)]  # whose loss is not foreseen
        options = weighed_columns(fit, removal, others(fit))
        options += [] if kind.kind == Pulse.kind else _best_steps(fit, removal, events)
        for at, gain, other in options:
            own = events[at]
            gain -= LEAST_REVISION * (kind.kind == Pulse.kind and (own.row, own.stop) == (other.row, other.stop))
            move = Move(gain + other.log_prior(fit.places, len(events) - 1) - priors[at], (own,), (other,))
            best[at] = max(best.get(at, move), move, key=lambda each: each.gain)
        moves += best.values()
    return moves


def exchanges(fit: Fit) -> list[Move]:
    """Two steps for a pulse; a spread moved to the nearest step; a step and its pulse for a step at either end of that.

    No gain is foreseen.
    """
    steps, moves = fit.of_kind(Step), _steps_for_last_pulses(fit)
    for first, second in pairwise(steps):
        if (length := second.row - first.row) <= fit.longest:
            within = [each for each in fit.of_kind(Pulse) if each.row < second.row and first.row < each.stop]
            pulse = Pulse(first.row, first.variance, length, sum(each.variance for each in within) / length)
            moves.append(Move(0.0, (first, second, *within), (pulse,)))
    for spread in fit.of_kind(Spread) if steps else ():  # at a step, its row costs nothing
        row = min((step.row for step in steps), key=lambda own: abs(own - spread.row))
        if not spread.log_positions and all(other is spread or other.row != row for other in fit.of_kind(Spread)):
            moves.append(Move(0.0, (spread,), (replace(spread, row=row, log_positions=math.log(fit.places)),)))
    for step, other in product(steps, fit.passing):
        if other.row <= step.row <= other.stop:
            ends = (row for row in {other.row, other.stop} - {step.row} if free_rows(fit, Step, step)[row])
            moves += [Move(0.0, (other, step), (replace(step, row=row),)) for row in ends]
    return moves


def _steps_for_last_pulses(fit: Fit) -> list[Move]:
    """Pulses that follow one another up to the end may be one step that has begun."""
    reached, run, moves = fit.rows - 1, list[Event](), []
    for pulse in sorted(fit.passing, key=lambda own: -own.stop):
        if pulse.stop < reached:
            break
        reached, run = min(reached, pulse.row), [*run, pulse]
        if free_rows(fit, Step)[reached]:
            moves.append(Move(0.0, tuple(run), (Step(reached, max(own.variance for own in run)),)))
    return moves[::-1]


def clusters_of_steps(fit: Fit) -> list[tuple[Event, ...]]:
    """Runs of steps, each soon after the one before, that together lead back to about the same level."""
    runs = list[list[tuple[Event, float]]]()
    for step, size in zip(fit.events, fit.sizes, strict=True):
        if isinstance(step, Step):
            if not runs or step.row - runs[-1][-1][0].row > 2 * fit.longest:
                runs.append([])
            runs[-1].append((step, size))
    clusters = (zip(*run, strict=True) for run in runs if 1 < len(run) <= MOST_CLUSTERED)
    return [steps for steps, sizes in clusters if abs(sum(sizes)) < max(map(abs, sizes)) / 2]


def roughenings(fit: Fit) -> list[Move]:
    """Long pulses within which the errors are large, with that much white noise in place of their spikes."""
    pulses, moves = fit.of_kind(Pulse), []
    for pulse in (each for each in pulses if each.length >= SHORTEST and not each.roughness):
        spikes = [each for each in pulses if each.length == 1 and pulse.row <= each.row < pulse.stop]
        ratio = float(fit.errors[pulse.row : pulse.stop - 1].square().mean() / fit.errors.square().mean())
        if ratio > ROUGH_FROM or len(spikes) > 1:
            roughness = ratio + sum(each.variance for each in spikes) / pulse.length
            moves.append(Move(0.0, (pulse, *spikes), (replace(pulse, roughness=roughness),)))
    return moves


class StepPlaces(NamedTuple):
    """Of a step at each of j rows, under each mix: (G, j)."""

    first_row: int
    score: Score
    log_joint: Tensor  # relative to the fit's evidence; -inf where no step may lie
    variances: Tensor


def step_in_place_of(
    fit: Fit, removal: Removal, events: Sequence[Event], at: int, variance: float | None = None
) -> StepPlaces:
    """At any row between the neighbours of one of the `events`, with this prior variance or else the best there."""
    steps = fit.posterior.steps
    near = slice(events[at - 1].row + 1 if at else 1, events[at + 1].row if at + 1 < len(events) else fit.rows)
    score = Score(steps.gradient[:, near], steps.information[:, near], steps.squares)
    score = removal.adjusted(score, removal.with_steps(at)[:, near], [at])
    factors, variances = fit.posterior.log_bayes_factors(score, variance)
    joint, own = factors + removal.log_chances[:, at, None], events[at].row - near.start
    if isinstance(events[at], Step):
        mix = fit.posterior.likeliest
        size = float(score.gradient[mix, own] / score.information[mix, own])
        if (gains := fit.likelihood.moved_step(fit.posterior, events[at].row, size, near)) is not None:
            joint, variances = joint[:, own, None] + gains, variances[:, own, None].expand_as(joint)
    return StepPlaces(near.start, score, joint.where(free_rows(fit, Step, events[at])[near], -math.inf), variances)


def _best_steps(fit: Fit, removal: Removal, events: Sequence[Event]) -> list[Option]:
    options = list[Option]()
    for at in range(len(events)):
        first, _, joint, variances = step_in_place_of(fit, removal, events, at)
        gains = joint.logsumexp(0)
        if gains[best := int(gains.argmax())] > -math.inf:
            variance = float(variances[joint[:, best].argmax(), best])
            options.append(
                (at, float(gains[best]), Step(first + best, variance, log_positions=log_positions(gains, gains[best])))
            )
    return options


def weighed_columns(fit: Fit, removal: Removal, others: list[tuple[int, Event]]) -> list[Option]:
    if not others:
        return []
    places = torch.tensor([at for at, _ in others], device=fit.device)
    columns = torch.stack([other.column(fit.ticks) for _, other in others])
    products = (removal.with_every_step[:, places % SHARED_SOLVES, 1:-1] * columns.diff()).sum(2)
    score = removal.adjusted(fit.posterior.score(columns), products, places)
    gains, variances = weighed(fit.posterior, score, removal.log_chances[:, places])
    found = zip(others, gains.tolist(), variances.tolist(), strict=True)
    return [(at, gain, replace(other, variance=variance)) for (at, other), gain, variance in found]


def _for_steps(fit: Fit) -> list[tuple[int, Event]]:
    """What might take each step's place: a bend there, or the trend."""
    steps, free = fit.of_kind(Step), free_rows(fit, Bend).tolist()
    free[0] = all(bend.row for bend in fit.of_kind(Bend))
    few = steps if len(steps) <= SHARED_SOLVES else []
    return [(at, Bend(row, 0)) for at, step in enumerate(few) for row in (0, step.row) if free[row]]


def _for_bends(fit: Fit) -> list[tuple[int, Event]]:
    shifts = [sign * 2**power for sign in (1, -1) for power in range((fit.rows // 8).bit_length())]
    others = list[tuple[int, Event]]()
    for at, bend in enumerate(fit.of_kind(Bend)):
        free = free_rows(fit, Bend, bend).tolist()
        rows = [bend.row + by for by in shifts if bend.row and 0 < bend.row + by < fit.rows and free[bend.row + by]]
        others += [(at, replace(bend, row=row)) for row in (bend.row, *rows)]
    return others


def _for_pulses(fit: Fit) -> list[tuple[int, Event]]:
    """Each long pulse with either end moved. Spikes may be very many, and are left to `new_pulses`."""
    others = list[tuple[int, Event]]()
    for at, pulse in enumerate(fit.of_kind(Pulse)):
        if pulse.length == 1:
            continue
        taken = pulses_before(fit, pulse).tolist()
        shifts = {0, 1, -1, pulse.length // 4, -(pulse.length // 4)}
        ends = {(pulse.row + by, pulse.stop) for by in shifts} | {(pulse.row, pulse.stop + by) for by in shifts}
        for first, stop in sorted(ends):
            margin = int(stop - first >= SHORTEST)
            if margin <= first < stop <= min(fit.rows - margin, first + fit.longest) and taken[first] == taken[stop]:
                others.append((at, replace(pulse, row=first, length=stop - first)))
    return others


def _for_lulls(fit: Fit) -> list[tuple[int, Event]]:
    """Each itself, with the variance that now suits it."""
    return list(enumerate(fit.of_kind(Lull)))
