"""Bytes -> text."""

import codecs
import gzip
import mmap
import zlib
from pathlib import Path

from torchbayes.core.errors import InputError
from torchbayes.data.options import require_bytes

GZIP = b"\x1f\x8b"
MAPPED_BYTES = 20_000_000  # a larger file is mapped, which saves copying it
MARKED = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def decoded(raw: bytes, declared: str | None = None) -> str:
    """By the byte-order mark, else the declared encoding, else UTF-8, else Windows-1252."""
    marked = [encoding for mark, encoding in MARKED.items() if raw.startswith(mark)]
    for encoding in [*marked, *filter(None, [declared]), "utf-8-sig"]:
        try:
            text = raw.decode(encoding)
            return text.encode(errors="replace").decode() if encoding == declared else text  # no lone surrogates
        except (ValueError, LookupError):
            continue
    return raw.decode("cp1252", "replace")


def read_bytes(file: Path) -> bytes | mmap.mmap:
    """A file's contents, gzipped or not."""
    require_bytes(file, file.stat().st_size)
    with file.open("rb") as source:
        large = file.stat().st_size > MAPPED_BYTES
        raw = mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ) if large else source.read()
    if raw[:2] == GZIP:
        try:
            with gzip.open(file) as stream:  # measured first, so that too large a file costs no memory
                while stream.read(1 << 24):
                    require_bytes(file, stream.tell())
            raw = gzip.decompress(raw)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{file} is a damaged gzip file: {error}.") from error
    return raw


def read_text(file: Path) -> str:
    return as_text(file, read_bytes(file)[:])


def wide_encoding(top: bytes) -> str | None:
    """UTF-16 or UTF-32, if a file's first bytes show one of them."""
    unmarked = "utf-16-le" if top[1:8:2] == b"\0" * 4 else "utf-16-be" if top[0:8:2] == b"\0" * 4 else None
    return next((encoding for mark, encoding in MARKED.items() if top.startswith(mark)), unmarked)


def as_text(file: Path, raw: bytes, first_line: int = 1) -> str:
    """With plain line ends."""
    text = decoded(raw, wide_encoding(raw[:8])).rstrip("\x1a")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + first_line
        raise InputError(
            f"{file}, line {line}: a NUL byte, so this is not text. Save it as CSV, or give it its own suffix."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
