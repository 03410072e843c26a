"""How to read a file, how much of one will be read, and notes on what was left out, merged or assumed."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing, matching, one_of, suggestion

MOST_NAMED = 5

MOST_BYTES = 4_000_000_000  # once decompressed
MOST_CELLS = 500_000_000
MOST_COLUMNS = 20_000
# Left free to choose any encoding, detectors misread most small tables. So they get these, and one more.
UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
DECIMAL_MARKS = {".": ".", ",": ",", "point": ".", "comma": ","}


@dataclass(frozen=True)
class Note:
    what: str
    advice: str = ""
    places: tuple[str, ...] = ()  # the first few lines, columns or cells
    count: int = 1  # of all the places
    warns: bool = True  # whether the table's rows or values are not those of the file

    def __str__(self) -> str:
        more = f" and {self.count - len(self.places):,} more" if self.count > len(self.places) else ""
        places = f": {', '.join(self.places)}{more}" if self.places else ""
        return f"{self.what}{places}. {self.advice}".strip()


def notes_on(places: Iterable[str], what: str, advice: str = "", *, warns: bool = True) -> list[Note]:
    """One note, or none if there is no such place."""
    every = list(places)
    return [Note(what, advice, tuple(every[:MOST_NAMED]), len(every), warns)] if every else []


def merged(notes: Iterable[Note]) -> list[Note]:
    """Those that differ only in their places become one."""
    alike: dict[tuple[str, str], Note] = {}
    for note in notes:
        first = alike.get((note.what, note.advice), replace(note, places=(), count=0))
        places = (first.places + note.places)[:MOST_NAMED]
        alike[note.what, note.advice] = replace(first, places=places, count=first.count + note.count)
    return list(alike.values())


def quoted(cell: object) -> str:
    return f'"{str(cell)[:60]}"'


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
    encoding: str | Sequence[str] | None = None  # or several to choose among
    yearfirst: bool | None = None
    numbers: Sequence[str] = ()
    tidy: bool = True
    keeps_gaps: bool = False  # no setting: whether a blank row is a row of missing values, as it is in one column

    def __post_init__(self) -> None:
        for name in ("header", "dayfirst", "yearfirst", "tidy"):
            if not isinstance(value := getattr(self, name), bool | None):
                raise InputError(f"data.{name} must be true or false, not {value!r}.")
        if self.decimal is not None:
            one_of("data.decimal", self.decimal, DECIMAL_MARKS)
        try:
            for encoding in self.encodings:
                b"a".decode(encoding, "replace")
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f'data.encoding must be a name like utf-8 or cp1250, not "{self.encoding}".') from error

    @property
    def encodings(self) -> list[str]:
        return as_names(self.encoding or [*UNICODE, "cp1252"])

    @property
    def decimal_mark(self) -> str | None:
        return None if self.decimal is None else DECIMAL_MARKS[self.decimal]


def as_names(names: object) -> list[str]:
    """A setting that is one name or several."""
    if names is None:
        return []
    return [str(name) for name in names] if isinstance(names, list | tuple) else [str(names)]


def folded(text: object) -> str:
    """What is left of a name once case and spacing are set aside."""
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


def find_column(file: Path, names: Sequence[str], setting: str, wanted: str | int) -> str:
    """A column by its name, whatever its case and spacing, or failing that by its position."""
    text = str(wanted)
    if text in names:
        return text
    if alike := [name for name in names if folded(name) == folded(text)]:
        return alike[0]
    if text.removeprefix("-").isdecimal() and -len(names) <= int(text) < len(names):
        return names[int(text)]
    raise InputError(
        f'{file} has no column "{text}" ({setting}). Its columns are {listing(names)}.{suggestion(text, names)}'
    )


def find_columns(file: Path, names: Sequence[str], setting: str, wanted: object) -> list[str]:
    """Of a setting that is one name or pattern, or several."""
    each = (matching(name, names) or [find_column(file, names, setting, name)] for name in as_names(wanted))
    return list(dict.fromkeys(chain(*each)))
