"""Days that are odd every year or every month, learnt from the series."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.core.clock import Clock
from torchbayes.core.zones import day_of_month, day_of_year
from torchbayes.series.holidays import EPOCH
from torchbayes.series.structure.events import Pulse
from torchbayes.series.structure.fit import Fit
from torchbayes.series.structure.posterior import Score
from torchbayes.series.structure.terms import DenseTerm, TermBasis

LOG_PRIOR = -9.0  # of each: there are some 1,500 rules
AGREEMENT = 0.6  # the share of a rule's days that lean its way, less the share that lean the other
MOST_ROUNDS, MOST_DAYS = 5, 60


class Rule(NamedTuple):
    keys: Callable[[Tensor], Tensor]  # of days since 1970 (D,): below KEYS, and the same for those that it joins, or 0
    name: Callable[[date], str]


def _weekday(days: Tensor) -> Tensor:
    """Which one in its month: from 1 for the first Monday, to 35."""
    return (day_of_month(days) - 1) // 7 * 7 + (days + 3) % 7 + 1


def _last_weekday(days: Tensor) -> Tensor:
    return ((days + 3) % 7 + 1) * (day_of_month(days + 7) <= 7)


def _yearly(keys: Callable[[Tensor], Tensor], name: Callable[[date], str], later: int) -> Rule:
    def within_the_year(days: Tensor) -> Tensor:
        dates = days - later
        month = ((day_of_year(dates) - day_of_month(dates)) / 30.5).round()
        return (keys(dates) + 35 * month) * (keys(dates) > 0)

    def named(day: date) -> str:
        anchor = day - timedelta(later)
        return f"{'the day after ' * later}{name(anchor)} of {anchor:%B}"

    return Rule(within_the_year, named)


KEYS = 35 * 12 + 1
WEEKDAYS = (
    Rule(_weekday, lambda day: f"the {('first', 'second', 'third', 'fourth', 'fifth')[(day.day - 1) // 7]} {day:%A}"),
    Rule(_last_weekday, lambda day: f"the last {day:%A}"),
)
RULES = (
    Rule(day_of_year, lambda day: f"{day.day} {day:%B}"),
    Rule(day_of_month, lambda day: f"day {day.day} of the month"),
    Rule(lambda days: (day_of_month(days + 1) == 1).double(), lambda day: "the last day of the month"),
    *(_yearly(*rule, later) for later in (0, 1) for rule in WEEKDAYS),
    *(Rule(keys, lambda day, name=name: f"{name(day)} of the month") for keys, name in WEEKDAYS),  # type: ignore[misc]
)


@dataclass(frozen=True)
class OddDays(TermBasis):
    chosen: tuple[tuple[int, int], ...]  # a rule of RULES, and one of the days that it joins

    part = "holidays"

    @property
    def groups(self) -> list[int]:
        return list(range(len(self.chosen)))

    def columns(self, clock: Clock) -> Tensor:
        assert clock.dates is not None
        days, places = clock.dates.floor().unique_consecutive(return_inverse=True)
        rules, examples = days.new_tensor(self.chosen).T
        keys = day_keys(torch.cat([examples, days]))[rules.long()]
        return (keys[:, len(examples) :] == keys.diagonal()[:, None]).double()[:, places]

    def effects(self) -> dict[str, dict[int, float]]:
        names = (RULES[rule].name(EPOCH + timedelta(day)) for rule, day in self.chosen)
        return {name: {column: 1.0} for column, name in enumerate(names)}


def with_odd_days(fit: Fit) -> Fit:
    if fit.clock.dates is None or (fit.clock.days or 0) > 1.5:
        return fit
    days, places = fit.clock.dates.floor().unique_consecutive(return_inverse=True)
    keys, count = day_keys(days).long(), 0
    for _ in range(MOST_ROUNDS if len(days) > 60 else 0):
        if not (chosen := _proposed(fit, days, places, keys)[: MOST_DAYS - count]):
            break
        term = DenseTerm.of(OddDays(tuple(chosen)), fit.clock, LOG_PRIOR * len(chosen))
        grown = replace(fit, terms=(*fit.terms, term)).tuned().tuned()
        if grown.log_posterior <= fit.log_posterior:
            break
        fit, count = grown, count + len(chosen)
    return fit


def day_keys(days: Tensor) -> Tensor:
    """(D,) -> (rules, D)."""
    return torch.stack([rule.keys(days) for rule in RULES])


def _proposed(fit: Fit, days: Tensor, places: Tensor, keys: Tensor) -> list[tuple[int, int]]:
    """The best first. A rule is judged without its oddest day, which alone is only a pulse."""
    posterior, mix = fit.posterior, fit.posterior.likeliest
    spikes = torch.stack([posterior.spikes.gradient[mix], posterior.spikes.information[mix]])
    gradient, information = spikes.new_zeros(2, len(days)).index_add_(1, places, spikes)
    # The rows of a day are not independent. One day shows by how much.
    typical = int(information.argsort()[len(days) // 2])
    rows = (places == typical).nonzero()[:, 0]
    whole = posterior.score(Pulse(int(rows[0]), 0, len(rows)).column(fit.ticks)[None]).information[mix]
    information = information * (whole / information[typical])

    def by_key(values: Tensor, how: str) -> Tensor:
        return values.new_zeros(len(keys), KEYS).scatter_reduce_(1, keys, values.expand_as(keys), how)

    sums, counts = by_key(gradient, "sum"), by_key(torch.ones_like(gradient), "sum")
    rest = sums - by_key(gradient, "amax").where(sums > 0, by_key(gradient, "amin"))
    known = by_key(information, "sum") * (1 - 1 / counts.clamp_min(1))
    gains = posterior.log_bayes_factors(Score(rest * (rest * sums > 0), known, posterior.squares[mix]))[0]
    gains[by_key(gradient.sign(), "sum") * sums.sign() < AGREEMENT * counts] = -math.inf
    gains[:, 0] = -math.inf
    gains -= gains.new_tensor(range(len(RULES)))[:, None] / 100  # of two that join the same days, the plainer
    best = gains.flatten().topk(MOST_DAYS)
    chosen, is_taken = [], torch.zeros_like(days, dtype=torch.bool)
    for index in best.indices[(best.values > -LOG_PRIOR) & (best.values > best.values[0] / 10)].tolist():
        rule, key = divmod(index, KEYS)
        is_that_day = keys[rule] == key
        if not (is_that_day & is_taken).any():  # the days beside an odd one echo it, and wait for the next round
            chosen.append((rule, int(days[is_that_day][0])))
            is_taken |= is_that_day | is_that_day.roll(1) | is_that_day.roll(-1)
    return chosen
