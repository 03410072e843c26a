"""A result's files, as bytes."""

import io
import json
import math
from typing import Any

from matplotlib.figure import Figure

from torchbayes.core.notes import without_warning
from torchbayes.report.page import render_page
from torchbayes.report.plots.fonts import find_fonts
from torchbayes.report.result import Picture, Result
from torchbayes.report.tables import LongCsv, csv_bytes
from torchbayes.storage.files import model_bytes


def result_files(result: Result) -> dict[str, bytes | LongCsv]:
    """Each file's contents under its path in the output folder."""
    images: dict[str, bytes] = {}
    files: dict[str, bytes | LongCsv] = {}
    for prefix, section in result.sections():
        pictures = [item for item in section.body if isinstance(item, Picture)]
        if lacking := "".join(dict.fromkeys("".join(find_fonts(picture.figure) for picture in pictures))):
            section.notes.append(
                f'No installed font has "{lacking[:20]}", so figures show boxes there. The Noto fonts have most.'
            )
        images |= {prefix + picture.name: _png(picture.figure) for picture in pictures}
        files |= {
            prefix + name: table if isinstance(table, LongCsv) else csv_bytes(table)
            for name, table in section.csv_files.items()
        }
        files |= {prefix + name: text.encode() for name, text in section.text_files.items()}
    if result.model is not None:
        files["model.safetensors"] = model_bytes(result.model)
    numbers = json.dumps(_strict(result.all_numbers()), indent=1, allow_nan=False, ensure_ascii=False)
    files |= {f"figures/{name}.png": png for name, png in images.items()}
    return files | {
        "results.json": f"{numbers}\n".encode(),
        "report.html": render_page(result, images).encode(),
    }


def _strict(value: Any) -> Any:
    """Plain JSON values. An infinity becomes "inf" or "-inf"; NaN stays, so that writing it fails."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return str(value) if isinstance(value, float) and math.isinf(value) else value


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with without_warning("Glyph .* missing from font"):  # a note says so
        figure.savefig(buffer, format="png", dpi=120)
    return buffer.getvalue()
