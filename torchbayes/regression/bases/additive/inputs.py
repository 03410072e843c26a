"""What terms are made of: a table's numbers, the cycles of its dates, and its categories."""

import calendar
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.core import drift
from torchbayes.core.calendar import day_of_month
from torchbayes.core.state import Stateful
from torchbayes.regression.bases.additive.axes import REACH, Axes

# A cycle's phases must spread this far, as a share of the period: dates that are all 1 January have no seasons.
LEAST_SPREAD = 0.02
FIRST_MONDAY = 4  # in days from 1 January 1970


@dataclass(frozen=True)
class Cycle:
    period: float  # in days
    least_span: float  # of the dates, for the cycle to be told from the trend
    points: int  # that show it
    whole_days: bool = False

    def phase(self, days: Tensor) -> Tensor:
        """From 0 to 1."""
        return ((days.floor() if self.whole_days else days) / self.period).remainder(1)

    def days(self) -> NDArray[np.float64]:
        """Since 1970: one period from a Monday or 1 January, at midnight."""
        first = FIRST_MONDAY if self.whole_days else 0
        return np.arange(self.points) * (self.period / self.points) + first

    def labels(self) -> NDArray[Any]:
        """Weekdays' names, days of the year, or hours."""
        if self.whole_days:
            return np.array(list(calendar.day_abbr), dtype=object)
        return self.days() * 24 if self.period == 1 else self.days() + 1


class DayOfMonth(Cycle):
    def phase(self, days: Tensor) -> Tensor:
        return (day_of_month(days) - 1) / self.period

    def days(self) -> NDArray[np.float64]:
        return np.arange(self.period)

    def labels(self) -> NDArray[Any]:
        return self.days() + 1


CYCLES = {
    "weekday": Cycle(7, 14, 7, whole_days=True),
    "day of year": Cycle(365.2425, 360, 365),
    "hour": Cycle(1, 2, 96),
    "day of month": DayOfMonth(31.0, 60, 31, whole_days=True),
}


@dataclass(frozen=True)
class Readings:
    """Of n rows. The first d inputs are numbers, the next are cycles, and the last c are categories."""

    lines: Tensor  # (d, n), NaN for a gap
    places: Tensor  # (d + cycles, n), NaN for a gap: in [0, 1] for a number, and [0, 2) for a cycle
    codes: Tensor  # (d + cycles + c, n): for the first two kinds, whether the cell is missing


class Inputs(Stateful):
    _described_by = ("numbers", "cycles", "trends")
    trends: Sequence[int] = ()  # the times among the `numbers`, whose lines go on farther than others'

    def __init__(self) -> None:
        super().__init__()
        self.axes = Axes()
        self.numbers: list[int] = []  # positions among the numeric columns
        self.cycles: list[tuple[int, str]] = []  # the same, with the cycle's name

    def learn(self, numbers: Tensor, used: list[int], dates: list[int], counts: Tensor) -> list[int]:
        """From the numeric columns (n, all). Returns how many different values each number and cycle has."""
        self.numbers, self.cycles = used, []
        distinct = self.axes.learn(numbers.T[used], counts).tolist()
        for position in dates:
            days = numbers[:, position][numbers[:, position].isfinite()]
            for name, cycle in CYCLES.items():
                if len(days) < 2 or days.max() - days.min() < cycle.least_span:
                    continue
                angles = 2 * torch.pi * cycle.phase(days)
                if torch.stack([angles.cos(), angles.sin()]).std(1).norm() > 2 * torch.pi * LEAST_SPREAD:
                    self.cycles.append((position, name))
                    distinct.append(len((angles * 1e4).round().unique()))
        return distinct

    def forward(self, numbers: Tensor, codes: Tensor) -> Readings:
        lines, places = self.axes(numbers.T[self.numbers])
        for source in self.trends:
            ahead = self.axes.beyond(numbers.T[self.numbers])[source]
            lines[source] += ahead.clamp(-drift.REACH, drift.REACH) - ahead.clamp(-REACH, REACH)
        phases = [2 * CYCLES[name].phase(numbers[:, position])[None] for position, name in self.cycles]
        places = torch.cat([places, *phases]) if phases else places
        return Readings(lines, places, torch.cat([places.isnan(), codes.T]))
