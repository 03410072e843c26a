"""The `data` settings of a run: which file, which column to predict, and which rows to hold out."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing, one_of, positive_number, suggestion
from torchbayes.data.bundled import SPLITS, bundled_path
from torchbayes.data.files import existing_file
from torchbayes.data.tables import read_placed_table

TEST_FRACTION = 0.25


@dataclass(frozen=True)
class Examples:
    """Inputs and their targets, both indexed by their place in the file."""

    X: pd.DataFrame
    y: "pd.Series[Any]"

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: NDArray[Any]) -> "Examples":
        return Examples(self.X.iloc[rows], self.y.iloc[rows])


@dataclass(frozen=True)
class Split:
    train: Examples
    test: Examples
    rows_read: int
    account: str  # what became of the rows, in words

    def numbers(self) -> dict[str, int]:
        return {"rows_read": self.rows_read, "train_rows": len(self.train), "test_rows": len(self.test)}


@dataclass(frozen=True)
class DataSource:
    """conf/data/table.yaml says what each setting means."""

    path: str | None = None
    bundled: str | None = None
    target: str | int | None = None
    time: str | int | None = None
    header: bool | None = None
    variable: str | None = None
    dayfirst: bool | None = None
    split: str = "auto"
    test_fraction: float | None = None
    seed: int = 0

    @property
    def file(self) -> Path:
        if self.path is not None:
            return existing_file(str(self.path), or_folder=True)
        if self.bundled is None:
            raise InputError("This problem runs on a file of yours. Name it with data.path=FILE.")
        return bundled_path(self.bundled)

    def table(self) -> pd.DataFrame:
        for name, value in (("header", self.header), ("dayfirst", self.dayfirst)):
            if not isinstance(value, bool | None):
                raise InputError(f"data.{name} must be true, false or null, not {value!r}.")
        return read_placed_table(self.file, self.header, self.variable, self.dayfirst)

    def column(self, table: pd.DataFrame, setting: str, wanted: str | int) -> str:
        """A column by its name or, failing that, by its position."""
        names, text = list(table.columns), str(wanted)
        if text in names:
            return text
        if text.removeprefix("-").isdecimal() and -len(names) <= int(text) < len(names):
            return names[int(text)]
        raise InputError(
            f'{self.file} has no column "{text}" ({setting}). Its columns are '
            f"{listing(names)}.{suggestion(text, names)}"
        )

    def require_numbers(self, table: pd.DataFrame, *, or_missing: bool = False) -> None:
        """Name the place in the file of the first cell that is text or missing."""
        numbers = table.apply(pd.to_numeric, errors="coerce").astype(float)
        for row, column in np.argwhere(~np.isfinite(numbers.to_numpy()) & ~(table.isna().to_numpy() & or_missing))[:1]:
            cell = table.iloc[row, column]
            fault = "the value is missing" if pd.isna(cell) else f'"{cell!s}" is not a finite number'
            place = f'{table.index.name} {table.index[row]}, column "{table.columns[column]}"'
            raise InputError(f"{self.file}, {place}: {fault}. Correct it or drop the row.")

    def examples(self, *, stratify: bool = False) -> Split:
        """Training and test rows: as the file's own split column says, or else drawn with the seed."""
        table = self.table()
        marks = _split_marks(table)
        table = table if marks is None else table.drop(columns=marks.name)
        target = self.column(table, "data.target", -1 if self.target is None else self.target)
        if table.shape[1] < 2:
            raise InputError(f'{self.file} has only the column "{target}", so there is nothing to predict it from.')
        examples = Examples(table.drop(columns=target), table[target])
        labelled = examples.y.notna().to_numpy()
        if one_of("data.split", self.split, ["auto", "random"]) == "auto" and marks is not None:
            train, test = (np.flatnonzero((marks == half) & labelled) for half in ("train", "test"))
            how = f'by the column "{marks.name}"'
        else:
            train, test = self._draw(np.flatnonzero(labelled), examples.y if stratify else None)
            how = f"at random (seed {self.seed})"
        if not len(test) and stratify and len(train) > 10:
            raise InputError(
                f'{self.file}: "{target}" has {examples.y.nunique():,} different values in {len(train):,} rows, '
                "so it is no column of classes. Set data.target, or use problem=regress."
            )
        if not len(train) or not len(test):
            raise InputError(
                f'{self.file} has too few rows with a value of "{target}" '
                f"({labelled.sum()}) to train on some and test on others."
            )
        account = f"Read {len(table):,} rows: {len(train):,} to train on and {len(test):,} to test on, {how}."
        if not labelled.all():
            account += f' Left out {(~labelled).sum():,} with no value of "{target}".'
        if unused := labelled.sum() - len(train) - len(test):
            account += f" Left out {unused:,} that are in neither part."
        return Split(examples.take(train), examples.take(test), len(table), account)

    def _draw(
        self, rows: NDArray[np.intp], strata: "pd.Series[Any] | None"
    ) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        rows = np.random.default_rng(self.seed).permutation(rows)
        if self.path is None and self.test_fraction is None and self.bundled in SPLITS:
            train, test = SPLITS[self.bundled]
            return np.sort(rows[:train]), np.sort(rows[train:][:test])
        share = (
            TEST_FRACTION if self.test_fraction is None else positive_number("data.test_fraction", self.test_fraction)
        )
        if share >= 1:
            raise InputError(f"data.test_fraction must be below 1, not {share:g}.")
        groups = pd.Series(0 if strata is None else pd.factorize(strata)[0][rows], index=rows)
        # Counted so that the first row of every class is a training row.
        rank = groups.groupby(groups).cumcount().to_numpy()
        held_out = np.floor((rank + 1) * share) > np.floor(rank * share)
        return np.sort(rows[~held_out]), np.sort(rows[held_out])


def _split_marks(table: pd.DataFrame) -> "pd.Series[str] | None":
    """The column named split, in lower case, if it marks both training and test rows."""
    for name in table.columns:
        if name.lower() == "split":
            marks = table[name].astype(str).str.lower()
            if (marks == "train").any() and (marks == "test").any():
                return marks
    return None
