"""Finding a user's files, and naming places in them."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torchbayes.core.errors import InputError
from torchbayes.core.settings import suggestion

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
