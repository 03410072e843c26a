"""A table's training and test rows, a chunk at a time. In memory they are the same stream, collected.

The first pass finds the columns' types. The second counts each class's rows and keeps a sample, or all. After that any
chunk can be split alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torchbayes.core.errors import InputError
from torchbayes.core.notes import tell
from torchbayes.core.ranks import ALONE, Ranks
from torchbayes.core.roles import InputColumn, Kind, is_named_like_an_identifier
from torchbayes.core.sampling import held_out, held_out_counts, in_sample, places_in_class
from torchbayes.data.bundled import SPLITS
from torchbayes.data.cells import Cells
from torchbayes.data.dates import Dates
from torchbayes.data.guesses import CLASSES, FEATURE, LABEL, MEASUREMENT, NUMBER
from torchbayes.data.labels import MOST_LABELS, Labels
from torchbayes.data.model_inputs import memory_of, schema_like
from torchbayes.data.reader import streamed_bytes
from torchbayes.data.source import DataSource
from torchbayes.data.split import (
    FOUND_GROUPS,
    TEST,
    TRAIN,
    UNSEEN_TIMES,
    Examples,
    Latest,
    Parts,
    RowCounts,
    Split,
    Stratify,
    group_keys,
    identifier_notes,
    no_classes,
    split_by_group,
    with_found_groups,
)
from torchbayes.data.survey import Survey

SAMPLE_ROWS, SAMPLE_CELLS, SAMPLE_BYTES = 40_000, 4_000_000, 32_000_000
MOST_HELD_BYTES = 1_000_000_000  # a limit: a smaller input is read whole if that keeps near copies out of its test
# A row's stratum is one of these or, if its part is to be drawn, DRAWN plus the position of its class.
UNLABELLED, NEITHER, IN_TRAIN, IN_TEST, DRAWN = range(5)


class Chunk(NamedTuple):
    file: int  # 1 for the test file
    cells: Cells
    strata: NDArray[np.int64]
    places: NDArray[np.int64]  # how many rows of its stratum came before each row
    rows: NDArray[np.int64]  # how many of any stratum did, counting the first file's before the test file's

    def take(self, rows: NDArray[np.intp]) -> "Chunk":
        return Chunk(self.file, self.cells.take(rows), self.strata[rows], self.places[rows], self.rows[rows])


def open_split(data: DataSource, ranks: Ranks = ALONE, *, stratify: Stratify = False, is_study: bool = False) -> Split:
    """Streamed if the settings or the size of the input say so, else in memory."""
    stream = _Stream(data, ranks if data.is_streamed else ALONE, stratify)
    train, test = stream.sample()
    counts, how, notes = stream.counts, stream.how, list(stream.notes)
    shared = [stream.special["group"]] if data.has_groups else []  # the columns that are the same within a group
    if is_study:
        train, test = Examples(train.X, train.y), Examples(test.X, test.y)
    elif data.group is None and train.times is None and data.test_path is None:
        share = (len(train) + len(test)) / (counts.train + counts.test)
        every, shared, found = with_found_groups(_in_file_order(train, test), stream.stratified, share)
        if found and data.is_streamed and not shared:
            if data.stream is None and (streamed_bytes(data.file) or 0) < MOST_HELD_BYTES:
                return open_split(replace(data, stream=False), ranks, stratify=stratify)
            tell("Many rows are near copies, which a stream cannot keep out of its test. Set data.stream=false.")
        elif found:
            train, test = (every.take(every.y.index.isin(part.y.index)) for part in (train, test))
            notes += found
    if data.has_groups and train.groups is not None and train.groups.nunique() < 2:
        raise InputError(
            f'{data.file}: "{stream.special["group"]}" has only one group, and data.group needs two or more.'
        )
    if train.groups is not None and stream.is_drawn and counts.test:
        every, how = _in_file_order(train, test), f"as whole groups, {how}"
        if data.is_streamed:
            stream.split_by(every.inputs[shared])
            (train, test), counts = stream.sample(), stream.counts
        else:
            train, test = split_by_group(every, stream.stratified, data.test_share, data.seed)
            counts = replace(counts, train=len(train), test=len(test))
    notes = [counts.account(data, stream.target, how, stream.class_count), *notes]
    if data.group is None and train.times is None and not is_study:
        notes += stream.identifier_notes
    columns: dict[str, Any] = {role: stream.special.get(role) for role in ("exposure", "event")}
    split = Split(train, test, counts, notes, stream.memory, ranks, stratified=stream.stratified, **columns)
    if not data.is_streamed:
        return split
    if (sampled := len(train) + len(test)) < stream.counts.train + stream.counts.test:
        notes.append(f"The rows were streamed, and curves and scatter plots are of a sample of {sampled:,}.")
    return replace(split, stream=stream.parts, distinct=stream.distinct())


def read_split(data: DataSource, *, stratify: Stratify = False) -> Split:
    """In memory, and with rows in both parts."""
    if not data.test_share and data.test_path is None:
        raise InputError("A study needs rows to test on, so data.test_fraction must be above 0.")
    return open_split(replace(data, stream=False), stratify=stratify, is_study=True)


def _in_file_order(train: Examples, test: Examples) -> Examples:
    every = Examples.joined([train, test]) if len(test) else train
    return every.take(every.y.index.argsort())


class _Stream:
    def __init__(self, data: DataSource, ranks: Ranks, stratify: Stratify) -> None:
        self.data, self.ranks = data, ranks
        reader = data.reader(ranks)
        names = [name for name in reader.names if name]
        self.special = data.special_columns(names)
        split_column = next((name for name in names if name.lower() == "split"), None)
        exact = {data.target_among(names, None), data.target_among(names, split_column), split_column}
        survey = Survey(reader, exact | set(filter(is_named_like_an_identifier, names)) | {self.special.get("group")})
        parts = {cell.strip().lower() for cell in survey.censuses[split_column].counts} if split_column else set()
        self.split_column = split_column if parts >= {TRAIN, TEST} else None
        self.target, kept = data.target_and_kept(names, self.split_column)
        self.stratified = (
            stratify(survey.schema({self.target: MEASUREMENT}).counts(self.target)) if callable(stratify) else stratify
        )
        self.kept = [name for name in kept if name != self.target]
        special = {name: {"group": LABEL, "event": FEATURE}.get(key, NUMBER) for key, name in self.special.items()}
        self.schema = survey.schema(
            dict.fromkeys(kept, FEATURE) | special | {self.target: CLASSES if self.stratified else MEASUREMENT}
        )
        self.identifier_notes = identifier_notes(
            {k: census for k, census in survey.censuses.items() if k != self.target}
        )
        self.classes = self.schema.counts(self.target).index if self.stratified else pd.Index([])
        if self.stratified and (survey.censuses[self.target].is_cut or len(self.classes) > 4 * MOST_LABELS):
            raise no_classes(data, self.target, f"more than {MOST_LABELS:,} different values")
        self.class_count = len(self.classes)
        self.memory = {**memory_of(self.schema), "target": self.target}
        self.notes, self.inputs = self.schema.lines(), [self.schema]
        if data.test_path is not None:
            columns = {
                name: InputColumn.with_levels(
                    self.schema.counts(name).index.tolist() if isinstance(cell_format, Labels) else None
                )
                for name, cell_format in self.schema.formats.items()
            }
            columns |= {self.special["group"]: InputColumn(Kind.GROUP)} if "group" in self.special else {}
            self.inputs.append(schema_like(data.tested, ranks, columns, self.memory))
            self.notes += [f"{data.tested.file.name}: {note}" for note in self.inputs[1].lines()]
        dated = (name for name, cell_format in self.schema.formats.items() if isinstance(cell_format, Dates))
        self.time = self.special.get("time") or next(dated, None)
        self.latest = (
            Latest(data, self.schema, self.target, self.time) if data.tests_the_last(self.split_column) else None
        )
        self.is_drawn = not (data.test_path is not None or data.follows(self.split_column) or self.latest)
        self.unit, self.hashed, self.least_key = self._unit_of_weights(), list[str](), np.uint64(0)
        self._count()

    @property
    def how(self) -> str:
        """How the test rows were chosen, in words."""
        if self.data.test_path is not None:
            return f"from {self.data.tested.file.name}"
        if self.data.follows(self.split_column):
            return f'by the column "{self.split_column}"'
        return str(self.latest or f"at random (seed {self.data.seed})")

    def split_by(self, sample: pd.DataFrame) -> None:
        """Count again, with the rows that agree in these columns on one side. The lowest hashes are tested."""
        keys = np.unique(group_keys(sample, self.data.seed))
        self.hashed, self.least_key = (
            list(sample.columns),
            keys[np.clip(round(self.data.test_share * len(keys)), 1, len(keys) - 1)],
        )
        self._count()

    def parts(self, label: str) -> Parts:
        seen = self.before[self.ranks.index].copy()
        for chunk in self._chunks(label, seen):
            yield from self._halves([chunk])
        if (seen != self.before[self.ranks.index + 1]).any():
            raise self._changed()

    def sample(self) -> list[Examples]:
        """The sampled training and test rows. A part that is too rare to be in the sample gives its first row."""
        found: dict[str, list[Examples]] = {TRAIN: [], TEST: []}
        for file in range(len(self.inputs)):
            for part, rows in self._halves([chunk for chunk in self._sample if chunk.file == file]):
                found[part] += [rows] if len(rows) else []
        self._sample.clear()
        if not self.counts.test:
            del found[TEST]
        for part in found:
            if not found[part]:
                first = [
                    rows.take(np.arange(1))
                    for found_part, rows in self.parts("Sampling")
                    if found_part == part and len(rows)
                ]
                found[part] = list(chain.from_iterable(self.ranks.gather(first[:1])))
        train = found[TRAIN][0]
        return [train, found[TEST][0] if self.counts.test else train.take(slice(0))]

    def distinct(self) -> dict[str, float]:
        """How many labels each column of text, or empty one, has; inf if they are too many to count."""
        counts = {}
        for name, cell_format in self.schema.formats.items():
            census = self.schema.survey.censuses[name]
            if isinstance(cell_format, Labels) or not (census.uncounted or len(self.schema.counts(name))):
                counts[name] = np.inf if census.is_cut else len(self.schema.counts(name))
        return counts

    def _count(self) -> None:
        seen = np.zeros(DRAWN + max(self.class_count, 1), np.int64)
        sample = []
        rows = [sum(schema.survey.rows[: self.ranks.index]) for schema in self.inputs]
        for chunk in self._chunks("Counting", seen):
            survey = self.inputs[chunk.file].survey
            start = rows[chunk.file]
            rows[chunk.file] += len(chunk.cells)
            if survey.reader.is_streamed:
                total = sum(survey.rows)
                size = streamed_bytes(survey.reader.path) or 1
                wanted = min(SAMPLE_ROWS, SAMPLE_CELLS // len(survey.names), SAMPLE_BYTES * total // size + 1)
                drawn = np.flatnonzero(in_sample(start, len(chunk.cells), total, wanted, self.data.seed + 1))
                chunk = chunk.take(drawn)
            sample.append(chunk)
        every = self.ranks.gather((seen, sample))
        # The rows before each rank's, and last those of all ranks.
        self.before = np.cumsum([0 * seen, *(of_rank for of_rank, _ in every)], 0)
        self._sample = [
            chunk._replace(places=chunk.places + before[chunk.strata])
            for (_, local), before in zip(every, self.before, strict=False)
            for chunk in local
        ]
        totals = self.before[-1]
        held = int(held_out_counts(totals[DRAWN:], self.data.test_share).sum())
        train = int(totals[IN_TRAIN] + totals[DRAWN:].sum()) - held
        test = int(totals[IN_TEST]) + held
        self.counts = RowCounts(int(totals.sum()), int(totals[NEITHER:].sum()), train, test)

    def _chunks(self, label: str, seen: NDArray[np.int64]) -> Iterator[Chunk]:
        """`seen` counts each stratum's rows before this rank's, and is kept up to date."""
        for file, schema in enumerate(self.inputs):
            start = sum(schema.survey.rows[: self.ranks.index])
            for cells in schema.survey.chunks(label):
                targets = schema.table([cells], [self.target])[self.target]
                strata = np.where(
                    targets.isna() | (targets == ""), UNLABELLED, self._strata(file, cells, targets, start)
                )
                rows = file * sum(self.schema.survey.rows) + start + np.arange(len(cells))
                yield Chunk(file, cells, strata, places_in_class(strata) + seen[strata], rows)
                seen += np.bincount(strata, minlength=len(seen))
                start += len(cells)

    def _strata(self, file: int, cells: Cells, targets: "pd.Series[Any]", start: int) -> Any:
        """`start` counts the file's rows before these."""
        data = self.data
        if data.test_path is not None:
            return IN_TEST if file else IN_TRAIN
        if self.split_column and data.follows(self.split_column):
            parts = cells.columns[self.split_column].texts.to_pandas().str.strip().str.lower()
            return np.select([parts == TRAIN, parts == TEST], [IN_TRAIN, IN_TEST], NEITHER)
        if self.hashed:
            keys = group_keys(self.schema.table([cells], self.hashed)[self.hashed], data.seed)
            return np.where(keys < self.least_key, IN_TEST, IN_TRAIN)
        if self.latest:
            return np.where(self.latest.are_tested(cells, start), IN_TEST, IN_TRAIN)
        if data.path is None and data.test_fraction is None and data.bundled in SPLITS:
            order = np.random.default_rng(data.seed).permutation(sum(self.schema.survey.rows)).argsort()
            order = order[start:][: len(cells)]
            train, test = SPLITS[data.bundled]
            return np.select([order < train, order < train + (test or np.inf)], [IN_TRAIN, IN_TEST], NEITHER)
        if not self.stratified:
            return DRAWN
        codes, values = targets.factorize(use_na_sentinel=False)
        return DRAWN + self.classes.get_indexer(pd.Index(values))[codes]

    def _halves(self, chunks: Sequence[Chunk]) -> Parts:
        """The training and the test rows of some chunks of one file."""
        (file, *_), cells, *arrays = zip(*chunks, strict=True)
        strata, places, order = map(np.concatenate, arrays)
        totals = self.before[-1][strata]
        drawn = strata >= DRAWN
        test = strata == IN_TEST
        if (places >= totals).any():
            raise self._changed()
        test[drawn] = held_out(places[drawn], totals[drawn], self.data.test_share, self.data.seed)
        table = self.inputs[file].table(cells)
        for part, rows in ((TRAIN, (strata == IN_TRAIN) | (drawn & ~test)), (TEST, test)):
            yield part, self._examples(table, order, rows, self.data.tested if file else self.data)

    def _examples(
        self, table: pd.DataFrame, order: NDArray[np.int64], rows: NDArray[np.bool_], source: DataSource
    ) -> Examples:
        groups, weights = (table.get(self.special.get(setting)) for setting in ("group", "weight"))
        for setting in self.special.keys() & {"group", "weight", "exposure"}:
            if (column := table.get(self.special[setting])) is not None:
                source.require_usable(column[rows], setting)
        if self.hashed and groups is None:
            groups = pd.Series(
                group_keys(table[self.hashed], self.data.seed).astype(np.int64), table.index, name=FOUND_GROUPS
            )
        times = None
        if self.data.meets_later_rows:
            times = table[self.time] if self.time else pd.Series(order, table.index, float)
            times = times if self.time in self.kept else times.rename(UNSEEN_TIMES)
        weights = None if weights is None else weights / self.unit
        return Examples(table[self.kept], table[self.target], groups, times, weights).take(np.flatnonzero(rows))

    def _unit_of_weights(self) -> float:
        """Whole weights count rows. Others, such as shares, only compare them."""
        if not (name := self.special.get("weight")):
            return 1.0
        totals = np.zeros(3)
        for cells in self.schema.survey.chunks("Weighing"):
            column = self.schema.table([cells], [name])[name]
            weights = column.to_numpy(float) if column.dtype.kind != "M" else totals[:0]  # dates are refused later
            totals += [np.nansum(weights), (weights > 0).sum(), (weights % 1 > 0).sum()]
        total, rows, fractions = np.sum(self.ranks.gather(totals), 0)
        if fractions and total > 0:
            self.notes.append(
                f'"{name}" is not whole numbers, so its weights are relative, and were scaled to a mean of 1.'
            )
        return total / rows if fractions and total > 0 else 1.0

    def _changed(self) -> InputError:
        return InputError(f"{self.data.file} changed while it was being read.")
