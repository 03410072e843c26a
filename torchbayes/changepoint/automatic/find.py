"""Changepoints with nothing to tune."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torchbayes.changepoint.automatic.channels import as_parts
from torchbayes.changepoint.automatic.description import Description
from torchbayes.changepoint.automatic.parts import joined, settle
from torchbayes.changepoint.automatic.review import reviewed
from torchbayes.changepoint.models.level_or_line import MIN_SIZE, LevelOrLine
from torchbayes.changepoint.seasons.calendar import Calendar
from torchbayes.changepoint.segmentation import Findings, Segmentation
from torchbayes.changepoint.series import Observed, as_series
from torchbayes.core.clock import Clock
from torchbayes.core.errors import InputError
from torchbayes.core.times import time_in

# Squares of squares of numbers within this factor of 1 neither overflow nor vanish.
RANGE = 1e30


def find_changepoints(X: Any, time: Any = None, period: Any = "auto") -> Segmentation:
    """Where a real series (N,) or (N, d) changes in level, slope, spread or rate. It runs on the device of X.

    The data chooses each channel's model, its cycles, and whether to work in logs.

    Args:
        time: dates or numbers (N,), in order. None takes a frame's dates, or else counts the rows.
        period: "auto", None for no season, or one or several periods. A number is in the units of `time`,
            and for dates in steps of their spacing. With dates, "day", "week", "month" and "year" are periods too.
    """
    device = X.device if isinstance(X, Tensor) else torch.device("cpu")
    series = as_series(X, device, time_in)
    if series.values.ndim > 2:
        raise InputError(f"find_changepoints takes one series (N, d), but X has shape {tuple(series.values.shape)}.")
    if time is not None:
        series = replace(series, times=Clock.given(time, len(series.values), device))
    series.clock.warn_of_doubt()
    observed = Observed.with_any_value(series)
    values = observed.values
    ticks = observed.ticks - observed.ticks[:1]
    if (most := int((~values.isnan()).sum(0).max())) < 2 * MIN_SIZE:
        raise InputError(f"X is too short: it has {most} rows with a value, and two segments need {2 * MIN_SIZE}.")

    values, units = _rescaled(values)
    calendar = Calendar.of(replace(series.clock, ticks=ticks), period)
    description = Description.of(values, units)
    with torch.inference_mode():  # a quarter off the cost of each small operation
        parts = as_parts(values, ticks, calendar)
    if not parts:
        constant = Observed.of(replace(series, values=values.new_zeros(len(values), 1), times=Clock(ticks)))
        return Segmentation(
            observed, LevelOrLine()._bic(constant, 1), MIN_SIZE, [], Findings(description.levels, description.models)
        )
    with torch.inference_mode():
        scoring, changes = settle(parts)
        review = reviewed(parts, changes, values.shape[1]) if any(part.needs_review for part in parts) else None
    for part in parts:
        part.describe(description)
    periods = sorted(
        {period * series.clock.step for part in parts for season in part.seasons for period in season.periods}
    )
    findings = Findings(description.levels, description.models, periods, description.adjusted * units)
    if review is not None:
        findings = replace(
            findings,
            levels=replace(findings.levels, steps=review.steps),
            log_bayes_factors=review.log_bayes_factors.clone(),
            reach=review.reach,
            best_rejected=review.best_rejected,
        )
        scoring = joined([part.for_positions() for part in parts])
        changes = review.changes
    return Segmentation(observed, scoring, MIN_SIZE, changes, findings)


def _rescaled(values: Tensor) -> tuple[Tensor, Tensor]:
    """The values in units (d,) that are 1 unless their size is extreme, with sentinels such as 1e308 cut back."""
    typical = values.abs().masked_fill_(values == 0, torch.nan).nanmedian(0).values.nan_to_num(1)
    units = typical.where((typical > RANGE) | (typical < 1 / RANGE), 1.0)
    return (values / units).clamp_(-RANGE * typical / units, RANGE * typical / units), units
