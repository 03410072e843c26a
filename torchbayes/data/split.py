"""Training and test rows."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torchbayes.core.errors import InputError
from torchbayes.core.ranks import ALONE, Ranks
from torchbayes.core.shuffle import held_out, places_in_class
from torchbayes.data.bundled import SPLITS
from torchbayes.data.columns import respelled, text_columns, whole_if_possible
from torchbayes.data.source import DataSource

TRAIN, TEST = "train", "test"

# Whether the target holds classes, or a function that tells from its first values.
Stratify = bool | Callable[["pd.Series[Any]"], bool]


@dataclass(frozen=True)
class Examples:
    """Inputs and their targets, both indexed by their place in the file."""

    X: pd.DataFrame
    y: "pd.Series[Any]"

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: NDArray[Any] | slice) -> "Examples":
        # A gap elsewhere in the column must not turn the label 1 into 1.0.
        return Examples(self.X.iloc[rows], whole_if_possible(self.y.iloc[rows]))

    def sample(self, most: int, seed: int) -> "Examples":
        """At random, in their order."""
        return self.take(np.sort(np.random.default_rng(seed).permutation(len(self))[:most]))


Parts = Iterator[tuple[str, Examples]]


@dataclass(frozen=True)
class Counts:
    read: int
    labelled: int
    train: int
    test: int

    def account(self, data: DataSource, target: str, marks: str | None, classes: int | None) -> str:
        """What became of the rows, in words. It is an error if either part is empty."""
        if not self.test and classes and self.train > 10:
            raise no_classes(data, target, f"{classes:,} different values in {self.train:,} rows")
        if not self.train or not self.test:
            raise InputError(
                f'{data.file} has too few rows with a value of "{target}" '
                f"({self.labelled}) to train on some and test on others."
            )
        how = f'by the column "{marks}"' if data.follows(marks) else f"at random (seed {data.seed})"
        how = how if data.test_path is None else f"from {data.tested.file.name}"
        account = f"Read {self.read:,} rows: {self.train:,} to train on and {self.test:,} to test on, {how}."
        if self.labelled < self.read:
            account += f' Left out {self.read - self.labelled:,} with no value of "{target}".'
        if unused := self.labelled - self.train - self.test:
            account += f" Left out {unused:,} that are in neither part."
        return account


@dataclass(frozen=True)
class Split:
    """Every rank holds `train` and `test`. They are all the rows or, if there is a `stream`, a sample."""

    train: Examples
    test: Examples
    counts: Counts
    account: str
    ranks: Ranks = ALONE
    stream: Callable[[str], Parts] | None = None
    distinct: Mapping[str, float] | None = None  # in a stream, of each column that is text or empty; inf if very many
    stratified: bool = False

    def numbers(self) -> dict[str, int]:
        return {"rows_read": self.counts.read, "train_rows": self.counts.train, "test_rows": self.counts.test}

    def parts(self, label: str) -> Parts:
        """This rank's rows in their order, a chunk at a time, each as "train" or "test". `label` is for the bar."""
        whole = ((TRAIN, self.train), (TEST, self.test))
        own = ((part, rows.take(self.ranks.share(len(rows)))) for part, rows in whole)
        return ((part, rows) for part, rows in (self.stream(label) if self.stream else own) if len(rows))

    def batches(self) -> "TrainingBatches":
        return TrainingBatches(self)

    def changed(self, change: Callable[[str, Examples], Examples], note: str = "") -> "Split":
        """With a change or a check applied to all rows."""
        stream = self.stream and (lambda label: ((part, change(part, rows)) for part, rows in self.parts(label)))
        return replace(
            self,
            train=change(TRAIN, self.train),
            test=change(TEST, self.test),
            stream=stream,
            account=self.account + note,
        )

    def distinct_values(self, column: str) -> float:
        """Of a column of text; 0 for any column that is empty."""
        if self.distinct is not None:
            return self.distinct.get(column, np.inf)
        cells = self.train.X[column]
        return cells.nunique() if cells.dtype.kind not in "iufM" else np.inf if cells.notna().any() else 0


@dataclass(frozen=True)
class TrainingBatches:
    """What `fit` takes. Each pass reads the rows anew."""

    split: Split

    def __iter__(self) -> Iterator[tuple[pd.DataFrame, "pd.Series[Any]"]]:
        return ((rows.X, rows.y) for part, rows in self.split.parts("Fitting") if part == TRAIN)


def no_classes(data: DataSource, target: str, what: str) -> InputError:
    return InputError(
        f'{data.file}: "{target}" has {what}, so it is no column of classes. Set data.target, or use problem=regress.'
    )


def split_marks(column: "pd.Series[Any]") -> "pd.Series[str]":
    return column.astype(str).str.strip().str.lower()


def marks_column(cells: pd.DataFrame, *, both: bool) -> str | None:
    """The column named split, if it marks training and test rows or, without `both`, either."""
    for name in cells.columns:
        if name.lower() == "split" and len({TRAIN, TEST} & set(split_marks(cells[name]).unique())) > both:
            return name
    return None


def read_split(data: DataSource, *, stratify: Stratify = False, ranks: Ranks = ALONE) -> Split:
    """In memory: from two files, as the file's own split column says, or else drawn with the seed."""
    cells = data.cells()
    marks = marks_column(cells, both=True)
    target, kept = data.roles(cells, marks)
    table = data.typed(cells, kept)
    first = second = Examples(table.drop(columns=target), table[target])
    labelled, stratify = first.y.notna().to_numpy(), stratify(first.y) if callable(stratify) else stratify
    if data.test_path is not None:
        table = _second_file(data, table)
        second = Examples(table.drop(columns=target), table[target])
        train, test = np.flatnonzero(labelled), np.flatnonzero(second.y.notna())
        labelled = np.r_[labelled, second.y.notna()]
    elif marks and data.follows(marks):
        parts = split_marks(cells[marks]).to_numpy()
        train, test = (np.flatnonzero((parts == part) & labelled) for part in (TRAIN, TEST))
    else:
        train, test = _draw(data, np.flatnonzero(labelled), first.y if stratify else None)
    counts = Counts(len(labelled), int(labelled.sum()), len(train), len(test))
    account = counts.account(data, target, marks, first.y.nunique() if stratify else None)
    return Split(
        first.take(train),
        second.take(test),
        counts,
        " ".join([account, *cells.attrs.get("notes", [])]),
        ranks,
        stratified=stratify,
    )


def _second_file(data: DataSource, first: pd.DataFrame) -> pd.DataFrame:
    """The test file, with the first one's columns, types and spellings."""
    texts = text_columns(first)
    source = replace(data.tested, categories=texts)
    table = source.typed(source.matching(source.cells(), list(first.columns)), list(first.columns))
    source.require_numbers(table.drop(columns=texts), or_missing=True)
    for name in texts:
        table[name] = respelled(table[name], first[name].dropna().unique()).fillna(table[name])
    return table


def _draw(
    data: DataSource, rows: NDArray[np.intp], strata: "pd.Series[Any] | None"
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    if data.path is None and data.test_fraction is None and data.bundled in SPLITS:
        rows, (train, test) = np.random.default_rng(data.seed).permutation(rows), SPLITS[data.bundled]
        return np.sort(rows[:train]), np.sort(rows[train:][:test])
    classes = np.zeros_like(rows) if strata is None else pd.factorize(strata)[0][rows]
    held = held_out(places_in_class(classes), np.bincount(classes)[classes], data.test_share, data.seed)
    return rows[~held], rows[held]
