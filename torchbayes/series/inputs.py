"""A user's series with its time, covariates and exposure, checked."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torchbayes.changepoint.models.level_or_line import MIN_SIZE
from torchbayes.core.arrays import as_numbers, place, require_same_rows
from torchbayes.core.clock import Clock
from torchbayes.core.conversion import as_table, is_frame, name_of
from torchbayes.core.errors import InputError
from torchbayes.core.notes import tell
from torchbayes.core.series import HolidaySetting, Series, as_series
from torchbayes.core.times import time_in
from torchbayes.series.holidays import tell_of_unknown_years

FEWEST_ROWS = 2 * MIN_SIZE


def with_values(series: Series) -> Series:
    """The rows that have a value, with the oldest first and at tick 0, and the covariates that vary in them."""
    is_known, clock = ~series.rates.isnan(), series.clock
    if (most := int(is_known.sum(0).max())) < FEWEST_ROWS:
        raise InputError(f"X is too short: it has {most} rows with a value, and two segments need {FEWEST_ROWS}.")
    rows = is_known.any(1).nonzero()[:, 0]
    rows = rows.flip(0) if clock.is_falling else rows
    varying = {name: column for name, column in series.covariates.items() if (column[rows] != column[rows[0]]).any()}
    for name in (name for name in series.covariates if name not in varying):
        tell(f'The covariate "{name}" never changes, so it is left out.')
    return replace(series, times=replace(clock, ticks=clock.ticks - clock.ticks[rows[0]]), covariates=varying).take(
        rows
    )


def oldest_first(series: Series) -> Series:
    return series.take(series.clock.rows.flip(0)).alone() if series.clock.is_falling else series


def with_conditions(series: Series, period: Any, covariates: Any, exposure: Any, holidays: HolidaySetting) -> Series:
    series, (columns, names), (exposures, _) = _with_columns_apart(series, covariates=covariates, exposure=exposure)
    if exposure is not None and exposures.shape[1] != 1:
        raise InputError(f"exposure must have one value for each row, but its shape is {tuple(exposures.shape)}.")
    name = exposure if isinstance(exposure, str) else name_of(exposure) or "exposure"
    series = replace(series, covariates=dict(zip(names, columns.T, strict=True)), period=period, holidays=holidays)
    series = replace(series, exposure=None if exposure is None else exposures[:, 0], exposure_name=name)
    tell_of_unknown_years(series)
    require_known(series, ~series.values.isnan().all(1))
    return series


def require_known(series: Series, is_needed: Tensor, advice: str = "Fill it in, or drop the row.") -> None:
    """The covariates and the exposure, in some rows (N,). One without exposure cannot have any amount."""
    for name, column in series.covariates.items():
        _require_finite(column[:, None], is_needed, "covariates", [name], advice)
    if (exposure := series.exposure) is not None:
        _require_finite(exposure[:, None], is_needed, "exposure", None, advice)
        if (is_bad := (exposure < 0) | ((exposure == 0) & (series.values.abs() > 0).any(1))).any():
            row = int(is_bad.nonzero()[0])
            raise InputError(f"exposure, row {row}: {exposure[row]:g} is not positive. Correct it or drop the row.")


def device_of(X: Any) -> torch.device:
    values = X.values if isinstance(X, Series) else X
    return values.device if isinstance(values, Tensor) else torch.device("cpu")


def timed_series(X: Any, time: Any, device: torch.device) -> Series:
    series = as_series(X, device, time_in)
    if time is not None:
        series = replace(series, times=Clock.given(time, len(series), device), labels=None)
    series.clock.warn_of_doubt()
    return one_series(series)


def one_series(series: Series) -> Series:
    if series.values.ndim > 2:
        raise InputError(f"X must be one series (N,) or (N, d), but its shape is {tuple(series.values.shape)}.")
    return series


def _with_columns_apart(series: Series, **settings: Any) -> tuple[Any, ...]:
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


def _require_finite(columns: Tensor, is_needed: Tensor, setting: str, names: list[str] | None, advice: str) -> None:
    """(N, k), in the rows (N,) that need them."""
    if (is_bad := ~columns.isfinite() & is_needed[:, None]).any():
        row, column = is_bad.nonzero()[0].tolist()
        where = place(setting, [row, column] if names else [row], names)
        fault = "missing" if columns[row, column].isnan() else "infinite"
        raise InputError(f"{where}: the value is {fault}. {advice}")
