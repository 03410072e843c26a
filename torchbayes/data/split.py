"""Training and test rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torchbayes.core.conversion import as_table
from torchbayes.core.errors import InputError
from torchbayes.core.ranks import ALONE, Ranks
from torchbayes.core.roles import Role, roles_of
from torchbayes.core.sampling import sample_rows
from torchbayes.data.cells import EXACT_BELOW
from torchbayes.data.source import DataSource

TRAIN, TEST = "train", "test"

# Whether the target holds classes, or a function that tells from the count of each value.
Stratify = bool | Callable[["pd.Series[int]"], bool]


@dataclass(frozen=True)
class Examples:
    """Inputs and their targets, both indexed by their place in the file."""

    X: pd.DataFrame
    y: "pd.Series[Any]"

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: NDArray[Any] | slice) -> "Examples":
        y = self.y.iloc[rows]
        if y.dtype.kind == "f" and ((y.round() == y) & (y.abs() < EXACT_BELOW)).all():
            y = y.astype(np.int64)  # a gap elsewhere in the column must not turn the label 1 into 1.0
        return Examples(self.X.iloc[rows], y)

    def sample(self, most: int, seed: int = 0) -> "Examples":
        """At random, in their order."""
        return self.take(sample_rows(len(self), most, seed).numpy())


Parts = Iterator[tuple[str, Examples]]


@dataclass(frozen=True)
class Counts:
    read: int
    labelled: int
    train: int
    test: int

    def account(self, data: DataSource, target: str, how: str, classes: int) -> str:
        """What became of the rows, in words. It is an error if a part that is wanted is empty."""
        lacks_test = not self.test and (data.test_share > 0 or data.test_path is not None)
        if lacks_test and classes and self.train > 10:
            raise no_classes(data, target, f"{classes:,} different values in {self.train:,} rows")
        if not self.train or lacks_test:
            raise InputError(
                f'{data.file} has too few rows with a value of "{target}" '
                f"({self.labelled}) to train on some and test on others."
            )
        account = f"Read {self.read:,} rows: {self.train:,} to train on and {self.test:,} to test on, {how}."
        if not self.test:
            account = f"Read {self.read:,} rows: {self.train:,} to train on, and none to test on."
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
    notes: list[str]  # what became of the rows and cells
    memory: Mapping[str, Any]  # of how the file was read, for the saved model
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

    def changed(self, change: Callable[[str, Examples], Examples], notes: Sequence[str] = ()) -> "Split":
        """With a change or a check applied to all rows."""
        stream = self.stream and (lambda label: ((part, change(part, rows)) for part, rows in self.parts(label)))
        return replace(
            self,
            train=change(TRAIN, self.train),
            test=change(TEST, self.test),
            stream=stream,
            notes=[*self.notes, *notes],
        )

    def roles(self) -> list[Role]:
        """Of the inputs. A stream's levels are those of all its rows, and not only of the sample."""
        roles = roles_of(as_table(self.train.X))
        if self.distinct is None:
            return roles
        levels = map(self.distinct.get, self.train.X.columns)
        return [replace(role, rows=self.counts.train, levels=own) for role, own in zip(roles, levels, strict=True)]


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
