"""The seasons of a series. The periodogram proposes each period, and the evidence takes or refuses it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import torch
from torch import Tensor

from torchbayes.changepoint.periodogram import Periodogram, harmonics
from torchbayes.changepoint.sizes import detrended
from torchbayes.core.clock import Clock
from torchbayes.core.devices import row_chunks
from torchbayes.series.calendar import Calendar, best_period
from torchbayes.series.structure.fit import Fit, most_probable
from torchbayes.series.structure.posterior import LEAST_INFORMATION, MixPosterior
from torchbayes.series.structure.terms import DenseTerm, TermBasis

MOST_SEASONS = 3
LOG_PRIOR = -8.0  # of a season, beside the cost of the variances that it brings
ROUND_LOG_ODDS = 5.0  # of a whole or customary period, against one nearby that is neither
# A season has so many harmonics. One of the calendar's may be rough, and has any more that are likely enough.
SMOOTH_HARMONICS, LEAST_SHARE, LEAST_CHI_SQUARE = 8, 0.3, 9.0
# The first so many harmonics may drift, by one slow cosine for so many turns, and by so many at most.
DRIFTING_HARMONICS, TURNS_FOR_A_COSINE, MOST_COSINES = 6, 3, 4
LEAST_DRIFT_WEIGHTS = 2.0  # the effective number of weights below which drift is left out
FROM_TUNING = 50.0  # the other terms are tuned with a new one, and may gain so many nats by that

Spectrum = Callable[[Fit], Periodogram]  # of what a fit has not explained


@dataclass(frozen=True)
class Season(TermBasis):
    """The harmonics of an octave share a variance, and so does all the drift."""

    period: float
    orders: tuple[int, ...] = ()  # rising
    span: float = 0.0  # of the series, over which it drifts

    part, least_variance = "season", 1e-6

    @cached_property
    def groups(self) -> list[int]:
        octaves = [(order - 1).bit_length() for order in self.orders for _ in ("cosine", "sine")]
        return octaves + [-1] * (self._cosines * self._drifting)

    def columns(self, clock: Clock) -> Tensor:
        waves = self.waves(clock.local)
        return torch.cat([waves, (self._slow(clock.ticks)[:, None] * self._damped(waves)).flatten(0, 1)])

    def times(self, weights: Tensor, clock: Clock) -> Tensor:
        """Each phase is worked out once, however many rows have it."""
        steady, drifts = weights.split([2 * len(self.orders), self._cosines * self._drifting])
        sums = []
        for chunk in row_chunks(len(clock.ticks), 8, weights.device):
            phases, places = (clock.local[chunk] % self.period).unique(return_inverse=True)
            waves = self.waves(phases)
            drift = (drifts.view(self._cosines, self._drifting) @ self._damped(waves))[:, places]
            sums.append((steady @ waves)[places] + (drift * self._slow(clock.ticks[chunk])).sum(0))
        return torch.cat(sums)

    def waves(self, ticks: Tensor) -> Tensor:
        """Each harmonic's cosine and sine: (n,) -> (2 harmonics, n)."""
        angles = ticks % self.period * (2 * math.pi / self.period) * ticks.new_tensor(self.orders)[:, None]
        return torch.stack([angles.cos(), angles.sin()], dim=1).flatten(0, 1)

    @property
    def _cosines(self) -> int:
        return min(int(self.span / self.period / TURNS_FOR_A_COSINE), MOST_COSINES)

    @property
    def _drifting(self) -> int:
        return 2 * sum(order <= DRIFTING_HARMONICS for order in self.orders)

    def _damped(self, waves: Tensor) -> Tensor:
        return (waves / waves.new_tensor(self.orders).repeat_interleave(2).sqrt()[:, None])[: self._drifting]

    def _slow(self, ticks: Tensor) -> Tensor:
        orders = ticks.new_tensor(range(1, 1 + self._cosines))[:, None]
        return (math.pi * orders / self.span * ticks).cos() / orders


def residual_spectrum(fit: Fit) -> Periodogram:
    return Periodogram(fit.cleaned(), fit.clock.local.cummax(0).values)


def with_seasons(fit: Fit, calendar: Calendar, spectrum: Spectrum) -> Fit:
    known, given = fit.periods, calendar.given
    while len(known) < (MOST_SEASONS if given is None else len(given)):
        periodogram = spectrum(fit)
        proposals = _proposals(periodogram, calendar, known) if given is None else [given[len(known)]]
        grown = [_with_season(fit, period, periodogram, calendar, known) for period in proposals]
        if given is None:
            grown = [candidate for candidate in grown if candidate is not fit]
            grown = [_with_sharper_period(fit, candidate, periodogram, calendar, known) for candidate in grown]
            best = most_probable(
                fit, *(each for each in grown if each.periods[-1] in calendar.periods or _matters(each))
            )
            if best is not fit and fit.terms and best.log_posterior < fit.log_posterior + FROM_TUNING:
                best = most_probable(best, fit := most_probable(fit, fit.tuned().tuned()))
            if best is fit:
                break
            grown, proposals = [best], best.periods[-1:]
        fit = fit if grown[0] is fit else _without_unused_drift(grown[0])
        known.append(proposals[0])
    return fit


def _matters(fit: Fit) -> bool:
    """Whether the last season has a twentieth of the variance. A slighter one needs the calendar to name it."""
    season = fit.by_term(fit.joint.weights)[-1] @ fit.terms[-1].columns
    return bool(20 * season.var() > detrended(fit.cleaned() + fit.held / fit.likelihood.unit, fit.ticks).var())


def _proposals(periodogram: Periodogram, calendar: Calendar, known: list[float]) -> list[float]:
    period = best_period(periodogram, calendar, known)
    if period is None:  # with few turns, or beside a step, a week or a year is lost among the slow noise
        usual = {*calendar.short, calendar.year} & {*calendar.expected_after(known)} if calendar.has_dates else set()
        return sorted(usual_period for usual_period in usual - {*known} if usual_period >= 2)
    # The side lobes of one peak, as after a gap, may pass for the harmonics of a longer period.
    peaks = (1 / periodogram.peaks(1, 1 / period)).tolist() if period not in calendar.periods else []
    return [period, *(peak for peak in peaks if 2 <= peak < period / 1.5)]


def _with_sharper_period(fit: Fit, grown: Fit, periodogram: Periodogram, calendar: Calendar, known: list[float]) -> Fit:
    rough = grown.periods[-1]
    period = rough if calendar.has_dates and rough in calendar.periods else _sharpened(fit, grown, calendar)
    return grown if period == rough else _with_season(fit, period, periodogram, calendar, known)


def _with_season(fit: Fit, period: float, periodogram: Periodogram, calendar: Calendar, known: list[float]) -> Fit:
    """The fit with one more season; or unchanged, if the `known` periods have all of this one's harmonics."""
    shares = harmonics(periodogram.for_period(period), fit.ticks.new_tensor([period]), known)[1][0].tolist()
    may_be_rough = calendar.given is not None or period in calendar.periods
    most = calendar.most_harmonics(period) if may_be_rough else SMOOTH_HARMONICS
    possible = {order for order, share in enumerate(shares[:most], 1) if share > 0}
    orders = {order for order in possible if order <= SMOOTH_HARMONICS or shares[order - 1] > LEAST_SHARE}
    if not orders:
        return fit
    grown = _grown(fit, Season(period, tuple(sorted(orders)), calendar.span))
    for _ in range(2):  # the periodogram overlooks the weaker harmonics
        if not (more := _missed_harmonics(grown, Season(period, tuple(sorted(possible - orders))))):
            break
        orders.update(more)
        grown = most_probable(grown, _grown(fit, Season(period, tuple(sorted(orders)), calendar.span)))
    return grown


def _grown(fit: Fit, season: Season) -> Fit:
    return replace(fit, terms=(*fit.terms, DenseTerm.of(season, fit.clock, LOG_PRIOR))).tuned().tuned()


def _without_unused_drift(fit: Fit) -> Fit:
    """Drop the last season's drift if the data hardly determine it, since its columns would only cost time."""
    *others, term = fit.terms
    season = cast(Season, term.basis)
    steady = 2 * len(season.orders)
    if (
        steady == len(term.columns)
        or (fit.joint.determined * fit.joint.chances)[:, steady - len(term.columns) :].sum() > LEAST_DRIFT_WEIGHTS
    ):
        return fit
    kept = DenseTerm(
        replace(season, span=0.0), term.columns[:steady], term.groups[:steady] - 1, term.variances[1:], LOG_PRIOR
    )
    return replace(fit, terms=(*others, kept))


def _missed_harmonics(fit: Fit, others: Season) -> list[int]:
    """Among harmonics that the fit lacks, the orders of those that its residuals clearly have."""
    if not others.orders:
        return []
    posterior = fit.joint
    gradient, information, squares = posterior.score(others.waves(fit.clock.local))
    explained = gradient.square() / information.clamp_min(LEAST_INFORMATION) * (posterior.degrees / squares)
    chi_squares = explained[posterior.likeliest].view(-1, 2).sum(1).tolist()
    return [
        order for order, chi_square in zip(others.orders, chi_squares, strict=True) if chi_square > LEAST_CHI_SQUARE
    ]


def _sharpened(fit: Fit, grown: Fit, calendar: Calendar) -> float:
    """Refine the last season's period by Gauss-Newton steps, since the periodogram places it only roughly."""
    term, ticks = grown.terms[-1], fit.clock.local
    season = cast(Season, term.basis)
    mix = grown.screening.mixes.take(grown.screening.log_chances[:, 0].topk(1).indices)
    variances = torch.cat([ticks.new_ones(1), term.variances[term.groups][: 2 * len(season.orders)]])
    values = grown.likelihood.values - (fit.offset + fit.held) / grown.likelihood.unit

    def steady(period: float) -> tuple[float, float]:
        """Its log posterior, and a better period."""
        waves = replace(season, period=period).waves(ticks)
        columns = torch.cat([values[None], ticks[None], waves])
        posterior = MixPosterior(columns, variances, mix, grown.sparse[0], grown.likelihood.scale_prior)
        cosines, sines = posterior.weights[1:].view(-1, 2).T * ticks.new_tensor(season.orders)
        slope = torch.stack([sines, -cosines], dim=1).flatten() @ waves * (2 * math.pi) * (ticks - ticks.mean())
        gradient, information, _ = posterior.score(slope[None])
        shift = float((gradient / information).nan_to_num(0).clamp(-0.25 / calendar.span, 0.25 / calendar.span))
        prior = ROUND_LOG_ODDS * (max(period % 1 == 0, period in calendar.periods) + (period in calendar.periods) / 2)
        return posterior.log_evidence + prior, 1 / (1 / period + shift)

    def slip(one: float, other: float) -> float:
        """By how many turns two cycles draw apart over the series."""
        return abs(1 / one - 1 / other) * calendar.span

    free = steady(season.period)[1]
    if season.period in calendar.periods and slip(free, season.period) < 0.02:
        return season.period
    free = steady(steady(free)[1])[1]
    near = [float(other) for other in {*calendar.periods, round(free)} if slip(other, free) < 0.25]
    # Drift makes up for a slight slip, so a customary period stays even if a steady season would rather move.
    customary = [other for other in near if other in calendar.periods and slip(other, free) < 0.1]
    return max(customary or [*near, max(free, 2.0)], key=lambda period: steady(period)[0])
