"""The bytes of a file that may be compressed, or alone in a zip archive."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from xopen import xopen

from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing
from torchbayes.data import options
from torchbayes.data.files import format_of


@contextmanager
def unpacked(file: Path) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        if file.suffix.lower() == ".zip":
            yield stack.enter_context(stack.enter_context(zipfile.ZipFile(file)).open(_member(file)))
        else:
            # With no name to go by, xopen goes by the first bytes. Browsers unpack a .gz and keep its name.
            nameless = stack.enter_context(io.FileIO(stack.enter_context(file.open("rb")).fileno(), closefd=False))
            yield stack.enter_context(xopen(io.BufferedReader(nameless), "rb", threads=0))


def inner_format(file: Path) -> str:
    return format_of(Path(_member(file)) if file.suffix.lower() == ".zip" else file)


def require_small(file: Path) -> None:
    """Refuse a file that unpacks to too much. It is measured by seeking, which costs no memory."""
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            options.require_bytes(file, sum(member.file_size for member in archive.infolist()))
    with unpacked(file) as stream:
        stream.seek(options.MOST_BYTES)
        options.require_bytes(file, options.MOST_BYTES + len(stream.read(1)))


def contents(file: Path) -> IO[bytes]:
    with unpacked(file) as stream:
        return io.BytesIO(stream.read())


def _member(file: Path) -> str:
    with zipfile.ZipFile(file) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and Path(name).name[:1] != "."]
    if len(names) != 1:
        raise InputError(f"{file} should hold one table, but holds {listing(names) or 'nothing'}. Unpack it first.")
    return names[0]
