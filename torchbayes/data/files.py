"""Finding a user's files, unpacking and decoding them, and naming places in them."""

import codecs
import io
import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import chardet
from xopen import xopen

from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing, suggestion
from torchbayes.data import options
from torchbayes.data.options import Note, Reading, notes_on, quoted

PathLike = str | os.PathLike[str]
COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip")

HEAD_BYTES = 1 << 24  # by which the encoding is chosen
BLOCK_CHARACTERS, LONGEST_LINE = 1 << 22, 64_000_000
ADVICE = "data.encoding takes another, such as utf-8, cp1250 or shift_jis."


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


def encoding_of(content: bytes, candidates: Sequence[str]) -> str:
    if len(candidates) == 1:
        return candidates[0]
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=candidates)["encoding"]
    return codecs.lookup(found or "utf-8").name


def encoding_notes(text: str, encoding: str, reading: Reading) -> list[Note]:
    """If the encoding was a guess, a note that shows a word that depends on it."""
    is_guess = len(reading.encodings) > 1 and not encoding.startswith("utf")
    word = re.search(r"\w{0,20}[^\0-\x7f][^\s,;|\"]*", text) if is_guess else None
    return notes_on([quoted(word[0])] if word else [], f"Took the encoding for {encoding}, which gives", ADVICE)


class TextFile:
    def __init__(self, file: Path, reading: Reading) -> None:
        with unpacked(file) as stream:
            head = stream.read(HEAD_BYTES)
            # Half a UTF-8 character would pass for cp1252. Four bytes finish it, and keep UTF-32 whole.
            head += b"" if head[-1:].isascii() else stream.read(4)
            self.size = len(head) + sum(map(len, iter(partial(stream.read, HEAD_BYTES), b"")))
        self.file, self.encoding = file, encoding_of(head, reading.encodings)
        self.notes = encoding_notes(head.decode(self.encoding, "replace"), self.encoding, reading)

    def blocks(self) -> Iterator[str]:
        """Runs of whole lines, with plain line ends."""
        with unpacked(self.file) as stream, io.TextIOWrapper(stream, self.encoding) as text:
            try:
                while block := text.read(BLOCK_CHARACTERS) + text.readline(LONGEST_LINE):
                    if len(block) > LONGEST_LINE:
                        raise InputError(f"{self.file} has a line of over {LONGEST_LINE // 10**6} MB. It is no table.")
                    if "\0" in block:
                        raise InputError(
                            f"{self._place_of(chr(0))}: a NUL byte, so this is not text. Save it as CSV, or give it "
                            "its own suffix."
                        )
                    yield block.replace("\ufeff", "").rstrip("\x1a")
            except UnicodeDecodeError:
                raise InputError(f"{self._place_of(chr(0xFFFD))}: this is not {self.encoding}. {ADVICE}") from None

    def lines(self) -> Iterator[str]:
        return (line for block in self.blocks() for line in io.StringIO(block))

    def _place_of(self, character: str) -> str:
        with unpacked(self.file) as stream, io.TextIOWrapper(stream, self.encoding, "replace") as text:
            return next(f"{self.file}, line {number}" for number, line in enumerate(text, 1) if character in line)
