"""How the events of a fit might be dropped or replaced, and what its posterior would then be."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.series.structure.additions import (
    SHORTEST,
    Move,
    best_step,
    free_rows,
    log_positions,
    pulses_before,
    weighed,
)
from torchbayes.series.structure.events import Event, Lull, Pulse, Ramp, Spread, Step
from torchbayes.series.structure.fit import Fit
from torchbayes.series.structure.posterior import Score

# Events with so many others between them hardly touch one another, and share a solve. Up to so many are exact.
SHARED_SOLVES = 12

Option = tuple[int, float, Event]  # the position of an event, and the gain in evidence of another in its place


@dataclass(frozen=True)
class Removal:
    """Of k events with the columns c, where P is the precision with all of them. Shapes are (G, k) unless given."""

    as_absent: Score  # each one's, as a column that the model lacks
    log_chances: Tensor  # of the mixes without it, relative to the evidence with it
    pull: Tensor  # without it, P gains this times P c c' P
    gradient: Tensor  # c' P y
    with_every_step: Tensor  # (G, solves, n + 1) c' P s, for the step s into each row

    @classmethod
    def of(cls, fit: Fit, events: Sequence[Event]) -> "Removal":
        posterior, device = fit.posterior, fit.device
        edges = [event.edges(fit.ticks) for event in events]
        rows, heights = map(torch.cat, zip(*edges, strict=True))
        owners = torch.repeat_interleave(torch.tensor([len(rows_at) for rows_at, _ in edges], device=device))
        solves = fit.ticks.new_zeros(min(len(events), SHARED_SOLVES), fit.rows + 1)
        solves.index_put_((owners % SHARED_SOLVES, rows), heights, accumulate=True)
        with_every_step = posterior.with_steps(solves.cumsum(1)[:, :-1])
        products = (
            torch.stack([posterior.step_gradients[:, rows], with_every_step[:, owners % SHARED_SOLVES, rows]]) * heights
        )
        gradient, information = products.new_zeros(2, len(with_every_step), len(events)).index_add_(2, owners, products)
        variances = fit.ticks.new_tensor([event.variance for event in events])
        left = (1 - variances * information).clamp(1e-13, 1)  # the share of its prior variance
        pull = variances / left
        squares = posterior.squares + pull * gradient.square()
        lost = -left.log() / 2 - posterior.degrees / 2 * (squares / posterior.squares).log()
        as_absent = Score(gradient / left, information / left, squares)
        return cls(as_absent, posterior.log_chances + lost, pull, gradient, with_every_step)

    @property
    def log_bayes_factors(self) -> Tensor:
        """For each event: (k,)."""
        return -self.log_chances.logsumexp(0)

    def with_steps(self, event: int) -> Tensor:
        """(G, n + 1), which holds between the event's neighbours."""
        return self.with_every_step[:, event % SHARED_SOLVES]

    def adjusted(self, score: Score, products: Tensor, events: Tensor | list[int]) -> Score:
        """Of j other columns, each without one of the `events`, with whose column it has the `products` (G, j)."""
        pulled = self.pull[:, events] * products
        gradient = score.gradient + pulled * self.gradient[:, events]
        return Score(gradient, score.information + pulled * products, self.as_absent.squares[:, events])


def revisions(fit: Fit) -> list[Move]:
    """Each event dropped, or replaced by the best that could stand in its place."""
    moves = list[Move]()
    for kind in (Step, Ramp, Pulse, Lull):
        if not (events := fit.of_kind(kind)):
            continue
        removal, earlier = Removal.of(fit, events), len(events) - 1
        priors, factors = [event.log_prior(fit.places, earlier) for event in events], removal.log_bayes_factors.tolist()
        best = [Move(-factor - prior, (event,)) for event, factor, prior in zip(events, factors, priors, strict=True)]
        others = [(at, other) for at, event in enumerate(events) for other in _in_place_of(fit, event)]
        steps = _best_steps(fit, removal, events) if kind.kind != Pulse.kind or len(events) < SHORTEST else []
        for at, gain, other in weighed_columns(fit, removal, others) + steps:
            move = Move(gain + other.log_prior(fit.places, earlier) - priors[at], (events[at],), (other,))
            best[at] = max(best[at], move, key=lambda each: each.gain)
        moves += best
    return moves


def _in_place_of(fit: Fit, event: Event) -> list[Event]:
    """The trend for one of a few steps, or a long pulse with either end moved."""
    if isinstance(event, Step) and not fit.of_kind(Ramp) and len(fit.of_kind(Step)) <= SHARED_SOLVES:
        return [Ramp(0, 0)]
    if not isinstance(event, Pulse) or event.length == 1:
        return []
    taken, shifts = pulses_before(fit, event), {1, -1, event.length // 4, -(event.length // 4)} - {0}
    ends = {(event.row + by, event.stop) for by in shifts} | {(event.row, event.stop + by) for by in shifts}
    return [
        Pulse(first, 0, stop - first)
        for first, stop in sorted(ends)
        for margin in [int(stop - first >= SHORTEST)]  # or it would be a step
        if margin <= first < stop <= min(fit.rows - margin, first + fit.longest) and taken[first] == taken[stop]
    ]


def regroupings(fit: Fit) -> list[Move]:
    """Several events as one, with no gain foreseen.

    Two steps may be a pulse. A step in a pulse may belong at either end of that. Pulses up to the end may be a step.
    """
    steps, moves = fit.of_kind(Step), []
    for first, second in pairwise(steps):
        if (length := second.row - first.row) <= fit.longest:
            within = [each for each in fit.of_kind(Pulse) if each.row < second.row and first.row < each.stop]
            moves.append(Move(0.0, (first, second, *within), (Pulse(first.row, first.variance, length),)))
    for step, other in product(steps, fit.passing):
        if other.row <= step.row <= other.stop:
            ends = (row for row in {other.row, other.stop} - {step.row} if free_rows(fit, step)[row])
            moves += [Move(0.0, (other, step), (replace(step, row=row),)) for row in ends]
    for spread in fit.of_kind(Spread) if steps else ():  # at a step, its row costs nothing
        row = min((step.row for step in steps), key=lambda each: abs(each - spread.row))
        if not spread.log_positions and all(other is spread or other.row != row for other in fit.of_kind(Spread)):
            moves.append(Move(0.0, (spread,), (replace(spread, row=row, log_positions=math.log(fit.places)),)))
    reached, run = fit.rows - 1, list[Event]()
    for pulse in sorted(fit.passing, key=lambda each: -each.stop):
        if pulse.stop >= reached:
            reached, run = min(reached, pulse.row), [*run, pulse]
            step = Step(reached, max(each.variance for each in run))
            moves += [Move(0.0, tuple(run), (step,))] if free_rows(fit)[reached] else []
    if any(isinstance(each, Lull) for each in run):  # whose rows are those of its turn, and not of the step
        moves.append(Move(0.0, tuple(run), best_step(fit.changed(run)).new))
    return moves[::-1]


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
    joint, position = factors + removal.log_chances[:, at, None], events[at].row - near.start
    if isinstance(events[at], Step):
        mix = fit.posterior.likeliest
        size = float(score.gradient[mix, position] / score.information[mix, position])
        if (gains := fit.likelihood.moved_step(fit.posterior, events[at].row, size, near)) is not None:
            joint, variances = joint[:, position, None] + gains, variances[:, position, None].expand_as(joint)
    return StepPlaces(near.start, score, joint.where(free_rows(fit, events[at])[near], -math.inf), variances)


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
