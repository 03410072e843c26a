"""One sheet of a workbook. Formulas give their saved values."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from torchbayes.core.errors import InputError
from torchbayes.core.notes import without_warning
from torchbayes.core.settings import listing
from torchbayes.data.cells import Cells, Declared
from torchbayes.data.files import NoRowsError
from torchbayes.data.formats.header import find_header, top_rows
from torchbayes.data.formats.rows import DataRows, grid_of
from torchbayes.data.formats.typed import as_text, column_of
from torchbayes.data.formats.unpacking import contents
from torchbayes.data.notes import notes_on
from torchbayes.data.options import MOST_BYTES, Reading, folded, require_shape

STYLED_ROWS = 50  # that are asked whether a column shows per cents


def read_workbook(file: Path, reading: Reading) -> Cells:
    sheet = _chosen_sheet(file, reading.sheet)
    require_shape(file, sheet.height, sheet.width)
    top, left = sheet.start
    values = sheet.to_python()
    filled_down = []
    for (first, column), (last, _) in sheet.merged_cell_ranges or ():
        if top <= first < last and 0 <= column - left < sheet.width:
            for row in values[first - top + 1 : last - top + 1]:
                row[column - left] = values[first - top][column - left]
            filled_down.append(f"line {first + 1}")
    rows = [(line, [as_text(value) for value in row]) for line, row in enumerate(values, top + 1)]
    header = find_header(file, rows[: top_rows(sheet.width)], sheet.width, reading)
    grid = grid_of(rows[header.first_line - top - 1 :], sheet.width)
    chunks, notes = zip(*DataRows(lambda: [grid], header, reading).chunks(MOST_BYTES), strict=True)
    lines = pa.concat_tables(chunks)["line"].to_pylist()
    per_cents = _per_cent_columns(file, sheet.name, header.first_line)
    columns = []
    for position, name in header.names.items():
        column = column_of([values[line - top - 1][position] for line in lines], name, Declared.TEXT, reading)
        is_per_cent = position + left in per_cents and column.declared == Declared.NOTHING
        columns.append(replace(column, declared=Declared.PER_CENT) if is_per_cent else column)
    cells = Cells.of(columns, pd.Index(lines, int, name="line"), has_row_labels=header.has_row_labels)
    cells.notes += notes[-1] + notes_on(filled_down, "Gave a merged cell's value to each of its rows", warns=False)
    return cells


def _chosen_sheet(file: Path, wanted: str | int | None) -> Any:
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_filelike(contents(file))
    if wanted is None:
        names = [name for name in book.sheet_names if book.get_sheet_by_name(name).height]
        if len(names) > 1:
            raise InputError(f"{file} has data in the sheets {listing(names)}. Choose one with data.sheet.")
    else:
        names = [name for name in book.sheet_names if folded(name) == folded(wanted)]
        names = names or [name for position, name in enumerate(book.sheet_names) if str(position) == str(wanted)]
        if not names:
            raise InputError(
                f'{file} has no sheet "{wanted}" (data.sheet). Its sheets are {listing(book.sheet_names)}.'
            )
    if not names or (sheet := book.get_sheet_by_name(names[0])).start is None:
        raise NoRowsError(f"{file} is empty.")
    return sheet


def _per_cent_columns(file: Path, sheet: str, first_line: int) -> set[int]:
    """Calamine gives values but not how they are shown. openpyxl gives that, for .xlsx and .xlsm only."""
    import openpyxl

    with suppress(Exception), without_warning(""):
        book = openpyxl.load_workbook(contents(file), read_only=True, data_only=True)
        rows = book[sheet].iter_rows(min_row=first_line, max_row=first_line + STYLED_ROWS)
        shown = (cell for row in rows for cell in row if isinstance(cell.value, int | float))
        return {cell.column - 1 for cell in shown if "%" in cell.number_format.replace('"%"', "").replace("\\%", "")}
    return set()
