"""What terms are made of: a table's numbers and where each lies in its column, its dates' cycles, and its levels."""

import calendar
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core import drift
from torchbayes.core.bounds import TINY
from torchbayes.core.pickling import Stateful
from torchbayes.core.zones import day_of_month
from torchbayes.kernels.dispatch import call_twin, has_twins

QUANTILES = 65
FEW_ROWS = 16  # for which the twins are quicker than torch
# A column's widest gaps between neighbouring values, one for every 8 different values and at most 5, are cut to half
# of what its other gaps sum to. So a wild value lies just beyond the others.
WIDEST, VALUES_PER_CUT, CUT_TO = 5, 8, 0.5
# The line goes on beyond the training values for this share of their range, and is level from there.
REACH = 0.5

# A cycle's phases must spread this far, as a share of the period: dates that are all 1 January have no seasons.
LEAST_SPREAD = 0.02


class Axes(Stateful):
    """Piecewise linear maps of d columns. Each takes the training range to [0, 1]."""

    knots: Tensor  # (d, k) rising values of the column
    lines: Tensor  # (d, k) the same, with the widest gaps cut
    places: Tensor  # (d, k) halfway between that and the rank, so that curves can bend where rows crowd
    lengths: Tensor  # (d,) the range in the column's units, with the widest gaps cut

    def __init__(self) -> None:
        super().__init__(**dict.fromkeys(("knots", "lines", "places", "lengths"), torch.float64))

    def learn(self, columns: Tensor, counts: Tensor) -> Tensor:
        """From columns (d, n) with NaN for a gap, and rows' weights (n,). Returns how many values each has: (d,)."""
        values, order = columns.contiguous().nan_to_num(torch.inf, posinf=torch.inf).sort(1)
        known = values.isfinite()
        cumulative = (counts[order] * known).cumsum(1)
        values = values.where(known, values.gather(1, (known.sum(1, keepdim=True) - 1).clamp_min(0)))
        values = values.where(values.isfinite(), 0.0)
        gaps = values.diff(dim=1)
        distinct = (gaps > 0).sum(1) + 1

        widest = gaps.topk(min(WIDEST, gaps.shape[1]), dim=1)
        cut = torch.arange(widest.indices.shape[1], device=gaps.device) < (distinct // VALUES_PER_CUT)[:, None]
        limit = CUT_TO * gaps.scatter(1, widest.indices, widest.values * ~cut).sum(1, keepdim=True)
        lines = pad(gaps.where(~cut.any(1, keepdim=True), gaps.minimum(limit)).cumsum(1), (1, 0))

        steps = torch.linspace(0, 1, QUANTILES, dtype=values.dtype, device=values.device)
        quantiles = torch.searchsorted(cumulative, cumulative[:, -1:] * steps)
        chosen = torch.cat([quantiles, widest.indices, widest.indices + 1], dim=1).clamp_max(values.shape[1] - 1)
        chosen = chosen.sort(1).values
        self.knots = values.gather(1, chosen)
        self.lengths = lines[:, -1].where(distinct > 1, 1.0)
        below, through = (torch.searchsorted(values, self.knots, right=right) for right in (False, True))
        cumulative = pad(cumulative, (1, 0))
        ranks = cumulative.gather(1, below) + cumulative.gather(1, through)
        ranks = (ranks - ranks[:, :1]) / (ranks[:, -1:] - ranks[:, :1]).clamp_min(TINY)
        self.lines = lines.gather(1, chosen) / self.lengths[:, None]
        self.places = (self.lines + ranks) / 2
        return distinct

    def forward(self, columns: Tensor) -> tuple[Tensor, Tensor]:
        """(d, n) -> the lines and the places, (d, n) each, which keep any NaN."""
        if has_twins(columns) and columns.shape[1] <= FEW_ROWS:
            found = columns.new_empty(2, *columns.shape)
            call_twin("place_numbers", columns, self.knots, self.lines, self.places, self.lengths, REACH, found)
            return found[0], found[1]
        within = columns.clamp(self.knots[:, :1], self.knots[:, -1:]).contiguous()
        upper = torch.searchsorted(self.knots, within, right=True).clamp(1, self.knots.shape[1] - 1)
        low = self.knots.gather(1, upper - 1)
        high = self.knots.gather(1, upper)
        share = (within - low) / (high - low).where(high > low, 1.0)
        lines, places = (at.gather(1, upper - 1).lerp(at.gather(1, upper), share) for at in (self.lines, self.places))
        return lines + self.beyond(columns).clamp(-REACH, REACH), places

    def beyond(self, columns: Tensor) -> Tensor:
        """How far each value lies outside the training range, as a signed share of it: (d, n) -> (d, n)."""
        return (columns - columns.clamp(self.knots[:, :1], self.knots[:, -1:])) / self.lengths[:, None]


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
        first = 4 if self.whole_days else 0  # 1 January 1970 was a Thursday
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


class AdditiveInputs(Stateful):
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
