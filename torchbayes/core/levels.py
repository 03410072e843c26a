"""Values of any type <-> small whole codes."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Level = bool | int | float | str

MOST_LEVELS = 255

# Whole numbers that span no more than this, or than their count, are coded by subtraction, with no sort.
DENSE_SPAN = 1 << 12


@dataclass(frozen=True)
class Coded:
    """A column as positions in a list of levels, in which None stands for a missing cell."""

    levels: Sequence[Level | None]
    codes: Tensor  # (n,) int64
    order: Sequence[Level] = ()  # that a categorical type gave them

    def in_order(self) -> list[Level]:
        """The distinct levels: first as the `order` has them, and the rest sorted."""
        places = {level: place for place, level in enumerate(self.order)}
        return sorted(ordered(self.levels), key=lambda level: places.get(level, len(places)))

    def positions_in(self, known: Sequence[Level]) -> Tensor:
        """Each row's position in `known`, or -1: (n,)."""
        return positions(self.levels, known, self.codes.device)[self.codes]


def ordered(levels: Iterable[Level | None]) -> list[Level]:
    """The distinct levels, numbers before text, so that their order never depends on the rows' order."""
    return sorted({level for level in levels if level is not None}, key=lambda v: (isinstance(v, str), v))


def positions(levels: Iterable[Level | None], known: Sequence[Level], device: torch.device) -> Tensor:
    """The position of each level in `known`, or -1: (levels,)."""
    index: dict[Level | None, int] = {level: position for position, level in enumerate(known)}
    return torch.tensor([index.get(level, -1) for level in levels], dtype=torch.int64, device=device)


def spelled_number(text: str) -> bool | int | float | None:
    """The finite number or the truth value that a text spells, if any."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if not re.fullmatch(r"[-+]?(\d{1,300}\.?\d*|\.\d+)([eE][-+]?\d\d?)?", text, re.ASCII):
        return None
    return int(text) if text.lstrip("+-").isdecimal() else float(text)


def levels_by_number(levels: Iterable[Level]) -> dict[Level, Level]:
    """The level that each number stands for. Of "7" and "07", 7 is the shorter."""
    found: dict[Level, Level] = {}
    for level in sorted(levels, key=lambda level: len(level) if isinstance(level, str) else 0):
        if (number := spelled_number(level) if isinstance(level, str) else level) is not None:
            found.setdefault(number, level)
    return found


def as_keys(levels: Sequence[Level]) -> list[float]:
    """The number that stands for each level in a numeric input. No cell equals the key of a word, which is inf."""
    keys = {level: float(number) for number, level in levels_by_number(levels).items()}
    return [keys.get(level, math.inf) for level in levels]


def as_level(cell: Any) -> Level | None:
    if type(cell) is str:
        return cell
    if isinstance(cell, np.number | np.bool_ | np.str_ | Tensor):
        cell = cell.item()
    if cell is None or type(cell).__name__ == "NAType" or cell != cell:
        return None
    if isinstance(cell, Decimal):
        return int(cell) if cell.is_finite() and cell == cell.to_integral_value() else float(cell)
    return cell if isinstance(cell, Level) else str(cell)


def code_objects(cells: NDArray[Any] | list[Any]) -> Coded:
    cells = cells.tolist() if isinstance(cells, np.ndarray) else cells
    index = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
    codes = np.fromiter(map(index.__getitem__, cells), dtype=np.int64, count=len(cells))
    return Coded([as_level(cell) for cell in index], torch.from_numpy(codes))


def code_numbers(column: Tensor) -> Coded:
    """A column of numbers (n,) as codes, with only the levels that occur."""
    if not len(column):
        return Coded([], column.long())
    if column.is_floating_point():
        missing = column.isnan()
        values, codes = column.masked_fill(missing, torch.inf).unique(return_inverse=True)
        levels = values.tolist()
        return Coded([*levels[:-1], None] if missing.any() else levels, codes)
    whole = column.long()
    low, high = map(int, whole.aminmax())
    if high - low < max(DENSE_SPAN, len(column)):
        shifted = whole - low
        occurs = shifted.bincount() > 0
        values = occurs.nonzero()[:, 0] + low
        codes = shifted if occurs.all() else (occurs.cumsum(0) - 1)[shifted]
    else:
        values, codes = whole.unique(return_inverse=True)
    return Coded(values.to(column.dtype).tolist(), codes)


def level_array(levels: Sequence[Level], device: torch.device) -> Tensor | NDArray[np.str_]:
    """Numbers as a tensor, and text as a NumPy array of strings, or of objects if no one type holds them."""
    array = np.asarray(levels)
    is_too_long = any(isinstance(level, int) and abs(level) >= 2**63 for level in levels)
    if is_too_long or (array.dtype.kind == "U" and not all(isinstance(level, str) for level in levels)):
        return np.asarray(levels, dtype=object)
    return array if array.dtype.kind == "U" else torch.from_numpy(array).to(device)


def decode(levels: Sequence[Level], codes: Tensor) -> Tensor | NDArray[np.str_]:
    array = level_array(levels, codes.device)
    return array[codes] if isinstance(array, Tensor) else array[codes.cpu().numpy()]


def as_known(cells: Collection[str], known: Collection[str]) -> dict[str, str]:
    """For each new label, the known one that it is a spelling of, if that is beyond doubt."""
    by_lower = {lowered(label): label for label in known}
    case_matters = len(by_lower) < len(known)
    found = {}
    for cell in cells:
        if cell not in known and cell.strip() in known:
            found[cell] = cell.strip()
        elif cell not in known and not case_matters and lowered(cell) in by_lower:
            found[cell] = by_lower[lowered(cell)]
    return found


def spaced(label: str) -> str:
    return " ".join(unicodedata.normalize("NFC", label).split())


def lowered(label: str) -> str:
    return spaced(label).lower()
