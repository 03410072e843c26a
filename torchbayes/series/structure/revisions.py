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
    weighed,
)
from torchbayes.series.structure.events import Event, Lull, Pulse, Ramp, Spread, Step
from torchbayes.series.structure.fit import Fit
from torchbayes.series.structure.posterior import Score

# Events with so many others between them hardly touch one another, and share a solve. Up to so many are exact.
SHARED_SOLVES = 12


@dataclass(frozen=True)
class Removal:
    """Of k events with the columns c, where P is the precision with all of them. Shapes are (G, k) unless given."""

    squares: Tensor  # y' P y without each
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
        return cls(squares, posterior.log_chances + lost, pull, gradient, with_every_step)

    @property
    def log_bayes_factors(self) -> Tensor:
        """For each event: (k,)."""
        return -self.log_chances.logsumexp(0)

    def with_steps(self, event: int) -> Tensor:
        """(G, n + 1), which holds between the event's neighbours."""
        return self.with_every_step[:, event % SHARED_SOLVES]

    def adjusted(self, score: Score, products: Tensor, event: int) -> Score:
        """Of j other columns, without one event, with whose column they have the `products` (G, j)."""
        pulled = self.pull[:, event, None] * products
        gradient = score.gradient + pulled * self.gradient[:, event, None]
        return Score(gradient, score.information + pulled * products, self.squares[:, event, None])

    def gains(self, fit: Fit, event: int, columns: Tensor) -> Tensor:
        """In evidence, by each of some columns in the place of one event: (j, n) -> (j,)."""
        products = self.with_steps(event)[:, 1:-1] @ columns.diff().T
        score = self.adjusted(fit.posterior.score(columns), products, event)
        return weighed(fit.posterior, score, self.log_chances[:, event, None])[0]


def revisions(fit: Fit) -> list[Move]:
    """Each event dropped, or replaced by the best step between its neighbours."""
    moves = list[Move]()
    for kind in (Step, Ramp, Pulse, Lull):
        if not (events := fit.of_kind(kind)):
            continue
        removal, earlier = Removal.of(fit, events), len(events) - 1
        may_be_steps = kind.kind != Pulse.kind or len(events) < SHORTEST
        for at, (event, factor) in enumerate(zip(events, removal.log_bayes_factors.tolist(), strict=True)):
            prior = event.log_prior(fit.places, earlier)
            options = [Move(-factor - prior, (event,))]
            if may_be_steps:
                gain, step = _best_step_in_place_of(fit, removal, events, at)
                options.append(Move(gain + step.log_prior(fit.places, earlier) - prior, (event,), (step,)))
            moves.append(max(options, key=lambda move: move.gain))
    return moves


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
    score = removal.adjusted(score, removal.with_steps(at)[:, near], at)
    factors, variances = fit.posterior.log_bayes_factors(score, variance)
    joint, position = factors + removal.log_chances[:, at, None], events[at].row - near.start
    if isinstance(events[at], Step):
        mix = fit.posterior.likeliest
        size = float(score.gradient[mix, position] / score.information[mix, position])
        if (gains := fit.likelihood.moved_step(fit.posterior, events[at].row, size, near)) is not None:
            joint, variances = joint[:, position, None] + gains, variances[:, position, None].expand_as(joint)
    return StepPlaces(near.start, score, joint.where(free_rows(fit, events[at])[near], -math.inf), variances)


def _best_step_in_place_of(fit: Fit, removal: Removal, events: Sequence[Event], at: int) -> tuple[float, Step]:
    """With its gain in evidence, which is -inf if there is no room."""
    first, _, joint, variances = step_in_place_of(fit, removal, events, at)
    gains = joint.logsumexp(0)
    best = int(gains.argmax())
    positions = log_positions(gains, gains[best]) if gains[best] > -math.inf else 0.0
    return float(gains[best]), Step(
        first + best, float(variances[joint[:, best].argmax(), best]), log_positions=positions
    )
