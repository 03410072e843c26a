"""What a problem hands back."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from torchbayes.core.settings import counted, rounded
from torchbayes.evaluation.scoring import cell_text
from torchbayes.report.plots.canvas import SMALL_WIDTH
from torchbayes.report.tables import LongCsv

MOST_LISTED = 100  # rows of a table on a page


@dataclass(frozen=True)
class Picture:
    name: str  # of its file, without the suffix
    caption: str
    figure: Figure

    @property
    def is_small(self) -> bool:
        """Then two stand side by side on a wide screen."""
        return self.figure.get_figwidth() <= SMALL_WIDTH


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class AnsweredHeading:
    """A heading with its answer, which the table of contents lists."""

    number: str
    text: str
    answer: str


@dataclass(frozen=True)
class Formula:
    tex: str  # ours, and never a user's text; in the part of TeX that matplotlib sets


@dataclass(frozen=True)
class Ranking:
    """Bars that are text, and so are legible on any screen."""

    rows: Sequence[tuple[str, float, str]]  # a name, its share from 0 to 1, and a sentence


@dataclass(frozen=True)
class Grid:
    """A small table for people to read."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


Item = str | Picture | Grid | Heading | AnsweredHeading | Formula | Ranking  # text is a paragraph


@dataclass
class Result:
    title: str
    answer: str  # one sentence
    numbers: dict[str, Any] = field(default_factory=dict)
    body: list[Item] = field(default_factory=list)  # in reading order
    notes: list[str] = field(default_factory=list)  # what became of the rows, and what was assumed
    csv_files: dict[str, pd.DataFrame | LongCsv] = field(default_factory=dict)
    text_files: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    model: Any = None  # to save beside the report
    parts: dict[str, "Result"] = field(default_factory=dict)
    exit_status: int = 0

    @property
    def warning_lines(self) -> list[str]:
        """One for the warnings that differ only in their numbers and names, as those of a file's chunks do."""
        alike: dict[str, list[str]] = {}
        for message in dict.fromkeys(self.warnings):
            alike.setdefault(re.sub(r'"[^"]*"|-?\d[\d.,]*(e[+-]\d+)?', "", message), []).append(message)
        return [
            f"Warning: {first}" + (f" ({counted(len(others), 'more warning')} like it.)" if others else "")
            for first, *others in alike.values()
        ]

    @property
    def all_notes(self) -> list[str]:
        return self.notes + self.warning_lines

    @property
    def questions(self) -> list[AnsweredHeading]:
        return [item for item in self.body if isinstance(item, AnsweredHeading)]

    def sections(self) -> Iterator[tuple[str, "Result"]]:
        """This result and then its parts, each with the prefix of its file names."""
        yield "", self
        yield from ((f"{name}_", part) for name, part in self.parts.items())

    def all_numbers(self) -> dict[str, Any]:
        notes = {"notes": self.all_notes} if self.all_notes else {}
        answers = {"answers": {each.number: each.answer for each in self.questions}} if self.questions else {}
        return self.numbers | answers | notes | {name: part.all_numbers() for name, part in self.parts.items()}


def shown(value: Any) -> str:
    """A cell or a number as people read it. Text is whole, and a gap is empty."""
    value = value.item() if hasattr(value, "item") else value
    return value if isinstance(value, str) else "" if pd.isna(value) else cell_text(value)


def listed(caption: str, table: pd.DataFrame) -> Grid:
    part = f" (the first {MOST_LISTED} of {len(table):,})" if len(table) > MOST_LISTED else ""
    rows = with_dates_as_text(table.head(MOST_LISTED)).itertuples(index=False)
    return Grid(caption + part, list(table.columns), list(rows))


def with_dates_as_text(table: pd.DataFrame) -> pd.DataFrame:
    return table.astype({name: str for name, dtype in table.dtypes.items() if dtype.kind == "M"})


def per_cent(share: float | None) -> str:
    """With a decimal where a whole number would say "none" or "all" falsely, or say too little."""
    if share is None:
        return ""
    if 0.995 <= share < 1:
        return f"{min(share, 0.999):.1%}"
    return f"{share:.0%}" if share >= 0.0995 else f"{round(100 * share, 3):.2g}%"


def spanned(middle: float, interval: Sequence[float]) -> str:
    return f"{rounded(middle)} ({rounded(interval[0])} to {rounded(interval[1])})"
