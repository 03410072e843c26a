"""The seasons of a series. The periodogram proposes each period, and the evidence takes or refuses it."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from torchbayes.changepoint.seasons.calendar import Calendar
from torchbayes.changepoint.seasons.periodogram import Periodogram
from torchbayes.changepoint.seasons.periods import best_period, harmonics
from torchbayes.series.fit import Fit
from torchbayes.series.terms import Term

MOST_SEASONS = 3
LOG_PRIOR = -8.0  # of a season, beside the cost of the variances that it brings
# A season has so many harmonics. One of the calendar's may be rough, and has any more that are likely enough.
SMOOTH_HARMONICS, LEAST_SHARE = 8, 0.3
# The first so many harmonics may drift, by one slow cosine for so many turns, and by so many at most.
DRIFTING_HARMONICS, TURNS_FOR_A_COSINE, MOST_COSINES = 6, 3, 4
TUNINGS = 3


def with_seasons(fit: Fit, calendar: Calendar) -> Fit:
    known, given = fit.periods, calendar.given
    while len(known) < (MOST_SEASONS if given is None else len(given)):
        periodogram = Periodogram(fit.scale.values - fit.seasonal - fit.stepped(), fit.ticks)
        period = best_period(periodogram, calendar, known) if given is None else given[len(known)]
        if period is None:
            break
        shares = harmonics(periodogram.for_period(period), fit.ticks.new_tensor([period]), known)[1][0].tolist()
        may_be_rough = given is not None or period in calendar.periods
        orders = [
            order
            for order, share in enumerate(shares, 1)
            if (share > 0 and order <= SMOOTH_HARMONICS) or (share > LEAST_SHARE and may_be_rough)
        ]
        grown = replace(fit, terms=(*fit.terms, season(fit.ticks, period, orders))) if orders else fit
        for _ in range(TUNINGS):
            grown = grown.tuned()
        if given is None and grown.log_posterior <= fit.log_posterior:
            break
        fit = grown
        known.append(period)
    return fit


def season(ticks: Tensor, period: float, orders: list[int]) -> Term:
    """The harmonics of an octave share a variance, and so does all the drift."""
    heights, span = ticks.new_tensor(orders)[:, None], float(ticks[-1]) + 1
    angles = ticks % period * (2 * math.pi / period) * heights
    waves = torch.stack([angles.cos(), angles.sin()], dim=1)
    slow = ticks.new_tensor(range(1, 1 + min(int(span / period / TURNS_FOR_A_COSINE), MOST_COSINES)))[:, None]
    drifting = (waves / heights[..., None].sqrt())[: sum(order <= DRIFTING_HARMONICS for order in orders)]
    drift = (((math.pi * slow * ticks / span).cos() / slow)[:, None] * drifting.flatten(0, 1)).flatten(0, 1)
    groups = [(order - 1).bit_length() for order in orders for _ in ("cosine", "sine")] + [-1] * len(drift)
    return Term.of(torch.cat([waves.flatten(0, 1), drift]), groups, LOG_PRIOR, period)
