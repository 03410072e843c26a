"""A folder with one subfolder of .txt or .eml files for each class."""

import email
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from email.errors import MessageError
from email.header import decode_header
from email.message import Message
from pathlib import Path

import pandas as pd
import pyarrow as pa

from torchbayes.core.errors import InputError
from torchbayes.data.cells import Cells, Column, Declared
from torchbayes.data.files import encoding_notes, encoding_of, visible_files
from torchbayes.data.options import Reading, notes_on

MOST_BYTES = 100_000_000
# How raw mail begins, whatever its file is called: an mbox separator or a header that only mail has.
RAW_MAIL = re.compile(rb"From \S+ +\w{3} \w{3} |(?i:return-path|received|delivered-to|message-id|mime-version): ")

Decoder = Callable[[bytes, str | None], str]  # from bytes and the encoding that they declare


def document_names(folder: Path) -> list[Path]:
    """Paths within the folder. Hidden files are passed over."""
    inside = sorted(
        file.relative_to(folder) for file in folder.glob("*/**/*") if file.suffix.lower() in (".txt", ".eml")
    )
    names = [name for name in inside if not any(part.startswith((".", "__MACOSX")) for part in name.parts)]
    return [name for name in names if (folder / name).is_file()]


def read_corpus(folder: Path, reading: Reading) -> Cells:
    """The columns "text" and "class", indexed by each file's path in the folder."""
    names = document_names(folder)
    if not names:
        raise InputError(
            f"{folder} is a folder, so it should hold Parquet or CSV shards, or a "
            "subfolder of .txt or .eml files for each class."
        )
    others = sorted(set(visible_files(folder)) - {folder / name for name in names})
    notes = notes_on((file.name for file in others), "Passed over files that are no .txt or .eml in a subfolder")

    def decoded(raw: bytes, declared: str | None) -> str:
        if declared not in (None, "us-ascii", "unknown-8bit"):
            with suppress(LookupError, ValueError):  # mail often declares what does not exist
                return raw.decode(str(declared), "replace").encode(errors="replace").decode()
        encoding = encoding_of(raw, reading.encodings)
        text = raw.decode(encoding, "replace")
        notes.extend(encoding_notes(text, encoding, reading))
        return text

    texts = pa.array([_document(folder / name, decoded).strip() for name in names], pa.large_string())
    columns = [
        Column(texts, Declared.EXACT, "text"),
        Column(pa.array([name.parts[0] for name in names]), heading="class"),
    ]
    return replace(Cells.of(columns, pd.Index([name.as_posix() for name in names], name="file")), notes=notes)


def _document(file: Path, decoded: Decoder) -> str:
    try:
        if file.stat().st_size > MOST_BYTES:
            raise InputError(f"{file} is larger than {MOST_BYTES // 10**6} MB, the most for one document.")
        raw = file.read_bytes()
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from error
    if file.suffix.lower() != ".eml" and not RAW_MAIL.match(raw):
        return decoded(raw, None)
    try:
        return mail_text(email.message_from_bytes(raw.removeprefix(b"\xef\xbb\xbf")), decoded)
    except RecursionError as error:
        raise InputError(f"{file} has its parts nested too deeply to read.") from error


def mail_text(message: Message, decoded: Decoder) -> str:
    """The headers' values and every text part, decoded; of other attachments, only the name and type."""
    pieces = []
    for part in message.walk():
        pieces += [_header(value, decoded) for value in part.values()]
        body = part.get_payload(decode=True)
        if part.get_content_maintype() in ("text", "multipart") and isinstance(body, bytes):
            pieces.append(decoded(body, part.get_content_charset()))
    return "\n".join(pieces)


def _header(value: str, decoded: Decoder) -> str:
    try:
        parts = decode_header(value)
    except (MessageError, ValueError):  # a broken encoded word is still text
        return str(value)
    return " ".join(decoded(part, charset) if isinstance(part, bytes) else part for part, charset in parts)
