"""Cells of text -> typed columns."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torchbayes.core.errors import InputError
from torchbayes.data.dates import Fault, as_dates, looks_like_dates
from torchbayes.data.files import place
from torchbayes.data.options import Reading, as_names, folded

NUMBER, DATE, TEXT = "number", "date", "text"
ADVICE = "Correct it, add it to data.missing, or list the column in data.categories."
ALWAYS_MISSING = ["", "?", "#N/A", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>"]
# These are missing among numbers, but may be real categories in a column of text.
MISSING_NUMBERS = ["na", "none", "-", "\N{EN DASH}", "\N{EM DASH}", "."]
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_SPACES = " '\u00a0\u202f"
# The two ways to write a number, by their decimal mark.
STYLES = {
    mark: rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_SPACES}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+){_EXPONENT}"
    r"|[+-]?(?i:inf|infinity)"
    for mark, other in (".,", ",.")
}
UNITS = ("$", "€", "£", "¥", "%")
# A column is numeric, and its other cells are mistakes, if it has more different numbers than this.
FEW_LEVELS = 5
MOST_LABELS, MANY_ROWS = 10_000, 200


def looks_numeric(cells: "pd.Series[str]") -> "pd.Series[bool]":
    return cells.str.fullmatch(STYLES["."]) | cells.str.fullmatch(STYLES[","])


def decimal_marks(table: pd.DataFrame, reading: Reading) -> set[str]:
    """The decimal marks that the file may use: as set, or those that some cell of its first rows is certain to."""
    if reading.decimal:
        return {"." if reading.decimal in (".", "point") else ","}
    cells = pd.Series(
        table.head(1000).select_dtypes(exclude=["number", "datetime"]).to_numpy().ravel(), dtype=str
    ).str.strip()
    point, comma = (cells.str.fullmatch(style) for style in STYLES.values())
    certain = {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}
    # Spreadsheets write semicolons where the comma is the decimal mark, so there "1.234" is in doubt too.
    return certain or ({".", ","} if table.attrs.get("delimiter") == ";" else set())


def typed(
    cells: "pd.Series[Any]", file: Path, file_marks: set[str], reading: Reading, expected: str | None = None
) -> "pd.Series[Any]":
    """Numbers, dates or text. `cells` is named for its column, and indexed by its place in the file.

    If the rows above have shown the column to be of one kind, a cell of another is an error.
    """

    def fault(where: "pd.Series[bool]", what: str) -> InputError:
        row = int(where.reindex(cells.index, fill_value=False).to_numpy().argmax())
        return InputError(
            f'{place(file, cells.index, row)}, column "{cells.name}": "{str(cells.iloc[row])[:60]}" {what}'
        )

    extra, as_text = as_names(reading.missing), folded(cells.name) in map(folded, as_names(reading.categories))
    column: pd.Series[Any] | None = None
    if cells.dtype.kind == "M":
        column = cells.dt.tz_localize(None)
    elif cells.dtype.kind in "biuf":
        column = plain_texts(cells, reading) if as_text else _without(cells, extra)
    elif len(cells) > MANY_ROWS and expected is None:
        column = _repeated_labels(cells, extra)
    if column is None and not (extra or as_text or "," in file_marks or expected == DATE):
        column = _plain_numbers(cells)
    if column is None:
        column = _parsed(plain_texts(cells, reading), file_marks, reading, TEXT if as_text else expected, fault)
    if expected and kind_of(column) not in (expected, None):
        raise fault(column.notna(), f"is no {expected} like those above it. {ADVICE}")
    if column.dtype.kind == "f":
        column = column.astype(np.float64)
        if np.isinf(column).any():
            raise fault(column.abs() == np.inf, "is infinite. Correct it, or add it to data.missing.")
    return whole_if_possible(column)


def kind_of(column: "pd.Series[Any]") -> str | None:
    """Of a typed column; None if it is empty."""
    if not (column.iloc[:1].notna().any() or column.notna().any()):
        return None
    return NUMBER if column.dtype.kind in "iuf" else DATE if column.dtype.kind == "M" else TEXT


def text_columns(table: pd.DataFrame) -> list[str]:
    """Of a typed table, those that are neither numbers nor dates."""
    return [name for name in table.columns if table[name].dtype.kind not in "iufM"]


def plain_texts(cells: "pd.Series[Any]", reading: Reading) -> "pd.Series[str]":
    """Without the spaces round them, and with a gap for each spelling of a missing cell."""
    extra = as_names(reading.missing)
    if cells.dtype.kind in "biuf":
        return _without(cells, extra).map(lambda value: f"{value:.15g}", na_action="ignore").astype(str)
    text = cells.astype(str).str.strip()
    missing = text.isin(ALWAYS_MISSING + extra)
    return text.mask(missing) if missing.any() else text


def _without(numbers: "pd.Series[Any]", missing: list[str]) -> "pd.Series[Any]":
    return numbers.mask(numbers.isin(pd.to_numeric(pd.Series(missing), errors="coerce"))) if missing else numbers


def _parsed(
    text: "pd.Series[str]", file_marks: set[str], reading: Reading, expected: str | None, fault: Fault
) -> "pd.Series[Any]":
    """Numbers or dates in any of their spellings, or else labels."""
    filled = _without_unit(text[text.notna() & ~text.str.lower().isin(MISSING_NUMBERS)])
    if filled.empty and (expected in (NUMBER, DATE) or not text.str.lower().eq("none").any()):
        return pd.Series(np.nan, text.index, name=text.name)
    if filled.empty or expected == TEXT:
        return _labels(text)
    numeric = looks_numeric(filled)
    if not numeric.all():
        if expected != NUMBER and (dates := as_dates(filled, reading.dayfirst, fault)) is not None:
            return dates.reindex(text.index)
        if expected == DATE:
            raise fault(~looks_like_dates(filled), f"is no date like those above it. {ADVICE}")
        rare = len(filled) >= 8 and (~numeric).sum() <= max(1, len(filled) // 200)
        if expected == NUMBER or (numeric.mean() > 0.5 and (rare or filled[numeric].nunique() > FEW_LEVELS)):
            raise fault(~numeric, f"is not a number. {ADVICE}")
        return _labels(text)
    marks = {mark for mark, style in STYLES.items() if filled.str.fullmatch(style).all()}
    if reading.decimal or (len(marks) == 2 and len(file_marks) == 1):
        marks &= file_marks
    doubtful = filled.str.contains("[,.]" if "," in file_marks else ",")
    if not marks or (len(marks) == 2 and doubtful.any()):
        raise fault(doubtful, "may hold a decimal mark or a thousands separator. Set data.decimal=point or comma.")
    plain = filled.str.replace(f"[{_SPACES}{',' if '.' in marks else '.'}]", "", regex=True).str.replace(",", ".")
    whole = len(plain) == len(text) and plain.str.fullmatch(r"[+-]?\d{1,18}").all()
    return plain.str.removeprefix("+").astype(np.int64 if whole else np.float64).reindex(text.index)


def whole_if_possible(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Integers, if every cell is a whole float: 3.0 is the same label as 3."""
    may_be_whole = column.dtype.kind == "f" and (column.iloc[:100] % 1 == 0).all()
    if may_be_whole and ((column.round() == column) & (column.abs() < 2**53)).all():
        return column.astype(np.int64)
    return column


def respelled(cells: "pd.Series[Any]", labels: Iterable[Any]) -> "pd.Series[Any]":
    """Each cell as the label that differs from it only in case or spaces; missing if there is none."""
    known = {folded(label): label for label in labels}
    return cells.map({cell: known.get(folded(cell)) for cell in cells.dropna().unique()}).astype(str)


def _repeated_labels(cells: "pd.Series[str]", extra: list[str]) -> "pd.Series[str] | None":
    """A long column of a few words, worked through once for each word; None if it is anything else."""
    if cells.iloc[:100].str.contains(r"\d").any():
        return None
    codes, words = cells.factorize()
    plain = pd.Series(words).str.strip()
    doubtful = plain.str.contains(r"\d") | plain.str.lower().isin([*MISSING_NUMBERS, "inf"]) | plain.isin(extra)
    if len(words) > MOST_LABELS or (codes < 0).any() or doubtful.any() or not plain.map(folded).is_unique:
        return None
    spelled = _labels(plain.mask(plain.isin(ALWAYS_MISSING)))
    return cells if spelled.equals(pd.Series(words)) else pd.Series(spelled.array.take(codes), cells.index)


def _plain_numbers(cells: "pd.Series[str]") -> "pd.Series[Any] | None":
    """The usual case, at the parser's own speed."""
    array = pa.array(cells)
    sample = cells.iloc[:50].str.fullmatch(r"-?\d+")
    for kind in (pa.int64(), pa.float64())[not sample.all() :]:
        try:
            if not (kind == pa.int64() and pc.any(pc.match_substring(array, "x")).as_py()):  # Arrow reads hexadecimal
                return pd.Series(array.cast(kind).to_numpy(zero_copy_only=False), cells.index, name=cells.name)
        except pa.ArrowInvalid:
            continue
    return None


def _without_unit(cells: "pd.Series[str]") -> "pd.Series[str]":
    """Plain digits and signs; and no currency or per cent sign, if every cell has the same one."""
    if not cells.str.isascii().all():
        cells = cells.str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-")
    for unit in UNITS:
        if len(cells) and unit in cells.iloc[0] and cells.str.contains(unit, regex=False).mean() > 0.5:
            return cells.str.replace(unit, "", n=1).str.strip()
    return cells


def spellings(counts: "pd.Series[int]") -> dict[str, str | None]:
    """For labels that differ only in case or spaces, the commonest. NA is missing unless among codes.

    With very many labels, there are none to merge, and this is empty.
    """
    if len(counts) > MOST_LABELS:
        return {}
    best: dict[str, str] = {}
    for label in counts.sort_index().sort_values(ascending=False, kind="stable").index:
        best.setdefault(folded(label), " ".join(label.split()) if len(label) < 100 else label)
    if not all(label.isupper() and 2 <= len(label) <= 5 for key, label in best.items() if key != "na"):
        best.pop("na", None)
    return {label: best.get(folded(label)) for label in counts.index}


def _labels(cells: "pd.Series[str]") -> "pd.Series[str]":
    spelled = spellings(cells.value_counts())
    return cells.map(spelled).astype(str) if spelled else cells
