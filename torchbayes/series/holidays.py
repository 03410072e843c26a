"""Holidays that the user names: a country's, or dates."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.clock import Clock, in_months
from torchbayes.core.errors import InputError
from torchbayes.core.notes import caught_warnings, tell
from torchbayes.core.series import HolidaySetting, Series
from torchbayes.core.settings import suggestion
from torchbayes.series.structure.terms import TermBasis

EPOCH = date(1970, 1, 1)
OFFSETS = {"{}": 0, "before {}": -1, "after {}": 1}  # in days, or in steps if those are longer
HARMONICS_OF_THE_DAY = 4


class Holiday(NamedTuple):
    day: int  # since 1970
    name: str
    is_at_weekend: bool
    is_in_lieu: bool = False  # of one that fell on a day off


def checked_holidays(holidays: Any) -> HolidaySetting:
    if holidays is None:
        return None
    if isinstance(holidays, str) and not holidays[:1].isdigit():
        _calendar(holidays)
        return holidays
    import pandas as pd

    try:
        given = list(holidays) if isinstance(holidays, Iterable) and not isinstance(holidays, str) else [holidays]
        if any(isinstance(each, int | float | np.number) for each in given):
            raise ValueError("it has a number")
        return tuple(sorted(set(pd.to_datetime(given, format="ISO8601").strftime("%Y-%m-%d"))))
    except (TypeError, ValueError) as error:
        cause = str(error).partition(". You might")[0].splitlines()[0]
        raise InputError(f'holidays is a country\'s code such as "US", or dates such as 2024-12-25: {cause}.') from None


def tell_of_unknown_years(series: Series) -> None:
    if isinstance(code := series.holidays, str) and series.clock.dates is not None:
        first, last = (_year(day) for day in series.clock.dates.aminmax())
        if lacking := [year for year in range(first, last + 1) if not _of_year(code, year)[1]]:
            years = " to ".join(map(str, sorted({lacking[0], lacking[-1]})))
            tell(f'The calendar "{code}" lacks some or all holidays of {years}, which are taken as ordinary days.')


@dataclass(frozen=True)
class Holidays(TermBasis):
    """Each one has an effect on its day and on those beside it, around the effect that all share.

    That shared effect may differ at weekends, on days in lieu, and by the hour.
    """

    setting: str | tuple[str, ...]
    names: tuple[str, ...]
    harmonics: int
    by_end: bool  # whether a row's date is at the end of its period

    part = "holidays"

    @classmethod
    def of(cls, setting: str | tuple[str, ...], series: Series) -> "Holidays":
        """For a series with the oldest row first."""
        if (dates := series.clock.dates) is None or (days := series.clock.days) is None:
            raise InputError("holidays needs dates. Give them as the time.")
        by_end = _is_dated_by_end(setting, series)
        starts, stops = series.clock.periods(by_end)
        names = (each.name for each in _around(setting, dates) if starts[0] <= each.day < stops[-1])
        return cls(setting, tuple(dict.fromkeys(names)), min(int(0.5 / days), HARMONICS_OF_THE_DAY), by_end)

    @cached_property
    def groups(self) -> list[int]:
        named = [group for group in range(len(OFFSETS)) for _ in self.names]
        return [*named, -1, -2, -2, *[-3] * (2 * self.harmonics)]

    def columns(self, clock: Clock) -> Tensor:
        """A row of a week or a month counts the holidays within it."""
        assert clock.dates is not None and clock.days is not None
        is_short = clock.days < 1.5
        holidays = [each for each in _around(self.setting, clock.dates) if is_short or not each.is_in_lieu]
        periods = {offset: clock.periods(self.by_end, -offset) for offset in OFFSETS.values()}
        named = [_counted(holidays, "name", name, period) for period in periods.values() for name in self.names]
        shared = _counted(holidays, "name", None, periods[0])
        kinds = (_counted(holidays, kind, True, periods[0]) * is_short for kind in ("is_at_weekend", "is_in_lieu"))
        angles = 2 * np.pi * (clock.dates % 1) * shared.new_tensor(range(1, self.harmonics + 1))[:, None]
        return torch.cat([torch.stack([*named, shared, *kinds]), shared * angles.cos(), shared * angles.sin()])

    def effects(self) -> dict[str, dict[int, float]]:
        shared, effects = len(OFFSETS) * len(self.names), dict[str, dict[int, float]]()
        for wording, offset in OFFSETS.items():
            for name in self.names:
                effects[wording.format(name)] = {len(effects): 1.0, shared: float(offset == 0)}
        return effects


def _counted(holidays: list[Holiday], field: str, value: object, periods: Tensor) -> Tensor:
    """The days in each period (2, n) with a holiday that has this value, or any if that is None: (n,)."""
    days = sorted({each.day for each in holidays if value in (None, getattr(each, field))})
    return torch.searchsorted(periods.new_tensor(days), periods).diff(dim=0)[0].double()


def _is_dated_by_end(setting: str | tuple[str, ...], series: Series) -> bool:
    """A month shows it by its date. A week may begin or end on any day, so there the holidays' own rows tell."""
    clock = series.clock
    assert clock.dates is not None and clock.days is not None
    if clock.months or clock.days < 1.5:
        return bool(clock.months and (in_months(clock.dates) % 1).quantile(0.75) > 0.75)
    spikes, holidays = series.rates.diff(n=2, dim=0).nan_to_num(0), _around(setting, clock.dates)
    spikes = (spikes / spikes.abs().mean(0)).nan_to_num(0)

    def explained(by_end: bool) -> float:
        periods = clock.periods(by_end)[:, 1:-1].contiguous()
        counts = (_counted(holidays, "name", name, periods) for name in {each.name for each in holidays})
        return sum(float((count @ spikes).square().mean() / count.sum().clamp_min(1)) for count in counts)

    usual = bool(clock.dates[0].floor() % 7 != 4)  # only a Monday is usually a first day
    return usual != (explained(not usual) > 2 * explained(usual))


def _year(day: Tensor) -> int:
    return date.fromordinal(EPOCH.toordinal() + int(day.floor())).year


def _around(setting: str | tuple[str, ...], dates: Tensor) -> list[Holiday]:
    """Those in the years of these days (n,), and in the year on either side."""
    if isinstance(setting, str):
        years = range(_year(dates.min()) - 1, _year(dates.max()) + 2)
        return [each for year in years for each in _of_year(setting, year)[0]]
    return [Holiday((day - EPOCH).days, "holidays", day.weekday() > 4) for day in map(date.fromisoformat, setting)]


def _calendar(code: str, year: int | None = None) -> Any:
    import holidays

    country, _, region = code.upper().partition("-")
    try:
        regions = {each.upper(): each for each in holidays.country_holidays(country).subdivisions}
        return holidays.country_holidays(country, regions.get(region, region or None), year, False, language="en_US")
    except NotImplementedError:
        known = holidays.list_supported_countries()
        codes = [f"{country}-{each}" for each in known.get(country, ())] or list(known)
        raise InputError(
            f'holidays: "{code}" is no known country or region. Give a code of ISO 3166, such as "US", "GB" or '
            f'"DE-BY", or else the dates.{suggestion(code, codes)}'
        ) from None


@cache
def _of_year(code: str, year: int) -> tuple[list[Holiday], bool]:
    """Each under its plain name, without the calendar's "(estimated)" or "(observed)"; and whether those are all."""
    with caught_warnings() as doubts:
        calendar = _calendar(code, year)
    kinds = ("observed_estimated", "observed", "estimated")
    labels = [(kind, calendar.tr(label)) for kind in kinds if (label := getattr(calendar, f"{kind}_label", None))]
    found = []
    for day, name in [(each, name) for each in sorted(calendar) for name in calendar.get_list(each)]:
        plain, is_in_lieu = name, False
        for kind, label in labels:
            if label != "%s" and (labelled := re.fullmatch(re.escape(label).replace("%s", "(.+)"), plain)):
                plain, is_in_lieu = labelled[1], is_in_lieu or "observed" in kind
        found.append(Holiday((day - EPOCH).days, plain, calendar.is_weekend(day), is_in_lieu))
    is_known = not any(doubt.category is UserWarning for doubt in doubts)
    return found, is_known and calendar.start_year <= year <= calendar.end_year
