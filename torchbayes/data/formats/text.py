"""Bytes -> text."""

import codecs
import io
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import chardet

from torchbayes.core.errors import InputError
from torchbayes.data.files import unpacked
from torchbayes.data.notes import Note, notes_on, quoted
from torchbayes.data.options import Reading

HEAD_BYTES = 1 << 24  # by which the encoding is chosen
BLOCK_CHARACTERS, LONGEST_LINE = 1 << 22, 64_000_000
ADVICE = "data.encoding takes another, such as utf-8, cp1250 or shift_jis."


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
