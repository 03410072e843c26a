"""Bytes -> text."""

import codecs

MARKED = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def decoded(raw: bytes, declared: str | None = None) -> str:
    """By the byte-order mark, else the declared encoding, else UTF-8, else Windows-1252."""
    marked = [encoding for mark, encoding in MARKED.items() if raw.startswith(mark)]
    for encoding in [*marked, *filter(None, [declared]), "utf-8-sig"]:
        try:
            return raw.decode(encoding).encode(errors="replace").decode()  # a lone surrogate is no text
        except (ValueError, LookupError):
            continue
    return raw.decode("cp1252", "replace")
