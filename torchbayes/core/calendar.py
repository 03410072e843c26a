"""The parts of a date, from its days since 1970 in local time."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor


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
