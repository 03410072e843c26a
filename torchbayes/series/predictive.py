"""What a series' past says of later rows, averaged over the models that its evidence leaves open."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.errors import InputError
from torchbayes.series.additions import trend_of
from torchbayes.series.channels import Factor, channel_factors
from torchbayes.series.events import Bend, Spread
from torchbayes.series.fit import Fit, most_probable
from torchbayes.series.given import Given
from torchbayes.series.inputs import FEWEST_ROWS, Inputs
from torchbayes.series.likelihoods import IDENTITY, Likelihood
from torchbayes.series.noise import damped_trends
from torchbayes.series.paths import drawn_paths, shares_of
from torchbayes.series.search import on_other_scales, search
from torchbayes.series.terms import Covariates, Term
from torchbayes.series.windows import MOST_ROWS, first_fits

MOST_DRAWS, FEWEST_DRAWS, MOST_CELLS = 2_000, 200, 4_000_000
# No model is true, and the evidence judges one row ahead. So its verdict is taken to this root. If it favours logs,
# that is mostly for the noise's spread, and says little of the path: it then counts as the verdict of so many rows.
TREND_TEMPERATURE, SCALE_ROWS = 3.0, 2.0
LEAST_SHARE = 0.02  # of a model. With less it could move the mean, and yet be outside the interval
DRIFT = (
    0.02  # the prior variance of the slope about which one damped trend wanders, for a step and the noise's variance
)


class Predictive(NamedTuple):
    mean: Tensor  # (h, d) amounts
    draws: Tensor  # (S, h, d)
    periods: list[float]
    covariates: list[str]  # that the evidence kept


@torch.inference_mode()
def predictive(given: Given, first: int) -> Predictive:
    """Of the rows from `first` on, given the latest MOST_ROWS before it. The oldest row must come first."""
    if first > MOST_ROWS:
        given, first = (
            given.take(torch.arange(first - MOST_ROWS, given.rows, device=given.covariates.device)),
            MOST_ROWS,
        )
    past = given.series.values.clone()
    past[first:] = math.nan
    for column, count in enumerate((~past.isnan()).sum(0).tolist()):
        if count < FEWEST_ROWS:
            name = f' in "{given.series.names[column]}"' if given.series.names else f" in channel {column}"
            where = name * (past.shape[1] > 1)
            raise InputError(f"There is too little past: {count} rows have a value{where}, and it takes {FEWEST_ROWS}.")
    given = _with_gaps_filled(given)
    inputs, random = Inputs.of(replace(given, series=replace(given.series, values=past))), np.random.default_rng(0)
    exposures = torch.ones_like(past[first:, 0]) if given.exposure is None else given.exposure[first:]
    count = min(max(MOST_CELLS // len(exposures), FEWEST_DRAWS), MOST_DRAWS) // 2 * 2
    draws, fits = past.new_ones(1 + count, len(exposures), past.shape[1]), list[Fit]()
    for column, rates in enumerate(inputs.rates.T):
        known = rates[~rates.isnan()]
        if (known == known[0]).all():
            draws[..., column] = known[0] * exposures
            continue
        for factor in channel_factors(inputs, column):
            models = open_models(factor, inputs)
            fits.append(most_probable(*models))
            own = exposures if factor.has_exposure else torch.ones_like(exposures)
            draws[..., column] *= _drawn(models, factor, inputs, first, own, count, random) * factor.multiple
        if not factor.has_exposure:  # the amounts were too few for a factor of their own
            draws[..., column] *= exposures
        amounts = inputs.values[:, column].nan_to_num(0)
        if (amounts >= 0).all() and ((amounts % 1 == 0).all() or (amounts == 0).any()):
            draws[..., column].clamp_min_(0)
    periods = sorted({period * inputs.clock.step for fit in fits for period in fit.periods})
    bases = [term.basis for fit in fits for term in fit.terms if isinstance(term.basis, Covariates)]
    return Predictive(
        draws[0], draws[1:], periods, list(dict.fromkeys(basis.names[at] for basis in bases for at in basis.chosen))
    )


def _with_gaps_filled(given: Given) -> Given:
    """Of the covariates and the exposure, which have them only in rows that nobody asks about."""
    covariates = given.covariates.where(given.covariates.isfinite(), given.covariates.nanmedian(0).values)
    return replace(
        given, covariates=covariates, exposure=None if given.exposure is None else given.exposure.nan_to_num(1)
    )


def open_models(factor: Factor, inputs: Inputs) -> list[Fit]:
    """The best hypothesis on each scale: with its own lines, with a straight trend, and with a damped one."""
    rivals = first_fits(factor.timeline, factor.rivals, inputs.calendar, slice(None), len(inputs.values))
    best, models = search(rivals, inputs.calendar), list[Fit]()
    for scaled in (best, *on_other_scales(best, rivals)):
        fit = _with_chosen_covariates(replace(scaled, shortlist=None) if scaled.shortlist else scaled)
        bends = fit.of_kind(Bend)
        models += [fit] if bends else [fit, fit.changed(new=[trend_of(fit)])]
        if fit.likelihood.has_own_spread:
            damped = replace(fit, shortlist=damped_trends(fit.device))
            models += [damped.changed([*bends, *fit.of_kind(Spread)], drift) for drift in ([], [Bend(0, DRIFT)])]
    return models


def _with_chosen_covariates(fit: Fit) -> Fit:
    """The weakest goes, for as long as the evidence is better without it."""
    while fit.terms and isinstance(basis := fit.terms[0].basis, Covariates):
        term, *others = fit.terms
        weights, variances = (fit.by_term(each)[0] for each in (fit.joint.weights, fit.joint.covariance().diagonal()))
        kept = (weights.square() / variances).argsort()[1:].sort().values
        fewer = replace(basis, chosen=tuple(basis.chosen[at] for at in kept.tolist()))
        smaller = [
            Term(fewer, term.columns[kept], torch.arange(len(kept), device=fit.device), term.variances[kept], 0.0)
        ]
        other = replace(fit, terms=(*smaller[: len(kept)], *others)).settled()
        if other.log_posterior < fit.log_posterior:
            break
        fit = other
    return fit


def _drawn(
    models: Sequence[Fit],
    factor: Factor,
    inputs: Inputs,
    first: int,
    exposures: Tensor,
    count: int,
    random: np.random.Generator,
) -> Tensor:
    """Of one factor: the mean, and then draws in no order: (1 + count, h)."""
    ahead, paths, mean = inputs.every_row.take(slice(first, None)), [], torch.zeros_like(exposures)
    has_past = inputs.exposure is not None and factor.has_exposure
    past = cast(Tensor, inputs.exposure)[factor.rows] if has_past else exposures.new_ones(())
    for model, pairs in zip(models, shares_of(_chances(models), count // 2), strict=True):
        if pairs:
            likelihood = model.likelihood
            relative = likelihood.relative_ahead(exposures.where(exposures > 0, 1.0), past)
            values = drawn_paths(model, ahead, relative, 2 * pairs, random)
            paths.append(likelihood.drawn(values, exposures, random))
            mean += _mean(likelihood, values) * exposures * (2 * pairs / count)
    return torch.cat([mean[None], torch.cat(paths)[random.permutation(count)]])


def _chances(models: Sequence[Fit]) -> Tensor:
    scores = models[0].ticks.new_tensor([model.log_posterior for model in models])
    is_alike = (
        scores.new_tensor([[own.likelihood.link is other.likelihood.link for other in models] for own in models]) > 0
    )
    on_scale = scores.where(is_alike, -math.inf)  # (models, models)
    of_trend = (on_scale / TREND_TEMPERATURE).softmax(1).diagonal()
    best = on_scale.amax(1)
    is_plain = most_probable(*models).likelihood.link is IDENTITY
    chances = of_trend * ((best - best.max()) / (TREND_TEMPERATURE if is_plain else models[0].rows / SCALE_ROWS)).exp()
    return chances * (chances > LEAST_SHARE * chances.sum())


def _mean(likelihood: Likelihood, values: Tensor) -> Tensor:
    """Over the noise of one row, about the expected path: (S, h) -> (h,).

    In logs, the mean over all paths would be ruled by the few that run away.
    """
    path = values.mean(0)
    noise = (values[:, 0] - path[0]).sort().values[len(values) // 80 :: len(values) // 40 + 1]
    return likelihood.link.mean((path + (noise - noise.mean())[:, None]) * likelihood.unit + likelihood.centre).mean(0)


def central_interval(draws: Tensor, level: float) -> tuple[Tensor, Tensor]:
    """(S, ...) -> (...), (...)."""
    ordered, tail = draws.sort(0).values, int((1 - level) / 2 * len(draws))
    return ordered[tail].clone(), ordered[-1 - tail].clone()
