"""What a fitted model takes in each column."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from torchbayes.core.levels import Level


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
