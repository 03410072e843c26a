"""The training and test rows of more than fits in memory.

After a survey, any chunk can be spelled and split alone, just as it would be within the whole table.
"""

from collections import Counter
from itertools import accumulate

import numpy as np
import pandas as pd

from torchbayes.core.errors import InputError
from torchbayes.core.ranks import Ranks
from torchbayes.core.shuffle import held_out, held_out_counts
from torchbayes.data.columns import spellings
from torchbayes.data.options import folded
from torchbayes.data.source import DataSource
from torchbayes.data.split import TEST, TRAIN, Counts, Examples, Parts, Split, Stratify, read_split
from torchbayes.data.survey import DRAWN, NEITHER, Chunk, Group, Reader, Survey
from torchbayes.data.tables import stacked


def open_split(data: DataSource, ranks: Ranks, *, stratify: Stratify = False) -> Split:
    """Streamed if the settings or the size of the input say so, else in memory."""
    if not data.is_streamed:
        return read_split(data, stratify=stratify, ranks=ranks)
    reader = Reader(data, ranks, stratify)
    surveys = reader.surveys()
    stream = _Stream(reader, surveys)
    counts, classes = stream.counts()
    account = [counts.account(data, reader.target, reader.marks, classes if reader.stratify else None)]
    account += [note for survey in surveys for note in survey.notes]
    train, test = (stream.sample(surveys, part) for part in (TRAIN, TEST))
    if len(train) + len(test) < counts.train + counts.test:
        account.append(
            f"The rows were streamed, and curves and scatter plots are of a sample of {len(train) + len(test):,}."
        )
    return Split(train, test, counts, " ".join(account), ranks, stream.parts, stream.distinct, reader.stratify)


class _Stream:
    def __init__(self, reader: Reader, surveys: list[Survey]) -> None:
        self.reader, self.data = reader, reader.data
        # The rows before each rank's, and last those of all ranks.
        self.before = list(accumulate((survey.groups for survey in surveys), initial=Counter[Group]()))
        whole = Survey()
        for survey in surveys:
            for name, counts in survey.texts.items():
                whole.count(name, counts)
        self.distinct = dict.fromkeys(reader.schema.of_kind(None), 0)
        self.spellings: dict[str, dict[str, str | None]] = {}  # of the columns where any changes
        for name, counts in whole.texts.items():
            if counts is not None:
                spelled = spellings(counts)
                self.distinct[name] = len(set(spelled.values()) - {None}) if spelled else len(counts)
                if any(cell != label for cell, label in spelled.items()):
                    self.spellings[name] = spelled
        # Whether "NA" is a class is known only now.
        missing = (cell for cell, label in self.spellings.get(reader.target, {}).items() if label is None)
        self.no_class = {None, *map(folded, missing)}

    def parts(self, label: str) -> Parts:
        rank = self.reader.ranks.index
        seen = self.before[rank].copy()
        for chunk in self.reader.chunks(label, seen):
            yield from self._halves(chunk)
        if seen != self.before[rank + 1]:
            raise self._changed()

    def counts(self) -> tuple[Counts, int]:
        """With the number of classes."""
        labelled = {group: rows for group, rows in self.before[-1].items() if group[1] not in self.no_class}
        train, test, drawn = (
            np.array([rows for (own, _), rows in labelled.items() if own == part], int) for part in (TRAIN, TEST, DRAWN)
        )
        held = held_out_counts(drawn, self.data.test_share).sum()
        parts = int(train.sum() + drawn.sum() - held), int(test.sum() + held)
        return Counts(self.before[-1].total(), sum(labelled.values()), *parts), len({label for _, label in labelled})

    def sample(self, surveys: list[Survey], part: str) -> Examples:
        """If the part is too rare to be in the surveys' sample, its first row."""
        chunks = (
            chunk._replace(places=chunk.places + np.array([before[group] for group in chunk.groups])[chunk.codes])
            for survey, before in zip(surveys, self.before, strict=False)
            for chunk in survey.sample
        )
        found = [rows for chunk in chunks for own, rows in self._halves(chunk) if own == part and len(rows)]
        if not found:
            first = [rows.take(np.arange(1)) for own, rows in self.parts("Sampling") if own == part and len(rows)][:1]
            found = next(rows for rows in self.reader.ranks.gather(first) if rows)
        return Examples(stacked([rows.X for rows in found]), pd.concat([rows.y for rows in found]))

    def _halves(self, chunk: Chunk) -> Parts:
        table, groups, codes, places = chunk
        parts = np.array([NEITHER if label in self.no_class else part for part, label in groups])
        train, test, drawn = ((parts == part)[codes] for part in (TRAIN, TEST, DRAWN))
        totals = np.array([self.before[-1][group] for group in groups])[codes]
        if (places >= totals).any():
            raise self._changed()
        test[drawn] = held_out(places[drawn], totals[drawn], self.data.test_share, self.data.seed)
        table = table.copy(deep=False)
        for name, spelled in self.spellings.items():
            table[name] = table[name].map(spelled).astype(str)
        examples = Examples(table.drop(columns=self.reader.target), table[self.reader.target])
        yield TRAIN, examples.take(np.flatnonzero(train | (drawn & ~test)))
        yield TEST, examples.take(np.flatnonzero(test))

    def _changed(self) -> InputError:
        return InputError(f"{self.data.file} changed while it was being read.")
