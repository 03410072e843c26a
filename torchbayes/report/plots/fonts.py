"""Fonts for labels in scripts that matplotlib's own font lacks."""

from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text


def find_fonts(figure: Figure) -> str:
    """Let each label fall back on installed fonts that have its characters. Gives the characters that none has."""
    for axes in figure.axes:
        axes.get_xticklabels()  # ticks have no text until they are asked for it
        axes.get_yticklabels()
    labels = figure.findobj(Text)
    characters = {character for label in labels for character in label.get_text() if character.isprintable()}
    usual = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    found = {
        character: _family_with(character)
        for character in sorted(characters)
        if not usual.get_char_index(ord(character))
    }
    if families := sorted(set(filter(None, found.values()))):
        for label in labels:
            label.set_fontfamily([*label.get_fontfamily(), *families])
    return "".join(character for character, family in found.items() if family is None)


@cache
def _family_with(character: str) -> str | None:
    return next((family for family, codes in _installed().items() if ord(character) in codes), None)


@cache
def _installed() -> dict[str, set[int]]:
    """The characters of each family's regular face. "Last Resort" has a box for every character."""
    families = {}
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: ("Sans" not in font.name, font.name)):
        if font.style == "normal" and font.weight in (400, "normal") and not font.name.startswith("Last Resort"):
            with suppress(OSError, RuntimeError):  # the list is a cache, and may name a font that is gone
                families[font.name] = set(font_manager.get_font(font.fname).get_charmap())
    return families
