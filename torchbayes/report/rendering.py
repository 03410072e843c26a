"""A result as text on a terminal, as HTML, and as the files of a folder."""

import base64
import io
import json
import math
import sys
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.font_manager import FontProperties
from matplotlib.mathtext import math_to_image
from rich.console import Console

from torchbayes.report.plots.canvas import find_fonts, png
from torchbayes.report.result import Picture, Result, shown
from torchbayes.report.tables import LongCsv, csv_bytes
from torchbayes.storage.files import model_bytes

MODEL_FILE = "model.safetensors"


def printable(text: str) -> str:
    """Users' text is never a terminal's control codes."""
    return "".join(character if character.isprintable() else " " for character in text)


def print_summary(result: Result, folder: Path) -> None:
    console, encoding = Console(soft_wrap=True), sys.stdout.encoding or "utf-8"
    lines = []
    for prefix, section in result.sections():
        notes = [] if prefix else section.all_notes
        lines += [(section.title, "bold"), (section.answer, ""), *((note, "dim") for note in notes), ("", "")]
    for text, style in [*lines, (f"Report: {folder / 'report.html'}", "")]:
        console.out(printable(text).encode(encoding, "replace").decode(encoding), style=style, highlight=False)


def render(template: str, result: Result) -> tuple[str, dict[str, bytes]]:
    """HTML that needs no other file, and each picture's PNG under its section's prefix and its name."""
    images = dict[str, bytes]()
    for prefix, section in result.sections():
        pictures = [item for item in section.body if isinstance(item, Picture)]
        if lacking := "".join(dict.fromkeys("".join(find_fonts(picture.figure) for picture in pictures))):
            section.notes.append(
                f'No installed font has "{lacking[:20]}", so figures show boxes there. The Noto fonts have most.'
            )
        images |= {prefix + picture.name: png(picture.figure) for picture in pictures}
    encoded = {name: base64.b64encode(image).decode() for name, image in images.items()}
    return _TEMPLATES.get_template(template).render(result=result, images=encoded), images


def result_files(result: Result) -> dict[str, bytes | LongCsv]:
    """Each file's contents under its path in the output folder."""
    page, images = render("page.html", result)
    files: dict[str, bytes | LongCsv] = {f"figures/{name}.png": image for name, image in images.items()}
    for prefix, section in result.sections():
        files |= {
            prefix + name: table if isinstance(table, LongCsv) else csv_bytes(table)
            for name, table in section.csv_files.items()
        }
        files |= {prefix + name: text.encode() for name, text in section.text_files.items()}
    if result.model is not None:
        files[MODEL_FILE] = model_bytes(result.model)
    numbers = json.dumps(_strict(result.all_numbers()), indent=1, allow_nan=False, ensure_ascii=False)
    return files | {"results.json": f"{numbers}\n".encode(), "report.html": page.encode()}


def _strict(value: Any) -> Any:
    """Plain JSON values. An infinity becomes "inf" or "-inf"; NaN stays, so that writing it fails."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return str(value) if isinstance(value, float) and math.isinf(value) else value


def _typeset(tex: str) -> str:
    """An SVG of outlines in base 64, so that the reader needs no font and no script."""
    buffer = io.BytesIO()
    math_to_image(f"${tex}$", buffer, FontProperties(size=14, math_fontfamily="cm"), format="svg")
    return base64.b64encode(buffer.getvalue()).decode()


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("torchbayes.report", "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"shown": shown, "kind": lambda item: type(item).__name__, "typeset": _typeset}
