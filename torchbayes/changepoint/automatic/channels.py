"""Each channel's kind, season and scale, and so the parts of the series."""

import math
from collections import defaultdict

from torch import Tensor

from torchbayes.changepoint import kinds
from torchbayes.changepoint.automatic.measurements import Measured, Measurements
from torchbayes.changepoint.automatic.parts import Part
from torchbayes.changepoint.automatic.rivals import season_of
from torchbayes.changepoint.automatic.small_counts import SmallCounts, YesOrNo
from torchbayes.changepoint.models.channels import independent_channels
from torchbayes.changepoint.models.level_or_line import MIN_SIZE
from torchbayes.changepoint.seasons.calendar import Calendar
from torchbayes.changepoint.seasons.outliers import without_jumps
from torchbayes.changepoint.seasons.season import Season
from torchbayes.changepoint.seasons.yardstick import residual_log_likelihood

ZERO_RUNS = 3
# Without a season, logs are for skewed noise: they must gain this much, and steps must be this share of the variance.
LOG_ODDS_OF_LOGS, NOISY = 5.0, 0.1


def as_parts(values: Tensor, ticks: Tensor, calendar: Calendar) -> list[Part]:
    """For (n, d) with NaN where a value is missing. Channels that tell nothing are in no part."""
    parts: list[Part] = []
    measured: dict[bytes, list[Measured]] = defaultdict(list)

    def measure(column: int, present: Tensor, *, is_amount: bool = False) -> None:
        channel = _measured(column, values[present, column], ticks[present], present, calendar, is_amount)
        measured[present.cpu().numpy().tobytes()].append(channel)

    for column in _informative(values):
        present = ~values[:, column].isnan()
        own, times = values[present, column], ticks[present]
        if kinds.is_yes_or_no(own):
            parts.append(YesOrNo(column, own, times, present, _periods_of_counts(own, times, calendar)))
        elif kinds.is_small_counts(own):
            parts.append(SmallCounts(column, own, times, present, _periods_of_counts(own, times, calendar)))
        elif kinds.is_zero_heavy(own, ZERO_RUNS):
            any_at_all, amounts = (own > 0).double(), own[own > 0]
            parts.append(YesOrNo(column, any_at_all, times, present, _periods_of_counts(any_at_all, times, calendar)))
            if len(amounts) >= 2 * MIN_SIZE and amounts.std() > 0:
                measure(column, values[:, column] > 0, is_amount=True)
        else:
            measure(column, present)
    return parts + [Measurements(group, ticks[group[0].present]) for group in measured.values()]


def _informative(values: Tensor) -> list[int]:
    """Those that have room for a change and vary, and if they have no gaps, do not follow from others."""
    present = ~values.isnan()
    varies = values.nan_to_num(-math.inf).amax(0) > values.nan_to_num(math.inf).amin(0)
    useful = varies & (present.sum(0) >= 2 * MIN_SIZE)
    complete = (useful & present.all(0)).nonzero()[:, 0]
    if 1 < len(complete) < len(values) / 2:
        useful[complete] = independent_channels(values[:, complete])
    return useful.nonzero()[:, 0].tolist()


def _periods_of_counts(counts: Tensor, ticks: Tensor, calendar: Calendar) -> list[float]:
    return season_of(counts, counts.sqrt(), ticks, calendar).every_period  # the roots' noise is about even


def _measured(
    column: int, values: Tensor, ticks: Tensor, present: Tensor, calendar: Calendar, is_amount: bool
) -> Measured:
    logged = bool((values > 0).all())
    working = values.log() if logged else values
    season = season_of(values, working, ticks, calendar)
    if logged:
        plain = Season(values, ticks, season.every_period)
        gain = _fit(working, season) - float(working.sum()) - _fit(values, plain)  # with the Jacobian
        is_noisy = working.diff().var() / 2 > NOISY * working.var()
        if not (gain > 0 if season.cycles else gain > LOG_ODDS_OF_LOGS and is_noisy):
            working, season, logged = values, plain, False
    return Measured(column, working, present, season, logged, is_amount, calendar.longest_holiday(season.periods))


def _fit(values: Tensor, season: Season) -> float:
    return residual_log_likelihood(without_jumps(values - season.fitted, season.ticks))
