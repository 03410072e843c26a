"""What each column of a table is to a model: numbers, categories, free text and its words, an identifier, or empty."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache, cached_property
from typing import Any

from torch import Tensor

from torchbayes.core.levels import MOST_LEVELS, Coded, Level
from torchbayes.core.settings import listing
from torchbayes.core.table import Table

# Longer runs of letters are encoded data, not words.
LONGEST_WORD = 40

# A column has words if its cells average MANY_WORDS. FEW_WORDS do if half its cells differ, or it is the only one.
FEW_WORDS, MANY_WORDS, SAMPLED_LEVELS = 3, 8, 200
IDENTIFYING = r"(?i:(^|[\W_])(id|uuid|subject|patient|participant|person|customer|client|user)$)|[a-z]I[dD]$"
NUMBERING = r"(?i:(^|[\W_])(no|nr|number|key|ref|serial|row|record)\.?$|^(index|unnamed: 0|rownames)$)"


@cache
def _pattern() -> Any:
    import regex  # `re` takes vowel signs for punctuation, and so cuts Hindi or Thai words to pieces

    # Scripts that leave no space between words are read character by character.
    unspaced = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
    return regex.compile(rf"[\w--[{unspaced}]]+|[{unspaced}]\p{{M}}*", regex.VERSION1)


def words(text: str) -> list[str]:
    """In one case and one Unicode form, so that a word is the same however it was typed."""
    found = _pattern().findall(unicodedata.normalize("NFKC", text).casefold())
    return [word for word in found if len(word) <= LONGEST_WORD]


class Kind(Enum):
    NUMBER = "number"
    CATEGORY = "category"
    TEXT = "text"
    UNUSED = "unused"
    GROUP = "group"  # which new rows need not have


@dataclass(frozen=True)
class InputColumn:
    kind: Kind
    levels: Sequence[Level] = ()  # of a category, or the groups that have an effect of their own

    @cached_property
    def known(self) -> set[Level | None]:
        return {*self.levels, None}

    @classmethod
    def with_levels(cls, levels: Sequence[Level] | None) -> "InputColumn":
        """A column of categories, or of numbers if `levels` is None."""
        return cls(Kind.NUMBER) if levels is None else cls(Kind.CATEGORY, levels)


@dataclass(frozen=True)
class Role:
    rows: int
    levels: float | None  # how many different labels there are; None for numbers and dates, unless all are missing
    has_words: bool = False
    numbers_rows: bool = False  # whole numbers that never repeat, under a name such as loan_id

    @property
    def is_free_text(self) -> bool:
        """A few long answers are categories."""
        return self.has_words and (self.levels or 0) > min(self.rows / 5, MOST_LEVELS)

    @property
    def is_identifier(self) -> bool:
        return self.numbers_rows or names_rows(self.levels or 0, self.rows)

    def why_left_out(self, most_levels: int) -> str:
        """Why a model that takes numbers, and categories of so many levels, leaves it out. Empty if it is kept."""
        if self.is_identifier:
            return "it only numbers the rows" if self.numbers_rows else "texts that hardly repeat"
        if (self.levels or 0) > most_levels:
            return f"more than {most_levels:,} different texts, which is the most for this model"
        return "empty" if self.levels == 0 else ""


def roles_of(table: Table) -> list[Role]:
    if isinstance(table.cells, Tensor):
        empty = enumerate(table.cells.isnan().all(0).tolist())
        return [Role(table.rows, 0 if is_empty else None, False, _numbers_rows(table, at)) for at, is_empty in empty]
    return [
        Role(table.rows, len(set(cells.levels) - {None}), has_words(cells, table))
        if isinstance(cells := table.column(index), Coded)
        else Role(table.rows, 0 if cells.isnan().all() else None, False, _numbers_rows(table, index))
        for index in range(table.width)
    ]


def is_named_like_an_identifier(name: str) -> bool:
    return bool(re.search(IDENTIFYING, name.strip()))


def _numbers_rows(table: Table, column: int) -> bool:
    """It takes a name too, since a day or a dose may also count up."""
    if not table.names or column in table.dates or not re.search(f"{IDENTIFYING}|{NUMBERING}", table.names[column]):
        return False
    values = table.host_numbers(column)
    return not values.frac().any() and names_rows(len(values.unique()), table.rows, 20)


def has_words(column: Coded, table: Table) -> bool:
    texts = [level for level in column.levels[:SAMPLED_LEVELS] if isinstance(level, str)]
    length = sum(word.isalpha() for text in texts for word in words(text[:1000])) / max(len(texts), 1)
    varied = table.width == 1 or len(column.levels) > table.rows / 2
    return length >= MANY_WORDS or (length >= FEW_WORDS and varied)


def names_rows(levels: float, rows: int, least: int = 10) -> bool:
    """Whether nearly every row has a label of its own. Up to `least` labels may all differ by chance."""
    return levels > max(0.9 * rows, least)


def left_out_notes(names: Sequence[object], reasons: Mapping[int, str]) -> list[str]:
    """One for each of the `reasons` that columns have, by their positions."""
    return [
        f"Left out {listing(names[column] for column, why in reasons.items() if why == reason)}: {reason}."
        for reason in dict.fromkeys(reasons.values())
    ]
