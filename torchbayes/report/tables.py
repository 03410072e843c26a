"""CSV files in which users' text stays text, of any length."""

import codecs
import io
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from torchbayes.core.errors import InputError
from torchbayes.core.ranks import Ranks

# What a spreadsheet would run as a formula: these first characters, unless the cell is a plain number.
FORMULA = r"^([\s\v\pZ]*[=+\-@]|[\t\r])"
NUMBER = r"^ *([+-]?[$€£¥]?(\d[\d.,' ]*|[.,]\d+)([eE][+-]?\d+)? ?[%$€£¥]?|-) *$"
HARMLESS_START = np.array([bytes([first]).isalnum() for first in range(256)])
SENT_BYTES = 1 << 23
# Without this mark, Excel takes a CSV for the system's own encoding.
BOM = codecs.BOM_UTF8


def csv_bytes(table: pd.DataFrame) -> bytes:
    content = _header(table) + _rows(table)
    return content if content.isascii() else BOM + content


class LongCsv:
    """Rows wait in a file without a name, which the system removes however the run ends."""

    def __init__(self, folder: Path | None, ranks: Ranks) -> None:
        self._ranks, self.header, self._is_ascii = ranks, b"", True
        self.rows: IO[bytes] = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - closed once it is copied

    def add(self, table: pd.DataFrame) -> None:
        self.header = self.header or _header(table)
        self._write(_rows(table))

    def collect(self) -> "LongCsv":
        """Put the other ranks' rows after rank 0's. They travel over the network, so no disk need be shared."""
        headers, sizes = zip(*self._ranks.gather((self.header, self.rows.tell())), strict=True)
        self.header = max(headers)
        if self._ranks.index:
            self.rows.seek(0)
        for sender, size in list(enumerate(sizes))[1:]:
            for _ in range(0, size, SENT_BYTES):
                sent = self._ranks.gather(self.rows.read(SENT_BYTES) if sender == self._ranks.index else b"")
                if self._ranks.index == 0:
                    self._write(sent[sender])
        self.rows.seek(0)
        if not (self._is_ascii and self.header.isascii()):
            self.header = BOM + self.header
        return self

    def _write(self, content: bytes) -> None:
        self._is_ascii &= content.isascii()
        try:
            self.rows.write(content)
            self.rows.flush()
        except OSError as error:
            raise InputError(f"Cannot write the predictions: {error.strerror}. Choose another out=DIR.") from error


def _header(table: pd.DataFrame) -> bytes:
    return _rows(pd.DataFrame([[str(name) for name in table.columns]], dtype=str))


def _rows(table: pd.DataFrame) -> bytes:
    texts = pa.table({str(index): _texts(table.iloc[:, index]) for index in range(table.shape[1])})
    with suppress(pa.ArrowInvalid):  # Arrow is many times quicker, but can quote only every text or none
        sink = io.BytesIO()
        pyarrow.csv.write_csv(texts, sink, pyarrow.csv.WriteOptions(include_header=False, quoting_style="none"))
        return sink.getvalue().replace(b"\n", b"\r\n")
    return texts.to_pandas().to_csv(index=False, header=False, lineterminator="\r\n").encode()


def _texts(column: "pd.Series[Any]") -> Any:
    if column.dtype.kind in "iuf":
        return pa.array(column).cast(pa.large_string())
    text = pa.array(column.astype(str), pa.large_string())
    text = text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
    # Patterns are slow, so they are tried only on the cells whose first byte leaves a doubt.
    _, offsets, data = text.buffers()
    if data is None or not data.size:
        return text
    starts = np.frombuffer(offsets, np.int64)[text.offset :][: len(text)]
    rows = np.flatnonzero(~HARMLESS_START[np.frombuffer(data, np.uint8).take(starts, mode="clip")])
    for pattern, wanted in ((NUMBER, False), (FORMULA, True)):
        rows = rows[np.asarray(pc.match_substring_regex(text.take(rows), pattern).fill_null(False)) == wanted]
    if not len(rows):
        return text
    return pc.if_else(np.bincount(rows, minlength=len(text)) > 0, pc.utf8_replace_slice(text, 0, 0, "'"), text)
