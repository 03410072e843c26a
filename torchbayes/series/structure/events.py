"""The sparse terms of a series: steps, ramps, pulses, and changes of the noise's spread."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.series.structure.noise import Shocks

PLAIN_STEP = 16.0  # a variance: four of the noise's deviations


@dataclass(frozen=True)
class Event:
    row: int  # the first that it touches
    variance: float  # of its size a priori, in units of the noise's
    # The log of how many positions are as good as its own. With it, the evidence is summed over them.
    log_positions: float = field(default=0.0, kw_only=True)

    kind: ClassVar[str]  # what it changes
    log_odds_against: ClassVar[float]  # minus the log of the prior odds that a series has one

    def column(self, ticks: Tensor) -> Tensor:
        """Its shape, if it adds to the mean: (n,)."""
        return torch.zeros_like(ticks)

    @property
    def stop(self) -> int:
        """The row after those at which it happens."""
        return self.row + 1

    def gradient(self, of_steps: Tensor, ticks: Tensor) -> float:
        """c' P y for its column c, from the same for a step into each row (n + 1,)."""
        return -float(of_steps.diff() @ self.column(ticks))

    def edges(self, ticks: Tensor) -> tuple[Tensor, Tensor]:
        """Its column as a sum of steps: their rows, from 0 to n, and their heights."""
        heights = pad(self.column(ticks), (1, 1)).diff()
        rows = heights.nonzero()[:, 0]
        return rows, heights[rows]

    def add_to(self, shocks: Shocks, local: Tensor) -> bool:
        """Make it a part of the noise, which costs no column, if it can be one. `local` (n,) are ticks."""
        return False

    def log_prior(self, places: int, earlier: int) -> float:
        """Its log prior odds, given so many `earlier` events of its kind."""
        return self.log_positions - math.log(places) - self.log_odds_against


@dataclass(frozen=True)
class Step(Event):
    kind, log_odds_against = "level", 1.5

    def column(self, ticks: Tensor) -> Tensor:
        return (torch.arange(len(ticks), device=ticks.device) >= self.row).double()

    def add_to(self, shocks: Shocks, local: Tensor) -> bool:
        shocks.walk[self.row] += self.variance
        return True

    def gradient(self, of_steps: Tensor, ticks: Tensor) -> float:
        return float(of_steps[self.row])

    def log_prior(self, places: int, earlier: int) -> float:
        """A series that has several steps is likely to have more large ones."""
        return super().log_prior(places, earlier) + math.log(max(earlier - 1, 1)) * (self.variance > PLAIN_STEP)


@dataclass(frozen=True)
class Ramp(Event):
    """A straight rise from its `row` to its `end`. One over all the rows is the trend."""

    end: int = -1
    kind, log_odds_against = "slope", 3.0

    @classmethod
    def wide(cls, ticks: Tensor, row: int = 0, end: int = -1) -> "Ramp":
        """With a prior to start from."""
        return cls(row, 100 * len(ticks) / float(ticks[-1] - ticks[0] + 1) ** 2, end)

    def column(self, ticks: Tensor) -> Tensor:
        return ticks.clamp(ticks[self.row], ticks[self.end]) - ticks[self.row]

    def log_prior(self, places: int, earlier: int) -> float:
        """The longer a series is, the likelier a trend."""
        return super().log_prior(places, earlier) if self.row else -math.log1p(4_500 / places)


@dataclass(frozen=True)
class Pulse(Event):
    length: int = 1
    kind, log_odds_against = "pulse", 1.5

    @property
    def stop(self) -> int:
        return self.row + self.length

    def column(self, ticks: Tensor) -> Tensor:
        column = torch.zeros_like(ticks)
        column[self.row : self.stop] = 1
        return column

    def add_to(self, shocks: Shocks, local: Tensor) -> bool:
        shocks.white[self.row : self.stop] += self.variance * (self.length == 1)
        return self.length == 1

    def log_prior(self, places: int, earlier: int) -> float:
        """A series that has some is likely to have more. Their lengths are as likely in one octave as in another."""
        return super().log_prior(places, earlier) + math.log((1 + earlier) / self.length) - (self.length > 1)


@dataclass(frozen=True)
class Lull(Event):
    """One turn of a daily or weekly cycle that is damped or raised, as on a holiday."""

    length: int
    profile: Tensor = field(compare=False, repr=False)  # (length,) the cycle above its lowest
    kind, log_odds_against = "pulse", 1.5

    @property
    def stop(self) -> int:
        return self.row + self.length

    def column(self, ticks: Tensor) -> Tensor:
        return pad(self.profile, (self.row, len(ticks) - self.stop))

    def log_prior(self, places: int, earlier: int) -> float:
        return super().log_prior(places, earlier) + math.log(1 + earlier)


@dataclass(frozen=True)
class Spread(Event):
    """Its `variance` is the factor by which the noise's changes."""

    kind, log_odds_against = "spread", 8.0

    def add_to(self, shocks: Shocks, local: Tensor) -> bool:
        shocks.scales[self.row :] *= self.variance
        return True


@dataclass(frozen=True)
class SeasonalSpread(Event):
    """The noise's variance by the phase of a daily or weekly cycle. It is no change, and its row is 0."""

    period: float
    factors: tuple[float, ...]  # for equal parts of the period
    kind, log_odds_against = "noise", 2.0

    def add_to(self, shocks: Shocks, local: Tensor) -> bool:
        shocks.scales.mul_(local.new_tensor(self.factors)[self.phases(local)])
        return True

    def phases(self, local: Tensor) -> Tensor:
        return (local * (len(self.factors) / self.period) + 1e-6).long() % len(self.factors)

    def log_prior(self, places: int, earlier: int) -> float:
        """Each factor is set to its best value, and pays for that as in BIC."""
        return -self.log_odds_against - (len(self.factors) - 1) / 2 * math.log(1 + places / len(self.factors))


def log_prior(events: Sequence[Event], places: int) -> float:
    counts, total = Counter[type](), 0.0
    for event in events:
        total += event.log_prior(places, counts[type(event)])
        counts[type(event)] += 1
    return total
