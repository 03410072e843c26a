"""Cells of text -> typed columns."""

from typing import Any

import numpy as np
import pandas as pd

from torchbayes.core.errors import InputError

ALWAYS_MISSING = ["", "?", "#N/A"]
# These are missing among numbers, but may be real categories in a column of text.
MISSING_NUMBERS = ["na", "n/a", "nan", "null", "none", "-", "."]
DECIMAL_COMMA = r"[+-]?\d*,\d+(?:[eE][+-]?\d+)?"
THOUSANDS = r"[+-]?[1-9]\d{0,2},\d{3}"
NUMBER = r"(?i)[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity)"
# A column is numeric, and its other cells are mistakes, if it has more different numbers than this.
FEW_LEVELS = 5


def looks_numeric(cells: "pd.Series[str]") -> "pd.Series[bool]":
    return cells.str.fullmatch(NUMBER) | cells.str.fullmatch(DECIMAL_COMMA)


def typed(cells: "pd.Series[str]", file: str) -> "pd.Series[Any]":
    """Numbers if the cells are numbers, else text. `cells` is named for its column and indexed by line."""
    missing = cells.isin(ALWAYS_MISSING)
    filled = cells[~(missing | cells.str.lower().isin(MISSING_NUMBERS))].str.replace("\N{MINUS SIGN}", "-")
    numeric = looks_numeric(filled)

    def fault(line: object, what: str) -> InputError:
        return InputError(f'{file}, line {line}, column "{cells.name}": "{cells[line]}" {what}')  # type: ignore[call-overload]

    if not numeric.all():
        if numeric.mean() > 0.5 and filled[numeric].nunique() > FEW_LEVELS:
            raise fault(numeric.idxmin(), "is not a number, though the column's other cells are. Correct it.")
        return cells.mask(missing)
    if filled.empty:
        return cells.mask(missing)
    commas = filled.str.contains(",")
    if commas.any():
        if filled[commas].str.fullmatch(THOUSANDS).all() or filled.str.contains(".", regex=False).any():
            raise fault(commas.idxmax(), "may hold a decimal comma or a thousands separator. Write it with neither.")
        filled = filled.str.replace(",", ".")
    if filled.str.fullmatch(r"[+-]?\d{1,18}").all() and len(filled) == len(cells):
        return filled.astype(np.int64)
    numbers = filled.astype(np.float64)
    if np.isinf(numbers).any():
        raise fault(numbers.abs().idxmax(), "is infinite. Correct it or drop the row.")
    return numbers.reindex(cells.index)
