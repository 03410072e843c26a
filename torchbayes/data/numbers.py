"""Text -> numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from torchbayes.data.cells import ALWAYS_MISSING, EXACT_BELOW, CellError, Column

ADVICE = "Correct it, add it to data.missing, or list the column in data.categories."
# These are missing among numbers, but may be real categories in a column of text.
MISSING_NUMBERS = ["na", "none", "-", "\N{EN DASH}", "\N{EM DASH}", "."]
UNITS = "$€£¥₹%"
SPACES = " '\u2019\u00a0\u202f"
# The two ways to write a number, by their decimal mark. Digits are grouped in threes or, as in India, in twos first.
STYLES = {
    mark: rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}{SPACES}]\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}})(?:[{mark}]\d*)?"
    rf"|[{mark}]\d+)(?:[eE][+-]?\d+)?|[+-]?(?i:inf|infinity)"
    for mark, other in (".,", ",.")
}
ACCOUNTING = r"^\( ?([\d.,' ]+)\)$|^([\d.,]+[.,]\d+)-$"  # (1,200) and 12.00- are negative


def bare(cells: "pd.Series[str]", units: str = UNITS) -> "pd.Series[str]":
    """Plain digits and signs, without one of these units; and a gap for each spelling of a missing number."""
    if not cells.str.isascii().all():
        cells = cells.str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-")
    if units:
        cells = cells.str.replace(f" ?[{units}] ?", "", n=1, regex=True)
    cells = cells.str.strip().str.replace(ACCOUNTING, r"-\1\2", regex=True)
    return cells.mask(cells.isin(ALWAYS_MISSING) | cells.str.lower().isin(MISSING_NUMBERS))


def looks_numeric(cells: "pd.Series[str]") -> "pd.Series[bool]":
    return bare(cells).str.fullmatch(f"(?:{STYLES['.']}|{STYLES[',']})")


def certain_marks(digits: "pd.Series[str]") -> set[str]:
    """The decimal marks that some of these bare numbers cannot do without."""
    point, comma = (digits.str.fullmatch(f"(?:{style})") for style in STYLES.values())
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def either_way(cells: "pd.Series[str]") -> NDArray[np.float64]:
    """Read with a decimal point and with a decimal comma, NaN where that fails: (n,) -> (2, n)."""
    return np.array([_without_separators(bare(cells), mark).astype(np.float64) for mark in STYLES])


def _without_separators(digits: "pd.Series[str]", mark: str) -> "pd.Series[str]":
    thousands = "," if mark == "." else "."
    plain = digits.where(digits.str.fullmatch(f"(?:{STYLES[mark]})")).str.removeprefix("+")
    return plain.str.replace(f"[{SPACES}{thousands}]", "", regex=True).str.replace(",", ".")


@dataclass(frozen=True)
class Numbers:
    missing: tuple[str, ...] = ()
    mark: str = ""  # the decimal mark. If none is known, a cell that needs one is an error
    unit: str = ""
    shift: int = 0  # of the decimal point, between fractions and per cents
    is_long: bool = False  # whole numbers that only int64 can hold

    def read(self, column: Column) -> Any:
        numbers = column.plain
        if numbers is None or (pa.types.is_floating(numbers.type) and self.mark != "."):
            numbers = column.each_distinct(self._parsed)
        if self.missing:
            codes = pd.to_numeric(pd.Series(self.missing), errors="coerce").dropna()
            numbers = pc.if_else(np.isin(np.asarray(numbers), codes), None, numbers)
        if self.shift:
            numbers = pa.array((np.asarray(numbers) * 10.0**self.shift).round(13), from_pandas=True)
        return _whole_if_possible(numbers)

    def _parsed(self, cells: "pd.Series[str]") -> Any:
        digits = bare(cells, self.unit).mask(cells.str.strip().isin(self.missing))
        plain = _without_separators(digits, self.mark or ".")
        numbers = plain.astype(np.float64)
        is_number = digits.isna() | digits.str.fullmatch(f"(?:{STYLES['.']}|{STYLES[',']})")
        in_doubt = digits.notna() & (plain.isna() if self.mark else digits.str.contains("[.,]"))
        for bad, what in (
            (~is_number, f"is not a number. {ADVICE}"),
            (in_doubt, "may hold a decimal mark or a thousands separator. Set data.decimal=point or comma."),
            (np.isinf(numbers), "is infinite. Correct it, or add it to data.missing."),
            (~plain.str.fullmatch(r"-?\d+") & self.is_long, f"would cost the others their last digits. {ADVICE}"),
        ):
            if bad.any():
                raise CellError(cells[bad].iloc[0], what)
        return pa.array(plain.astype(np.int64) if self.is_long else numbers)


def _whole_if_possible(numbers: Any) -> Any:
    """3.0 is the same label as 3."""

    def is_whole(some: Any) -> bool:
        return bool(pc.all(pc.and_(pc.equal(pc.floor(some), some), pc.less(pc.abs(some), float(EXACT_BELOW)))).as_py())

    if pa.types.is_floating(numbers.type) and is_whole(numbers[:50]) and is_whole(numbers):
        return numbers.cast(pa.int64())
    return numbers
