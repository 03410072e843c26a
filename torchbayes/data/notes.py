"""What the reader left out, merged or assumed, and how to overrule it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

MOST_NAMED = 5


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
