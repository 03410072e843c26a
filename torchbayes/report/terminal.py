"""The short summary that a run prints."""

import sys
from pathlib import Path

from rich.console import Console
from rich.text import Text

from torchbayes.report.result import Result


def print_summary(result: Result, folder: Path) -> None:
    console = Console(soft_wrap=True)
    for prefix, section in result.sections():
        console.print(_printable(section.title, "bold"))
        console.print(_printable(section.answer))
        for note in [] if prefix else section.all_notes:
            console.print(_printable(note, "dim"))
        console.print()
    console.print(_printable(f"Report: {folder / 'report.html'}"))


def _printable(text: str, style: str = "") -> Text:
    """Users' text is neither markup nor a terminal's control codes."""
    encoding = sys.stdout.encoding or "utf-8"
    text = "".join(character if character.isprintable() else " " for character in text)
    return Text(text.encode(encoding, "replace").decode(encoding), style)
