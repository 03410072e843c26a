"""The type of a column's cells. Each guess gives a format or None from the census; the first format stands."""

from collections.abc import Collection, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from torchbayes.core.levels import as_known
from torchbayes.core.spellings import SPELLINGS, matches
from torchbayes.data.cells import ALWAYS_MISSING, EXACT_BELOW, Column, Declared
from torchbayes.data.census import AS_NUMBERS, AS_WRITTEN, Format, Guess, Surveyed
from torchbayes.data.dates import as_clear_dates, as_dates, as_durations, as_times
from torchbayes.data.labels import MOST_LABELS, Labels, is_na_a_label, spellings
from torchbayes.data.numbers import ACCOUNTING, UNITS, Numbers, bare, certain_marks, either_way, looks_numeric
from torchbayes.data.options import notes_on, quoted

# A column is numeric, and its other cells are mistakes, if it has more different numbers than this.
FEW_LEVELS = 5


class Unchanged:
    def read(self, column: Column) -> Any:
        return column.values


class TruthValues:
    def read(self, column: Column) -> Any:
        return column.each_distinct(lambda cells: pa.array(cells.str.strip().str.lower().map({"true": 1, "false": 0})))


def as_stored(seen: Surveyed) -> Format | None:
    """Keep a typed column as it is, unless it has infinities, or long whole numbers that a gap would round."""
    census = seen.census
    is_fragile = any(cell.lstrip("-") == "inf" or (census.gaps and _is_long(cell)) for cell in census.counts)
    is_typed = len(census.types) == 1 and pa.string() not in census.types
    return Unchanged() if is_typed and census.declared == Declared.EXACT and not (is_fragile or seen.missing) else None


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
    in_column = certain_marks(digits) | ({"."} if seen.census.has_point else set())
    doubtful = digits[digits.str.contains("[.,]").to_numpy()]
    if in_column or doubtful.empty:
        return in_column.pop() if len(in_column) == 1 else ""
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


def as_truth_values(seen: Surveyed) -> Format | None:
    return TruthValues() if _are_truth_values(seen) else None


def _are_truth_values(seen: Surveyed) -> bool:
    return 0 < len(seen.cells) <= 6 and not seen.census.uncounted and set(seen.cells.str.lower()) <= {"true", "false"}


def as_written(seen: Surveyed) -> Format:
    seen.options["labels"] = "as written"
    return Labels(dict.fromkeys(seen.missing))


def as_labels(seen: Surveyed) -> Format:
    if _are_truth_values(seen):
        seen.tell("Took true and false for labels", "data.numbers reads them as 1 and 0.", warns=False)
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
    """Whether every cell is a whole number that int64 holds, and none is missing."""
    if seen.census.gaps or len(seen.cells) < len(seen.census.counts):
        return False
    digits = (cell.removeprefix("-") for cell in seen.cells.tolist())
    return all(cell.isdecimal() and len(cell) < 20 and int(cell) < 2**63 for cell in digits)


Guesses = Sequence[Guess]
AS_READ: Guesses = (
    as_stored,
    as_times,
    as_plain_numbers,
    as_declared_text,
    as_durations,
    as_codes,
    as_numbers,
    as_dates,
    as_labels,
)
FEATURE: Guesses = (
    as_times,
    as_plain_numbers,
    as_declared_text,
    as_durations,
    as_codes,
    as_merging_codes,
    as_numbers,
    as_clear_dates,
    as_labels,
)
CLASSES: Guesses = (
    as_times,
    as_declared_text,
    as_durations,
    as_codes,
    as_merging_codes,
    as_numbers,
    as_dates,
    as_labels,
)
MEASUREMENT: Guesses = (as_times, as_plain_numbers, as_durations, as_numbers, as_dates, as_labels)
NUMBER: Guesses = (as_times, as_plain_numbers, as_durations, as_clear_dates, as_truth_values, as_numbers_or_error)
LABEL: Guesses = (as_labels,)
VERBATIM: Guesses = (as_written,)
