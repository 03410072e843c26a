"""The odds, the place and the size of each lasting change, from the one posterior."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchbayes.series.structure.additions import best_step
from torchbayes.series.structure.events import Bend, Event, Spread, Step
from torchbayes.series.structure.fit import Fit
from torchbayes.series.structure.posterior import LEAST_INFORMATION, Score
from torchbayes.series.structure.removal import SHARED_SOLVES, Removal
from torchbayes.series.structure.revisions import step_in_place_of, weighed_columns
from torchbayes.series.structure.spreads import spread_places


class Change(NamedTuple):
    kind: str
    row: int
    log_odds: float  # of one between its neighbours, against none
    first_row: int  # of the `chances`
    chances: Tensor  # of each row between its neighbours


class Estimates(NamedTuple):
    changes: list[Change]
    # The jump of the working values into each row, and its standard error: (2, n). At a step, those allow for the
    # doubt about its row.
    jumps: Tensor


def estimates(fit: Fit, exact: Fit) -> Estimates:
    """`exact` is the same hypothesis with no term held."""
    posterior = exact.posterior
    jumps = _size(exact, posterior.steps, posterior.chances, (0,))[:, :-1]
    found = [*_steps(exact, jumps), *_bends(exact), *_spreads(fit)]
    if len(found) <= SHARED_SOLVES:  # the noise and the likelihood may then follow the loss of each
        found = [(event, own._replace(log_odds=_log_odds(fit, event))) for event, own in found]
    return Estimates(sorted((own for _, own in found), key=lambda change: change.row), jumps)


def _log_odds(fit: Fit, event: Event) -> float:
    return fit.log_posterior - (replace(fit, shortlist=None) if fit.shortlist else fit).changed([event]).log_posterior


def _size(fit: Fit, score: Score, chances: Tensor, over: tuple[int, ...]) -> Tensor:
    """The mean and the deviation of a column's weight under a flat prior, averaged `over` axes of (G, k)."""
    information = score.information.clamp_min(LEAST_INFORMATION)
    sizes = score.gradient / information
    variances = (score.squares - sizes * score.gradient).clamp_min(fit.posterior.floor) / (fit.posterior.degrees - 3)
    mean = (chances * sizes).sum(over)
    return torch.stack([mean, (chances * (variances / information + (sizes - mean).square())).sum(over).sqrt()])


def _steps(fit: Fit, jumps: Tensor) -> Iterator[tuple[Event, Change]]:
    """Each step with its odds and its place. It also writes their sizes into `jumps`."""
    if not (steps := fit.of_kind(Step)):
        return
    removal = Removal.of(fit, steps)
    for at, (step, factor) in enumerate(zip(steps, removal.log_bayes_factors.tolist(), strict=True)):
        first, score, joint, _ = step_in_place_of(fit, removal, steps, at, step.variance)
        chances = joint.flatten().softmax(0).view_as(joint)
        jumps[:, step.row] = _size(fit, score, chances, (0, 1))
        yield (
            step,
            Change(step.kind, step.row, factor + step.log_prior(fit.places, len(steps) - 1), first, chances.sum(0)),
        )


def _bends(fit: Fit) -> Iterator[tuple[Event, Change]]:
    """Each bend with its odds and its place. Gains are worked out at growing distances, and interpolated between."""
    if not any(bend.row for bend in fit.of_kind(Bend)):
        return
    bends = fit.of_kind(Bend)
    removal, bounds = Removal.of(fit, bends), [0, *(bend.row for bend in bends), fit.rows - 1]
    shifts = np.geomspace(1, fit.rows, 16).round().astype(int)
    for at, (bend, factor) in enumerate(zip(bends, removal.log_bayes_factors.tolist(), strict=True)):
        if bend.row:
            rows = np.unique((bend.row + np.r_[-shifts, 0, shifts]).clip(bounds[at] + 1, bounds[at + 2] - 1))
            gains = [gain for _, gain, _ in weighed_columns(fit, removal, [(at, Bend(row, 0)) for row in rows])]
            chances = fit.ticks.new_tensor(np.interp(np.arange(rows[0], rows[-1] + 1), rows, gains)).softmax(0)
            yield bend, Change(bend.kind, bend.row, factor + bend.log_prior(fit.places, 0), int(rows[0]), chances)


def _spreads(fit: Fit) -> Iterator[tuple[Event, Change]]:
    for spread, (first, gains) in zip(fit.of_kind(Spread), spread_places(fit), strict=True):
        yield spread, Change(spread.kind, spread.row, float(gains.max()), first, gains.softmax(0))


def best_candidate(fit: Fit) -> tuple[int, float]:
    """The row of the step that came nearest to being one, and its log odds."""
    move = best_step(fit)
    return move.new[0].row, fit.changed(new=move.new).log_posterior - fit.log_posterior
