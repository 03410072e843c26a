"""What a fit says of a series on the scale of its link: its parts, and each change's odds, place and size."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.changepoint.sizes import Sides
from torchbayes.kernels.noise import solve_banded
from torchbayes.series.structure.additions import best_step, moved, new_trend, spread_places
from torchbayes.series.structure.events import Event, Pulse, Spread, Step
from torchbayes.series.structure.fit import MOST_WORK, Fit
from torchbayes.series.structure.likelihoods import IDENTITY, ChannelLikelihood
from torchbayes.series.structure.posterior import LEAST_INFORMATION, Score
from torchbayes.series.structure.revisions import SHARED_SOLVES, Removal, step_in_place_of
from torchbayes.series.structure.terms import TermBasis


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
        found = [
            (at, estimate._replace(log_odds=_log_odds(fit, at)) if estimate.log_odds < sure else estimate)
            for at, estimate in found
        ]
    return Estimates(sorted((estimate for _, estimate in found), key=lambda change: change.row), jumps)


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


class FittedTerm(NamedTuple):
    basis: TermBasis
    weights: Tensor  # (k,)
    effects: dict[str, tuple[float, float]]  # each with its standard error


@dataclass(frozen=True)
class Decomposition:
    likelihood: ChannelLikelihood
    terms: list[FittedTerm]
    trend: Tensor  # (n,) the line, the steps and the noise that lasts
    adjusted: Tensor  # (n,) the trend and the noise that passes
    deviations: Tensor  # (n,) of a forecast one row ahead
    jumps: Tensor  # (2, n) as in Estimates
    precisions: Tensor  # (n,) of the rows, up to a factor
    changes: list[Change]
    pulses: list[tuple[int, int]]  # start and stop
    candidate: tuple[int, float]  # the row and the log odds of the surest change, or of the step that came nearest
    log_posterior: float

    @classmethod
    def of(cls, fit: Fit) -> "Decomposition":
        exact = replace(fit, most_work=20 * MOST_WORK) if fit.posterior is not fit.joint else fit
        likelihood, (changes, jumps) = fit.likelihood, estimates(fit, exact)
        trend, adjusted = _trend_and_adjusted(exact) * likelihood.unit + likelihood.centre
        return cls(
            likelihood,
            fitted_terms(exact),
            trend,
            adjusted,
            (fit.errors.square().mean() * fit.sparse[0].scales).sqrt() * likelihood.unit,
            jumps * likelihood.unit,
            1 / (likelihood.relative * fit.sparse[0].scales),
            changes,
            _stretches(fit.passing),
            max(((each.row, each.log_odds) for each in changes), key=lambda each: each[1])
            if changes
            else best_candidate(fit),
            fit.log_posterior,
        )

    def sides(self, positions: Tensor, ends: Tensor, covariates: Tensor) -> Sides:
        """Of changes from these positions to these ends (k,), where the covariates add (n,). NaN at either edge."""
        rows, link = len(self.trend), self.likelihood.link
        at, bounds = positions.clamp(1, rows - 1), pad(pad(positions, (1, 0)), (0, 1), value=rows).cummax(0).values
        totals = pad(torch.stack([self.precisions, covariates]).cumsum(1), (1, 0))[:, bounds].diff()
        (jump, error), known = self.jumps[:, at], totals[0].clamp_min(self.precisions.min())
        ends = ends.clamp_max(rows - 1)
        jump = jump.where(ends <= at, self.trend[ends] - self.trend[at - 1])
        error = error.where(ends <= at, error.hypot(self.jumps[1, ends]))
        before = self.trend[at - 1] + totals[1, 1:] / bounds.diff()[1:].clamp_min(1)
        means = link.mean(torch.stack([before, before + jump])).where(at == positions, math.nan)
        # The jump's variance falls to each side as far as less is known of it.
        shares = torch.stack([known[1:], known[:-1]]) / (known[1:] + known[:-1])
        errors = link.slope(means) * error * shares.sqrt()
        # A rate that has fallen to nothing may have any log, but is near 0 for all that.
        return Sides(means, errors if link is IDENTITY else errors.minimum(means.amax(0) * shares.sqrt() * 2))


def fitted_terms(fit: Fit) -> list[FittedTerm]:
    if not fit.terms:
        return []
    joint, unit, terms = fit.joint, fit.likelihood.unit, []
    covariance = joint.covariance()
    for term, columns in zip(fit.terms, fit.by_term(torch.arange(len(covariance), device=fit.device)), strict=True):
        effects = {}
        for name, shares in term.basis.effects().items():
            at_columns, factors = columns[list(shares)], covariance.new_tensor(list(shares.values()))
            variance = factors @ covariance[at_columns][:, at_columns] @ factors
            effects[name] = unit * float(joint.weights[at_columns] @ factors), unit * float(variance.sqrt())
        terms.append(FittedTerm(term.basis, joint.weights[columns] * unit, effects))
    return terms


def _trend_and_adjusted(fit: Fit) -> Tensor:
    """The working values less all that passes, under the likeliest mix; and less only the terms and pulses: (2, n)."""
    joint, (shocks, events) = fit.joint, fit.sparse
    rho, white, autoregressive = joint.mixes.table[joint.likeliest, :3]
    gradients = joint.spike_gradients[joint.likeliest]
    adjusted = fit.likelihood.values - fit.offset / fit.likelihood.unit - shocks.white * gradients
    weights = joint.standardised[joint.likeliest, :, 0] * joint.deviations
    for event, weight in zip(events, weights, strict=False):
        adjusted -= weight * event.column(fit.ticks) * (event.kind == Pulse.kind)
    for term, of_term in zip(fit.terms, fit.by_term(weights), strict=True):
        adjusted -= of_term @ term.columns
    # The mean of the AR(1) noise is its covariance times the gradients: a filter backwards, and one forwards.
    fades = rho ** (fit.rows / 10) < 0.45  # what has not within a tenth of the series is trend
    recursion = torch.stack([torch.ones_like(gradients), -rho.expand_as(gradients)], dim=1)
    innovations = solve_banded(recursion, gradients[None], "T") * (autoregressive * fades * shocks.scales)
    innovations[:, 0] /= 1 - rho**2
    passing = white * shocks.scales * shocks.relative * gradients + solve_banded(recursion, innovations)[0]
    return torch.stack([adjusted - passing, adjusted])


def _stretches(pulses: list[Event]) -> list[tuple[int, int]]:
    """The start and stop of each pulse, with those that touch joined."""
    joined = list[tuple[int, int]]()
    for pulse in pulses:
        if joined and pulse.row <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], pulse.stop)
        else:
            joined.append((pulse.row, pulse.stop))
    return joined
