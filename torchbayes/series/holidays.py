"""Holidays that the user names: a country's, or dates."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.clock import Clock
from torchbayes.core.errors import InputError
from torchbayes.core.series import HolidaySetting
from torchbayes.core.settings import suggestion
from torchbayes.core.zones import as_datetimes
from torchbayes.series.terms import Basis

EPOCH = date(1970, 1, 1)
OFFSETS = {"{}": 0, "before {}": -1, "after {}": 1}  # in days, or in steps if those are longer
HARMONICS_OF_THE_DAY = 4


def checked_holidays(holidays: Any) -> HolidaySetting:
    if holidays is None:
        return None
    if isinstance(holidays, str) and not holidays[:1].isdigit():
        _of_country(holidays, 2000, 2000)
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


@dataclass(frozen=True)
class Holidays(Basis):
    """Each one has an effect on its day and on those beside it, around the effect that all share.

    That shared effect may differ at weekends, and by the hour.
    """

    setting: str | tuple[str, ...]
    names: tuple[str, ...]
    harmonics: int

    part = "holidays"

    @classmethod
    def of(cls, setting: str | tuple[str, ...], clock: Clock) -> "Holidays":
        if clock.dates is None:
            raise InputError("holidays needs dates. Give them as the time.")
        first, last = clock.dates[[0, -1]].tolist()
        named = _days(setting, clock.dates)
        names = [name for name, days in named.items() if any(first - 1 < day <= last for day in days)]
        return cls(setting, tuple(names), min(int(0.5 / (clock.days or 1)), HARMONICS_OF_THE_DAY))

    @cached_property
    def groups(self) -> list[int]:
        own = [group for group in range(len(OFFSETS)) for _ in self.names]
        return [*own, -1, -2, *[-3] * (2 * self.harmonics)]

    def columns(self, clock: Clock) -> Tensor:
        """A row of a week or a month counts the holidays within it."""
        assert clock.dates is not None
        days, width = clock.dates.floor(), max(round(clock.days or 1), 1)
        named = _days(self.setting, days)

        def counted(holidays: Iterable[int], offset: int = 0) -> Tensor:
            own = days.new_tensor(sorted(holidays)) + offset * width
            return (torch.searchsorted(own, days + width) - torch.searchsorted(own, days)).double()

        each = [counted(named.get(name, ()), offset) for offset in OFFSETS.values() for name in self.names]
        shared = counted({day for own in named.values() for day in own})
        angles = 2 * np.pi * (clock.dates % 1) * days.new_tensor(range(1, self.harmonics + 1))[:, None]
        at_weekends = shared * ((days + 3) % 7 >= 5) * (width == 1)
        return torch.cat([torch.stack([*each, shared, at_weekends]), shared * angles.cos(), shared * angles.sin()])

    def effects(self) -> dict[str, dict[int, float]]:
        shared, effects = len(OFFSETS) * len(self.names), dict[str, dict[int, float]]()
        for wording, offset in OFFSETS.items():
            for name in self.names:
                effects[wording.format(name)] = {len(effects): 1.0, shared: float(offset == 0)}
        return effects


def _days(setting: str | tuple[str, ...], days: Tensor) -> dict[str, list[int]]:
    """Since 1970, of each holiday by name, in at least the years of these `days` (n,)."""
    if not isinstance(setting, str):
        return {"holidays": [(date.fromisoformat(each) - EPOCH).days for each in setting]}
    first, last = as_datetimes(days[[0, -1]]).astype("datetime64[Y]").astype(int) + EPOCH.year
    return _of_country(setting, int(first) - 1, int(last) + 1)


@cache
def _of_country(code: str, first_year: int, last_year: int) -> dict[str, list[int]]:
    import holidays

    country, _, region = code.partition("-")
    try:
        years = range(first_year, last_year + 1)
        calendar = holidays.country_holidays(country.upper(), region.upper() or None, years, language="en_US")
    except NotImplementedError:
        known = holidays.list_supported_countries()
        codes = [f"{country}-{each}" for each in known.get(country.upper(), ())] or list(known)
        raise InputError(
            f'holidays: "{code}" is no known country or region. Give a code of ISO 3166, such as "US", "GB" or '
            f'"DE-BY", or else the dates.{suggestion(code, codes)}'
        ) from None
    named = defaultdict(list)
    for day in sorted(calendar):
        for name in calendar.get_list(day):
            named[name].append((day - EPOCH).days)
    return dict(named)
