"""The type of a column's cells. Each guess gives a format or None from the census; the first format stands."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import pandas as pd
import pyarrow as pa

from torchbayes.data.cells import ALWAYS_MISSING, EXACT_BELOW, CellError, Column, Declared
from torchbayes.data.census import Census
from torchbayes.data.dates import OFFSET, ORDERS, SPELLINGS, Dates, matches, possible_orders
from torchbayes.data.labels import MOST_LABELS, Labels, as_known, is_na_a_label, spellings
from torchbayes.data.notes import Note, notes_on, quoted
from torchbayes.data.numbers import ACCOUNTING, UNITS, Numbers, bare, certain_marks, either_way, looks_numeric
from torchbayes.data.options import Reading, as_names

# A column is numeric, and its other cells are mistakes, if it has more different numbers than this.
FEW_LEVELS = 5
AS_WRITTEN = "data.categories keeps a column as written."
AS_NUMBERS = "data.numbers reads a column as numbers or dates."
ASK_THE_ORDER = "Set data.dayfirst or data.yearfirst to true or false."


class Format(Protocol):
    def read(self, column: Column) -> Any:
        """An Arrow array. A cell that does not fit is a `CellError`."""


@dataclass
class Surveyed:
    name: str
    census: Census
    reading: Reading
    file_marks: Callable[[], set[str]]  # the decimal marks that the file may use
    learnt: Mapping[str, str]  # the parse options of this column in a model's training file
    options: dict[str, str] = field(default_factory=dict)  # parse options: decimal mark, unit, order of a date's parts
    notes: list[Note] = field(default_factory=list)

    @property
    def missing(self) -> tuple[str, ...]:
        return tuple(as_names(self.reading.missing))

    @cached_property
    def cells(self) -> "pd.Series[str]":
        """Each different one, without those that are missing among numbers. The index has their counts."""
        cells = pd.Series(list(self.census.counts), list(self.census.counts.values()), dtype=str).str.strip()
        return cells[bare(cells).notna().to_numpy() & ~cells.isin(self.missing).to_numpy()]

    @cached_property
    def is_number(self) -> Any:
        return looks_numeric(self.cells).to_numpy()

    def are_rare(self, strays: Any) -> bool:
        rows = sum(self.cells.index) + self.census.uncounted
        return sum(self.cells.index[strays]) <= (max(1, rows // 200) if rows >= 8 else 0)

    def tell(self, what: str, advice: str, cells: Sequence[str] = ("",), *, warns: bool = True) -> None:
        column = f"column {quoted(self.name)}"
        places = (f"{quoted(cell)} in {column}" if cell else column for cell in cells)
        self.notes += notes_on(places, what, advice, warns=warns)


Guess = Callable[[Surveyed], Format | None]


class Unchanged:
    def read(self, column: Column) -> Any:
        return column.values


@dataclass(frozen=True)
class Refused:
    what: str

    def read(self, column: Column) -> Any:
        if len(filled := column.texts.drop_null()):
            raise CellError(filled[0].as_py(), self.what)
        return Labels().read(column)


def as_stored(seen: Surveyed) -> Format | None:
    """With its time zone, and its kind of number. pandas would round whole numbers that are long and have gaps."""
    census = seen.census
    is_fragile = any(cell.lstrip("-") == "inf" or (census.gaps and _is_long(cell)) for cell in census.counts)
    is_typed = len(census.types) == 1 and pa.string() not in census.types
    return Unchanged() if is_typed and census.declared == Declared.EXACT and not (is_fragile or seen.missing) else None


def as_times(seen: Surveyed) -> Format | None:
    if not any(map(pa.types.is_timestamp, seen.census.types)):
        return None
    if any(getattr(kind, "tz", None) not in (None, "UTC") for kind in seen.census.types):
        seen.tell("Put times in UTC", "")
    return Dates(seen.missing)


def as_plain_numbers(seen: Surveyed) -> Format | None:
    """The usual case, which needs no look at any cell."""
    census = seen.census
    is_overruled = census.has_point and seen.reading.decimal_mark == ","
    if not census.is_plain or is_overruled or census.declared == Declared.PER_CENT or seen.learnt.get("unit"):
        return None
    seen.options["mark"] = "." if census.has_point else seen.reading.decimal_mark or ""
    return Numbers(seen.missing, seen.options["mark"])


def as_declared_text(seen: Surveyed) -> Format | None:
    if seen.census.declared not in (Declared.TEXT, Declared.EXACT) or pa.string() not in seen.census.types:
        return None
    first = seen.cells[:200]
    if len(first) and (looks_numeric(first).all() or any(matches(first, name).all() for name in SPELLINGS)):
        seen.tell("Kept as text what the file stores as text", AS_NUMBERS, first[:1].tolist(), warns=False)
    return as_labels(seen)


def as_codes(seen: Surveyed) -> Format | None:
    """Digits that would not survive as numbers: 007 beside 7, or nineteen of them beside a gap."""
    cells = seen.cells
    padded = cells[cells.str.fullmatch(r"0\d+").to_numpy()]
    padded = padded[((padded.str.len() > 2) | padded.str[1:].isin(cells[cells.str.len() == 1])).to_numpy()]
    long = [] if len(padded) or _fits_int64(seen) else [cell for cell in cells[cells.str.len() > 15] if _is_long(cell)]
    if not (len(padded) or long) or cells.str.contains(r"[.,]").any():
        return None
    if seen.is_number.all():
        seen.tell(
            "Kept as codes, since numbers would lose digits", AS_NUMBERS, [*padded[:1], *long][:1], warns=bool(long)
        )
    return as_labels(seen)


def as_merging_codes(seen: Surveyed) -> Format | None:
    """Models compute in float64, and count classes by value: 1.1 and 1.10 are two, though 1 and 1.0 are one."""
    cells = seen.cells.drop_duplicates()
    is_fragile = cells.str.fullmatch(r"-?\d{16,}" + (r"|\d+\.\d*[1-9]\d*" if seen.census.is_exact else ""))
    fragile = cells[is_fragile.to_numpy()]
    twins = fragile[fragile.astype(float).duplicated(keep=False).to_numpy()]
    seen.tell("Kept as codes, since numbers would merge them", AS_NUMBERS, twins[:2].tolist(), warns=False)
    return as_labels(seen) if len(twins) else None


def as_numbers(seen: Surveyed) -> Format | None:
    numbers, words = (sum(seen.cells.index[which]) for which in (seen.is_number, ~seen.is_number))
    is_mostly_numbers = numbers + seen.census.uncounted > words
    if is_mostly_numbers and (seen.are_rare(~seen.is_number) or seen.is_number.sum() > FEW_LEVELS):
        return as_numbers_or_error(seen)
    return None


def as_numbers_or_error(seen: Surveyed) -> Format:
    cells = seen.cells[seen.is_number]
    unit = max(UNITS, key=lambda sign: cells[:1000].str.contains(sign, regex=False).sum())
    unit = unit if cells[:1000].str.contains(unit, regex=False).mean() > 0.5 else ""
    mark = _decimal_mark(seen, bare(cells))
    seen.options |= {"mark": mark, "unit": "fraction" if seen.census.declared == Declared.PER_CENT else unit}
    shift = {("%", "fraction"): 2, ("fraction", "%"): -2}.get((seen.learnt.get("unit", ""), seen.options["unit"]), 0)
    if shift:
        seen.tell(f"Took 25% for {25 if shift > 0 else 0.25}, as in training", "")
    elif unit:
        seen.tell(f"Dropped the sign {unit}" + (", so that 25% is 25" if unit == "%" else ""), AS_WRITTEN)
    elif seen.learnt.get("unit") == "%" or seen.options["unit"] == "fraction":
        seen.tell(f"Took 25% to be written as {0.25 if seen.options['unit'] else 25}", "", warns=False)
    negative = cells[cells.str.replace(f"[{UNITS}] ?", "", regex=True).str.count(ACCOUNTING).to_numpy() > 0]
    seen.tell("Took for a negative number", AS_WRITTEN, negative[:1].tolist())
    gaps = {cell.strip() for cell in seen.census.counts} - {*seen.cells.tolist(), *ALWAYS_MISSING, "NA", *seen.missing}
    seen.tell("Took for a missing number", AS_WRITTEN, sorted(gaps))
    is_long = _fits_int64(seen) and any(map(_is_long, cells[cells.str.len() > 15]))
    return Numbers(seen.missing, mark, unit, shift, is_long)


def _decimal_mark(seen: Surveyed, digits: "pd.Series[str]") -> str:
    """As stored or set; or as the column shows, or else the file's other columns, or else the training file."""
    if pa.string() not in seen.census.types:
        return "."
    if seen.reading.decimal_mark:
        return seen.reading.decimal_mark
    own = certain_marks(digits) | ({"."} if seen.census.has_point else set())
    doubtful = digits[digits.str.contains("[.,]").to_numpy()]
    if own or doubtful.empty:
        return own.pop() if len(own) == 1 else ""
    marks = seen.file_marks()
    learnt = seen.learnt.get("mark", "")
    mark, source = (min(marks), "the other columns show") if len(marks) == 1 else (learnt, "in training")
    if "," not in marks and mark != "," and not doubtful.str.contains(",").any():
        return "."
    if mark:
        value = either_way(doubtful[:1])[".,".index(mark), 0]
        what = f"Took the decimal mark for a {'point' if mark == '.' else 'comma'}, as {source}"
        place = f"{quoted(doubtful.iloc[0])} is {value:g} in column {quoted(seen.name)}"
        seen.notes += notes_on([place], what, "data.decimal says otherwise.")
    return mark


def as_dates(seen: Surveyed) -> Format | None:
    """If the order of their parts is in doubt, they stay text."""
    dated = seen.cells[:200].str.contains(r"\d\d").mean() > 0.5
    spelling = next((name for name in SPELLINGS if dated and matches(seen.cells[:200], name).mean() > 0.5), None)
    if spelling is None:
        return None
    fits = matches(seen.cells, spelling).to_numpy()
    cells = seen.cells[fits]
    if not seen.are_rare(~fits):
        seen.tell(
            "Kept dates as text, since some cells are none", "data.missing skips them.", seen.cells[~fits][:1].tolist()
        )
        return None
    if spelling in ORDERS:
        if len(orders := _orders(seen, cells)) > 1:
            seen.options["doubt"] = " or ".join(ORDERS[order] for order in orders)
            seen.tell(f"Kept as text dates that could be {seen.options['doubt']}", ASK_THE_ORDER, cells[:1].tolist())
            return None
        spelling = seen.options["order"] = orders[0]
    dates = SPELLINGS[spelling][1](cells[:1000].reset_index(drop=True))
    if dates.notna().mean() <= 0.5 or (spelling == "month and year" and _may_be_days(dates)):
        return None
    if cells.str.contains(rf":\d\d(?:\.\d+)?{OFFSET}$").any():
        seen.tell("Put times in UTC", AS_WRITTEN)
    if not cells[:1].str.contains(r"\d{4}").all() and dates.notna().iloc[0]:
        place = f"{quoted(cells.iloc[0])} is {dates.iloc[0]:%Y-%m-%d} in column {quoted(seen.name)}"
        seen.notes += notes_on([place], "Read years of two digits", ASK_THE_ORDER if spelling in ORDERS else AS_WRITTEN)
    return Dates(seen.missing, spelling)


def as_clear_dates(seen: Surveyed) -> Format | None:
    """For those who compute with dates, a doubt is an error."""
    dates = as_dates(seen)
    return Refused(f"could be {seen.options['doubt']}. {ASK_THE_ORDER}") if "doubt" in seen.options else dates


def _may_be_days(dates: "pd.Series[Any]") -> bool:
    """Apr-21 is a month of 2021, unless the column could be some weeks of days."""
    days = dates.dt.year % 100
    return bool(
        days.between(1, 31).all() and (days.nunique() >= 28 or dates.dt.month.nunique() < min(days.nunique(), 3))
    )


def _orders(seen: Surveyed, cells: "pd.Series[str]") -> list[str]:
    dayfirst, yearfirst = seen.reading.dayfirst, seen.reading.yearfirst
    if yearfirst and not cells[:1].str.contains(r"\d{4}").all():
        return ["ymd"]
    if dayfirst is not None:
        return ["dmy" if dayfirst else "mdy"]
    orders = [order for order in possible_orders(cells) if order != "ymd" or yearfirst is None] or ["dmy", "mdy"]
    if len(orders) > 1 and (learnt := seen.learnt.get("order")) in orders:
        seen.tell(f"Read dates {ORDERS[learnt]}, as in training", "data.dayfirst says otherwise.")
        return [learnt]
    return orders


def as_written(seen: Surveyed) -> Format:
    seen.options["labels"] = "as written"
    return Labels(dict.fromkeys(seen.missing))


def as_labels(seen: Surveyed) -> Format:
    if seen.census.declared == Declared.EXACT:
        return as_written(seen)
    counts = seen.census.counts
    gaps = _missing_labels(seen, seen.census.counts)
    kept = {cell: count for cell, count in counts.items() if cell not in gaps}
    if not kept and not seen.census.uncounted:
        return Numbers((*seen.missing, *gaps))
    spelled = spellings(kept) if len(kept) <= MOST_LABELS and not seen.census.is_cut else {}
    return _respelled(seen, {cell: label for cell, label in spelled.items() if cell != label}, gaps)


def as_labels_among(known: Collection[str]) -> Guess:
    """For a column whose labels another file has set."""

    def guess(seen: Surveyed) -> Format:
        if seen.learnt.get("labels") == "as written":
            return as_written(seen)
        gaps = _missing_labels(seen, known) - set(known)
        return _respelled(seen, as_known(seen.census.counts.keys() - gaps, known), gaps)

    return guess


def _missing_labels(seen: Surveyed, labels: Collection[str]) -> set[str]:
    others = {label.strip() for label in labels} - {*ALWAYS_MISSING, *seen.missing}
    spellings = {*ALWAYS_MISSING, *seen.missing, *([] if is_na_a_label(others) else ["NA"])}
    return spellings | {cell for cell in seen.census.counts if cell.strip() in spellings}


def _respelled(seen: Surveyed, spelled: dict[str, str], gaps: set[str]) -> Format:
    met = sorted({cell.strip() for cell in gaps if cell in seen.census.counts} - {"", *seen.missing})
    seen.tell("Took for missing", AS_WRITTEN, met)
    changes = (
        f"{quoted(cell)} as {quoted(label)} in column {quoted(seen.name)}" for cell, label in sorted(spelled.items())
    )
    seen.notes += notes_on(changes, "Merged spellings that differ only in case or spaces", AS_WRITTEN)
    is_complete = not (seen.census.is_cut or seen.census.uncounted)
    return Labels(spelled | dict.fromkeys(gaps & seen.census.counts.keys() if is_complete else gaps))


def _is_long(cell: str) -> bool:
    return cell.lstrip("+-").isdecimal() and len(cell) < 100 and abs(int(cell.lstrip("+-"))) >= EXACT_BELOW


def _fits_int64(seen: Surveyed) -> bool:
    """And has no gap, which int64 cannot hold."""
    if seen.census.gaps or len(seen.cells) < len(seen.census.counts):
        return False
    digits = (cell.removeprefix("-") for cell in seen.cells.tolist())
    return all(cell.isdecimal() and len(cell) < 20 and int(cell) < 2**63 for cell in digits)


Guesses = Sequence[Guess]
AS_READ: Guesses = (as_stored, as_times, as_plain_numbers, as_declared_text, as_codes, as_numbers, as_dates, as_labels)
FEATURE: Guesses = (
    as_times,
    as_plain_numbers,
    as_declared_text,
    as_codes,
    as_merging_codes,
    as_numbers,
    as_clear_dates,
    as_labels,
)
CLASSES: Guesses = (as_times, as_declared_text, as_codes, as_merging_codes, as_numbers, as_dates, as_labels)
MEASUREMENT: Guesses = (as_times, as_plain_numbers, as_numbers, as_dates, as_labels)
NUMBER: Guesses = (as_times, as_plain_numbers, as_clear_dates, as_numbers_or_error)
LABEL: Guesses = (as_labels,)
VERBATIM: Guesses = (as_written,)
