"""Finding a user's files, unpacking them, and naming places in them."""

import io
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from xopen import xopen

from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing, suggestion
from torchbayes.data import options

PathLike = str | os.PathLike[str]
COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip")


class NoRowsError(InputError):
    """A file is empty, or has only a header. Among shards that is no fault."""


def existing_file(path: PathLike, *, or_folder: bool = False) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file, not {type(path).__name__}.")
    file = Path(path).expanduser()
    if file.is_dir() and not or_folder:
        raise InputError(f"{file} is a folder, not a file.")
    if not file.exists():
        neighbours = [entry.name for entry in file.parent.iterdir()] if file.parent.is_dir() else []
        raise InputError(f"{file}: no such file.{suggestion(file.name, neighbours)}")
    if not os.access(file, os.R_OK):
        raise InputError(f"{file}: no permission to read it.")
    return file


def visible_files(folder: Path) -> list[Path]:
    """At any depth, with part-2 before part-10. Names that begin with . or _ are other programs' notes."""

    def order(file: Path) -> list[str]:
        return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in file.parts] + [str(file)]

    files = (file for file in folder.rglob("*") if file.is_file())
    return sorted((f for f in files if not any(part[0] in "._" for part in f.relative_to(folder).parts)), key=order)


def format_of(file: Path) -> str:
    """The suffix in lower case, under any of compression."""
    return Path(file.stem if file.suffix.lower() in COMPRESSED else file.name).suffix.lower()


def place(path: Path, index: Any, row: int) -> str:
    """Where a table's row is. The index of a folder's rows has the file as well as the line."""
    *inside, number = index[row] if index.nlevels > 1 else [index[row]]
    return f"{path.joinpath(*inside)}, {index.names[-1]} {number}"


@contextmanager
def parsing(file: Path) -> Iterator[None]:
    """Each parser has many ways to refuse a damaged file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{file} cannot be read as {''.join(file.suffixes[-2:]) or 'text'}: {cause}") from error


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
