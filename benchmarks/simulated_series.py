"""Series whose truth is known: each kind crosses a calendar, a noise and a way of observing."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.signal import lfilter

Array = NDArray[np.float64]
CALENDARS = ("plain", "monthly", "daily with holidays", "hourly with holidays")
NOISES = ("white", "AR", "wandering")
OBSERVED = ("measured", "counts", "5 channels")
SPACING = {"plain": ("D", 300), "monthly": ("MS", 144), "daily": ("D", 500), "hourly": ("h", 24 * 7 * 6)}
COUNTS_UNIT = 0.12  # of the log rate, for one of the noise's innovations


@dataclass(frozen=True)
class Kind:
    calendar: str
    noise: str
    observed: str

    def __str__(self) -> str:
        return f"{self.calendar}, {self.noise}, {self.observed}"

    def drawn(self, seed: int, deviations: float) -> tuple[pd.DataFrame, int, float]:
        """A series with a step of so many of the noise's deviations, its row, and its size: for counts in per cent."""
        draw = np.random.default_rng([seed, KINDS.index(self)])
        spacing, rows = SPACING[self.calendar.split()[0]]
        times = pd.date_range("2019-01-01", periods=rows, freq=spacing)
        row, sign = int(draw.integers(rows // 5, 4 * rows // 5)), draw.choice([-1, 1])
        step, shared = sign * deviations * (np.arange(rows) >= row), self._noise(draw, rows)
        if (
            self.observed == "counts"
        ):  # whose own noise is worth three innovations, so the step is made that much larger
            rates = 6 * np.exp(COUNTS_UNIT * (self._calendar(draw, times) + shared * (self.noise != "white")))
            factor = 1 + deviations / 2.5
            counts = draw.poisson(rates * np.where(step, factor**sign, 1))
            return pd.DataFrame({"y": counts}, times), row, 100 * (factor**sign - 1)
        if self.observed == "measured":
            return pd.DataFrame({"y": 100 + self._calendar(draw, times) + shared + step}, times), row, sign * deviations
        season = self._calendar(draw, times)
        channels = [100 + season + 0.8 * shared + 0.6 * self._noise(draw, rows) + step for _ in range(5)]
        return pd.DataFrame(np.transpose(channels), times).add_prefix("y"), row, sign * deviations

    def _noise(self, draw: np.random.Generator, rows: int) -> Array:
        white = draw.normal(size=rows + 100)
        if self.noise == "AR":
            rho = draw.uniform(0.4, 0.85)
            return lfilter([np.sqrt(1 - rho**2)], [1, -rho], white)[100:]
        walk = draw.uniform(0.1, 0.4) * draw.normal(size=rows).cumsum() * (self.noise == "wandering")
        return white[100:] + walk - walk.mean()

    def _calendar(self, draw: np.random.Generator, times: pd.DatetimeIndex) -> Array:
        height = draw.uniform(2, 6)
        if self.calendar == "plain":
            return np.zeros(len(times))
        if self.calendar == "monthly":
            return height * np.sin(times.month.to_numpy() * np.pi / 6) + draw.normal(size=12)[times.month - 1]
        days = (times - times[0]).days.to_numpy()
        # At an end of the series, a holiday cannot be told from a change.
        holidays = 1 + draw.choice(days[-1] - 1, 8 if self.calendar.startswith("daily") else 2, replace=False)
        is_off = np.isin(days, holidays) | (times.day_of_week > 4)
        if self.calendar.startswith("daily"):
            return draw.normal(size=7)[times.day_of_week] - height * is_off - 4 * np.isin(days, holidays)
        return height * (1 - np.cos(times.hour.to_numpy() * np.pi / 12)) * np.where(is_off, 0.4, 1) - 2 * is_off


KINDS = [Kind(*each) for each in product(CALENDARS, NOISES, OBSERVED)]
