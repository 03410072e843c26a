"""The `data` settings of a run: which file, which column to predict, and which rows to hold out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from torchbayes.core.errors import InputError
from torchbayes.core.ranks import ALONE, Ranks
from torchbayes.core.settings import fraction, one_of, positive_number
from torchbayes.data.bundled import bundled_path
from torchbayes.data.files import existing_file, place
from torchbayes.data.options import Reading, as_names, find_column, find_columns
from torchbayes.data.reader import Reader, streamed_bytes

TEST_FRACTION = 0.25
STREAMED_FROM = 100_000_000  # bytes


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
    stream: bool | None = None
    chunk_megabytes: float = 16
    by: Sequence[str | int] | None = None
    group: str | int | None = None  # or False
    weight: str | int | None = None
    exposure: str | int | None = None
    event: str | int | None = None
    every: str | None = None
    absent: str | None = None
    covariates: Sequence[str | int] = ()
    holidays: str | Sequence[str] | None = None

    @property
    def file(self) -> Path:
        if self.path is not None:
            return existing_file(str(self.path), or_folder=True)
        if self.bundled is None:
            raise InputError("This problem runs on a file of yours. Name it with data.path=FILE.")
        return bundled_path(self.bundled)

    @property
    def tested(self) -> "DataSource":
        """Where the test rows are."""
        return self if self.test_path is None else replace(self, path=self.test_path, stream=self.is_streamed)

    def reader(self, ranks: Ranks = ALONE) -> Reader:
        return Reader(self.file, self, ranks, self.chunk_bytes if self.is_streamed else None)

    @property
    def is_streamed(self) -> bool:
        if not isinstance(self.stream, bool | None):
            raise InputError(f"data.stream must be true, false or null, not {self.stream!r}.")
        paths = list(dict.fromkeys([self.file, replace(self, path=self.test_path or self.path).file]))
        sizes = [streamed_bytes(path) for path in paths]
        if self.stream and None in sizes:
            raise InputError(f"{paths[sizes.index(None)]} cannot be streamed: only delimited text and Parquet can.")
        if self.stream is not None or None in sizes or self.has_groups:
            return bool(self.stream)
        return self.file.is_dir() or sum(size or 0 for size in sizes) > STREAMED_FROM

    @property
    def has_groups(self) -> bool:
        return self.group is not None and self.group is not False

    @property
    def asks_for_no_columns(self) -> bool:
        return self.columns is not None and not as_names(self.columns)

    def special_columns(self, names: list[str]) -> dict[str, str]:
        """The column that each of "group", "weight", "exposure", "event" and "time" names, if it is set."""
        given = {setting: getattr(self, setting) for setting in ("group", "weight", "exposure", "event")}
        given["time"] = self.time if self.meets_later_rows else None
        return {
            key: self.column(names, key, wanted)
            for key, wanted in given.items()
            if wanted is not None and wanted is not False
        }

    @property
    def chunk_bytes(self) -> int:
        return max(round(positive_number("data.chunk_megabytes", self.chunk_megabytes) * 1e6), 1)

    @property
    def test_share(self) -> float:
        if self.test_fraction is None:
            return TEST_FRACTION
        return 0.0 if self.test_fraction == 0 else fraction("data.test_fraction", self.test_fraction)

    @property
    def meets_later_rows(self) -> bool:
        split = one_of("data.split", self.split, ["auto", "random", "last"])
        return split == "last" or (split == "auto" and self.time is not None)

    def tests_the_last(self, split_column: str | None) -> bool:
        is_free = self.test_path is None and self.test_share > 0 and not self.follows(split_column)
        return self.meets_later_rows and is_free

    def follows(self, split_column: str | None) -> bool:
        """Whether this column, if there is one, says which rows are for testing."""
        return self.split == "auto" and split_column is not None and self.test_fraction != 0

    def column(self, names: list[str], setting: str, wanted: str | int) -> str:
        return find_column(self.file, names, f"data.{setting}", wanted)

    def named(self, names: list[str], setting: str) -> list[str]:
        return find_columns(self.file, names, f"data.{setting}", getattr(self, setting))

    def kept(self, names: list[str], always: list[str]) -> list[str]:
        """The columns that the settings keep, and those of `always`. A fault in any other does not matter."""
        kept = set(names if self.columns is None else self.named(names, "columns")) - set(self.named(names, "ignore"))
        return [name for name in names if name in kept or name in always]

    def target_among(self, names: list[str], split_column: str | None) -> str:
        special = [name for setting, name in self.special_columns(names).items() if setting != "time"]
        others = {*self.named(names, "ignore"), *special, split_column}
        candidates = [name for name in names if name not in others]
        return self.column(names, "target", (candidates or ["-1"])[-1] if self.target is None else self.target)

    def target_and_kept(self, names: list[str], split_column: str | None) -> tuple[str, list[str]]:
        """The target, and all the columns that a fit predicts from."""
        target = self.target_among(names, split_column)
        special = self.special_columns(names)
        for setting, name in special.items():
            if (name == target and setting != "time") or list(special.values()).count(name) > 1:
                raise InputError(f'{self.file}: "{name}" is data.{setting}, and cannot have another role too.')
        kept = self.kept(names, [target, *(special.get(setting, target) for setting in ("exposure", "event"))])
        aside = (split_column, special.get("group"), special.get("weight"))
        kept = [name for name in kept if name not in aside or name == target]
        if len(kept) < 2 and not self.asks_for_no_columns:
            raise InputError(f'{self.file} has only the column "{target}", so there is nothing to predict it from.')
        return target, kept

    def require_usable(self, column: "pd.Series[Any]", setting: str) -> None:
        """Name the first cell that cannot be a data.group, data.weight or data.exposure."""
        if setting != "group" and column.dtype.kind == "M":
            raise InputError(f'{self.file}: "{column.name}" holds dates, and data.{setting} must be numbers.')
        usable = column.notna() if setting == "group" else column >= 0 if setting == "weight" else column > 0
        if not usable.all():
            row = int(usable.to_numpy().argmin())
            value = column.iloc[row]
            fault = "is missing" if pd.isna(value) else f"{value:g} is {'negative' if value else 'not positive'}"
            where = place(self.file, column.index, row)
            raise InputError(f'{where}, column "{column.name}": the {setting} {fault}. Correct it or drop the row.')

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
                raise InputError(f'{place(self.file, table.index, row)}, column "{name}": {fault}. {advice}')
