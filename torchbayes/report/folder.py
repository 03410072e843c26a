"""Writing a run's files, so that a failed write leaves the earlier ones whole."""

import hashlib
import os
import shutil
import signal
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from torchbayes.core.errors import InputError
from torchbayes.core.staging import STAGING, locked, move_over, staging_in
from torchbayes.report.tables import LongCsv

# Lists what a run wrote, each with its checksum, so that the next one replaces or removes those files and no others.
MANIFEST = ".torchbayes-files"


def require_writable(folder: Path, names: Iterable[str]) -> None:
    """Refuse to go on if one of these is there, and is not as a run of ours left it."""
    with _plain_errors(folder):
        listed = _listed(folder)
        for name in names:
            if os.path.lexists(folder / name) and not _is_ours(folder, name, listed):
                raise InputError(
                    f"{folder / name} would be overwritten, and is not a file as torchbayes wrote it. Move it, or "
                    "choose another out=DIR."
                )


def write_folder(folder: Path, files: Mapping[str, bytes | LongCsv], inputs: Iterable[Path] = ()) -> None:
    """Replace the earlier run's files by these: all of them or, if one cannot be, none."""
    with _plain_errors(folder), locked(folder / ".torchbayes-lock"):
        listed = _listed(folder)
        stale = {name for name, _ in listed if name not in files and _is_ours(folder, name, listed)}
        for source in inputs:
            if any((folder / name).exists() and source.samefile(folder / name) for name in files):
                raise InputError(f"The output would overwrite the input {source}. Choose another out=DIR.")
            stale = {name for name in stale if not source.samefile(folder / name)}
        require_writable(folder, files)
        for killed in folder.glob(f"{STAGING}*"):
            shutil.rmtree(killed, ignore_errors=True)
        with staging_in(folder) as staging:
            staged = {name: Path(staging, str(index)) for index, name in enumerate(files)}
            for name, content in files.items():
                (folder / name).parent.mkdir(exist_ok=True)
                _write(staged[name], content)
            written = [(name, _checksum(file)) for name, file in staged.items()]
            # Both runs are listed while files move, so that after a kill each is still known for ours.
            both, kept = Path(staging, "both"), Path(staging, "kept")
            both.write_bytes(_manifest(listed + written))
            kept.write_bytes(_manifest([entry for entry in listed if entry[0] not in {*files, *stale}] + written))
            moves = [(both, MANIFEST), *((file, name) for name, file in staged.items())]
            with _uninterrupted():
                _move_all(folder, [*moves, *((None, name) for name in stale), (kept, MANIFEST)], staging)


def _move_all(folder: Path, moves: Sequence[tuple[Path | None, str]], staging: Path) -> None:
    """Give each name its new file, or with None remove it. If one fails, those before it are undone."""
    with ExitStack() as undo:
        for index, (new, name) in enumerate(moves):
            file, old = folder / name, staging / f"old-{index}"
            if file.exists():
                _keep(file, old)
            try:
                if new is None:
                    file.unlink()
                else:
                    move_over(new, file)
            except OSError as error:
                raise InputError(
                    f"Cannot replace {file}: {error.strerror}. If another program has it open, close it there. The "
                    "earlier run is left whole."
                ) from error
            undo.callback(partial(old.replace, file) if old.exists() else file.unlink)
        undo.pop_all()


def _keep(file: Path, copy: Path) -> None:
    try:
        copy.hardlink_to(file)
    except OSError:  # not every disk has links
        shutil.copy2(file, copy)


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


@contextmanager
def _plain_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {error.filename or folder}: {error.strerror or error}. Choose another out=DIR."
        ) from error


def _listed(folder: Path) -> list[tuple[str, str]]:
    """Names and checksums. The first release listed no checksums."""
    manifest = folder / MANIFEST
    lines = manifest.read_text("utf-8", "replace").splitlines() if manifest.is_file() else []
    entries = (line.partition("\t")[::2] for line in lines)
    return [(name, checksum) for name, checksum in entries if (folder / name).is_file()]


def _manifest(entries: Iterable[tuple[str, str]]) -> bytes:
    return "\n".join(f"{name}\t{checksum}" for name, checksum in entries).encode()


def _is_ours(folder: Path, name: str, listed: Sequence[tuple[str, str]]) -> bool:
    file = folder / name
    checksums = {checksum for entry, checksum in listed if entry == name}
    is_inside = file.resolve().is_relative_to(folder.resolve())
    return is_inside and bool(checksums) and ("" in checksums or _checksum(file) in checksums)


def _checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
