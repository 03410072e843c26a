"""What is known of a series' rows, apart from their values."""

from dataclasses import dataclass, replace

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
    def of(cls, clock: Clock, covariates: Tensor | None = None) -> "Timeline":
        ticks = clock.ticks
        local = ticks if clock.shifts is None else ticks + clock.shifts
        columns = ticks.new_empty(0, len(ticks)) if covariates is None else covariates
        return cls(ticks, local, clock.dates, clock.days or 0.0, columns)

    def from_start(self) -> "Timeline":
        """Of rows that are oldest first, though their ticks may count back from the newest."""
        ticks = (self.ticks - self.ticks[0]).abs()
        return replace(self, ticks=ticks, local=ticks + (self.local - self.ticks))

    def take(self, rows: Tensor | slice) -> "Timeline":
        days = None if self.days is None else self.days[rows]
        return Timeline(self.ticks[rows], self.local[rows], days, self.days_a_step, self.covariates[:, rows])
