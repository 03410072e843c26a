"""The odds, the place and the size of each lasting change, from the one posterior."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.series.structure.additions import best_step, new_trend
from torchbayes.series.structure.events import Event, Spread, Step
from torchbayes.series.structure.fit import Fit
from torchbayes.series.structure.moves import moved
from torchbayes.series.structure.posterior import LEAST_INFORMATION, Score
from torchbayes.series.structure.removal import SHARED_SOLVES, Removal
from torchbayes.series.structure.revisions import step_in_place_of
from torchbayes.series.structure.spreads import spread_places


class Change(NamedTuple):
    kind: str
    row: int
    log_odds: float  # of one between its neighbours, against none
    first_row: int  # of the `chances`
    chances: Tensor  # of each row between its neighbours
    end: int = 0  # the last row of one that takes several


class Estimates(NamedTuple):
    changes: list[Change]
    # The jump of the working values into each row, and its standard error: (2, n). At a step, those allow for the
    # doubt about its row.
    jumps: Tensor


def estimates(fit: Fit, exact: Fit) -> Estimates:
    """`exact` is the same hypothesis with no term held."""
    posterior = exact.posterior
    jumps = _size(exact, posterior.steps, posterior.chances, (0,))[:, :-1]
    found = [*_steps(exact, jumps), *_spreads(fit)]
    if len(found) <= SHARED_SOLVES:  # the noise and the likelihood may then follow the loss of each
        sure = 100 if fit.shortlist else math.inf  # in a long series, such odds are not worth another fit
        found = [(at, own._replace(log_odds=_log_odds(fit, at)) if own.log_odds < sure else own) for at, own in found]
    return Estimates(sorted((own for _, own in found), key=lambda change: change.row), jumps)


def _log_odds(fit: Fit, event: Event) -> float:
    """A trend is a rival. A level that wanders only to stand in for the event tells of the same change, and is none."""
    without = (replace(fit, shortlist=None) if fit.shortlist else fit).changed([event])
    wandering, in_its_place = (each.screening.chance_of_wandering for each in (fit, without))
    log_odds = fit.log_posterior - without.log_posterior - math.log(max(1 - in_its_place * (1 - wandering), 1e-3))
    if log_odds < 15 and (trend := new_trend(without)):  # beyond that, the search would have taken the trend
        return min(log_odds, fit.log_posterior - moved(without, trend).log_posterior)
    return log_odds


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


def _spreads(fit: Fit) -> Iterator[tuple[Event, Change]]:
    for spread, (first, gains) in zip(fit.of_kind(Spread), spread_places(fit), strict=True):
        yield spread, Change(spread.kind, spread.row, float(gains.max()), first, gains.softmax(0))


def best_candidate(fit: Fit) -> tuple[int, float]:
    """The row of the step that came nearest to being one, and its log odds."""
    move = best_step(fit)
    return move.new[0].row, fit.changed(new=move.new).log_posterior - fit.log_posterior
