"""The rows of each series, put in the order of their times: without those that have none, and with absent zeros."""

from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor

from torchbayes.core.clock import Clock, fault_of
from torchbayes.core.errors import InputError
from torchbayes.core.notes import tell
from torchbayes.core.series import labels_of
from torchbayes.core.settings import counted, one_of
from torchbayes.core.table import Table
from torchbayes.core.times import Time

MOST_TIMES = 5_000_000  # of a calendar that is filled with zeros


class Dating:
    """`table` has the time. With `may_fall`, a series whose newest row comes first stays so."""

    undated: Mapping[Any, Tensor] = MappingProxyType({})  # the rows that were left out of each series
    calendar: Tensor | None = None  # all the times that the table could have had, if absent ones may be zeros

    def __init__(
        self,
        table: Table,
        time: Time | None,
        rows: dict[Any, Tensor],
        values: Tensor,
        absent: str | None,
        may_fall: bool,
    ) -> None:
        self.table, self.time, self.rows, self.device = table, time or Time((), None), rows, values.device
        self.absent = absent and one_of("absent", absent, ["zero", "unknown"])
        self.name = " and ".join(table.names[at] if table.names else "" for at in self.time.columns)
        self.notes, self._clocks = [self.time.note] if self.time.note else [], dict[Any, Clock]()
        if (times := self.time.times) is None:
            return
        if len(times) < len(values):
            if times[-1] < times[0]:
                raise InputError("With anything that covers the rows to come, X must have its oldest row first.")
            times = torch.cat([times, self._clock(times).following(len(values) - len(times))])
        is_credible = self._are_credible(times)
        self.time, fault = self.time._replace(times=times), fault_of(times[is_credible])
        self.rows = {name: each[is_credible[each]] for name, each in rows.items()}
        self.undated = {name: each[~is_credible[each]] for name, each in rows.items()}
        if not may_fall or "order" in fault or absent == "zero":
            if None in rows and (times[is_credible].diff() < 0).any():
                where = f"{table.place(self.time.columns[0])} {fault or 'runs backwards'}"
                note = f"{where}. The rows were put in the order of time, and are numbered so."
                (tell if may_fall else self.notes.append)(note)
            self.rows = {name: each[times[each].argsort(stable=True)] for name, each in self.rows.items()}
        if repeats := sum(int((times[each].diff() == 0).sum()) for each in self.rows.values()):
            self.notes.append(f"The time repeats an earlier row's in {repeats:,} rows. All were kept.")
        if absent == "zero" or (absent is None and _may_be_sales(values[torch.cat([*self.rows.values()])])):
            self._find_calendar(times, times[is_credible].unique())

    def of(self, rows: Tensor) -> tuple[Tensor, Tensor, Clock, list[Any] | None]:
        """One series' rows, which of those stand for an absent one after them, its clock, and any labels instead."""
        if not len(rows):
            raise InputError("None of its rows has a time.")
        if self.time.times is None:
            labels = (
                labels_of(self.table.take(rows[rows < self.table.rows]).coded(*self.time.columns))
                if self.time.columns
                else None
            )
            return rows, rows < 0, replace(Clock.of_rows(len(rows), self.device), name=self.name), labels
        times = self.time.times[rows]
        if (absent := self._absent_times(times)) is None:
            return rows, rows < 0, self._clock(times.to(self.device)), None
        filled, order = torch.cat([times, absent]).sort(stable=True)
        sources = torch.cat([rows, rows[torch.searchsorted(times, absent) - 1]])
        return sources[order], order >= len(rows), self._clock(filled.to(self.device)), None

    def _clock(self, times: Tensor) -> Clock:
        """The series of a table mostly have the same."""
        if (key := (times.cpu().numpy().tobytes(), times.device)) not in self._clocks:
            self._clocks[key] = replace(Clock.found(times, self.time.zone, "The time"), name=self.name)
        return self._clocks[key]

    def _are_credible(self, times: Tensor) -> Tensor:
        """A date is mistyped, or stands for none, if it lies several times the others' span away from them."""
        is_bad, distinct = times.isnan(), times[~times.isnan()].unique()
        if self.time.zone is not None and len(distinct) >= 10:
            first, last = distinct[[len(distinct) // 50 + 1, -len(distinct) // 50 - 1]]
            is_bad |= (times - (first + last) / 2).abs() > 3 * (last - first)
        if count := int(is_bad.sum()):
            where = self.table.place(self.time.columns[0], int(is_bad.nonzero()[0]))
            fault = f"{where}: the time is missing, or far from all others."
            if count > len(times) / 5:
                raise InputError(f"{fault} So it is in {counted(count, 'row')}. Correct them, or name another column.")
            tell(f"{fault} Left out {counted(count, 'such row')}.")
        return ~is_bad

    def _find_calendar(self, times: Tensor, distinct: Tensor) -> None:
        """If most series leave a doubt about their absent times, it is about the whole table."""
        clock = self._clock(distinct)
        if clock.times is not None and (clock.ticks % 1 == 0).all() and clock.ticks[-1] <= MOST_TIMES:
            calendar = torch.cat([distinct[:1], clock.following(int(clock.ticks[-1]), 0)])
            self.calendar = calendar[: int(_nearest(distinct[-1], calendar)) + 1]
            self.notes += ["Took a time without a row for 0, from a series' first row on."] if self.absent else []
            doubtful = [rows for rows in self.rows.values() if _has_many_gaps(_nearest(times[rows], calendar))]
            if len(doubtful) > len(self.rows) / 2:
                self._absent_times(times[doubtful[0]])
        elif self.absent:
            raise InputError("The times keep to no calendar, so it is not known which of them are absent.")

    def _absent_times(self, times: Tensor) -> Tensor | None:
        """Those of the calendar that a series lacks after its first, if they are zeros."""
        if self.calendar is None:
            return None
        places, every = _nearest(times, self.calendar), torch.arange(len(self.calendar), device="cpu")
        if not self.absent and _has_many_gaps(places):
            raise InputError(
                "No value is 0, and many times have no row. Are those zeros, as when nothing was sold, or unknown? "
                f"Set {self.table.setting('absent', 'zero')} or {self.table.setting('absent', 'unknown')}."
            )
        return self.calendar[(every > places[0]) & ~torch.isin(every, places)] if self.absent else None


def _may_be_sales(values: Tensor) -> bool:
    """An export that omits the times without a sale has no 0, and amounts (n, d) that often jump by half, or are 1."""
    jumps = (values.log().diff(dim=0).abs() > 0.4).double().mean(0)
    return bool(not (values <= 0).any() and ((jumps > 0.15) | (values == 1).any(0)).all())


def _nearest(times: Tensor, calendar: Tensor) -> Tensor:
    return torch.searchsorted((calendar[1:] + calendar[:-1]) / 2, times)


def _has_many_gaps(places: Tensor) -> bool:
    """Whether a fifth of a calendar's places are absent between these (n,), and not just in an outage or two."""
    gaps = places.diff().abs()
    return bool((gaps > 1).sum() >= 3 and (gaps > 0).sum() < 0.8 * gaps.sum())
