"""A result's files, as bytes."""

import io
import json
import math
import re
import warnings
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from pandas.api.types import is_numeric_dtype

from torchbayes.report.page import render_page
from torchbayes.report.result import Picture, Result
from torchbayes.storage.files import model_bytes

# What a spreadsheet would run as a formula: these first characters, unless the cell is a plain number.
FORMULA = re.compile(r"(?![+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?\Z)(\s*[=+\-@]|[\t\r])")


def result_files(result: Result) -> dict[str, bytes]:
    """Each file's contents under its path in the output folder."""
    images: dict[str, bytes] = {}
    files: dict[str, bytes] = {}
    for prefix, section in result.sections():
        images |= {prefix + item.name: _png(item.figure) for item in section.body if isinstance(item, Picture)}
        files |= {prefix + name: _csv(table) for name, table in section.csv_files.items()}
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
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # the page's tables still show it
        figure.savefig(buffer, format="png", dpi=120)
    return buffer.getvalue()


def _csv(table: pd.DataFrame) -> bytes:
    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell

    safe = table.apply(lambda column: column if is_numeric_dtype(column) else column.map(inert))
    return safe.rename(columns=inert).to_csv(index=False, lineterminator="\r\n").encode()
