"""A user's series, with its time, covariates and exposure: checked, and with the oldest row first."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torchbayes.changepoint.models.level_or_line import MIN_SIZE
from torchbayes.changepoint.series import Observed, Series, as_series
from torchbayes.core.arrays import as_numbers, place, require_same_rows
from torchbayes.core.clock import Clock
from torchbayes.core.conversion import as_table, is_frame
from torchbayes.core.errors import InputError
from torchbayes.core.notes import tell
from torchbayes.core.times import time_in
from torchbayes.series.calendar import Calendar
from torchbayes.series.holidays import HolidaySetting
from torchbayes.series.timeline import Timeline

FEWEST_ROWS = 2 * MIN_SIZE


@dataclass(frozen=True)
class Inputs:
    """The n rows that have any value."""

    observed: Observed  # in the user's order, and per unit of exposure
    values: Tensor  # (n, d)
    exposure: Tensor | None  # (n,)
    timeline: Timeline
    calendar: Calendar
    covariates: tuple[str, ...]  # their names
    holidays: HolidaySetting

    @classmethod
    def of(
        cls,
        X: Any,
        time: Any,
        period: Any,
        covariates: Any,
        exposure: Any,
        holidays: HolidaySetting,
        device: torch.device,
    ) -> "Inputs":
        series = timed_series(X, time, device)
        series, (columns, names), (exposures, _) = with_columns_apart(series, covariates=covariates, exposure=exposure)
        has_value = ~series.values.isnan().all(1)
        require_known(columns, has_value, "covariates", names)
        amounts = series.values
        if exposure is not None:
            require_exposure(exposures, amounts)
            series = replace(series, values=(amounts / exposures).where(exposures > 0, torch.nan))
        observed = Observed.with_any_value(series)
        if (most := int((~observed.values.isnan()).sum(0).max())) < FEWEST_ROWS:
            raise InputError(f"X is too short: it has {most} rows with a value, and two segments need {FEWEST_ROWS}.")

        clock = series.clock
        rows = observed.user_rows(torch.arange(len(observed.values), device=device))
        rows = rows.flip(0) if clock.is_falling else rows
        varies = (columns[rows] != columns[rows[0]]).any(0)
        for name in (name for name, own in zip(names, varies, strict=True) if not own):
            tell(f'The covariate "{name}" never changes, so it is left out.')
        timeline = Timeline.of(clock, columns.T[varies]).take(rows).from_start()
        calendar = Calendar.of(replace(clock, ticks=timeline.ticks), period)
        kept = tuple(name for name, own in zip(names, varies, strict=True) if own)
        exposures = None if exposure is None else exposures[rows, 0]
        return cls(observed, amounts[rows], exposures, timeline, calendar, kept, holidays)

    @property
    def clock(self) -> Clock:
        return self.observed.series.clock

    def in_users_order(self, values: Tensor) -> Tensor:
        """(n, ...) -> (N, ...), with NaN in the rows that have no value."""
        return self.observed.spread(values.flip(0) if self.clock.is_falling else values, torch.nan)


def timed_series(X: Any, time: Any, device: torch.device) -> Series:
    series = as_series(X, device, time_in)
    if series.values.ndim > 2:
        raise InputError(f"X must be one series (N,) or (N, d), but its shape is {tuple(series.values.shape)}.")
    if time is not None:
        series = replace(series, times=Clock.given(time, len(series.values), device))
    series.clock.warn_of_doubt()
    return series


def with_columns_apart(series: Series, **settings: Any) -> tuple[Any, ...]:
    """The channels, and for each setting its values (N, k) and their names. It may name columns of the series."""
    found, taken = [], set[int]()
    for setting, given in settings.items():
        names = [given] if isinstance(given, str) else [] if given is None else given
        if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
            positions = [series.position(name, setting) for name in names]
            found.append((series.values[:, positions], list(names)))
            taken.update(positions)
        else:
            found.append(as_columns(given, setting, series.values.device))
            require_same_rows(len(series.values), len(found[-1][0]), ("X", setting))
    if not (channels := [index for index in range(series.values.shape[1]) if index not in taken]):
        raise InputError(f"X has no channel apart from the {' and '.join(settings)}.")
    names = series.names and [series.names[index] for index in channels]
    return replace(series, values=series.values[:, channels], names=names) if taken else series, *found


def as_columns(given: Any, setting: str, device: torch.device) -> tuple[Tensor, list[str]]:
    """(N,) or (N, k) -> (N, k), and their names."""
    given = given.to_frame() if getattr(given, "name", None) is not None and hasattr(given, "to_frame") else given
    table = as_table(given, setting) if is_frame(given) else None
    values = as_numbers(given, setting) if table is None else table.numbers()
    if values.ndim not in (1, 2):
        raise InputError(f"{setting} must be (N,) or (N, k), but its shape is {tuple(values.shape)}.")
    values = (values[:, None] if values.ndim == 1 else values).detach().to(device, torch.float64)
    names = table.names if table is not None and table.names else range(values.shape[1])
    return values, [name if isinstance(name, str) else f"covariate {name}" for name in names]


def require_known(columns: Tensor, is_needed: Tensor, setting: str, names: list[str] | None = None) -> None:
    """(N, k), in the rows (N,) that need them."""
    if (is_bad := ~columns.isfinite() & is_needed[:, None]).any():
        row, column = is_bad.nonzero()[0].tolist()
        where = place(setting, [row, column] if names else [row], names)
        fault = "missing" if columns[row, column].isnan() else "infinite"
        raise InputError(f"{where}: the value is {fault}. Fill it in, or drop the row.")


def require_exposure(exposure: Tensor, amounts: Tensor) -> None:
    """(N, 1), for (N, d). A row without exposure tells nothing, and so cannot have any amount."""
    if exposure.shape[1] != 1:
        raise InputError(f"exposure must have one value for each row, but its shape is {tuple(exposure.shape)}.")
    require_known(exposure, ~amounts.isnan().all(1), "exposure")
    if (is_bad := ((exposure < 0) | ((exposure == 0) & (amounts.abs() > 0))).any(1)).any():
        row = int(is_bad.nonzero()[0])
        raise InputError(f"exposure, row {row}: {float(exposure[row]):g} is not positive. Correct it or drop the row.")
