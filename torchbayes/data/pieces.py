"""A file or a folder of shards as pieces that are read one at a time, each rank taking its own run of them."""

from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import accumulate, chain, groupby, islice
from pathlib import Path
from typing import Protocol

import pandas as pd
import pyarrow.parquet

from torchbayes.core.errors import InputError
from torchbayes.core.progress import tracked
from torchbayes.core.ranks import Ranks
from torchbayes.data.files import NoRowsError, format_of, parsing
from torchbayes.data.formats import arrow_cells, parquet_bytes
from torchbayes.data.header import distinct_names
from torchbayes.data.layout import TOP_BYTES, Layout
from torchbayes.data.options import Reading, require_shape
from torchbayes.data.records import blocks, count_lines, is_seekable
from torchbayes.data.shards import as_shard, shard_files
from torchbayes.data.tables import stacked, streamed_bytes

INDEXING = "Finding the rows"
MOST_PIECE_ROWS = 500_000  # each row costs some memory, however short it is
HEAD_ROWS, HEAD_CELLS, HEAD_BYTES = 20_000, 2_000_000, 16_000_000


@dataclass(frozen=True)
class Piece:
    block: int  # of a delimited file; or a row group
    start: int  # in bytes of the file; or rows of the group
    size: int  # likewise
    first: int  # the line or row that it begins with


class Shard(Protocol):
    file: Path
    pieces: list[Piece]
    rows: int  # more than any of its rows' numbers
    size: int  # about how many bytes they take

    def read(self, pieces: Sequence[Piece], numbers: Collection[str]) -> Iterator[pd.DataFrame]:
        """Pieces that follow one another. Only the columns in `numbers` may be parsed from text already."""


class DelimitedShard:
    def __init__(self, file: Path, reading: Reading, size: int, label: str | None) -> None:
        self.file, self.pieces = file, list[Piece]()
        top = b"".join(islice(blocks(file, TOP_BYTES), 2))
        self.layout = layout = Layout.of(file, top, reading)
        self.step = size = min(size, MOST_PIECE_ROWS * len(top) // count_lines(top, layout.line_end))
        start, line = 0, layout.first_line
        with closing(tracked(range((streamed_bytes(file) or 0) // size), label)) as ticks:
            for number, block in enumerate(blocks(file, size)):
                if body := block[max(layout.offset - start, 0) :]:
                    self.pieces.append(Piece(number, start + len(block) - len(body), len(body), line))
                    line += count_lines(body, layout.line_end)
                start += len(block)
                next(ticks, None)
        self.rows, self.size = line, start

    def read(self, pieces: Sequence[Piece], numbers: Collection[str]) -> Iterator[pd.DataFrame]:
        names = distinct_names(self.layout.names.values())
        numeric = {position for position, name in zip(self.layout.names, names, strict=True) if name in numbers}
        for piece, raw in zip(pieces, self._bytes(pieces), strict=False):
            last = piece == self.pieces[-1]
            yield self.layout.cells(raw, piece.first, numeric, last=last).set_axis(names, axis=1)

    def _bytes(self, pieces: Sequence[Piece]) -> Iterator[bytes]:
        if not is_seekable(self.file):
            later = islice(blocks(self.file, self.step), pieces[0].block, None)
            yield from (block[-piece.size :] for piece, block in zip(pieces, later, strict=False))
            return
        with self.file.open("rb") as stream:
            stream.seek(pieces[0].start)
            yield from (stream.read(piece.size) for piece in pieces)


class ParquetShard:
    def __init__(self, file: Path, size: int) -> None:
        metadata = pyarrow.parquet.read_metadata(file)
        require_shape(file, 1, metadata.num_columns)
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        self.file, self.rows = file, metadata.num_rows
        self.size = parquet_bytes(file)
        self.step = max(min(size * self.rows // self.size, MOST_PIECE_ROWS), 1)
        firsts = accumulate((group.num_rows for group in groups), initial=0)
        self.pieces = [
            Piece(index, start, min(self.step, group.num_rows - start), first + start)
            for index, (group, first) in enumerate(zip(groups, firsts, strict=False))
            for start in range(0, group.num_rows, self.step)
        ]

    def read(self, pieces: Sequence[Piece], numbers: Collection[str]) -> Iterator[pd.DataFrame]:
        # Buffered, so that a large row group is never in memory whole.
        with pyarrow.parquet.ParquetFile(self.file, buffer_size=1 << 20, pre_buffer=False) as source:
            for group, grouped in groupby(pieces, lambda piece: piece.block):
                wanted = list(grouped)
                batches = islice(source.iter_batches(self.step, [group]), wanted[0].start // self.step, None)
                for piece, batch in zip(wanted, batches, strict=False):
                    cells = arrow_cells(batch)
                    cells.index = pd.RangeIndex(piece.first, piece.first + piece.size, name="row")
                    yield cells.set_axis(distinct_names(cells.columns), axis=1)


class Pieces:
    """Making it reads through each delimited file once, to find where its rows end."""

    def __init__(self, path: Path, reading: Reading, size: int, ranks: Ranks) -> None:
        self.path, self.ranks = path, ranks
        files = shard_files(path) if path.is_dir() else [path]

        own: list[Shard] = []
        for file in tracked(files[ranks.share(len(files))], INDEXING):
            with parsing(file), suppress(*[NoRowsError] * path.is_dir()):
                if format_of(file) == ".parquet":
                    own.append(ParquetShard(file, size))
                else:
                    own.append(DelimitedShard(file, reading, size, INDEXING if len(files) == 1 else None))
        shards = list(chain.from_iterable(ranks.gather(own)))
        *offsets, self.rows = accumulate((shard.rows for shard in shards), initial=0)
        self.size = sum(shard.size for shard in shards)
        self._all = [
            (shard, piece, offset) for shard, offset in zip(shards, offsets, strict=True) for piece in shard.pieces
        ]
        self.columns: list[str] | None = None  # the first shard's, once `_head` has read it
        self.head = self._head()

    def read(self, label: str, numbers: Collection[str] = ()) -> Iterator[tuple[int, pd.DataFrame]]:
        """This rank's pieces. A row's number in its file, plus the offset that comes with it, is below `rows`."""
        own = self._all[self.ranks.share(len(self._all))]
        return (
            (offset, cells) for (_, _, offset), cells in zip(tracked(own, label), self._read(own, numbers), strict=True)
        )

    def _read(
        self, entries: Sequence[tuple[Shard, Piece, int]], numbers: Collection[str]
    ) -> Generator[pd.DataFrame, None, None]:
        for shard, grouped in groupby(entries, lambda entry: entry[0]):
            with parsing(shard.file):
                pieces = [piece for _, piece, _ in grouped]
                for _, cells in zip(pieces, shard.read(pieces, numbers), strict=True):
                    yield as_shard(cells, self.path, shard.file, self.columns) if self.path.is_dir() else cells

    def _head(self) -> pd.DataFrame:
        """The first rows, as text where the file is. Their number does not depend on the size of the pieces."""
        parts, wanted = list[pd.DataFrame](), 1
        with closing(self._read(self._all, ())) as every:
            for cells in every:
                self.columns = self.columns or list(cells.columns)
                wanted = max(min(HEAD_ROWS, HEAD_CELLS // cells.shape[1], HEAD_BYTES * self.rows // self.size), 1)
                parts.append(cells.head(wanted))
                if sum(map(len, parts)) >= wanted:
                    break
        if not any(map(len, parts)):
            raise InputError(f"{self.path} has no rows.")
        return stacked(parts).head(wanted)
