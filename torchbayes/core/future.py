"""How a series' calendar goes on. This imports pandas, so it is loaded only when it is needed."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from pandas.tseries.offsets import BDay, Day, MonthBegin, MonthEnd, Week
from torch import Tensor

from torchbayes.core.clock import Clock, in_months
from torchbayes.core.zones import as_datetimes, as_days, to_utc

DAY = 86_400_000  # milliseconds
# An hour or a weekday is closed if chance would leave one as empty less often than this.
BY_CHANCE = 0.1


def following_times(clock: Clock, count: int, row: int) -> Tensor:
    steps = torch.arange(1, count + 1, dtype=torch.float64, device="cpu")
    ticks, times, days = clock.ticks.cpu(), clock.instants.cpu(), clock.days or 0.0
    dates, local = times if clock.dates is None else clock.dates.cpu(), None
    if clock.months >= 1:
        local = _in_later_months(dates, ticks * clock.months, (ticks[row] + steps) * clock.months)
    elif clock.months:  # twice a month is two monthly calendars that take turns
        later, local = ticks[row] + steps, torch.empty_like(steps)
        for half in (0, 1):
            was, is_due = ticks % 2 == half, later % 2 == half
            local[is_due] = _in_later_months(dates[was], (ticks[was] - half) / 2, (later[is_due] - half) / 2)
    elif days >= 1:
        dates = (dates - ticks * days).median() + ticks * days  # a row may have come a day early, or an hour late
        local = _while_open(dates, ticks, row, count) if days == 1 else None
        local = dates[row] + steps * days if local is None else local
    elif days:
        local = _while_open(dates, ticks, row, count)
    if local is None:
        return (times[row] + steps * (days or clock.step)).to(clock.ticks.device)
    return (to_utc(local, clock.zone) if clock.zone else local).to(clock.ticks.device)


def _in_later_months(dates: Tensor, months: Tensor, later: Tensor) -> Tensor:
    """By the rule that gives most of the dates (n,). Their `months` (n,) and the `later` (k,) count from one origin."""
    first, seen = (in_months(dates).floor() - months).median(), pd.DatetimeIndex(as_datetimes(dates.floor()))
    starts = pd.PeriodIndex.from_ordinals((first + torch.cat([months, later])).long().numpy(), freq="M").to_timestamp()
    day, weekday = (int(np.bincount(part).argmax()) for part in (seen.day, seen.day_of_week))
    ends, numbered = starts + MonthEnd(0), starts + Day(day - 1)
    fixed = [ends, numbered.where(numbered < ends, ends)]
    rules = [
        *fixed,
        *(each + Day(1) - BDay(1) for each in fixed),  # or else the business day before
        fixed[1] - Day(1) + BDay(1),  # or else the one after
        starts + Day((day - 1) // 7 * 7 - 1) + Week(weekday=weekday),  # as the third Friday
        starts + MonthBegin(1) - Week(weekday=weekday),  # as the last
    ]
    best = max(rules, key=lambda rule: (rule[: len(seen)] == seen).sum())
    return as_days(best[len(seen) :].to_numpy()) + (dates % 1).median()


def _while_open(dates: Tensor, ticks: Tensor, row: int, count: int) -> Tensor | None:
    """At the hours and on the weekdays that the local dates (n,) keep to; or None if plain steps tell them as well."""
    moments = ((dates + 3) * DAY).round().long().numpy()  # since a Monday
    unit = int(np.gcd.reduce(np.diff(moments), initial=DAY))
    plain = float(ticks[-1] - ticks[0]) if torch.equal(ticks, ticks.round()) else 2 * len(ticks)
    if unit < 1_000 or plain < len(ticks):
        return None
    week, points = 7 * DAY // unit, moments // unit
    slots = np.flatnonzero(_open_slots(np.unique(points), week // 7))
    first, last, start = (at // week * len(slots) + slots.searchsorted(at % week) for at in points[[0, -1, row]])
    if last - first >= plain - 1:
        return None
    weeks, places = np.divmod(start + np.arange(1, count + 1), len(slots))
    return torch.from_numpy(((weeks * week + slots[places]) * unit + moments[0] % unit) / DAY - 3)


def _open_slots(points: NDArray[np.int64], in_a_day: int) -> NDArray[np.bool_]:
    """Which of a week's slots can have a row, from the slots (n,) since some Monday that do: (7 in_a_day,)."""
    slots, week = np.arange(7 * in_a_day), 7 * in_a_day
    rows = np.bincount(points % week, minlength=week)
    turns = (points[-1] - slots) // week - (points[0] - 1 - slots) // week
    weekend = slots >= 5 * in_a_day
    # What closes at night is likely to close at weekends, even before one has come.
    is_open = ~weekend | rows[weekend].any() | (not turns[weekend].all() and 2 * len(points) > turns.sum())
    # First the times of day, then the weekdays, and then such as Saturday afternoon.
    for keys, are_days in ((slots % in_a_day, False), (slots // in_a_day, True), (slots, False)):
        had, passed = np.bincount(keys, rows), np.bincount(keys, turns * is_open)
        gap_rate = (passed[had > 0].sum() - len(points) + 1) / (passed[had > 0].sum() + 2)
        times = passed / np.bincount(keys, is_open).clip(1) if are_days else passed
        is_open &= ~((had == 0) & (times >= 2) & (len(had) * gap_rate**times < BY_CHANCE))[keys]
    return is_open
