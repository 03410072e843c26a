"""What a user gives -> series: their time, channels, covariates and exposure, found and checked."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.changepoint.models.level_or_line import MIN_SIZE
from torchbayes.core.arrays import as_numbers, require_same_rows
from torchbayes.core.clock import Clock, fault_of
from torchbayes.core.conversion import as_table, is_frame, name_of
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Coded
from torchbayes.core.notes import tell
from torchbayes.core.series import Series, labels_of, with_index
from torchbayes.core.settings import column_position, counted, listing, matching, one_of, several
from torchbayes.core.table import Table
from torchbayes.core.times import Time, is_text, require_one_series, rows_of_each, time_in
from torchbayes.series.holidays import checked_holidays

MOST_TIMES = 5_000_000  # of a calendar that is filled with zeros

FEWEST_ROWS = 2 * MIN_SIZE
MOST_LEVELS = 100  # of a covariate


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


class SeriesTable:
    """X with the role of each column, and the `rows` of each series in it, in order. Without `by`, its name is None.

    An array of times, covariates or exposures may go so many rows `ahead` of X. Those rows then have no values.
    """

    def __init__(
        self,
        X: Any,
        time: Any = None,
        covariates: Any = None,
        exposure: Any = None,
        period: Any = "auto",
        holidays: Any = None,
        by: Any = None,
        absent: str | None = None,
        ahead: int = 0,
        device: torch.device | None = None,
    ) -> None:
        table, indexed = (X, range(0)) if isinstance(X, Table) else _as_table(X)
        self.device = device or (X.device if isinstance(X, Tensor | Table) else torch.device("cpu"))
        keys, self.notes = _positions(table, several(by), "by"), list[str]()
        self.by, ahead = [_name(table, key) for key in keys], 0 if keys else ahead
        self.covariates, of_covariates = _role(table, covariates, "covariates", ahead)
        self.exposure, of_exposure = _role(table, exposure, "exposure", ahead)
        if self.exposure and self.exposure.width != 1:
            raise InputError(f"exposure must have one value for each row, not {self.exposure.width}.")
        rows = self._named_rows(table, keys) if keys else {None: torch.arange(table.rows, device="cpu")}
        free = [at for at in range(table.width) if at not in {*keys, *of_covariates, *of_exposure}]
        if time is None or isinstance(time, str):
            timed, found = table, _time_among(table, free, indexed, time, max(rows.values(), key=len) if keys else None)
        else:
            timed, found = _given_time(time, table.rows, ahead, is_sorted=not keys)
        free = [at for at in free if at not in indexed and not (found and timed is table and at in found.columns)]
        self.given_rows = None if is_frame(X) or isinstance(X, Table) else table.rows  # of an array
        channels = table.only(free if self.given_rows else self._channels(table, free))
        self.values = channels.numbers().detach().to(self.device, torch.float64)
        for row, column in self.values.isinf().nonzero()[:1].tolist():
            raise InputError(f"{_place(channels, column, row)}: the value is infinite. Correct it or drop the row.")
        if any(each.rows > table.rows for each in (timed, self.covariates, self.exposure) if each):
            self.values = pad(self.values, (0, 0, 0, ahead), value=torch.nan)
            rows = {None: torch.arange(len(self.values), device="cpu")}
        self.dating = Dating(timed, found, rows, self.values, absent, may_fall=not (keys or isinstance(X, Table)))
        self.rows, self.notes = self.dating.rows, self.dating.notes + self.notes
        self.empty = Series(self.values[:0], channels.names, period=period, holidays=checked_holidays(holidays))

    def series(self, rows: Tensor) -> Series:
        rows, is_absent, clock, labels = self.dating.of(rows)
        clock.warn_of_doubt()
        values = self.values[rows.to(self.device)].masked_fill(is_absent.to(self.device)[:, None], 0)
        is_past = rows < self.given_rows if self.given_rows else (~values.isnan().all(1)).flip(0).cumsum(0) > 0
        return replace(
            self.empty,
            to_come=len(rows) - int(is_past.sum()),
            values=values,
            times=clock,
            labels=labels,
            covariates=_covariates(self.covariates, rows, values) if self.covariates else {},
            exposure=_exposure(self.exposure, rows, values) if self.exposure else None,
            exposure_name=_name(self.exposure, 0) if self.exposure else "",
            notes=[] if self.by else self.notes,
        )

    def _named_rows(self, table: Table, keys: list[int]) -> dict[Any, Tensor]:
        named = {name: rows for name, rows in rows_of_each(table, keys).items() if None not in several(name or [name])}
        if not named:
            raise InputError(f"{table.title} has no value in {listing(self.by)}.")
        unnamed = table.rows - sum(map(len, named.values()))
        self.notes += [f"Left out {counted(unnamed, 'row')} with no {listing(self.by)}."] if unnamed else []
        return named

    def _channels(self, table: Table, columns: list[int]) -> list[int]:
        left_out = {
            "the empty column": (empty := [at for at in columns if table.is_missing(at).all()]),
            "the dates in": [at for at in columns if at in table.dates and at not in empty],
            "the text in": [at for at in columns if is_text(table.column(at))],
        }
        self.notes += [
            f"Left out {what} {listing(_name(table, at) for at in each)}." for what, each in left_out.items() if each
        ]
        if not (channels := sorted({*columns}.difference(*left_out.values()))):
            roles = " apart from the covariates and the exposure" if self.covariates or self.exposure else ""
            raise InputError(f"{table.title} has no column of numbers{roles}. {' '.join(self.notes)}".strip())
        return channels


def with_values(series: Series) -> Series:
    """The rows that have a value, with the oldest first and at tick 0, and the covariates that vary in them."""
    is_known, clock = ~series.rates.isnan(), series.clock
    if (most := int(is_known.sum(0).max())) < FEWEST_ROWS:
        raise InputError(f"X is too short: it has {most} rows with a value, and two segments need {FEWEST_ROWS}.")
    rows = is_known.any(1).nonzero()[:, 0]
    rows = rows.flip(0) if clock.is_falling else rows
    varying = {name: column for name, column in series.covariates.items() if (column[rows] != column[rows[0]]).any()}
    for name in (name for name in series.covariates if name not in varying):
        tell(f'The covariate "{name}" never changes, so it is left out.')
    return replace(series, times=replace(clock, ticks=clock.ticks - clock.ticks[rows[0]]), covariates=varying).take(
        rows
    )


def oldest_first(series: Series) -> Series:
    return series.take(series.clock.rows.flip(0)).alone() if series.clock.is_falling else series


def _as_table(X: Any) -> tuple[Table, range]:
    if is_frame(X) or hasattr(X, "to_frame"):
        return with_index(X)
    if (values := as_numbers(X, "X")).ndim not in (1, 2):
        raise InputError(f"X must be one series (N,) or (N, d), but its shape is {tuple(values.shape)}.")
    return as_table(values), range(0)


def _as_columns(given: Any, setting: str) -> Table:
    """As a frame if it can be one, since only that keeps a name, a zone or categories."""
    given = given.to_pandas() if hasattr(given, "to_pandas") and not is_frame(given) else given
    if not hasattr(given, "to_frame") or is_frame(given):
        return as_table(given, setting)
    return replace(as_table(given.to_frame(), setting), names=[name_of(given)] if name_of(given) else None)


def _name(table: Table, column: int) -> str:
    return table.names[column] if table.names else table.title


def _place(table: Table, column: int, row: int) -> str:
    return table.place(column, row) if table.names or table.width > 1 else f"{table.title}, row {row}"


def _positions(table: Table, wanted: list[Any], setting: str) -> list[int]:
    each = chain(*(matching(name, table.names or []) or [name] for name in wanted))
    return list(dict.fromkeys(column_position(name, table.names, table.width, setting) for name in each))


def _role(table: Table, given: Any, setting: str, ahead: int) -> tuple[Table | None, list[int]]:
    """Its columns, and their positions in the table if it names them."""
    if given is None or (isinstance(given, str | list | tuple) and all(isinstance(name, str) for name in given)):
        positions = _positions(table, several(given), setting)
        return table.only(positions) if positions else None, positions
    columns = _as_columns(given, setting)
    if ahead and columns.rows != table.rows + ahead:
        raise InputError(
            f"{setting} must cover the {table.rows} rows of X and the {ahead} to come, but has {columns.rows}."
        )
    require_same_rows(table.rows, columns.rows - ahead, ("X", setting))
    return columns, []


def _time_among(table: Table, free: list[int], indexed: range, name: str | None, sample: Tensor | None) -> Time | None:
    """An index is the time if it has dates, or if no column is."""
    if not table.names:
        return None
    given = _positions(table, [name], "time")[0] if name else min({*table.dates} & {*free}, default=None)
    found = time_in(table, [at for at in free if at not in indexed or at == given], given, sample)
    found = found or next((time_in(table, free, at, sample) for at in reversed(indexed) if at in free), None)
    if sample is None:
        require_one_series(table, free, found)
    return found


def _given_time(time: Any, rows: int, ahead: int, is_sorted: bool) -> tuple[Table, Time]:
    timed = _as_columns(time, "time")
    if timed.width != 1 or timed.rows not in (rows, rows + ahead):
        raise InputError(f"time must have one entry for each of the {rows} rows, not {timed.rows} x {timed.width}.")
    timed.require_no_infinity()
    if (found := time_in(timed, [0], 0)) is None or found.times is None:
        raise InputError(f'time must be numbers or dates, not text such as "{timed.coded(0).levels[0]}".')
    if is_sorted and (fault := fault_of(found.times)):
        raise InputError(f"time {fault}. Sort the rows by time, and drop those without one.")
    return timed, found


def _covariates(table: Table, rows: Tensor, values: Tensor) -> dict[str, Tensor]:
    """A category has a column for each level but its commonest. There, an empty cell is a level too."""
    found = dict[str, Tensor]()
    for at, name in enumerate(table.names or [f"covariate {at}" for at in range(table.width)]):
        column = table.column(at)
        if at in table.dates or (isinstance(column, Coded) and len(column.levels) > MOST_LEVELS):
            raise InputError(
                f"{table.place(at)} must hold numbers or up to {MOST_LEVELS} categories, to be a covariate."
            )
        if isinstance(column, Coded):
            codes, levels = column.codes[rows], ["(empty)" if each is None else each for each in column.levels]
            present = sorted(codes.unique().tolist(), key=lambda code: (-int((codes == code).sum()), str(levels[code])))
            found |= {f"{name}={levels[code]}": (codes == code).to(values) for code in present[1:] or present}
        else:
            found[name] = _known(table, at, rows, values)
    return found


def _exposure(table: Table, rows: Tensor, values: Tensor) -> Tensor:
    """A row without any cannot have an amount."""
    exposure = _known(table, 0, rows, values)
    for at in ((exposure < 0) | ((exposure == 0) & (values.abs() > 0).any(1))).nonzero()[:1, 0].tolist():
        what = f"{'the exposure ' if table.names else ''}{exposure[at]:g}"
        raise InputError(f"{_place(table, 0, int(rows[at]))}: {what} is not positive. Correct it or drop the row.")
    return exposure


def _known(table: Table, column: int, rows: Tensor, values: Tensor) -> Tensor:
    """The numbers in these rows (n,), which must be finite wherever there are `values` (n, d)."""
    numbers = table.host_numbers(column)[rows].to(values)
    for at in (~numbers.isfinite() & ~values.isnan().all(1)).nonzero()[:1, 0].tolist():
        fault = "missing" if numbers[at].isnan() else "infinite"
        raise InputError(f"{_place(table, column, int(rows[at]))}: the value is {fault}. Fill it in, or drop the row.")
    return numbers
