"""The sparse terms of a series: steps, bends, pulses, and changes of the noise's spread."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.series.noise import Shocks


@dataclass(frozen=True)
class Event(ABC):
    row: int  # the first that it touches
    variance: float  # of its size a priori, in units of the noise's
    # The log of how many positions are as good as its own. With it, the evidence is summed over them.
    leeway: float = field(default=0.0, kw_only=True)

    rarity: ClassVar[float]  # minus the log of the prior odds that a series has one

    @abstractmethod
    def column(self, ticks: Tensor) -> Tensor:
        """Its shape: (n,)."""

    @property
    def stop(self) -> int:
        """The row after those at which it happens."""
        return self.row + 1

    def edges(self, ticks: Tensor) -> tuple[Tensor, Tensor]:
        """Its column as a sum of steps: their rows, from 0 to n, and their heights."""
        heights = pad(self.column(ticks), (1, 1)).diff()
        rows = heights.nonzero()[:, 0]
        return rows, heights[rows]

    def add_to(self, shocks: Shocks) -> bool:
        """Make it a part of the noise, which costs no column, if it can be one."""
        return False

    def log_prior(self, rows: int, earlier: int) -> float:
        """Beside so many others of its kind."""
        return self.leeway - math.log(rows) - self.rarity


@dataclass(frozen=True)
class Step(Event):
    rarity = 1.5

    def column(self, ticks: Tensor) -> Tensor:
        return (torch.arange(len(ticks), device=ticks.device) >= self.row).double()

    def add_to(self, shocks: Shocks) -> bool:
        shocks.walk[self.row] += self.variance
        return True


@dataclass(frozen=True)
class Bend(Event):
    rarity = 2.0

    def column(self, ticks: Tensor) -> Tensor:
        return self.columns([self.row], ticks)[0]

    @staticmethod
    def columns(rows: Sequence[int], ticks: Tensor) -> Tensor:
        """(k, n)."""
        return (ticks - ticks[list(rows), None]).clamp_min(0) / ticks[-1]

    def log_prior(self, rows: int, earlier: int) -> float:
        """One at the first row is the trend."""
        return super().log_prior(rows, earlier) if self.row else -self.rarity


@dataclass(frozen=True)
class Pulse(Event):
    length: int = 1
    rarity = 0.5

    @property
    def stop(self) -> int:
        return self.row + self.length

    def column(self, ticks: Tensor) -> Tensor:
        column = torch.zeros_like(ticks)
        column[self.row : self.stop] = 1
        return column

    def add_to(self, shocks: Shocks) -> bool:
        if self.length == 1:
            shocks.white[self.row] += self.variance
        return self.length == 1

    def log_prior(self, rows: int, earlier: int) -> float:
        """A series that has some is likely to have more. Their lengths are as likely in one octave as in another."""
        return super().log_prior(rows, earlier) + math.log((1 + earlier) / self.length) - (self.length > 1)


@dataclass(frozen=True)
class Spread(Event):
    """Its `variance` is the factor by which the noise's changes."""

    rarity = 5.0

    def column(self, ticks: Tensor) -> Tensor:
        return torch.zeros_like(ticks)

    def add_to(self, shocks: Shocks) -> bool:
        shocks.scales[self.row :] *= self.variance
        return True


def log_prior(events: Sequence[Event], rows: int) -> float:
    counts, total = Counter[type](), 0.0
    for event in events:
        total += event.log_prior(rows, counts[type(event)])
        counts[type(event)] += 1
    return total
