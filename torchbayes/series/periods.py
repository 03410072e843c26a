"""Which period the evidence favours, if any."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torchbayes.changepoint.periodogram import Periodogram, harmonics
from torchbayes.series.calendar import FEWEST_TURNS, Calendar

# The prior odds of a cycle, for each of three groups: the calendar's periods, whole numbers, and all others.
LOG_PRIOR_ODDS = math.log(0.02)
PEAKS, SUBHARMONICS = 4, 12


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
    is_within = torch.isin(times.round(), times.new_tensor([7, 52, 365])) & (evidence > evidence[best] / 20)
    separate = is_short & (is_within | (best >= len(suggested)))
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
