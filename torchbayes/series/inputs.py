"""The rows of a series that have a value, with the oldest first."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import torch
from torch import Tensor

from torchbayes.changepoint.models.level_or_line import MIN_SIZE
from torchbayes.changepoint.series import Observed
from torchbayes.core.clock import Clock
from torchbayes.core.errors import InputError
from torchbayes.core.notes import tell
from torchbayes.series.calendar import Calendar
from torchbayes.series.given import Given
from torchbayes.series.holidays import HolidaySetting
from torchbayes.series.timeline import Timeline

FEWEST_ROWS = 2 * MIN_SIZE


@dataclass(frozen=True)
class Inputs:
    observed: Observed  # in the user's order, and per unit of exposure
    values: Tensor  # (n, d)
    exposure: Tensor | None  # (n,)
    timeline: Timeline
    every_row: Timeline  # the user's N, on the same ticks
    calendar: Calendar
    covariates: tuple[str, ...]  # their names
    holidays: HolidaySetting

    @classmethod
    def of(cls, given: Given) -> "Inputs":
        series, clock, exposure = given.series, given.series.clock, given.exposure
        if exposure is not None:
            rates = (series.values / exposure[:, None]).where(exposure[:, None] > 0, torch.nan)
            names = series.names and [f"{name} / {given.exposure_name}" for name in series.names]
            series = replace(series, values=rates, names=names)
        observed = Observed.with_any_value(series)
        if (most := int((~observed.values.isnan()).sum(0).max())) < FEWEST_ROWS:
            raise InputError(f"X is too short: it has {most} rows with a value, and two segments need {FEWEST_ROWS}.")
        rows = observed.user_rows(torch.arange(len(observed.values), device=clock.ticks.device))
        rows = rows.flip(0) if clock.is_falling else rows
        varies = (given.covariates[rows] != given.covariates[rows[0]]).any(0)
        for name in (name for name, own in zip(given.names, varies, strict=True) if not own):
            tell(f'The covariate "{name}" never changes, so it is left out.')
        every_row = Timeline.of(clock, int(rows[0]), given.covariates.T[varies])
        timeline, covariates = every_row.take(rows), tuple(compress(given.names, varies))
        calendar = Calendar.of(replace(clock, ticks=timeline.ticks), given.period)
        exposure = None if exposure is None else exposure[rows]
        return cls(
            observed, given.series.values[rows], exposure, timeline, every_row, calendar, covariates, given.holidays
        )

    @property
    def clock(self) -> Clock:
        return self.observed.series.clock

    @cached_property
    def rates(self) -> Tensor:
        """(n, d)."""
        return self.values if self.exposure is None else self.values / self.exposure[:, None]

    def in_users_order(self, values: Tensor) -> Tensor:
        """(n, ...) -> (N, ...), with NaN in the rows that have no value."""
        return self.observed.in_all_rows(values.flip(0) if self.clock.is_falling else values, torch.nan)
