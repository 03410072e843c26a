"""The `data` settings of a run: which file, which column to predict, and which rows to hold out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torchbayes.core.errors import InputError
from torchbayes.core.settings import fraction, listing, one_of, suggestion
from torchbayes.data.bundled import SPLITS, bundled_path
from torchbayes.data.columns import respelled, whole_if_possible
from torchbayes.data.files import existing_file
from torchbayes.data.options import Reading, as_names, folded
from torchbayes.data.tables import read_cells, typed_table

TEST_FRACTION = 0.25


@dataclass(frozen=True)
class Examples:
    """Inputs and their targets, both indexed by their place in the file."""

    X: pd.DataFrame
    y: "pd.Series[Any]"

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: NDArray[Any]) -> "Examples":
        # A gap elsewhere in the column must not turn the label 1 into 1.0.
        return Examples(self.X.iloc[rows], whole_if_possible(self.y.iloc[rows]))


@dataclass(frozen=True)
class Split:
    train: Examples
    test: Examples
    rows_read: int
    account: str  # what became of the rows, in words

    def numbers(self) -> dict[str, int]:
        return {"rows_read": self.rows_read, "train_rows": len(self.train), "test_rows": len(self.test)}


@dataclass(frozen=True)
class DataSource(Reading):
    """The files in conf/data say what each setting means."""

    path: str | None = None
    test_path: str | None = None
    bundled: str | None = None
    target: str | int | None = None
    time: str | int | None = None
    columns: Sequence[str | int] | None = None
    ignore: Sequence[str | int] = ()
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

    def cells(self, *, verbatim: bool = False) -> pd.DataFrame:
        return read_cells(self.file, self, verbatim=verbatim)

    def typed(self, cells: pd.DataFrame, always: list[str]) -> pd.DataFrame:
        """The columns that the settings keep, and those of `always`. A fault in any other does not matter."""

        def named(setting: str) -> set[str]:
            return {self.column(cells, f"data.{setting}", name) for name in as_names(getattr(self, setting))}

        kept = (set(cells.columns) if self.columns is None else named("columns")) - named("ignore") | set(always)
        reading = replace(self, categories=list(named("categories")))
        return typed_table(cells[[name for name in cells.columns if name in kept]], self.file, reading)

    def column(self, table: pd.DataFrame, setting: str, wanted: str | int) -> str:
        """A column by its name, whatever its case and spacing, or failing that by its position."""
        names, text = list(table.columns), str(wanted)
        for name in [text] if text in names else (name for name in names if folded(name) == folded(text)):
            return name
        if text.removeprefix("-").isdecimal() and -len(names) <= int(text) < len(names):
            return names[int(text)]
        raise InputError(
            f'{self.file} has no column "{text}" ({setting}). Its columns are '
            f"{listing(names)}.{suggestion(text, names)}"
        )

    def require_numbers(
        self, table: pd.DataFrame, *, or_missing: bool = False, advice: str = "Correct it or drop the row."
    ) -> None:
        """Name the place in the file of the first cell that is text or missing."""
        for name, column in table.items():
            text = column.notna() & (column.dtype.kind not in "iufM")
            if text.any() and (words := text & pd.to_numeric(column, errors="coerce").isna()).any():
                text = words
            if (bad := text if or_missing else text | column.isna()).any():
                row = int(bad.to_numpy().argmax())
                fault = f'"{str(column.iloc[row])[:60]}" is not a number' if text.iloc[row] else "the value is missing"
                raise InputError(
                    f'{self.file}, {table.index.name} {table.index[row]}, column "{name}": {fault}. {advice}'
                )

    def examples(self, *, stratify: bool = False) -> Split:
        """Training and test rows: from two files, as the file's own split column says, or else drawn with the seed."""
        cells = self.cells()
        notes, marks = cells.attrs.get("notes", []), _split_marks(cells)
        ignored = {self.column(cells, "data.ignore", name) for name in as_names(self.ignore)}
        candidates = [name for name in cells.columns if name not in ignored and (marks is None or name != marks.name)]
        target = self.column(cells, "data.target", (candidates or ["-1"])[-1] if self.target is None else self.target)
        table = self.typed(cells, [target])
        table = table if marks is None else table.drop(columns=marks.name, errors="ignore")
        if table.shape[1] < 2:
            raise InputError(f'{self.file} has only the column "{target}", so there is nothing to predict it from.')
        how = f'by the column "{getattr(marks, "name", "")}"'
        if self.test_path is not None:
            tested = self._second_file(table)
            marks = pd.Series(np.repeat(["train", "test"], [len(table), len(tested)]))
            table, how = pd.concat([table, tested]), f"from {Path(str(self.test_path)).name}"
        examples = Examples(table.drop(columns=target), table[target])
        labelled = examples.y.notna().to_numpy()
        follows_marks = one_of("data.split", self.split, ["auto", "random"]) == "auto" or self.test_path
        if marks is not None and follows_marks:
            train, test = (np.flatnonzero((marks == half) & labelled) for half in ("train", "test"))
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
        return Split(examples.take(train), examples.take(test), len(table), " ".join([account, *notes]))

    def _second_file(self, first: pd.DataFrame) -> pd.DataFrame:
        """The test file, with the first one's columns, types and spellings."""
        texts = [name for name in first.columns if first[name].dtype.kind not in "iufM"]
        source = replace(self, path=self.test_path, columns=None, ignore=(), categories=texts)
        cells = source.cells()
        cells = cells[[source.column(cells, "as in data.path", name) for name in first.columns]]
        table = source.typed(cells.set_axis(first.columns, axis=1), [])
        source.require_numbers(table.drop(columns=texts), or_missing=True)
        for name in texts:
            table[name] = respelled(table[name], first[name].dropna().unique()).fillna(table[name])
        return table

    def _draw(
        self, rows: NDArray[np.intp], strata: "pd.Series[Any] | None"
    ) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        rows = np.random.default_rng(self.seed).permutation(rows)
        if self.path is None and self.test_fraction is None and self.bundled in SPLITS:
            train, test = SPLITS[self.bundled]
            return np.sort(rows[:train]), np.sort(rows[train:][:test])
        share = TEST_FRACTION if self.test_fraction is None else fraction("data.test_fraction", self.test_fraction)
        groups = pd.Series(0 if strata is None else pd.factorize(strata)[0][rows], index=rows)
        # Counted so that the first row of every class is a training row.
        rank = groups.groupby(groups).cumcount().to_numpy()
        held_out = np.floor((rank + 1) * share) > np.floor(rank * share)
        return np.sort(rows[~held_out]), np.sort(rows[held_out])


def _split_marks(table: pd.DataFrame) -> "pd.Series[str] | None":
    """The column named split, in lower case, if it marks both training and test rows."""
    for name in table.columns:
        if name.lower() == "split":
            marks = table[name].astype(str).str.strip().str.lower()
            if (marks == "train").any() and (marks == "test").any():
                return marks
    return None
