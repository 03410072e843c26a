"""Any supported file -> one typed table."""

from collections import Counter
from pathlib import Path

import pandas as pd

from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing
from torchbayes.data.columns import decimal_marks, looks_numeric, typed
from torchbayes.data.corpus import read_corpus
from torchbayes.data.delimited import read_cells
from torchbayes.data.files import PathLike, existing_file
from torchbayes.data.matlab import read_matlab


def read_table(
    path: PathLike, *, header: bool | None = None, variable: str | None = None, dayfirst: bool | None = None
) -> pd.DataFrame:
    """Delimited text (also gzipped), a MATLAB file or a folder of texts by class, as a typed table.

    Args:
        header: whether the first row names the columns; None tells by looking. Without a header, the
            columns are named "0", "1", ...
        variable: the matrix to take from a MATLAB file that holds several.
        dayfirst: whether 01/02/2024 is in February, where no date of the column shows it. None leaves it as text.
    """
    return read_placed_table(existing_file(path, or_folder=True), header, variable, dayfirst).reset_index(drop=True)


def read_placed_table(file: Path, header: bool | None, variable: str | None, dayfirst: bool | None) -> pd.DataFrame:
    """The same, with an index that places each row in the file and is named "line", "row" or "file"."""
    if file.is_dir():
        return read_corpus(file)
    if file.suffix.lower() == ".mat":
        return read_matlab(file, variable).rename_axis("row")
    cells = read_cells(file)
    table = pd.DataFrame(cells.rows, index=pd.Index(cells.lines, name="line"), dtype=str)
    table = table.loc[:, (table != "").any()]
    if _has_header(table) if header is None else header:
        names, table = table.iloc[0].tolist(), table.iloc[1:]
        if table.empty:
            raise InputError(f"{file} has a header but no rows.")
        if names[0] == "" and len(names) > 1 and table.iloc[:, 0].is_unique:  # row labels, from pandas or R
            names, table = names[1:], table.iloc[:, 1:]
        names = [name or str(position) for position, name in enumerate(names)]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"{file} has more than one column named {listing(repeated)}. Rename them.")
    else:
        names = [str(position) for position in range(table.shape[1])]
    marks = decimal_marks(table)
    return pd.DataFrame(
        {name: typed(column, str(file), marks, dayfirst) for name, column in table.set_axis(names, axis=1).items()}
    )


def _has_header(table: pd.DataFrame) -> bool:
    """A header is text above numbers or, where all is text, words that their columns do not repeat."""
    sample = table.head(10_000)
    numeric = sample.apply(looks_numeric)
    of_numbers = numeric.iloc[1:].mean() > 0.5
    if (of_numbers & ~numeric.iloc[0] & ~sample.iloc[0].isin(["", "?", "NA"])).any() or len(table) == 1:
        return not numeric.iloc[0].all()
    repeated = (sample.iloc[1:] == sample.iloc[0]).any()
    has_levels = ~of_numbers & (sample.iloc[1:].nunique() <= (len(sample) - 1) / 2)
    return not repeated[has_levels].any() if has_levels.any() else not of_numbers.any()
