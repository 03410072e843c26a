"""Training and test rows, of which groups stay together and the latest may be the test."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torchbayes.core.conversion import as_regressors, as_table
from torchbayes.core.errors import InputError
from torchbayes.core.ranks import ALONE, Ranks
from torchbayes.core.repeats import LEAST_GROUPS, cell_hashes, find_repeats
from torchbayes.core.roles import Role, is_named_like_an_identifier, roles_of
from torchbayes.core.sampling import sample_rows
from torchbayes.core.validation import IndependentRows, LaterRows, Validation, WholeGroups
from torchbayes.data.cells import EXACT_BELOW, Cells
from torchbayes.data.census import Census
from torchbayes.data.guesses import NUMBER
from torchbayes.data.source import DataSource
from torchbayes.data.survey import Schema

TRAIN, TEST = "train", "test"
# The names that a model gives to groups and times that come as values.
FOUND_GROUPS, UNSEEN_TIMES = "(groups)", "(time)"

# Whether the target holds classes, or a function that tells from the count of each value.
Stratify = bool | Callable[["pd.Series[int]"], bool]

LEAST_REPEATS = 1.5  # rows for each identifier


class Latest:
    """By a column of times, or else the file's order. Rows of one time stay together."""

    def __init__(self, data: DataSource, schema: Schema, target: str, time: str | None) -> None:
        survey = schema.survey
        self.time = time
        self._schema = survey.schema({self.time: NUMBER} if self.time else {})
        ranks = survey.reader.ranks
        local_times, start = [np.zeros(0)], sum(survey.rows[: ranks.index])
        for cells in survey.chunks("Ordering"):
            targets = schema.table([cells], [target])[target]
            local_times.append(self._times(cells, start)[(targets.notna() & (targets != "")).to_numpy()])
            start += len(cells)
        times = np.concatenate(ranks.gather(np.concatenate(local_times)))
        self._undated = int(np.isnan(times).sum())
        self._first = LaterRows(times).first_of_the_last(data.test_share)
        if np.isinf(self._first):
            what = f'different values of "{self.time}"' if self.time else "rows"
            raise InputError(f"{data.file} has too few {what} to test on the latest (data.split=last).")

    def __str__(self) -> str:
        if not self.time:
            return "the last in the file (data.time names a column to order them by)"
        undated = f"; {self._undated:,} without one are trained on" if self._undated else ""
        return f'the latest by "{self.time}" (data.time names another){undated}'

    def are_tested(self, cells: Cells, start: int) -> NDArray[np.bool_]:
        """`start` counts the file's rows before these."""
        return self._times(cells, start) >= self._first

    def _times(self, cells: Cells, start: int) -> NDArray[Any]:
        if not self.time:
            return np.arange(start, start + len(cells), dtype=float)
        return as_table(self._schema.table([cells])).host_numbers(0).numpy() if len(cells) else np.zeros(0)


@dataclass(frozen=True)
class Examples:
    """Inputs and their targets, all indexed by their place in the file."""

    X: pd.DataFrame
    y: "pd.Series[Any]"
    groups: "pd.Series[Any] | None" = None  # named as their column
    times: "pd.Series[Any] | None" = None  # if the model will meet later rows; the column may be in X too
    weights: "pd.Series[float] | None" = None

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        fields = {
            name: [vars(part)[name] for part in parts] for name, field in vars(parts[0]).items() if field is not None
        }
        return cls(**{name: pd.concat(pieces) for name, pieces in fields.items()}).take(slice(None))

    @property
    def inputs(self) -> pd.DataFrame:
        """X, and the groups and times that it lacks."""
        more = [
            related
            for related in (self.groups, self.times)
            if related is not None and related.name not in self.X.columns
        ]
        return pd.concat([self.X, *more], axis=1) if more else self.X

    @property
    def counts(self) -> NDArray[Any]:
        """How many rows each stands for."""
        return np.ones(len(self)) if self.weights is None else self.weights.to_numpy(float)

    @property
    def firsts(self) -> NDArray[np.bool_]:
        """Marks one row of each group, for a check that needs independent rows."""
        return np.ones(len(self), bool) if self.groups is None else ~self.groups.duplicated().to_numpy()

    def validation(self) -> Validation:
        if self.times is not None:
            return LaterRows(as_table(self.times.to_frame()).host_numbers(0).numpy())
        return IndependentRows() if self.groups is None else WholeGroups(self.groups.factorize()[0])

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: NDArray[Any] | slice) -> "Examples":
        y = self.y.iloc[rows]
        if y.dtype.kind == "f" and ((y.round() == y) & (y.abs() < EXACT_BELOW)).all():
            y = y.astype(np.int64)  # a gap elsewhere in the column must not turn the label 1 into 1.0
        others = (
            None if related is None else related.iloc[rows] for related in (self.groups, self.times, self.weights)
        )
        return Examples(self.X.iloc[rows], y, *others)

    def sample(self, most: int, seed: int = 0) -> "Examples":
        """At random, in their order."""
        return self.take(sample_rows(len(self), most, seed).numpy())


Parts = Iterator[tuple[str, Examples]]


@dataclass(frozen=True)
class RowCounts:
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
    counts: RowCounts
    notes: list[str]  # what became of the rows and cells
    memory: Mapping[str, Any]  # of how the file was read, for the saved model
    ranks: Ranks = ALONE
    stream: Callable[[str], Parts] | None = None
    distinct: Mapping[str, float] | None = None  # in a stream, of each column that is text or empty; inf if very many
    stratified: bool = False
    exposure: str | None = None  # a column of X
    event: str | None = None  # likewise

    def fit_model(self, model: Any, rows: Examples | None = None, **given: Any) -> Any:
        """Fit a model to these rows, or to all the training rows, with all that is known of how they are related."""
        exposure = {"exposure": self.exposure} if self.exposure else {}
        is_related = self.train.times is not None or self.train.groups is not None
        # Related rows cannot be shared out, so each rank then fits all that it holds.
        if rows is None and (self.stream or not (self.ranks.alone or is_related or exposure)):
            if exposure:
                raise InputError("data.exposure needs all the rows in memory. Set data.stream=false.")
            if is_related:
                self.notes.append("With a stream, rows that the fit holds out are drawn at random.")
            return model.fit(self.batches(), group=self.ranks.group)
        rows = rows or self.train
        related = {key: column for key, column in (("groups", rows.groups), ("time", rows.times)) if column is not None}
        X = rows.X
        for key, column in related.items():
            is_column = column.name in X.columns or (key == "groups" and column.name != FOUND_GROUPS)
            X = X.assign(**{str(column.name): column}) if is_column else X
            given[key] = column.name if is_column else column
        return model.fit(X, rows.y, rows.weights, **given, **exposure)

    def numbers(self) -> dict[str, int]:
        return {"rows_read": self.counts.read, "train_rows": self.counts.train, "test_rows": self.counts.test}

    def parts(self, label: str) -> Parts:
        """This rank's rows in their order, a chunk at a time, each as "train" or "test". `label` is for the bar."""
        # A group is left out as a whole, so one rank takes all of those.
        share = self.ranks.share if self.train.groups is None else lambda rows: slice(0 if self.ranks.index else rows)
        in_memory = ((part, rows.take(share(len(rows)))) for part, rows in ((TRAIN, self.train), (TEST, self.test)))
        return ((part, rows) for part, rows in (self.stream(label) if self.stream else in_memory) if len(rows))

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
        roles = roles_of(as_regressors(self.train.X))
        if self.distinct is None:
            return roles
        levels = map(self.distinct.get, self.train.X.columns)
        return [replace(role, rows=self.counts.train, levels=count) for role, count in zip(roles, levels, strict=True)]


@dataclass(frozen=True)
class TrainingBatches:
    """What `fit` takes. Each pass reads the rows anew."""

    split: Split

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return ((rows.X, rows.y, rows.weights) for part, rows in self.split.parts("Fitting") if part == TRAIN)


def no_classes(data: DataSource, target: str, what: str) -> InputError:
    return InputError(
        f'{data.file}: "{target}" has {what}, so it is no column of classes. Set data.target, or use problem=regress.'
    )


def identifier_notes(censuses: dict[str, Census]) -> list[str]:
    """For the first column that looks like an identifier and repeats."""
    for name, census in censuses.items():
        labels, rows = len(census.counts), census.counts.total()
        if census.uncounted or census.is_cut or labels < LEAST_GROUPS or rows < LEAST_REPEATS * labels:
            continue
        if is_named_like_an_identifier(name) or _are_serial(census.counts):
            return [
                f'"{name}" looks like an identifier, and its {labels:,} values repeat. If the model will meet new '
                f"ones, set data.group={name if name.isidentifier() else repr(name)}."
            ]
    return []


def _are_serial(labels: Collection[str]) -> bool:
    """Grades such as A1 to G5 are not: most of what tells them apart is their letters."""
    # As in C0042.
    parts = [found.groups() for label in labels if (found := re.fullmatch(r"([^\W\d]{1,10})[-_ #]?(\d+)", label))]
    return len(parts) == len(labels) and len({number for _, number in parts}) > len(parts) / 2


def with_found_groups(rows: Examples, of_classes: bool, share: float) -> tuple[Examples, list[str], list[str]]:
    """Of that `share` of a table: the rows, the columns that are the same within a group, and notes."""
    table, y = as_regressors(rows.X), as_table(rows.y.to_frame(), "y")
    columns = [at for at, role in enumerate(roles_of(table)) if role.is_free_text or not role.is_identifier]
    if not (repeats := find_repeats(table, columns, y.coded(0) if of_classes else y.column(0), share)):
        return rows, [], []
    found = repeats.describe(table, len(columns)).replace("The", "A sample's" if share < 1 else "The", 1)
    note = (
        f"{found}. Wherever we hold rows out, a group stays together. data.group=false takes the rows as independent."
    )
    groups = pd.Series(repeats.groups, rows.y.index, name=FOUND_GROUPS)
    return replace(rows, groups=groups), list(rows.X.columns[repeats.fingerprint]), [note]


def group_keys(cells: pd.DataFrame, seed: int) -> NDArray[np.uint64]:
    """A hash of each row, which is the same in any chunk and on any rank: (n,)."""
    hashes = cell_hashes(as_regressors(cells), range(cells.shape[1])).sum(1)
    return pd.util.hash_array(hashes + np.uint64(seed)) >> np.uint64(11)


def split_by_group(rows: Examples, of_classes: bool, share: float, seed: int) -> tuple[Examples, Examples]:
    assert rows.groups is not None
    strata = rows.y.factorize(sort=True)[0] if of_classes else np.zeros(len(rows), np.int64)
    is_test = WholeGroups(rows.groups.factorize(sort=True)[0]).test_rows(strata, share, seed)
    return rows.take(~is_test), rows.take(is_test)
