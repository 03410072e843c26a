"""Which period the evidence favours, if any."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torchbayes.changepoint.seasons.calendar import FEWEST_TURNS, Calendar
from torchbayes.changepoint.seasons.periodogram import Periodogram

MOST_HARMONICS = 100
# The prior odds of a cycle, for each of three groups: the calendar's periods, whole numbers, and all others.
LOG_PRIOR_ODDS = math.log(0.02)
PEAKS, SUBHARMONICS = 4, 12


def harmonics(periodogram: Periodogram, periods: Tensor, known: Sequence[float]) -> tuple[Tensor, Tensor]:
    """Each period's log Bayes factor (k,), and the share of each of its harmonics to keep (k, harmonics).

    A smooth cycle has the fewer harmonics the higher they are, and a rough one has most. Those of `known`
    periods are accounted for already.
    """
    count = min(max(int(periods.max() * periodogram.highest + 1e-6), 1), MOST_HARMONICS)
    orders = torch.arange(1, count + 1, dtype=periods.dtype, device=periods.device)
    frequencies = orders / periods[:, None]
    seen = frequencies <= periodogram.highest + 1e-9
    for period in known:
        nearest = (frequencies * period).round().clamp_min(1)
        seen &= ((frequencies - nearest / period).abs() * periodogram.span > 1.5) | (nearest > MOST_HARMONICS)
    log_bayes_factors, shares = periodogram.log_bayes_factors(frequencies)
    prior = torch.stack([0.9 / orders, torch.full_like(orders, 0.8)])[:, None]
    present = log_bayes_factors + prior.log()
    either = present.logaddexp((1 - prior).log())
    by_shape = (either * seen).sum(-1) - math.log(2)
    chances = (by_shape.softmax(0)[..., None] * (present - either).exp()).sum(0)
    return by_shape.logsumexp(0), shares * chances * seen


def best_period(periodogram: Periodogram, calendar: Calendar, known: Sequence[float]) -> float | None:
    """The most probable period besides those that are `known`, if it is more probable than none."""
    suggested = calendar.suggested_after(known)
    expected = calendar.expected_after(known)
    periods, log_priors = _candidates(periodogram, suggested)
    if not len(periods):
        return None
    evidence = harmonics(periodogram, periods, known)[0]
    periodograms, plain = {}, (evidence + log_priors).max(0)
    # One that is expected may be hidden, or show only by one of its first harmonics.
    longest = SUBHARMONICS * float(periods[plain.indices]) + 1 if plain.values > 0 else math.inf
    for index, period in enumerate(periods[: len(suggested)].tolist()):
        if period in expected and period < longest and (between := periodogram.for_period(period)) is not periodogram:
            periodograms[index] = between
            evidence[index] = harmonics(between, periods[index, None], known)[0][0]
    best = int((evidence + log_priors).argmax())
    if best in periodograms:  # its divisors must be weighed against the same noise
        evidence = harmonics(periodograms[best], periods, known)[0]
    odds = evidence + log_priors
    if odds[best] <= 0:
        return None
    # A multiple of the period holds all its harmonics, and may gain a little more by chance.
    times = periods[best] / periods
    divides = ((times - times.round()).abs() * periodogram.span < 0.25 * periods[best]) & (times > 1.5) & (odds > 0)
    # A day or a week is a cycle of its own, and not just a harmonic of a longer one.
    is_short = torch.isin(periods, periods.new_tensor(calendar.short))
    separate = is_short & torch.isin(times.round(), times.new_tensor([7, 52, 365])) & (evidence > evidence[best] / 20)
    enough = evidence[best] - evidence < -log_priors[best] / 2
    for preferred in (divides & separate, divides & enough):
        if preferred.any():
            return float(periods[odds.where(preferred, -math.inf).argmax()])
    return float(periods[best])


def _candidates(periodogram: Periodogram, calendar: Sequence[float]) -> tuple[Tensor, Tensor]:
    """Periods (k,) and the log of their prior odds (k,). A peak may be any of a period's first harmonics."""
    shortest = 1 / periodogram.highest
    longest = periodogram.span / FEWEST_TURNS
    peaks = periodogram.peaks(PEAKS, 1 / longest)
    free = (torch.arange(1, SUBHARMONICS + 1, device=peaks.device) / peaks[:, None]).flatten()
    whole = torch.cat([free.floor(), free.ceil(), torch.arange(2, 31, device=peaks.device)]).unique()
    free, whole = (periods[(periods >= shortest) & (periods <= longest)] for periods in (free, whole))
    offered = peaks.new_tensor([period for period in calendar if period >= shortest])
    # Periods are as likely in one octave as in another, and the series tells apart those that differ by a quarter turn.
    octaves = math.log(max(longest / shortest, 3))
    log_priors = [
        torch.full_like(offered, -math.log(max(len(offered), 1))),
        -(whole * octaves).log(),
        (free / (4 * periodogram.span * octaves)).log(),
    ]
    return torch.cat([offered, whole, free]), torch.cat(log_priors) + LOG_PRIOR_ODDS
