"""A folder with one subfolder of .txt or .eml files for each class."""

import email
import re
from email.errors import MessageError
from email.header import decode_header
from email.message import Message
from pathlib import Path

import pandas as pd

from torchbayes.core.errors import InputError
from torchbayes.data.text import decoded

SUFFIXES = (".txt", ".eml")
MOST_BYTES = 100_000_000
# How raw mail begins, whatever its file is called: an mbox separator or a header that only mail has.
RAW_MAIL = re.compile(rb"From \S+ +\w{3} \w{3} |(?i:return-path|received|delivered-to|message-id|mime-version): ")


def document_names(folder: Path) -> list[Path]:
    """Paths within the folder. Hidden files are passed over."""
    inside = sorted(file.relative_to(folder) for file in folder.glob("*/**/*") if file.suffix.lower() in SUFFIXES)
    names = [name for name in inside if not any(part.startswith((".", "__MACOSX")) for part in name.parts)]
    return [name for name in names if (folder / name).is_file()]


def read_corpus(folder: Path) -> pd.DataFrame:
    """The columns "text" and "class", indexed by each file's path in the folder."""
    names = document_names(folder)
    if not names:
        raise InputError(
            f"{folder} is a folder, so it should hold Parquet or CSV shards, or a "
            "subfolder of .txt or .eml files for each class."
        )
    table = {"text": [_document(folder / name) for name in names], "class": [name.parts[0] for name in names]}
    return pd.DataFrame(table, index=pd.Index([name.as_posix() for name in names], name="file"))


def _document(file: Path) -> str:
    try:
        if file.stat().st_size > MOST_BYTES:
            raise InputError(f"{file} is larger than {MOST_BYTES // 10**6} MB, the most for one document.")
        raw = file.read_bytes()
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from error
    if file.suffix.lower() != ".eml" and not RAW_MAIL.match(raw):
        return decoded(raw)
    try:
        return mail_text(email.message_from_bytes(raw.removeprefix(b"\xef\xbb\xbf")))
    except RecursionError as error:
        raise InputError(f"{file} has its parts nested too deeply to read.") from error


def mail_text(message: Message) -> str:
    """The headers' values and every text part, decoded; of other attachments, only the name and type."""
    pieces = []
    for part in message.walk():
        pieces += [_header(value) for value in part.values()]
        body = part.get_payload(decode=True)
        if part.get_content_maintype() in ("text", "multipart") and isinstance(body, bytes):
            pieces.append(decoded(body, part.get_content_charset()))
    return "\n".join(pieces)


def _header(value: str) -> str:
    try:
        parts = decode_header(value)
    except (MessageError, ValueError):  # a broken encoded word is still text
        return str(value)
    return " ".join(decoded(part, charset) if isinstance(part, bytes) else part for part, charset in parts)
