"""Text -> labels, and which spellings are one label."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from torchbayes.core.levels import lowered, spaced
from torchbayes.data.cells import Column

MOST_LABELS = 10_000
# Case says nothing in these. In any other label of a letter or two it may: Co and CO, Aa and aa.
SHORT_WORDS = {"no", "ok", "on", "ja", "si", "y", "n", "m", "f", "t"}


@dataclass(frozen=True)
class Labels:
    spelled: Mapping[str, str | None] = field(default_factory=dict)  # the cells that change; None is missing

    def read(self, column: Column) -> Any:
        texts = column.texts.cast(pa.large_string())
        if not self.spelled:
            return texts
        positions = pc.index_in(texts, pa.array(self.spelled, pa.large_string()))
        return pc.if_else(positions.is_valid(), pa.array(self.spelled.values(), texts.type).take(positions), texts)


def spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """For each label, the commonest of those that differ from it only in spaces or, if they are words, in case."""
    alike = defaultdict(list)
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        alike[lowered(label)].append(label)
    all_words = all(key in SHORT_WORDS or _is_word(key) for key in alike)
    spelled = {}
    for key, labels in alike.items():
        unusual = {spaced(label) for label in labels} - {key, key.upper(), key.title(), key.capitalize()}
        ignores_case = len(unusual) < 2 and (all_words or _is_word(key))
        commonest: dict[str, str] = {}
        for label in labels:
            spelled[label] = commonest.setdefault(key if ignores_case else spaced(label), label.strip())
    return spelled


def is_na_a_label(labels: Collection[str]) -> bool:
    """Whether "NA" is a label, as it is among codes like US and EU: Namibia, or North America."""
    others = [label for label in labels if label != "NA"]
    return bool(others) and all(label.isupper() and 2 <= len(label) <= 5 for label in others)


def _is_word(key: str) -> bool:
    """It has three letters in a row, and is no genotype like aabb."""
    return bool(re.search(r"[^\W\d_]{3}", key)) and not re.fullmatch(r"(?:(\w)\1[ /]?)+", key)
