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
from torchbayes.data.files import NoRowsError, contents
from torchbayes.data.formats.header import find_header, top_rows
from torchbayes.data.formats.rows import DataRows, as_text, column_of, grid_of
from torchbayes.data.options import MOST_BYTES, Reading, folded, notes_on, quoted, require_shape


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
    per_cents, formulas = _per_cents_and_formulas(file, sheet.name, header.first_line)
    columns, unsaved = [], []
    for position, name in header.names.items():
        column = column_of([values[line - top - 1][position] for line in lines], name, Declared.TEXT, reading)
        is_per_cent = position + left in per_cents and column.declared == Declared.NOTHING
        columns.append(replace(column, declared=Declared.PER_CENT) if is_per_cent else column)
        if position + left in formulas and column.values.null_count == len(lines):
            unsaved.append(f"column {quoted(name)}")
    cells = Cells.of(columns, pd.Index(lines, int, name="line"), has_row_labels=header.has_row_labels)
    cells.notes += notes[-1] + notes_on(filled_down, "Gave a merged cell's value to each of its rows", warns=False)
    advice = "Open the workbook in a spreadsheet program and save it."
    cells.notes += notes_on(unsaved, "Found formulas that have no saved values", advice)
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


def _per_cents_and_formulas(file: Path, sheet: str, first_line: int) -> tuple[set[int], set[int]]:
    """The columns that have them. Calamine gives only values; openpyxl gives these, for .xlsx and .xlsm."""
    import openpyxl

    with suppress(Exception), without_warning(""):
        book = openpyxl.load_workbook(contents(file), read_only=True)
        # The first few tell whether a column shows per cents or has formulas.
        rows = book[sheet].iter_rows(min_row=first_line, max_row=first_line + 50)
        cells = [cell for row in rows for cell in row if cell.data_type == "f" or isinstance(cell.value, int | float)]
        shown = (cell for cell in cells if "%" in cell.number_format.replace('"%"', "").replace("\\%", ""))
        return {cell.column - 1 for cell in shown}, {cell.column - 1 for cell in cells if cell.data_type == "f"}
    return set(), set()
