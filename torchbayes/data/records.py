"""Where the rows of delimited bytes end, and a file of any size as runs of whole rows."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from mmap import mmap
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchbayes.core.errors import InputError
from torchbayes.data.text import GZIP, wide_encoding

LONGEST_ROW = 64_000_000  # bytes
STRIDE = 1_000_000
BEFORE_A_CELL = np.frombuffer(b"\t;|, \r\n", np.uint8)

Bytes = bytes | mmap | memoryview


def line_end(top: bytes) -> bytes:
    """The byte that ends a line."""
    return b"\r" if b"\r" in top and b"\n" not in top else b"\n"


def count_lines(raw: Bytes, end: bytes) -> int:
    """With a last one that has no end. NumPy counts several times faster than `bytes.count`."""
    data = np.frombuffer(raw, np.uint8)
    ends = sum(int(np.count_nonzero(data[start : start + STRIDE] == end[0])) for start in range(0, len(data), STRIDE))
    return ends + bool(len(data) and data[-1] != end[0])


def line_ends(raw: Bytes, end: bytes) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """The position of each line's end, and whether it ends a row too, being outside a quoted cell.

    An even run of quotes changes nothing. An odd one where a cell may begin opens or closes a quoted cell; anywhere
    else it closes one or is a stray, so that either way we are outside.
    """
    data = np.frombuffer(raw, np.uint8)
    ends, quotes = np.flatnonzero(data == end[0]), np.flatnonzero(data == ord('"'))
    firsts = np.flatnonzero(np.diff(quotes, prepend=-2) > 1)
    runs = quotes[firsts[np.diff(firsts, append=len(quotes)) % 2 == 1]]
    toggles = np.isin(data[runs - 1], BEFORE_A_CELL) | (runs == 0)
    order = np.arange(len(runs))
    inside = (order - np.maximum.accumulate(np.where(toggles, -1, order))) % 2 == 1
    return ends, ~np.r_[False, inside][np.searchsorted(runs, ends)]


def is_seekable(file: Path) -> bool:
    """Whether `blocks` gives the file's own bytes."""
    with file.open("rb") as stream:
        top = stream.read(8)
    return not (top.startswith(GZIP) or wide_encoding(top))


def blocks(file: Path, size: int) -> Iterator[bytes]:
    """Runs of whole rows, of about `size` bytes: decompressed, and in UTF-8 if the file is in UTF-16."""
    rest, end = b"", b""
    for more in _contents(file, size):
        block = rest + more
        end = end or (line_end(block) if b"\n" in block or b"\r" in block[:-1] else b"")
        cut = block.rfind(end or b"\n") + 1
        if cut and b'"' in block:
            ends, of_rows = line_ends(block, end)
            # No cell is as long as a stride and more, so then the quote is a stray, and the parser will judge it.
            cut = int(ends[of_rows][-1]) + 1 if of_rows.any() else cut * (len(block) > 4 * STRIDE)
        if cut:
            yield block[:cut]
        if len(rest := block[cut:]) > LONGEST_ROW:
            raise InputError(f"{file} has a line of more than {LONGEST_ROW // 10**6} MB, so it is no table.")
    if rest:
        yield rest


def _contents(file: Path, size: int) -> Iterator[bytes]:
    try:
        with ExitStack() as stack:
            stream: Any = stack.enter_context(file.open("rb"))
            if stream.peek(2).startswith(GZIP):
                stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
            if encoding := wide_encoding(stream.peek(8)[:8]):
                stream = stack.enter_context(io.TextIOWrapper(stream, encoding, "replace", newline=""))
            while more := stream.read(size):
                yield more.encode() if encoding else more
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{file} cannot be read to its end: {error}.") from error
