"""Text -> words."""

import unicodedata
from functools import cache
from typing import Any

# Longer runs of letters are encoded data, not words.
LONGEST_WORD = 40


@cache
def _pattern() -> Any:
    import regex  # `re` takes vowel signs for punctuation, and so cuts Hindi or Thai words to pieces

    # Scripts that leave no space between words are read character by character.
    unspaced = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
    return regex.compile(rf"[\w--[{unspaced}]]+|[{unspaced}]\p{{M}}*", regex.VERSION1)


def words(text: str) -> list[str]:
    """In one case and one Unicode form, so that a word is the same however it was typed."""
    found = _pattern().findall(unicodedata.normalize("NFKC", text).casefold())
    return [word for word in found if len(word) <= LONGEST_WORD]
