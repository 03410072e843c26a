"""Any supported file -> one typed table."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from torchbayes.core.notes import tell
from torchbayes.core.zones import IN_UTC
from torchbayes.data.census import AS_WRITTEN
from torchbayes.data.dates import Dates
from torchbayes.data.files import PathLike, existing_file
from torchbayes.data.guesses import AS_READ
from torchbayes.data.options import Reading, merged, notes_on, quoted
from torchbayes.data.reader import Reader
from torchbayes.data.survey import Schema, Survey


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
    encoding: str | None = None,
    yearfirst: bool | None = None,
    numbers: Sequence[str] = (),
    tidy: bool = True,
) -> pd.DataFrame:
    """A file, or a folder of shards or of texts by class, as a table of numbers, dates and text. None tells by looking.

    `attrs["notes"]` says what was left out, merged or assumed. Where rows or values changed, a `ModelWarning` does too.

    Args:
        header: whether the first row names the columns. Without one they are named "0", "1", ...
        sheet: of a workbook, by name or position.
        variable: the matrix to take from a file that holds several.
        decimal: "point" or "comma".
        dayfirst: whether 01/02/2024 is in February. If nothing shows it, such a column stays text.
        missing: further spellings of a missing cell.
        categories: columns to keep exactly as written.
        encoding: of text that is neither in a UTF nor in Windows-1252.
        yearfirst: whether 21-03-01 is in 2021.
        numbers: columns to read as numbers or dates, though they look like codes or are stored as text.
        tidy: whether to leave out titles, comments, totals and the like.
    """
    file = existing_file(path, or_folder=True)
    reading = Reading(
        header, sheet, variable, decimal, dayfirst, missing, categories, encoding, yearfirst, numbers, tidy
    )
    survey = Survey(Reader(file, reading))
    schema = survey.schema(dict.fromkeys(survey.names, AS_READ))
    zoned = in_utc(schema)
    table = schema.collected().reset_index(drop=True)
    if zoned:
        table.attrs[IN_UTC] = zoned
    notes = merged(schema.notes)
    table.attrs["notes"] = [str(note) for note in notes]
    for note in notes:
        if note.warns:
            tell(f"{file.name}: {note}")
    return table


def in_utc(schema: Schema) -> dict[str, str]:
    """Make the schema give times that have offsets in UTC and without a zone. Returns each such column's own zone."""
    zoned = {
        name: cell_format
        for name, cell_format in schema.formats.items()
        if isinstance(cell_format, Dates) and cell_format.zone
    }
    for name, dates in zoned.items():
        schema.formats[name] = replace(dates, zone="")
        schema.notes += notes_on([f"column {quoted(name)}"], "Put times in UTC", AS_WRITTEN)
    return {name: dates.zone for name, dates in zoned.items()}


def text_columns(table: pd.DataFrame) -> list[str]:
    """Those that are neither numbers nor dates."""
    return [name for name in table.columns if table[name].dtype.kind not in "iufM"]
