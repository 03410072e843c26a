"""Dates as days since 1970: their time zones, and their parts in local time. pandas is imported only for a zone."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.core.arrays import from_array
from torchbayes.core.errors import InputError

# The key of a frame's `attrs` that gives the zones of columns whose times are in UTC, though their type has none.
IN_UTC = "zones_of_utc_columns"


def _from_march(days: Tensor) -> Tensor:
    """Days since the last 1 March, with which a leap day comes last. The calendar repeats every 146,097 days."""
    day = (days.floor() + 719_468) % 146_097
    year = ((day - (day / 1_460).floor() + (day / 36_524).floor() - (day / 146_096).floor()) / 365).floor()
    return day - (365 * year + (year / 4).floor() - (year / 100).floor())


def day_of_month(days: Tensor) -> Tensor:
    """From 1."""
    day = _from_march(days)
    month = ((5 * day + 2) / 153).floor()
    return day - ((153 * month + 2) / 5).floor() + 1


def day_of_year(days: Tensor) -> Tensor:
    """From 1, as in a leap year, so that a date always has the same number."""
    return (_from_march(days) + 60) % 366 + 1


@dataclass(frozen=True)
class Part:
    of: Callable[[Tensor], Tensor]
    least_span: float  # in days, for it to be told from a trend


PARTS = {
    "hour": Part(lambda days: (days % 1 * 1_440).round() / 60, 2),
    "weekday": Part(lambda days: (days.floor() + 3) % 7, 14),
    "day of month": Part(day_of_month, 60),
    "day of year": Part(day_of_year, 360),
}


def telling_parts(days: Tensor) -> list[str]:
    """Those that vary among these dates (n,), and come round again."""
    days = days[days.isfinite()].double()
    span = float(days.max() - days.min()) if len(days) else 0.0
    return [name for name, part in PARTS.items() if span >= part.least_span and len(part.of(days).unique()) > 1]


def as_days(cells: NDArray[Any]) -> Tensor:
    """A date is its days since 1970, and a duration its days: (n,) -> (n,)."""
    if np.datetime_data(cells.dtype)[0] in ("Y", "M") and cells.dtype.kind == "M":
        cells = cells.astype("datetime64[D]")
    return from_array((cells - np.zeros((), cells.dtype)) / np.timedelta64(1, "D"))


def as_datetimes(days: Tensor) -> NDArray[np.datetime64]:
    return (days.detach().cpu().double().numpy() * 86_400e6).round().astype("datetime64[us]")


def zone_name(zone: Any) -> str:
    """Of any library's `tzinfo`: "Asia/Tokyo" or "+09:00", or "" for None."""
    import pyarrow

    return "" if zone is None else pyarrow.lib.tzinfo_to_string(zone)


def to_local(days: Tensor, zone: str) -> Tensor:
    """What the clocks of a zone show at these times of UTC: (n,) -> (n,)."""
    import pandas as pd

    local = pd.DatetimeIndex(as_datetimes(days), tz="UTC").tz_convert(zone).tz_localize(None)
    return as_days(local.to_numpy()).to(days.device)


def to_utc(days: Tensor, zone: str) -> Tensor:
    """The reverse. An hour that clocks repeat is the first such, and one that they skip is the next."""
    import pandas as pd

    first = np.ones(len(days), bool)
    zoned = pd.DatetimeIndex(as_datetimes(days)).tz_localize(zone, ambiguous=first, nonexistent="shift_forward")
    return as_days(zoned.tz_convert(None).to_numpy()).to(days.device)


@cache
def clock_changes(zone: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The times at which a zone's offset from UTC changes, from 1950 to 2100, and the offsets around them, in days."""
    hours = torch.arange(-20 * 8_766, 130 * 8_766, dtype=torch.float64, device="cpu") / 24
    offsets = ((to_local(hours, zone) - hours) * 1_440).round() / 1_440
    changes = offsets.diff().nonzero()[:, 0] + 1
    return tuple(hours[changes].tolist()), (float(offsets[0]), *offsets[changes].tolist())


def shifted(days: Tensor, changes: tuple[float, ...], offsets: tuple[float, ...]) -> Tensor:
    """`to_local` by tensor operations alone, from a zone's `clock_changes`."""
    local = days + days.new_tensor(offsets)[torch.bucketize(days.contiguous(), days.new_tensor(changes), right=True)]
    return to_whole_milliseconds(local)


def to_whole_milliseconds(days: Tensor) -> Tensor:
    """After a shift between zones, midnight might otherwise fall a rounding error short of its day."""
    return (days * 86_400_000).round() / 86_400_000


def typed_times(cells: NDArray[Any], place: str) -> tuple[NDArray[Any], str]:
    """Objects that are all dates, periods or durations as NumPy's own, and their zone. Others come back as they are."""
    first = next((cell for cell in cells if cell is not None and not _is_gap(cell)), None)
    if not (isinstance(first, date | timedelta | np.datetime64) or type(first).__name__ == "Period"):
        return cells, ""
    if len(cells) == 1 and isinstance(first, datetime) and first.tzinfo is None:  # pandas is slow for one row
        return cells.astype("datetime64[us]"), ""
    import pandas as pd

    codes, distinct = pd.factorize(cells)
    if all(isinstance(cell, timedelta) for cell in distinct):
        return pd.to_timedelta(distinct).take(codes, fill_value=np.nan).to_numpy(), ""
    starts = [cell.start_time if isinstance(cell, pd.Period) else cell for cell in distinct]
    if not all(isinstance(cell, date | np.datetime64) for cell in starts):
        return cells, ""
    zones = [cell.tzinfo if isinstance(cell, datetime) else None for cell in starts]
    if None in zones and any(zones):
        raise InputError(f"{place} has times with a zone and times without. Give all one or none.")
    times = pd.to_datetime(starts, utc=True).tz_convert(None).take(codes, fill_value=np.nan)
    return times.to_numpy(), zone_name(zones[0])


def _is_gap(cell: object) -> bool:
    return type(cell).__name__ in ("NAType", "NaTType") or (isinstance(cell, float) and cell != cell)
