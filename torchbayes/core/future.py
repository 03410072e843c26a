"""The times of the rows that would follow a series."""

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.clock import Clock
from torchbayes.core.times import DAYS
from torchbayes.core.zones import as_datetimes, as_days, to_local, to_utc

FEWEST_WEEKS = 3  # a weekday or an hour is skipped only if it has had no row for so many weeks


def following_times(clock: Clock, count: int) -> Tensor:
    """The times (count,) that follow the last row of a clock that runs forward, in the clock's own units."""
    steps = torch.arange(1, count + 1, dtype=torch.float64, device=clock.ticks.device)
    if clock.days is None or clock.dates is None:
        return clock.instants[-1] + steps * clock.step
    months, weeks = clock.days / DAYS["month"], float(clock.dates[-1] - clock.dates[0]) / 7
    if months > 0.9 and abs(months - round(months)) < 1e-6:
        local = _months_later(clock.dates, round(months) * steps)
    elif clock.days <= 1.001 and weeks >= FEWEST_WEEKS and torch.equal(clock.ticks, clock.ticks.round()):
        return _in_the_same_slots(clock, count)
    elif clock.days > 0.9:
        local = clock.dates[-1] + steps * clock.days
    else:
        return clock.instants[-1] + steps * clock.days
    return to_utc(local, clock.zone) if clock.zone else local


def _months_later(dates: Tensor, months: Tensor) -> Tensor:
    """On the last date's day of the month, or on each month's last if all the dates (N,) are."""
    starts = as_datetimes(dates).astype("datetime64[M]")
    later = starts[-1] + months.long().cpu().numpy()
    within, lengths = dates.cpu() - as_days(starts), as_days(later + np.timedelta64(1, "M")) - as_days(later)
    is_at_ends = bool((as_days(starts + np.timedelta64(1, "M")) - dates.cpu() <= 1).all())
    day = lengths - 1 if is_at_ends else (lengths - 1).minimum(within[-1].floor())
    return (as_days(later) + day + within[-1] % 1).to(dates.device)


def _in_the_same_slots(clock: Clock, count: int) -> Tensor:
    """Weekends and nights are skipped if the series has always skipped them."""
    assert clock.days is not None and clock.dates is not None
    step, is_daily = clock.days, clock.days > 0.9

    def slots(local: Tensor) -> Tensor:
        """Hours of the week."""
        return (local % 7 * 24 + 1e-6).long() % 168

    seen = slots(clock.dates).unique()
    share = len(seen) / min(168, 7 / step)
    steps = torch.arange(1, int(count / min(share, 1) + 7 / step) + 2, dtype=torch.float64, device=seen.device)
    times = (clock.dates if is_daily else clock.instants)[-1] + steps * step
    local = to_local(times, clock.zone) if clock.zone and not is_daily else times
    kept = times[torch.isin(slots(local), seen)]
    kept = (kept if len(kept) >= count else times)[:count]  # a step that does not divide the week has no slots
    return to_utc(kept, clock.zone) if clock.zone and is_daily else kept
