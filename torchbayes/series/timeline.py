"""What is known of a series' rows, apart from their values."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchbayes.core.clock import Clock


@dataclass(frozen=True)
class Timeline:
    ticks: Tensor  # (n,) steps since the series began
    local: Tensor  # (n,) the same by the local clock, which seasons follow
    days: Tensor | None  # (n,) local days since 1970, if there are dates
    days_a_step: float
    covariates: Tensor  # (k, n)

    @classmethod
    def of(cls, clock: Clock, oldest: int, covariates: Tensor) -> "Timeline":
        """With ticks that count forward in time from the row `oldest`."""
        ticks = (clock.ticks - clock.ticks[oldest]) * (-1 if clock.is_falling else 1)
        local = ticks if clock.shifts is None else ticks + clock.shifts
        return cls(ticks, local, clock.dates, clock.days or 0.0, covariates)

    def take(self, rows: Tensor | slice) -> "Timeline":
        days = None if self.days is None else self.days[rows]
        return Timeline(self.ticks[rows], self.local[rows], days, self.days_a_step, self.covariates[:, rows])

    def followed_by(self, other: "Timeline") -> "Timeline":
        days = None if self.days is None or other.days is None else torch.cat([self.days, other.days])
        ticks, local = torch.cat([self.ticks, other.ticks]), torch.cat([self.local, other.local])
        return Timeline(ticks, local, days, self.days_a_step, torch.cat([self.covariates, other.covariates], dim=1))
