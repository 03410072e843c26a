"""Cells that each have a type of their own, as in a workbook or in JSON."""

import json
import re
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet

from torchbayes.data.cells import EXACT_BELOW, Column, Declared
from torchbayes.data.numbers import bare, certain_marks
from torchbayes.data.options import Reading


def column_of(values: Sequence[Any], heading: str, of_text: Declared, reading: Reading) -> Column:
    """From cells that each have a type. Among text, a number is written so that it can be read only one way."""
    values = [None if value == "" or value != value else value for value in values]
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {bool}:
        return Column(pa.array(values), Declared.EXACT, heading)
    if kinds == {timedelta}:
        return Column(pa.array(values), heading=heading)
    if float in kinds and kinds <= {int, float}:
        return Column(pa.array(np.array(values, float), from_pandas=True), heading=heading)
    texts = [as_text(value) or None for value in values]
    if float in kinds:
        shown = certain_marks(bare(pd.Series([value for value in values if isinstance(value, str)], dtype=str)))
        mark = reading.decimal_mark or ("," if shown == {","} else ".")
        for row in (row for row, value in enumerate(values) if isinstance(value, float)):
            texts[row] = re.sub(r"^(-?[1-9]\d{0,2}\.\d{3})$", r"\g<1>0", as_text(values[row])).replace(".", mark)
    return Column(pa.array(texts, pa.large_string()), of_text if kinds == {str} else Declared.NOTHING, heading)


def as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < EXACT_BELOW:
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)
