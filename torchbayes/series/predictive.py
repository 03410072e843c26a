"""What a series' past says of later rows, averaged over the models that its evidence leaves open."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.clock import Clock
from torchbayes.core.errors import InputError
from torchbayes.core.series import Series
from torchbayes.series.additions import trend_of
from torchbayes.series.calendar import Calendar
from torchbayes.series.channels import MeanFactor, channel_factors
from torchbayes.series.events import Bend, Spread
from torchbayes.series.fit import Fit, most_probable
from torchbayes.series.inputs import FEWEST_ROWS, with_values
from torchbayes.series.likelihoods import IDENTITY, Likelihood
from torchbayes.series.noise import damped_trends
from torchbayes.series.paths import drawn_paths, shares_of
from torchbayes.series.search import on_other_scales, search
from torchbayes.series.terms import Covariates, Term
from torchbayes.series.windows import MOST_ROWS, first_fits

MOST_DRAWS, FEWEST_DRAWS, MOST_CELLS = 2_000, 200, 4_000_000
MOST_AHEAD = 200_000  # rows times channels
# No model is true, and the evidence judges only one row ahead. So the log evidence of each trend is divided by this.
TREND_TEMPERATURE = 3.0
# Evidence for logs is mostly about the noise's spread and says little of the path, so it counts as so many rows.
SCALE_ROWS = 2.0
LEAST_SHARE = 0.02  # of a model. With less it could move the mean, and yet be outside the interval
DRIFT = 0.02  # the prior variance of the slope about which one damped trend wanders, in units of the noise's


class Predictive(NamedTuple):
    mean: Tensor  # (h, d) amounts
    draws: Tensor  # (S, h, d)
    periods: list[float]
    covariates: list[str]  # that the evidence kept


class FutureRows(NamedTuple):
    """The h rows to come, and how many draws of them are wanted."""

    clock: Clock  # of the whole series, which ends in them
    exposures: Tensor  # (h,)
    draws: int
    random: np.random.Generator


@torch.inference_mode()
def predictive(whole: Series, first: int) -> Predictive:
    """The distribution of the rows from `first` on, given the latest MOST_ROWS before it. Rows are oldest first."""
    whole, first = whole.take(slice(max(first - MOST_ROWS, 0), None)).alone(), min(first, MOST_ROWS)
    series = _past(whole, first)
    horizon, width = len(whole) - first, series.values.shape[1]
    exposures = series.values.new_ones(horizon) if whole.exposure is None else whole.exposure[first:].nan_to_num(1)
    count = min(max(MOST_CELLS // (horizon * width), FEWEST_DRAWS), MOST_DRAWS) // 2 * 2
    ahead = FutureRows(series.whole.clock, exposures, count, np.random.default_rng(0))
    channels, fits = zip(*(_of_channel(series, column, ahead) for column in range(width)), strict=True)
    draws, terms = torch.stack(channels, dim=2), [term for own in fits for fit in own for term in fit.terms]
    periods = sorted({term.basis.period * series.clock.step for term in terms} - {0})
    kept = {at for term in terms if isinstance(term.basis, Covariates) for at in term.basis.chosen}
    return Predictive(draws[0], draws[1:], periods, [name for at, name in enumerate(series.covariates) if at in kept])


def _past(whole: Series, first: int) -> Series:
    values = whole.values.clone()
    values[first:] = math.nan
    if (cells := values[first:].numel()) > MOST_AHEAD:
        raise InputError(f"The rows to come times the channels are {cells:,}, and the limit is {MOST_AHEAD:,}.")
    for column, count in enumerate((~values.isnan()).sum(0).tolist()):
        if count < FEWEST_ROWS:
            name = f' in "{whole.names[column]}"' if whole.names else f" in channel {column}"
            where = name * (values.shape[1] > 1)
            raise InputError(f"There is too little past: {count} rows have a value{where}, and it takes {FEWEST_ROWS}.")
    # Gaps in the covariates lie only in rows that are neither fitted nor forecast.
    filled = {name: column.where(column.isfinite(), column.nanmedian()) for name, column in whole.covariates.items()}
    return with_values(replace(whole, values=values, covariates=filled))


def _of_channel(series: Series, column: int, ahead: FutureRows) -> tuple[Tensor, list[Fit]]:
    """The mean, and then the draws: (1 + count, h). And the best fit of each factor."""
    is_known = ~series.rates[:, column].isnan()
    rates, amounts = series.rates[is_known, column], series.values[is_known, column]
    if (rates == rates[0]).all():
        return (rates[0] * ahead.exposures).expand(1 + ahead.draws, -1), []
    factors, fits = list(channel_factors(series, column)), []
    draws = torch.ones_like(ahead.exposures) if any(factor.has_exposure for factor in factors) else ahead.exposures
    for factor in factors:
        models = plausible_models(factor, series)
        fits.append(most_probable(*models))
        if series.exposure is not None and factor.has_exposure:
            draws = draws * _drawn(models, ahead, series.exposure[factor.rows])
        else:
            plain = ahead._replace(exposures=torch.ones_like(ahead.exposures))
            draws = draws * _drawn(models, plain, rates.new_ones(())) * factor.multiple
    is_never_negative = (amounts >= 0).all() and ((amounts % 1 == 0).all() or (amounts == 0).any())
    return draws.clamp_min(0) if is_never_negative else draws, fits


def plausible_models(factor: MeanFactor, series: Series) -> list[Fit]:
    """The best hypothesis on each scale: with its own lines, with a straight trend, and with a damped one."""
    calendar = Calendar.of(series.clock, series.period)
    rivals = first_fits(factor.clock, factor.rivals, calendar, slice(None), len(series.values))
    best, models = search(rivals, calendar), list[Fit]()
    for scaled in (best, *on_other_scales(best, rivals)):
        fit = _with_chosen_covariates(replace(scaled, shortlist=None) if scaled.shortlist else scaled)
        bends = fit.of_kind(Bend)
        models += [fit] if bends else [fit, fit.changed(new=[trend_of(fit)])]
        if fit.likelihood.has_own_spread:
            damped = replace(fit, shortlist=damped_trends(fit.device))
            models += [damped.changed([*bends, *fit.of_kind(Spread)], drift) for drift in ([], [Bend(0, DRIFT)])]
    return models


def _with_chosen_covariates(fit: Fit) -> Fit:
    """Drop the weakest covariate, for as long as that raises the evidence."""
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


def _drawn(models: Sequence[Fit], ahead: FutureRows, past_exposures: Tensor) -> Tensor:
    """Of one factor: the mean, and then draws in no order: (1 + count, h)."""
    clock, exposures, count, random = ahead
    paths, mean = [], torch.zeros_like(exposures)
    for model, pairs in zip(models, shares_of(_chances(models), count // 2), strict=True):
        if pairs:
            likelihood = model.likelihood
            relative = likelihood.relative_ahead(exposures.where(exposures > 0, 1.0), past_exposures)
            values = drawn_paths(model, clock, relative, 2 * pairs, random)
            paths.append(likelihood.drawn(values, exposures, random))
            mean += _mean(likelihood, values) * exposures * (2 * pairs / count)
    return torch.cat([mean[None], torch.cat(paths)[random.permutation(count)]])


def _chances(models: Sequence[Fit]) -> Tensor:
    """The models' tempered posterior probabilities, up to a factor: (models,)."""
    scores = models[0].ticks.new_tensor([own.log_posterior for own in models])
    links = [own.likelihood.link for own in models]
    is_alike = scores.new_tensor([[own is other for other in links] for own in links]).bool()
    on_scale = scores.where(is_alike, -math.inf)  # (models, models)
    of_trend, best = (on_scale / TREND_TEMPERATURE).softmax(1).diagonal(), on_scale.amax(1)
    temperature = TREND_TEMPERATURE if links[int(scores.argmax())] is IDENTITY else models[0].rows / SCALE_ROWS
    chances = of_trend * ((best - best.max()) / temperature).exp()
    return chances * (chances > LEAST_SHARE * chances.sum())


def _mean(likelihood: Likelihood, values: Tensor) -> Tensor:
    """The mean over one row's noise, about the expected path: (S, h) -> (h,).

    In logs, the mean over all paths would be ruled by the few that run away.
    """
    path = values.mean(0)
    noise = (values[:, 0] - path[0]).sort().values[len(values) // 80 :: len(values) // 40 + 1]
    return likelihood.link.mean((path + (noise - noise.mean())[:, None]) * likelihood.unit + likelihood.centre).mean(0)


def central_interval(draws: Tensor, level: float) -> tuple[Tensor, Tensor]:
    """(S, ...) -> (...), (...)."""
    ordered, tail = draws.sort(0).values, int((1 - level) / 2 * len(draws))
    return ordered[tail].clone(), ordered[-1 - tail].clone()
