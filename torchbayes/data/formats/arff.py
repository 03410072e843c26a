"""Weka's format, dense or sparse. SciPy's reader takes neither text nor sparse rows, and liac-arff no dates."""

import re
from pathlib import Path

import pandas as pd
import pyarrow as pa

from torchbayes.core.errors import InputError
from torchbayes.data.cells import Cells, Column, Declared
from torchbayes.data.files import TextFile
from torchbayes.data.options import Reading, notes_on, require_shape

QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# Java's names for the parts of a date, and Python's.
DATE_PARTS = {
    "yyyy": "%Y",
    "yy": "%y",
    "MMM": "%b",
    "MM": "%m",
    "dd": "%d",
    "HH": "%H",
    "mm": "%M",
    "ss": "%S",
    "SSS": "%f",
    "'": "",
}


def read_arff(file: Path, reading: Reading) -> Cells:
    source = TextFile(file, reading)
    attributes = list[tuple[str, str]]()
    rows = dict[int, list[str | None]]()
    weighted = list[str]()
    for line, written in enumerate(source.lines(), 1):
        content = re.sub(rf"({QUOTED})|%.*", r"\1", written).strip()
        # A row's weight follows its cells.
        if content[:1] != "@" and (weight := re.search(r"(?:,\s*|\s+)\{\s*[\d.eE+-]+\s*\}$", content)):
            content = content[: weight.start()]
            weighted.append(f"line {line}")
        if declared := re.match(rf"(?i)@attribute\s+({QUOTED}|[^\s{{]+)\s*(.*)", content):
            attributes.append((_value(declared[1]) or "?", declared[2]))
            require_shape(file, len(rows), len(attributes))
        elif content.startswith("{"):
            given = dict(re.findall(rf"(\d+)\s+({QUOTED}|[^,}}]+)", content))
            rows[line] = [_value(given.get(str(index), _zero(kind))) for index, (_, kind) in enumerate(attributes)]
        elif content and content[0] != "@":
            given_cells = re.findall(rf",\s*({QUOTED}|[^,]*)", "," + content)
            if len(given_cells) == 1 < len(attributes):  # Weka also takes spaces and tabs between cells
                given_cells = re.findall(rf"{QUOTED}|\S+", content)
            rows[line] = [_value(cell) for cell in given_cells]
            if len(rows[line]) != len(attributes):
                raise InputError(
                    f"{file}, line {line}: {len(rows[line])} cells, but {len(attributes)} attributes are declared."
                )
    columns = [
        _column(file, name, kind, {line: row[index] for line, row in rows.items()})
        for index, (name, kind) in enumerate(attributes)
    ]
    cells = Cells.of(columns, pd.Index(list(rows), int, name="line"))
    cells.notes += source.notes + notes_on(weighted, "Left out the rows' weights")
    return cells


def _value(cell: str) -> str | None:
    if re.fullmatch(QUOTED, cell := cell.strip()):
        return re.sub(r"\\(.)", lambda escape: {"n": "\n", "r": "\r", "t": "\t"}.get(escape[1], escape[1]), cell[1:-1])
    return None if cell in ("", "?") else cell


def _zero(kind: str) -> str:
    """What a sparse row leaves out: 0, or the first level."""
    return first[1] if (first := re.match(rf"\{{\s*({QUOTED}|[^,}}]*)", kind)) else "0"


def _column(file: Path, name: str, kind: str, cells: dict[int, str | None]) -> Column:
    texts = pd.Series(cells, dtype=str)
    keyword, _, form = kind.replace("\t", " ").partition(" ")
    if keyword.lower() in ("numeric", "real", "integer"):
        values = pd.to_numeric(texts, errors="coerce")
        what = "number"
    elif keyword.lower() == "date":
        form = re.sub("|".join(DATE_PARTS), lambda part: DATE_PARTS[part[0]], _value(form) or "ISO8601")
        values = pd.to_datetime(texts, format=form, errors="coerce")
        what = "date"
    else:
        return Column(pa.array(texts), Declared.EXACT, name)
    if (bad := texts.notna() & values.isna() & (texts != "NaN")).any():
        raise InputError(f'{file}, line {bad.idxmax()}, column "{name}": "{texts[bad].iloc[0]}" is not a {what}.')
    return Column(pa.array(values), heading=name)
