"""The first pass over a table, and the types that it shows."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, reduce
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torchbayes.core.errors import InputError
from torchbayes.data.cells import ROW_LABELS, CellError, Cells, Column, Declared
from torchbayes.data.census import Census, Format, Surveyed
from torchbayes.data.files import NoRowsError, place
from torchbayes.data.guesses import NUMBER, VERBATIM, Guesses
from torchbayes.data.numbers import Numbers, bare, certain_marks
from torchbayes.data.options import Note, find_columns, merged, quoted
from torchbayes.data.reader import Reader

ParseOptions = Mapping[str, Mapping[str, str]]  # of each column


class Survey:
    """`exact` names the columns whose every value is to be counted. Unless the reader streams, the rows are kept."""

    def __init__(self, reader: Reader, exact: Collection[str | None] = ()) -> None:
        self.reader = reader
        self.names = [name for name in reader.names if name != ROW_LABELS]
        categories = self.named("categories")
        numbers = self.named("numbers")
        self._set_guesses = dict.fromkeys(numbers, NUMBER) | dict.fromkeys(categories, VERBATIM)
        censuses = {name: Census(is_exact=name in exact or name in categories) for name in self.names}
        self._kept, notes, rows = list[Cells](), list[Note](), 0
        self._numeric = {
            name for name, census in censuses.items() if not census.is_exact and reader.reading.decimal_mark != ","
        }
        for cells in reader.chunks("Surveying", self._numeric):
            lighter = {name: census.add(cells.columns[name]) for name, census in censuses.items()}
            rows, notes = rows + len(cells), merged(notes + cells.notes)
            if not reader.is_streamed:
                self._kept.append(Cells(lighter, cells.places))
        every = reader.ranks.gather((censuses, notes, rows))
        self.censuses = {name: reduce(Census.merge, (of_rank[name] for of_rank, _, _ in every)) for name in self.names}
        self.notes = reader.notes + [note for _, of_rank, _ in every for note in of_rank]
        self.rows = [of_rank for _, _, of_rank in every]  # of each rank
        if not sum(self.rows):
            raise NoRowsError(f"{reader.path} has a header but no rows." if self.names else f"{reader.path} is empty.")

    def named(self, setting: str) -> list[str]:
        return find_columns(self.reader.path, self.names, f"data.{setting}", getattr(self.reader.reading, setting))

    def schema(
        self,
        guesses: Mapping[str, Guesses],
        learnt: ParseOptions | None = None,
        sources: Mapping[str, str] | None = None,
    ) -> "Schema":
        """`sources` has the file's names for these columns. `data.categories` and `data.numbers` overrule guesses."""
        schema = Schema(self, sources or {name: name for name in guesses})
        marks = cache(self._decimal_marks)
        for name, tried in guesses.items():
            source = schema.sources[name]
            seen = Surveyed(source, self.censuses[source], self.reader.reading, marks, (learnt or {}).get(name, {}))
            formats = (guess(seen) for guess in self._set_guesses.get(source, tried))
            schema.formats[name] = next(filter(None, formats))
            schema.options[name] = seen.options
            schema.notes += seen.notes
            if not isinstance(schema.formats[name], Numbers):  # then it needs its cells as they were written
                self._numeric.discard(source)
                self._kept = [] if seen.census.lacks_text else self._kept
        return schema

    def chunks(self, label: str) -> Iterator[Cells]:
        return iter(self._kept) if self._kept else self.reader.chunks(label, self._numeric)

    def _decimal_marks(self) -> set[str]:
        untyped = [
            census
            for census in self.censuses.values()
            if census.declared == Declared.NOTHING and pa.string() in census.types
        ]
        cells = pd.Series([cell for census in untyped for cell in list(census.counts)[:1000]], dtype=str)
        marks = certain_marks(bare(cells)) | {"." for census in untyped if census.has_point}
        # Spreadsheets write semicolons where the comma is the decimal mark, so there "1.234" is in doubt too.
        return marks or ({".", ","} if self.reader.shards[0].delimiter == ";" else set())


class Schema:
    """The format of each column. With it any chunk can be typed alone, just as within the whole table."""

    def __init__(self, survey: Survey, sources: Mapping[str, str]) -> None:
        self.survey = survey
        self.sources = sources
        self.notes = list(survey.notes)
        self.formats: dict[str, Format] = {}
        self.options: dict[str, dict[str, str]] = {}

    def table(self, chunks: Iterable[Cells], names: Sequence[str] | None = None) -> pd.DataFrame:
        """Numbers, dates and text, indexed by their places in the file."""
        names, parts, places = list(names or self.formats), [], []
        for cells in chunks:
            parts.append(pa.table([self._read(cells, name) for name in names], names))
            places.append(cells.places)
        whole = pa.concat_tables([part for part in parts if len(part)] or parts, promote_options="permissive")
        return whole.to_pandas().set_axis(places[0].append(places[1:]))

    def lines(self) -> list[str]:
        return [str(note) for note in merged(self.notes)]

    def collected(self) -> pd.DataFrame:
        return self.table(self.survey.chunks("Reading"))

    def counts(self, name: str) -> "pd.Series[int]":
        """Of the values that the survey counted. A cell that does not fit is left for `table` to name."""
        counts = self.survey.censuses[self.sources[name]].counts
        try:
            values = self.formats[name].read(Column(pa.array(counts, pa.string())))
        except CellError:
            return pd.Series(index=pd.Index([], float), dtype=int)
        return pd.Series(counts.values(), dtype=int).groupby(values.to_pandas()).sum()

    def _read(self, cells: Cells, name: str) -> Any:
        column = cells.columns[self.sources[name]]
        try:
            return self.formats[name].read(column)
        except CellError as error:
            cell, what = error.args
            where = place(self.survey.reader.path, cells.places, pc.index(column.texts, cell).as_py())
            raise InputError(f"{where}, column {quoted(self.sources[name])}: {quoted(cell.strip())} {what}") from error
