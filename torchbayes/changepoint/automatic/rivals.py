"""A cycle against its rival: changes that happen to be evenly spaced."""

import math

import torch
from torch import Tensor

from torchbayes.changepoint.automatic.measurements import Measured, Measurements
from torchbayes.changepoint.automatic.parts import settle
from torchbayes.changepoint.models.level_or_line import MIN_SIZE
from torchbayes.changepoint.seasons.calendar import Calendar
from torchbayes.changepoint.seasons.season import Season
from torchbayes.changepoint.seasons.yardstick import residual_log_likelihood

# Changes may explain a cycle as well, if it has fewer turns than this, or is this long and not of the calendar.
FEW_TURNS, LONG_PERIOD = 10, 100
BLOCKS_A_TURN = 50
# About the log of the number of periods that might have been picked, with the odds against any.
FREE_PERIOD_PENALTY = 10.0


def season_of(values: Tensor, working: Tensor, ticks: Tensor, calendar: Calendar) -> Season:
    """Of one channel (n,) on its `working` scale (n,), without the cycles that changes explain better."""
    season = Season.found(working, ticks, calendar)
    if calendar.given is not None:
        return season
    span = float(ticks[-1] - ticks[0])
    if any(
        _is_staircase(values, math.floor(span / period)) for period in season.every_period if period >= 2 * MIN_SIZE
    ):
        return Season(working, ticks)
    while season.cycles and not _longest_cycle_stands(working, season, calendar):
        season = Season(working, ticks, season.every_period[:-1])
    return season


def _longest_cycle_stands(values: Tensor, season: Season, calendar: Calendar) -> bool:
    cycle, part = max(zip(season.cycles, season.parts, strict=True), key=lambda pair: pair[0].period)
    turns = float(season.ticks[-1] - season.ticks[0]) / cycle.period
    is_free = cycle.period not in calendar.periods
    if cycle.period < 2 * MIN_SIZE or not (turns < FEW_TURNS or (is_free and cycle.period >= LONG_PERIOD)):
        return True
    if calendar.vouches_for(cycle.period, season.every_period):
        return True
    # A long cycle shows as well in the means of blocks of rows, which are far quicker to search.
    block = max(int(len(values) / turns / BLOCKS_A_TURN), 1)
    adjusted = values - season.fitted
    penalty = float(cycle.occam[: BLOCKS_A_TURN // 2].sum()) + (FREE_PERIOD_PENALTY if is_free else 0.0)
    with_cycle = _log_posterior(adjusted, season.ticks, block) - penalty
    return with_cycle >= _log_posterior(adjusted + part, season.ticks, block)


def _log_posterior(values: Tensor, ticks: Tensor, block: int) -> float:
    """Of the best changes in the means of blocks of so many rows."""
    means, ticks = (each.unfold(0, block, block).mean(1) for each in (values, ticks))
    part = Measurements([Measured(0, means, torch.ones_like(ticks, dtype=torch.bool), Season(means, ticks))], ticks)
    scoring, changes = settle([part], most_searches=2)
    residuals = part.lines(changes).residuals[:, 0] * part.channels.units
    return residual_log_likelihood(residuals) - len(changes) * scoring.penalty


def _is_staircase(values: Tensor, stairs: int) -> bool:
    """Even stairs are also a line plus a sawtooth. So many steps make their whole rise, and none falls as far."""
    steps = values.diff() * (values[-1] - values[0]).sign()
    rises, falls = (each.topk(min(stairs, len(steps))).values.sum() for each in (steps, -steps))
    return bool((rises - steps.sum()).abs() < rises / 4 and falls < rises / 2)
