"""Writing a run's files, so that a failed write leaves the earlier ones whole."""

import shutil
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from torchbayes.core.errors import InputError
from torchbayes.report.tables import LongCsv

# Lists what a run wrote, so that the next one can remove those files and no others.
MANIFEST = ".torchbayes-files"


def write_folder(folder: Path, files: Mapping[str, bytes | LongCsv], inputs: Iterable[Path] = ()) -> None:
    """Replace the earlier run's files by these. Nothing moves until all of them are on the disk."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        stale = _earlier_files(folder) - {folder / name for name in files}
        for source in inputs:
            if any((folder / name).exists() and source.samefile(folder / name) for name in files):
                raise InputError(f"The output would overwrite the input {source}. Choose another out=DIR.")
            stale = {file for file in stale if not source.samefile(file)}
        contents = {**files, MANIFEST: "\n".join(files).encode()}
        with tempfile.TemporaryDirectory(dir=folder, prefix=".writing-") as staging:
            for index, (name, content) in enumerate(contents.items()):
                (folder / name).parent.mkdir(exist_ok=True)
                _write(Path(staging, str(index)), content)
            with _uninterrupted():
                for index, name in enumerate(contents):
                    Path(staging, str(index)).replace(folder / name)
                for file in stale:
                    file.unlink()
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror or error}. Choose another out=DIR.") from error


def _write(file: Path, content: bytes | LongCsv) -> None:
    if isinstance(content, bytes):
        file.write_bytes(content)
        return
    with content.rows, file.open("wb") as stream:
        stream.write(content.header)
        shutil.copyfileobj(content.rows, stream)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C, and a launcher's request to stop, back until the block ends, or half of each run might stay."""
    if threading.current_thread() is not threading.main_thread():  # no signal reaches another thread
        yield
        return
    held: list[int] = []
    stops = (signal.SIGINT, signal.SIGTERM)
    before = [signal.signal(stop, lambda number, frame: held.append(number)) for stop in stops]
    try:
        yield
    finally:
        for stop, handler in zip(stops, before, strict=True):
            signal.signal(stop, handler)
    if held:
        signal.raise_signal(held[0])


def _earlier_files(folder: Path) -> set[Path]:
    manifest = folder / MANIFEST
    names = manifest.read_text("utf-8", "replace").splitlines() if manifest.is_file() else []
    listed = (folder / name for name in names)
    return {file for file in listed if file.is_file() and file.resolve().is_relative_to(folder.resolve())}
