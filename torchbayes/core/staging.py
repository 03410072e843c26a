"""Files are written in a folder of their own before they move into place, and writers take turns."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

STAGING = ".writing-"


def move_over(new: Path, file: Path) -> None:
    """A file that was there keeps its permissions."""
    if file.exists():
        shutil.copymode(file, new)
    new.replace(file)


@contextmanager
def staging_in(folder: Path) -> Iterator[Path]:
    """Not `tempfile`'s, which only its owner may read: on Windows a file keeps that when it moves out."""
    staging = folder / (STAGING + secrets.token_hex(8))
    staging.mkdir()
    try:
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def locked(file: Path) -> Iterator[None]:
    """Wait for any other run that holds this lock. The system frees that of one that is killed."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        with suppress(OSError):  # some mounts refuse all locks, and each file is still replaced whole
            held.enter_context(FileLock(file))
        try:
            yield
        finally:
            with suppress(OSError):  # whoever waits on a file that has gone makes a new one
                file.unlink()


def write_whole(file: Path, content: bytes) -> None:
    """If that fails, a file that was there stays as it was."""
    with staging_in(file.parent) as staging:
        with (staging / "new").open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        move_over(staging / "new", file)
