"""How to read a file, and how much of one will be read."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchbayes.core.errors import InputError
from torchbayes.core.settings import one_of

MOST_BYTES = 4_000_000_000  # once decompressed
MOST_CELLS = 500_000_000
MOST_COLUMNS = 20_000
LONGEST_CELL = 1_000_000


@dataclass(frozen=True)
class Reading:
    """Each is the setting `data.<name>`, and the argument of `read_table`; None tells by looking."""

    header: bool | None = None
    sheet: str | int | None = None
    variable: str | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    missing: Sequence[str] = ()
    categories: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name, value in (("header", self.header), ("dayfirst", self.dayfirst)):
            if not isinstance(value, bool | None):
                raise InputError(f"data.{name} must be true, false or null, not {value!r}.")
        if self.decimal is not None:
            one_of("data.decimal", self.decimal, [".", ",", "point", "comma"])


def as_names(names: object) -> list[str]:
    """A setting that is one name or several."""
    return [str(name) for name in names] if isinstance(names, list | tuple) else [] if names is None else [str(names)]


def folded(text: object) -> str:
    """What is left of a name or a label once case and spacing are set aside."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).casefold().split())


def require_bytes(file: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(f"{file} holds more than {MOST_BYTES / 1e9:g} GB of data, the most that is read.")


def require_shape(file: Path, rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS or rows * columns > MOST_CELLS:
        raise InputError(
            f"{file} has {rows:,} rows of {columns:,} columns; the most is "
            f"{MOST_COLUMNS:,} columns and {MOST_CELLS:,} cells."
        )
