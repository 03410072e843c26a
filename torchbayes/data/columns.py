"""Cells of text -> typed columns."""

from typing import Any

import numpy as np
import pandas as pd

from torchbayes.core.errors import InputError
from torchbayes.data.dates import as_dates

ALWAYS_MISSING = ["", "?", "#N/A"]
# These are missing among numbers, but may be real categories in a column of text.
MISSING_NUMBERS = ["na", "n/a", "nan", "null", "none", "-", "."]
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_THOUSANDS = "[1-9][0-9]{{0,2}}(?:[{} '\u00a0\u202f][0-9]{{3}})+"
# The two ways to write a number, by their decimal mark.
STYLES = {
    mark: rf"[+-]?(?:(?:\d+|{_THOUSANDS.format(other)})(?:[{mark}]\d*)?|[{mark}]\d+){_EXPONENT}|[+-]?(?i:inf|infinity)"
    for mark, other in (".,", ",.")
}
WITH_UNIT = r"[+-]?[$€£¥] ?[+-]?[\d., ]+|[+-]?[\d., ]+ ?[$€£¥%]"
# A column is numeric, and its other cells are mistakes, if it has more different numbers than this.
FEW_LEVELS = 5


def looks_numeric(cells: "pd.Series[str]") -> "pd.Series[bool]":
    return cells.str.fullmatch(STYLES["."]) | cells.str.fullmatch(STYLES[","])


def decimal_marks(table: pd.DataFrame) -> set[str]:
    """The decimal marks that some cell of the first rows is certain to use."""
    cells = pd.Series(table.head(1000).to_numpy().ravel(), dtype=str)
    point, comma = (cells.str.fullmatch(style) for style in STYLES.values())
    return {mark for mark, certain in ((".", point & ~comma), (",", comma & ~point)) if certain.any()}


def typed(cells: "pd.Series[str]", file: str, file_marks: set[str], dayfirst: bool | None) -> "pd.Series[Any]":
    """Numbers, dates or text. `cells` is named for its column and indexed by line."""
    missing = cells.isin(ALWAYS_MISSING)
    filled = cells[~(missing | cells.str.lower().isin(MISSING_NUMBERS))].str.replace("\N{MINUS SIGN}", "-")
    numeric = looks_numeric(filled)

    def fault(line: object, what: str) -> InputError:
        return InputError(f'{file}, line {line}, column "{cells.name}": "{cells[line]}" {what}')  # type: ignore[call-overload]

    if not numeric.all():
        if (dates := as_dates(filled, dayfirst)) is not None:
            return dates.reindex(cells.index)
        if filled.nunique() > FEW_LEVELS and filled.str.fullmatch(WITH_UNIT).mean() > 0.5:
            raise fault(numeric.idxmin(), "is a number with a unit. Save the column as plain numbers.")
        if numeric.mean() > 0.5 and filled[numeric].nunique() > FEW_LEVELS:
            raise fault(numeric.idxmin(), "is not a number, though the column's other cells are. Correct it.")
        return cells.mask(missing)
    if filled.empty:
        return cells.mask(missing)
    marks = [mark for mark, style in STYLES.items() if filled.str.fullmatch(style).all()]
    if len(marks) == 2 and len(file_marks) == 1:  # "1,234" is read as the rest of the file is
        marks = list(file_marks)
    commas = filled.str.contains(",")
    if not marks or (len(marks) == 2 and commas.any()):
        raise fault(commas.idxmax(), "may hold a decimal comma or a thousands separator. Write it with neither.")
    filled = filled.str.replace("[ '\u00a0\u202f" + (",]" if marks[0] == "." else ".]"), "", regex=True)
    filled = filled.str.replace(",", ".")
    if filled.str.fullmatch(r"[+-]?\d{1,18}").all() and len(filled) == len(cells):
        return filled.astype(np.int64)
    numbers = filled.astype(np.float64)
    if np.isinf(numbers).any():
        raise fault(numbers.abs().idxmax(), "is infinite. Correct it or drop the row.")
    return numbers.reindex(cells.index)
