"""The first pass over a stream: how many rows each class has, how each label is spelled, and a sample."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torchbayes.core.ranks import Ranks
from torchbayes.core.shuffle import places_in_class, shuffled
from torchbayes.data.columns import MOST_LABELS, NUMBER, TEXT, decimal_marks, plain_texts
from torchbayes.data.options import folded
from torchbayes.data.pieces import Pieces
from torchbayes.data.schema import Schema
from torchbayes.data.source import DataSource
from torchbayes.data.split import TEST, TRAIN, Stratify, marks_column, no_classes, split_marks

SAMPLE_ROWS, SAMPLE_CELLS, SAMPLE_BYTES = 40_000, 4_000_000, 32_000_000
# A column's texts are counted until there are more different ones than this, or they are longer in all.
MOST_COUNTED, MOST_CHARACTERS = 100_000, 10_000_000
FIRST_CELLS = 1_000
DRAWN, NEITHER = "drawn", "neither"

Group = tuple[str, Any]  # a part, and a class within it; the class is None for rows without a target


class Chunk(NamedTuple):
    table: pd.DataFrame  # typed, with each label as it was spelled
    groups: list[Group]
    codes: NDArray[np.intp]  # each row's group
    places: NDArray[np.int64]  # how many rows of its group came before it


@dataclass
class Survey:
    """Of one rank's rows."""

    groups: Counter[Group] = field(default_factory=Counter)
    texts: dict[str, "pd.Series[int] | None"] = field(default_factory=dict)  # None once there are too many
    first_cells: dict[str, "pd.Series[Any]"] = field(default_factory=dict)  # of columns that were empty at the top
    sample: list[Chunk] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def count(self, name: str, counts: "pd.Series[int] | None") -> None:
        if counts is not None and name in self.texts:
            known = self.texts[name]
            counts = None if known is None else pd.concat([known, counts]).groupby(level=0, sort=False).sum()
        if counts is not None and (
            len(counts) > MOST_COUNTED or sum(map(len, counts.index.tolist())) > MOST_CHARACTERS
        ):
            counts = None
        self.texts[name] = counts

    def note_first(self, name: str, filled: "pd.Series[Any]") -> None:
        known = self.first_cells.get(name, filled[:0])
        if len(filled) and len(known) < FIRST_CELLS:
            self.first_cells[name] = pd.concat([known, filled.head(FIRST_CELLS)]).head(FIRST_CELLS)


class Reader:
    """This rank's chunks of the file, and then of the test file if there is one."""

    schema: Schema

    def __init__(self, data: DataSource, ranks: Ranks, stratify: Stratify) -> None:
        self.data, self.ranks, self._asked = data, ranks, stratify
        self.sources = [data] if data.test_path is None else [data, data.tested]
        self.files = [Pieces(source.file, data, data.chunk_bytes, ranks) for source in self.sources]
        self._plan(marks_column(self.files[0].head, both=False))

    def surveys(self) -> list[Survey]:
        """Every rank's. They are taken again if the rows below the top show more than the top did."""
        while True:
            surveys, late = self.ranks.gather(self._survey()), Survey()
            for survey in surveys:
                for name, cells in survey.first_cells.items():
                    late.note_first(name, cells)
            shown = self.schema.shown(late.first_cells.values())
            parts = {part for survey in surveys for part, _ in survey.groups}
            if self._by_marks and not parts >= {TRAIN, TEST}:
                self._plan(None)
            elif shown.kinds != self.schema.kinds:
                self.schema = shown
            else:
                return surveys

    def chunks(self, label: str, seen: Counter[Group]) -> Iterator[Chunk]:
        """`seen` counts the rows before this rank's, and is kept up to date."""
        return (self._chunk(file, cells, seen) for file, _, cells in self._cells(label))

    @property
    def _by_marks(self) -> bool:
        return self.data.follows(self.marks) and len(self.files) == 1

    def _plan(self, marks: str | None) -> None:
        head = self.files[0].head
        self.marks, (self.target, kept) = marks, self.data.roles(head, marks)
        self.schema = Schema.of(head[kept], self.data.file, self.data.reading_of(head))
        self._decimal_marks = [self.schema.marks, *(decimal_marks(other.head, self.data) for other in self.files[1:])]
        asked = self._asked
        self.stratify = asked(self.schema.typed(head)[self.target]) if callable(asked) else asked
        if not self.stratify and self.schema.kinds[self.target] == TEXT:  # this names the first word
            self.data.require_numbers(self.schema.typed(head)[[self.target]], or_missing=True)

    def _survey(self) -> Survey:
        survey = Survey()
        for file, offset, cells in self._cells("Surveying"):
            survey.notes += cells.attrs.get("notes", [])
            for name in self.schema.of_kind(None):
                survey.note_first(name, cells[name][plain_texts(cells[name], self.data).notna()])
            table, groups, codes, places = self._chunk(file, cells, survey.groups)
            for name in self.schema.of_kind(TEXT):
                if survey.texts.get(name, ()) is not None:
                    survey.count(name, table[name].value_counts())
            if len(survey.groups) > 4 * MOST_LABELS:
                raise no_classes(self.data, self.target, f"more than {MOST_LABELS:,} different values")
            rows, size = self.files[file].rows, self.files[file].size
            wanted = min(SAMPLE_ROWS, SAMPLE_CELLS // table.shape[1], SAMPLE_BYTES * rows // size + 1)
            numbers = (cells.index.get_level_values(-1).to_numpy() + offset) % rows
            if len(drawn := np.flatnonzero(shuffled(numbers, rows, self.data.seed + 1) < wanted)):
                sample = table.iloc[drawn]
                if isinstance(sample.index, pd.MultiIndex):  # or it would hold on to every row's number
                    sample.index = sample.index.remove_unused_levels()
                used, own = np.unique(codes[drawn], return_inverse=True)
                survey.sample.append(Chunk(sample, [groups[code] for code in used], own, places[drawn]))
        return survey

    def _cells(self, label: str) -> Iterator[tuple[int, int, pd.DataFrame]]:
        """Each with its file (0, or 1 for the test file) and the offset of its rows' numbers."""
        for file, (source, pieces) in enumerate(zip(self.sources, self.files, strict=True)):
            for offset, cells in pieces.read(label, self.schema.of_kind(NUMBER)):
                if len(cells) or cells.attrs.get("notes"):
                    yield file, offset, source.matching(cells, list(self.schema.kinds)) if file else cells

    def _chunk(self, file: int, cells: pd.DataFrame, seen: Counter[Group]) -> Chunk:
        table = replace(self.schema, file=self.files[file].path, marks=self._decimal_marks[file]).typed(cells)
        targets = table[self.target]
        codes, values = pd.factorize(targets if self.stratify else targets.isna().astype(float).mask(targets.isna()))
        classes = [*(folded(value) if isinstance(value, str) else value for value in values.tolist()), None]
        codes, parts = codes % len(classes), [DRAWN if len(self.files) == 1 else (TRAIN, TEST)[file]]
        if self._by_marks:
            parts = [TRAIN, TEST, NEITHER]
            codes += pd.Index(parts).get_indexer(pd.Index(split_marks(cells[str(self.marks)]))) % 3 * len(classes)
        every = [(part, label) for part in parts for label in classes]
        position = {group: index for index, group in enumerate(dict.fromkeys(every))}
        codes, groups = np.array([position[group] for group in every])[codes], list(position)
        places = places_in_class(codes) + np.array([seen[group] for group in groups])[codes]
        seen.update({group: int(rows) for group, rows in zip(groups, np.bincount(codes), strict=False) if rows})
        return Chunk(table, groups, codes, places)
