"""Writing a run's files, so that a failed write leaves the earlier ones whole."""

import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from torchbayes.core.errors import InputError

# Lists what a run wrote, so that the next one can remove those files and no others.
MANIFEST = ".torchbayes-files"


def write_folder(folder: Path, files: Mapping[str, bytes], inputs: Iterable[Path] = ()) -> None:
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
                Path(staging, str(index)).write_bytes(content)
            with _uninterrupted():
                for index, name in enumerate(contents):
                    Path(staging, str(index)).replace(folder / name)
                for file in stale:
                    file.unlink()
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror or error}. Choose another out=DIR.") from error


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends, so that it cannot leave half of each run."""
    if threading.current_thread() is not threading.main_thread():  # no signal reaches another thread
        yield
        return
    pressed: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, frame: pressed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
    if pressed:
        raise KeyboardInterrupt


def _earlier_files(folder: Path) -> set[Path]:
    manifest = folder / MANIFEST
    names = manifest.read_text("utf-8", "replace").splitlines() if manifest.is_file() else []
    listed = (folder / name for name in names)
    return {file for file in listed if file.is_file() and file.resolve().is_relative_to(folder.resolve())}
