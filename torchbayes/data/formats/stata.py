"""Stata's files."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet

from torchbayes.data.cells import Cells
from torchbayes.data.formats.columnar import arrow_cells
from torchbayes.data.formats.unpacking import contents
from torchbayes.data.notes import notes_on, quoted
from torchbayes.data.options import Reading


def read_stata(file: Path, reading: Reading) -> Cells:
    """A column becomes its labels only if each of its values has one."""
    reader: Any
    with pd.read_stata(contents(file), iterator=True, convert_categoricals=False) as reader:
        table, label_sets = reader.read(), reader.value_labels()
        set_names = reader._lbllist  # pandas has no public way from a column to its set
    partly, merged = [], []
    for name, set_name in zip(table.columns, set_names, strict=True):
        labels: dict[Any, str] = label_sets.get(set_name, {})
        used = [labels.get(value) for value in table[name].dropna().unique()] if labels else []
        if any(used) and None in used:
            partly.append(f"column {quoted(name)}")
        elif any(used):
            table[name] = table[name].map(labels)
            merged += [f"column {quoted(name)}"] if len(set(used)) < len(used) else []
    cells = arrow_cells(pa.table(table.replace("", None)))  # in Stata, empty text is missing
    cells.notes += notes_on(partly, "Kept the numbers, since only some values have a label")
    cells.notes += notes_on(merged, "Merged values that have the same label")
    return cells
