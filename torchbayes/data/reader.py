"""Any supported file, or a folder of them, as chunks of cells. Each rank takes its own run of the rows."""

import re
from collections.abc import Callable, Collection, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from torchbayes.core.errors import InputError
from torchbayes.core.jobs import tracked
from torchbayes.core.ranks import ALONE, Ranks
from torchbayes.core.settings import listing
from torchbayes.data.cells import ROW_LABELS, Cells, Column
from torchbayes.data.files import (
    COMPRESSED,
    NoRowsError,
    format_of,
    inner_format,
    parsing,
    require_small,
    visible_files,
)
from torchbayes.data.formats.arff import read_arff
from torchbayes.data.formats.columnar import ParquetFile, read_feather, read_stata
from torchbayes.data.formats.corpus import document_names, read_corpus
from torchbayes.data.formats.delimited import DelimitedFile
from torchbayes.data.formats.json_files import read_json
from torchbayes.data.formats.matrices import read_matlab, read_numpy
from torchbayes.data.formats.workbooks import read_workbook
from torchbayes.data.options import Reading, notes_on, require_bytes, require_shape

READ_WHOLE: dict[str, Callable[[Path, Reading], Cells]] = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], read_workbook),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], read_json),
    **dict.fromkeys([".feather", ".arrow"], read_feather),
    **dict.fromkeys([".npy", ".npz"], read_numpy),
    ".dta": read_stata,
    ".arff": read_arff,
    ".mat": read_matlab,
}
SHARD_FORMATS = (".parquet", ".csv", ".tsv")
NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
CHUNK_BYTES, USUAL_COMPRESSION = 16_000_000, 4


class Shard(Protocol):
    file: Path
    names: list[str]
    rows: int  # about
    delimiter: str  # if it is text

    def chunks(self, size: int, numeric: Collection[str]) -> Iterator[Cells]:
        """Of about `size` bytes. The `numeric` columns need not come as they were written."""


class Loaded:
    delimiter = ""

    def __init__(self, file: Path, cells: Cells) -> None:
        self.file = file
        self.cells = cells
        self.names = list(cells.columns)
        self.rows = len(cells)

    def chunks(self, size: int, numeric: Collection[str]) -> Iterator[Cells]:
        yield self.cells


class Reader:
    """Without `chunk_bytes`, the rows are meant to be collected, so too many are refused."""

    def __init__(self, path: Path, reading: Reading, ranks: Ranks = ALONE, chunk_bytes: int | None = None) -> None:
        self.path = path
        self.reading = reading
        self.ranks = ranks
        self.size = chunk_bytes or CHUNK_BYTES
        self.is_streamed = chunk_bytes is not None
        shards = shard_files(path)
        self.is_sharded, files = bool(shards), shards or [path]
        if not self.is_streamed:
            require_bytes(path, streamed_bytes(path, 1) or 0)
        opened = [self._open(file) for file in tracked(files[ranks.share(len(files))], "Opening the files")]
        self.shards = [shard for shard in chain.from_iterable(ranks.gather(opened)) if shard]
        if not self.shards:
            raise NoRowsError(f"{path} has no rows.")
        self.names = self._names(self.shards[0])
        self.rows = sum(max(shard.rows, 1) for shard in self.shards)
        require_shape(path, 1 if self.is_streamed else self.rows, len(self.names))
        for shard in self.shards:
            if unlike := sorted(set(self.names) ^ set(self._names(shard))):
                raise InputError(
                    f"{shard.file} and the first file of its folder differ in the columns {listing(unlike)}."
                )
        others = sorted(set(visible_files(path)) - set(shards)) if shards else []
        self.notes = notes_on((file.name for file in others), "Passed over files of another kind")

    def chunks(self, label: str, numeric: Collection[str] = ()) -> Iterator[Cells]:
        """This rank's. While the caller works on one, a thread parses the next."""
        portion, done = self.ranks.share(self.rows), 0.0
        with (
            closing(tracked(range(100), label)) as ticks,
            closing(self._chunks_of(portion, numeric)) as chunks,
            ThreadPoolExecutor(1) as parser,
        ):
            following = parser.submit(next, chunks, None)
            while (cells := following.result()) is not None:
                following = parser.submit(next, chunks, None)
                yield cells
                before = done
                done = done + 100 * len(cells) / max(portion.stop - portion.start, 1)
                for _ in range(int(before), int(done)):
                    next(ticks, None)

    def _chunks_of(self, portion: slice, numeric: Collection[str]) -> Generator[Cells, None, None]:
        """Rows past a file's estimate, and its notes, go to the rank that has the last row of that estimate."""
        stop = 0
        for shard in self.shards:
            row, stop = stop, stop + max(shard.rows, 1)
            has_end = portion.stop >= stop
            with parsing(shard.file):
                for cells in shard.chunks(self.size, numeric) if row < portion.stop and stop > portion.start else ():
                    rows = range(len(cells))[max(portion.start - row, 0) : None if has_end else portion.stop - row]
                    part = cells if len(rows) == len(cells) else cells.take(slice(rows.start, rows.stop))
                    part = replace(part, notes=cells.notes if has_end else [])
                    if rows or part.notes or not len(cells):
                        yield self._as_shard(part, shard.file) if self.is_sharded else part
                    row += len(cells)
                    if not has_end and row >= portion.stop:
                        return

    def _open(self, file: Path) -> Shard | None:
        with parsing(file):
            if file.is_dir():
                return Loaded(file, read_corpus(file, self.reading))
            if not (file.stat().st_size or self.is_sharded):
                raise NoRowsError(f"{file} is empty.")
            if not self.is_streamed:
                require_small(file)
            if (kind := inner_format(file)) in READ_WHOLE:
                return Loaded(file, READ_WHOLE[kind](file, self.reading))
            try:
                return ParquetFile(file) if kind == ".parquet" else DelimitedFile(file, self.reading)
            except NoRowsError:
                if not self.is_sharded:
                    raise
                return None

    def _keys(self, file: Path) -> dict[str, str | None]:
        """A column for each subfolder named like year=2024."""
        parts = (re.fullmatch(r"([^=]+)=(.*)", part) for part in file.relative_to(self.path).parts[:-1])
        return {unquote(found[1]): unquote(found[2]).replace(NO_VALUE, "") or None for found in parts if found}

    def _names(self, shard: Shard) -> list[str]:
        if not self.is_sharded:
            return shard.names
        return [name for name in dict.fromkeys([*shard.names, *self._keys(shard.file)]) if name != ROW_LABELS]

    def _as_shard(self, cells: Cells, file: Path) -> Cells:
        name = file.relative_to(self.path).as_posix()
        keys = self._keys(file)
        columns = {
            key: Column(pa.repeat(pa.scalar(value, pa.string()), len(cells)), heading=key)
            for key, value in keys.items()
        }
        places = pd.MultiIndex.from_product([[name], cells.places], names=["file", cells.places.name])
        notes = [replace(note, places=tuple(f"{name} {place}" for place in note.places)) for note in cells.notes]
        return Cells({name: (columns | cells.columns)[name] for name in self.names}, places, notes)


def shard_files(path: Path) -> list[Path]:
    """None if the path is a file, or a folder of texts by class."""
    files = [file for file in visible_files(path) if format_of(file) in SHARD_FORMATS] if path.is_dir() else []
    if parquet := [file for file in files if format_of(file) == ".parquet"]:
        return parquet
    return files if files and not document_names(path) else []


def streamed_bytes(path: Path, compression: int = USUAL_COMPRESSION) -> int | None:
    """About how large the table is, or None if it can only be read whole."""
    if path.is_dir():
        return sum(streamed_bytes(file, compression) or 0 for file in files) if (files := shard_files(path)) else None
    with parsing(path):
        if not path.stat().st_size:
            return 0
        if (kind := inner_format(path)) in READ_WHOLE:
            return None
        size = ParquetFile(path).size if kind == ".parquet" else path.stat().st_size
    return size * (compression if path.suffix.lower() in COMPRESSED else 1)
