"""Any supported file -> one typed table."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from torchbayes.core.errors import InputError
from torchbayes.data import formats, large
from torchbayes.data.columns import ALWAYS_MISSING, decimal_marks, looks_numeric, typed
from torchbayes.data.corpus import read_corpus
from torchbayes.data.delimited import read_grid
from torchbayes.data.files import PathLike, existing_file
from torchbayes.data.matlab import read_matlab
from torchbayes.data.options import Reading, folded, require_shape
from torchbayes.data.text import as_text, read_bytes

Reader = Callable[[Path, Reading], pd.DataFrame]
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
NAMED: dict[str, Reader] = {
    ".parquet": formats.read_parquet,
    ".jsonl": formats.read_json_lines,
    ".ndjson": formats.read_json_lines,
    ".arff": formats.read_arff,
    ".npy": formats.read_numpy,
    ".npz": formats.read_numpy,
    ".mat": read_matlab,
}
TOTALS = ("total", "totals", "grand total", "sum", "gesamt", "summe")
HEADER_SAMPLE = 10_000


def read_table(
    path: PathLike,
    *,
    header: bool | None = None,
    sheet: str | int | None = None,
    variable: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    missing: Sequence[str] = (),
    categories: Sequence[str] = (),
) -> pd.DataFrame:
    """A file, or a folder of texts by class, as a table of numbers, dates and text. None tells by looking.

    Args:
        header: whether the first row names the columns. Without one they are named "0", "1", ...
        sheet: of a workbook, by name or position.
        variable: the matrix to take from a file that holds several.
        decimal: "point" or "comma".
        dayfirst: whether 01/02/2024 is in February. If nothing shows it, such a column stays text.
        missing: further spellings of a missing cell.
        categories: columns to keep as text.
    """
    file, reading = (
        existing_file(path, or_folder=True),
        Reading(header, sheet, variable, decimal, dayfirst, missing, categories),
    )
    return typed_table(read_cells(file, reading), file, reading).reset_index(drop=True)


def read_cells(file: Path, reading: Reading, *, verbatim: bool = False) -> pd.DataFrame:
    """Named columns, indexed by "line", "row" or "file". `attrs["notes"]` says what was left out.

    They are yet to be typed, though plain numbers may be parsed already unless `verbatim` is set.
    """
    suffix = Path(file.name.lower().removesuffix(".gz")).suffix
    try:
        if file.is_dir():
            table = read_corpus(file)
        elif suffix in NAMED:
            table = NAMED[suffix](file, reading)
        elif suffix in WORKBOOKS:
            table = _named(*_below_header(formats.read_workbook(file, reading), reading.header))
        else:
            table = _delimited(file, reading, verbatim)
    except InputError:
        raise
    except Exception as error:  # each parser has many ways to refuse a damaged file
        raise InputError(
            f"{file} cannot be read as {suffix or 'text'}: {' '.join(str(error).split())[:200]}"
        ) from error
    if table.empty:
        raise InputError(f"{file} has a header but no rows." if table.shape[1] else f"{file} is empty.")
    seen: Counter[str] = Counter()
    names = []
    for position, raw in enumerate(table.columns):
        name = base = " ".join(str(raw).split()) or str(position)
        while seen[name]:
            seen[base] += 1
            name = f"{base} ({seen[base]})"
        seen[name] += 1
        names.append(name)
    return table.set_axis(names, axis=1)


def typed_table(cells: pd.DataFrame, file: Path, reading: Reading) -> pd.DataFrame:
    marks = decimal_marks(cells, reading)
    return pd.DataFrame({name: typed(column, str(file), marks, reading) for name, column in cells.items()}, copy=False)


def _delimited(file: Path, reading: Reading, verbatim: bool) -> pd.DataFrame:
    raw = read_bytes(file)
    if top := large.top_of(raw):
        with suppress(InputError):  # the careful way then names the fault, or finds that there is none
            grid = read_grid(file, as_text(file, top))
            require_shape(file, len(raw) * len(grid) // len(top), grid.shape[1])
            kept, names = _below_header(grid, reading.header)
            if len(kept) and (table := large.rest_by_arrow(raw, grid, kept, reading, verbatim)) is not None:
                table.attrs = {"delimiter": grid.attrs["delimiter"]}
                return _named(table, names)
    return _named(*_below_header(read_grid(file, as_text(file, raw[:])), reading.header))


def _named(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    return table.set_axis(names, axis=1)


def _below_header(grid: pd.DataFrame, header: bool | None) -> tuple[pd.DataFrame, list[str]]:
    """The rows and columns that hold data, and the columns' names."""
    grid = grid[[column for column in grid.columns if grid[column].iloc[0] or (grid[column] != "").any()]]
    if (
        len(grid) > 2
        and folded(grid.iloc[-1, 0]).rstrip(":") in TOTALS
        and (grid.iloc[1:, 0] == grid.iloc[-1, 0]).sum() == 1
    ):
        grid.attrs["notes"] = [f"Left out line {grid.index[-1]}, a row of totals."]
        grid = grid.iloc[:-1]
    if not (
        _has_header(grid.head(max(HEADER_SAMPLE * 10 // grid.shape[1], 20)).head(HEADER_SAMPLE))
        if header is None
        else header
    ):
        return grid, [str(position) for position in range(grid.shape[1])]
    table, names = grid.iloc[1:], grid.iloc[0].tolist()
    has_row_labels = names[0] in ("", "Unnamed: 0") and len(names) > 1 and table.iloc[:, 0].is_unique
    is_time = has_row_labels and table.iloc[:1, 0].str.contains(r"\d[-/]\d").all()
    return (table.iloc[:, 1:], names[1:]) if has_row_labels and not is_time else (table, names)


def _has_header(sample: pd.DataFrame) -> bool:
    """A header is text above numbers or dates or, where all is text, words that their columns do not repeat."""
    cells = pd.Series(sample.to_numpy().ravel(), dtype=str).str.strip()
    numeric = (
        (looks_numeric(cells) | cells.str.fullmatch(r"[$€£¥]?[-\d.,]*\d[-/.:,\dT ]*[%€Z]?"))
        .to_numpy()
        .reshape(sample.shape)
    )
    filled = ~cells.isin([*ALWAYS_MISSING, "NA"]).to_numpy().reshape(sample.shape)
    of_numbers = numeric[1:].sum(0) > filled[1:].sum(0) / 2
    repeated = (sample.iloc[1:] == sample.iloc[0]).any().to_numpy()
    if (of_numbers & ~numeric[0] & filled[0] & ~repeated).any() or len(sample) == 1:
        return not numeric[0].all()
    counted = [str(position) for position in range(sample.shape[1])]
    if (
        len(counted) > 2
        and counted in (sample.iloc[0].tolist(), [*sample.iloc[0].tolist()[1:], counted[-1]])
        and not repeated.all()
    ):
        return True  # as pandas writes a table whose columns have no names
    has_levels = ~of_numbers & (sample.iloc[1:].nunique().to_numpy() <= (len(sample) - 1) / 2)
    return not repeated[has_levels].any() if has_levels.any() else not of_numbers.any()
