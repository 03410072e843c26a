"""Finding a user's file."""

import os
from pathlib import Path

from torchbayes.core.errors import InputError
from torchbayes.core.settings import suggestion

PathLike = str | os.PathLike[str]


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
