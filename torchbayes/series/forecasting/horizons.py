"""The rows to come, which are the same for all the series of a table."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.clock import Clock
from torchbayes.core.errors import InputError
from torchbayes.core.series import Series

LONGEST_HORIZON = 20_000


class Horizon:
    """So many rows after the last value of any of some series, which have their oldest rows first."""

    def __init__(self, every: list[Series], rows: int) -> None:
        self.rows, self._clocks = rows, dict[bytes, Clock]()
        pasts = [each.clock.times[: len(each) - each.to_come] for each in every if each.clock.times is not None]
        timed = max(every, key=lambda each: (each.clock.times is not None, len(each)))
        self.shared = timed.clock.at(torch.cat(pasts).unique()) if len(every) > 1 and pasts else None
        self.to_come = self.shared.following(rows) if self.shared else None

    def added_to(self, series: Series) -> tuple[Series, int]:
        """It then ends in those rows: its own, if it has them, or else those that its calendar has next."""
        past, clock, shared = len(series) - series.to_come, series.clock, self.shared
        if not past:
            raise InputError("There is no value to forecast from.")
        first = int((clock.times <= shared.instants[-1]).sum()) if shared and clock.times is not None else past
        if shared and clock.times is not None and clock.times[-1] < shared.instants[-1]:
            series = replace(series, covariates={})  # it ended, and so has none to come
        given = {
            "covariates": series.covariates,
            "exposure": {} if series.exposure is None else {"it": series.exposure},
        }
        for setting, name, column in ((key, *each) for key, columns in given.items() for each in columns.items()):
            if len(series) < first + self.rows:
                raise InputError(
                    f"The future {setting} are missing: {len(series) - first} rows follow the last value, and the "
                    f"horizon is {self.rows}. Add rows with only their time, and any covariates and exposure."
                )
            for row in (first + (~column[first : first + self.rows].isfinite()).nonzero()[:1, 0]).tolist():
                raise InputError(f"{setting}, row {row}: {name} is missing. A forecast needs it there.")
        if len(series) >= first + self.rows:
            longer = series.take(slice(first + self.rows)).alone()
        else:
            if (key := clock.instants[:past].cpu().numpy().tobytes()) not in self._clocks:
                self._clocks[key] = self._continued(clock.take(slice(past)))
            values = pad(series.values[:past], (0, 0, 0, len(self._clocks[key].ticks) - past), value=math.nan)
            longer = replace(series, values=values, times=self._clocks[key])
        return replace(longer, to_come=len(longer) - past, labels=series.labels and series.labels[:past]), self.rows

    def _continued(self, clock: Clock) -> Clock:
        """By the table's calendar, unless it has enough rows to show another spacing."""
        shared, times = self.shared, clock.instants
        if shared is None or self.to_come is None or clock.times is None:
            return clock.at(torch.cat([times, clock.following(self.rows)]))
        step, end = clock.days or clock.step, shared.instants[-1]
        if len(times) < 8 or math.isclose(step, shared.days or shared.step, rel_tol=0.01):
            later: Tensor = torch.cat([shared.instants[shared.instants > times[-1]], self.to_come])
        else:
            later = clock.following(min(int((end - times[-1]) / step), LONGEST_HORIZON) + self.rows + 1)
            later = later[: int((later <= end).sum()) + self.rows]
        return clock.at(torch.cat([times, later[-LONGEST_HORIZON - self.rows :]]))
