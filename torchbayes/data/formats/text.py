"""Bytes -> text."""

import codecs
import io
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import chardet

from torchbayes.core.errors import InputError
from torchbayes.data.formats.unpacking import unpacked
from torchbayes.data.notes import Note, notes_on, quoted
from torchbayes.data.options import Reading

# Left free to choose any encoding, detectors misread most small tables.
UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
SAMPLE_BYTES, BLOCK_CHARACTERS, LONGEST_LINE = 1 << 16, 1 << 22, 64_000_000
ADVICE = "If that is wrong, set data.encoding to one like utf-8, cp1250 or shift_jis."


def encoding_of(sample: bytes, legacy: str) -> str:
    """A UTF, or else `legacy`."""
    found = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=[*UNICODE, legacy])["encoding"]
    return codecs.lookup(found).name if found and found != "ascii" else "utf-8"


def encoding_notes(text: str, encoding: str, reading: Reading) -> list[Note]:
    """If the encoding was a guess, a note that shows a word that depends on it."""
    if reading.encoding or encoding.startswith("utf"):
        return []
    word = re.search(r"\w{0,20}[^\0-\x7f][^\s,;|\"]*", text)
    return notes_on([quoted(word[0])] if word else [], f"Took the encoding for {encoding}, which gives", ADVICE)


class TextFile:
    def __init__(self, file: Path, reading: Reading) -> None:
        self.file, self.size = file, 0
        sample = b""
        with unpacked(file) as stream:
            for block in iter(partial(stream.read, SAMPLE_BYTES), b""):
                if not sample or (sample.isascii() and not block.isascii()):  # ASCII says nothing of the encoding
                    sample = block = block + stream.read(SAMPLE_BYTES)
                self.size += len(block)
        self.encoding = reading.encoding or encoding_of(sample, reading.legacy_encoding)
        self._guessed = encoding_notes(sample.decode(self.encoding, "replace"), self.encoding, reading)
        self._damaged: list[Note] = []

    @property
    def notes(self) -> list[Note]:
        """Of the blocks that have been read."""
        return self._guessed + self._damaged

    def blocks(self) -> Iterator[str]:
        """Runs of whole lines, with plain line ends."""
        with unpacked(self.file) as stream, io.TextIOWrapper(stream, self.encoding, "replace") as text:
            while block := text.read(BLOCK_CHARACTERS) + text.readline(LONGEST_LINE):
                if len(block) > LONGEST_LINE:
                    raise InputError(f"{self.file} has a line of more than {LONGEST_LINE // 10**6} MB. It is no table.")
                if "\0" in block:
                    raise InputError(
                        f"{self.file}, {self._line_with(chr(0))}: a NUL byte, so this is not text. Save it as CSV, "
                        "or give it its own suffix."
                    )
                if "\ufffd" in block and not self._damaged:
                    what = f"Put \ufffd for bytes that are not {self.encoding}, first in"
                    self._damaged = notes_on([self._line_with("\ufffd")], what, ADVICE)
                yield block.replace("\ufeff", "").rstrip("\x1a")

    def lines(self) -> Iterator[str]:
        return (line for block in self.blocks() for line in io.StringIO(block))

    def _line_with(self, character: str) -> str:
        with unpacked(self.file) as stream, io.TextIOWrapper(stream, self.encoding, "replace") as text:
            return next(f"line {number}" for number, line in enumerate(text, 1) if character in line)
