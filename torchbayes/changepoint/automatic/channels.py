"""Each channel's kind, season and scale, and so the parts of the series."""

import math
from collections import defaultdict
from dataclasses import replace

from torch import Tensor

from torchbayes.changepoint import kinds
from torchbayes.changepoint.automatic.measurements import Measured, Measurements
from torchbayes.changepoint.automatic.parts import Part, settle
from torchbayes.changepoint.automatic.tallies import Tallies, YesOrNo
from torchbayes.changepoint.models.channels import independent_channels
from torchbayes.changepoint.models.level_or_line import MIN_SIZE
from torchbayes.changepoint.seasons.calendar import Calendar
from torchbayes.changepoint.seasons.season import Season
from torchbayes.changepoint.seasons.spectrum import without_jumps
from torchbayes.changepoint.seasons.yardstick import residual_log_likelihood

ZERO_RUNS = 3
# Without a season, logs are for skewed noise: they must gain this much, and steps must be this share of the variance.
LOG_ODDS_OF_LOGS, NOISY = 5.0, 0.1
# Changes may explain a cycle as well, if it has fewer turns than this, or is this long and not of the calendar.
FEW_TURNS, LONG_PERIOD = 10, 100
BLOCKS_A_TURN = 50
# About the log of the number of periods that might have been picked, with the odds against any.
FREE_PERIOD_PENALTY = 10.0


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
            parts.append(Tallies(column, own, times, present, _periods_of_counts(own, times, calendar)))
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
    roots = counts.sqrt()  # whose noise is about even
    season = Season.found(roots, ticks, calendar)
    return _confirmed(Measured(0, roots, ticks >= 0, season), ticks, calendar).season.every_period


def _measured(
    column: int, values: Tensor, ticks: Tensor, present: Tensor, calendar: Calendar, is_amount: bool
) -> Measured:
    if (values > 0).all():
        logs = values.log()
        season = Season.found(logs, ticks, calendar)
        plain = Season(values, ticks, season.every_period)
        gain = _fit(logs, season) - float(logs.sum()) - _fit(values, plain)  # with the Jacobian
        logged = (
            gain > 0 if season.cycles else gain > LOG_ODDS_OF_LOGS and bool(logs.diff().var() / 2 > NOISY * logs.var())
        )
        channel = Measured(column, logs, present, season, True) if logged else Measured(column, values, present, plain)
    else:
        channel = Measured(column, values, present, Season.found(values, ticks, calendar))
    holiday = calendar.longest_holiday(channel.season.periods)
    return _confirmed(replace(channel, is_amount=is_amount, longest_holiday=holiday), ticks, calendar)


def _fit(values: Tensor, season: Season) -> float:
    return residual_log_likelihood(without_jumps(values - season.fitted, season.ticks))


def _confirmed(channel: Measured, ticks: Tensor, calendar: Calendar) -> Measured:
    """Without the cycles that changes explain better."""
    periods = channel.season.every_period
    if calendar.given is not None or not periods or periods[-1] < 2 * MIN_SIZE:
        return channel
    turns = float(ticks[-1] - ticks[0]) / periods[-1]
    if _is_staircase(channel.values, math.floor(turns)):
        return replace(channel, season=Season(channel.values, ticks))
    if turns >= FEW_TURNS and (periods[-1] < LONG_PERIOD or periods[-1] in calendar.periods):
        return channel

    index = max(range(len(periods)), key=lambda index: channel.season.cycles[index].period)
    adjusted = channel.values - channel.season.fitted
    # A long cycle shows as well in the means of blocks of rows, which are far quicker to search.
    block = max(int(len(ticks) / turns / BLOCKS_A_TURN), 1)
    occam = float(channel.season.cycles[index].occam[: BLOCKS_A_TURN // 2].sum())
    with_it, without = (
        _log_posterior(values, ticks, block) for values in (adjusted, adjusted + channel.season.parts[index])
    )
    if with_it - occam - FREE_PERIOD_PENALTY * (periods[-1] not in calendar.periods) >= without:
        return channel
    return _confirmed(replace(channel, season=Season(channel.values, ticks, periods[:-1])), ticks, calendar)


def _log_posterior(values: Tensor, ticks: Tensor, block: int) -> float:
    """Of the best changes in the means of blocks of so many rows."""
    means, ticks = (each.unfold(0, block, block).mean(1) for each in (values, ticks))
    part = Measurements([Measured(0, means, ticks >= 0, Season(means, ticks))], ticks)
    scoring, changes = settle([part], most_searches=2)
    residuals = part.lines(changes).residuals[:, 0] * part.channels.units
    return residual_log_likelihood(residuals) - len(changes) * scoring.penalty


def _is_staircase(values: Tensor, stairs: int) -> bool:
    """Even stairs are also a line plus a sawtooth. So many steps make their whole rise, and none falls as far."""
    steps = values.diff() * (values[-1] - values[0]).sign()
    rises, falls = (each.topk(min(stairs, len(steps))).values.sum() for each in (steps, -steps))
    return bool((rises - steps.sum()).abs() < rises / 4 and falls < rises / 2)
