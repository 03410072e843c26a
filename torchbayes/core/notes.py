"""What a fit has to tell. A caller may collect the notes as values; those that nobody collects become warnings."""

import inspect
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto

from torchbayes.core.errors import ModelWarning

_collected: ContextVar[list[str] | None] = ContextVar("notes", default=None)
_filters_in_use = threading.RLock()


class Topic(Enum):
    """The kinds of note in whose place a caller may put its own, since it knows the rows better."""

    EXTRAPOLATION = auto()
    WILD_ROWS = auto()
    FOUND_GROUPS = auto()
    NEW_ROWS = auto()


class TopicalNote(str):
    topic: Topic

    @classmethod
    def on(cls, topic: Topic, text: str) -> "TopicalNote":
        note = cls(text)
        note.topic = topic
        return note


def topic_of(note: str) -> Topic | None:
    return getattr(note, "topic", None)


def tell(note: str) -> None:
    """Add a note to those being collected, or else warn, pointing at the user's own line."""
    if (notes := _collected.get()) is not None:
        return notes.append(note)
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(("torchbayes.", "torch.", "contextlib")):
        level, frame = level + 1, frame.f_back
    warnings.warn(note, ModelWarning, stacklevel=level)


@contextmanager
def collected_notes() -> Iterator[list[str]]:
    """Collect the notes of this block and this thread. They become warnings only if the caller tells them again."""
    token = _collected.set(notes := list[str]())
    try:
        yield notes
    finally:
        _collected.reset(token)


@contextmanager
def told_notes(*withheld: Topic) -> Iterator[list[str]]:
    """Collect the notes of this block, and then tell them after all, but for those on some topics."""
    with collected_notes() as notes:
        yield notes
    for note in notes:
        if topic_of(note) not in withheld:
            tell(note)


@contextmanager
def without_warning(message: str) -> Iterator[None]:
    """Silence another library's warning. The filters are shared by all threads, so it takes a lock."""
    with _filters_in_use, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message)
        yield


@contextmanager
def caught_warnings() -> Iterator[list[warnings.WarningMessage]]:
    with _filters_in_use, warnings.catch_warnings(record=True, action="always") as caught:
        yield caught
