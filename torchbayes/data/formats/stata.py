"""Stata's files."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet

from torchbayes.data.cells import Cells
from torchbayes.data.formats.columnar import arrow_cells
from torchbayes.data.formats.unpacking import contents
from torchbayes.data.options import Reading


def read_stata(file: Path, reading: Reading) -> Cells:
    table = pd.read_stata(contents(file))
    labelled = dict.fromkeys(table.select_dtypes("category"), str)
    return arrow_cells(pa.table(table.astype(labelled).replace("", None)))  # in Stata, empty text is missing
