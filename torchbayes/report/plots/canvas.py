"""Figures in the house style. They are made without pyplot, so no window opens and no state is shared."""

import io
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.core.notes import without_warning
from torchbayes.core.times import DAYS

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]
BLUE, ORANGE, GREEN, _, _, SKY = PALETTE
GREY = "#666666"
WIDTH, SMALL_WIDTH = 9.0, 4.4  # inches; a small figure is legible on a phone
LONGEST_LABEL = 40
# Matplotlib fails if a tick falls outside the years 1 to 9999.
EARLIEST_DAY, LATEST_DAY = -350_000, 1_000_000


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Without pyplot, a notebook knows no other way to show it."""
        return png(self)


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with without_warning("Glyph .* missing from font"):  # a note says so
        figure.savefig(buffer, format="png", dpi=120)
    return buffer.getvalue()


def panels(columns: int = 1, rows: int = 1, height: float = 3.4, **sharing: Any) -> tuple[Figure, list[Axes]]:
    """A figure and its panels in reading order; `height` is that of one row, in inches."""
    figure = _Figure(figsize=(WIDTH, height * rows), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for axes in grid:
        axes.set_prop_cycle(color=PALETTE)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, grid


def small_panel(height: float = 3.2) -> tuple[Figure, Axes]:
    figure, (axes,) = panels(height=height)
    figure.set_figwidth(SMALL_WIDTH)
    return figure, axes


def plain(text: object, longest: int = LONGEST_LABEL) -> str:
    """Text as a label: never read as mathematics, never hidden from a legend, never too long to fit."""
    shown = " ".join(str(text).split())
    shown = shown if len(shown) <= longest else shown[: longest - 1] + "…"
    return (" " if shown.startswith("_") else "") + shown.replace("$", r"\$")


def name_axes(axes: Axes, x: object = "", y: object = "", title: str = "", *, legend: bool = True) -> None:
    axes.set(xlabel=plain(x), ylabel=plain(y))
    axes.set_title(title.replace("$", r"\$"), fontsize="medium")
    if legend and axes.get_legend_handles_labels()[0]:
        axes.legend(fontsize="small", framealpha=0.8, edgecolor="none")


def name_rows(axes: Axes, names: Sequence[object], longest: int = LONGEST_LABEL) -> None:
    """Of what is drawn at heights 0, 1 and so on, from the top down."""
    axes.set_yticks(range(len(names)), [plain(name, longest) for name in names], fontsize="small")
    axes.set_ylim(len(names) - 0.4, -0.6)


def date_ticks(axis: Axis) -> None:
    """For dates, or for days since 1970, which is how matplotlib counts too. Call it after drawing."""
    low, high = sorted(axis.get_view_interval())
    if low < EARLIEST_DAY or high > LATEST_DAY:  # as with 9999-12-31 for "never"
        axis.set_major_locator(MaxNLocator(4))
        axis.set_major_formatter(lambda days, _: f"{1970 + days / DAYS['year']:.0f}")
        return
    locator = AutoDateLocator(minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
    axis.set_major_locator(locator)
    axis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def host(values: Any) -> NDArray[np.float64]:
    """Numbers where matplotlib can read them, with a gap for what is not finite."""
    array = np.asarray(values.detach().cpu() if isinstance(values, Tensor) else values, dtype=np.float64)
    return np.where(np.isfinite(array), array, np.nan)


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
