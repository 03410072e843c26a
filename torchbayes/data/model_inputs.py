"""A new file's cells as the columns that a model learnt."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from torchbayes.core.errors import InputError
from torchbayes.core.ranks import Ranks
from torchbayes.core.roles import InputColumn, Kind
from torchbayes.core.settings import listing, suggestion
from torchbayes.data.guesses import FEATURE, LABEL, NUMBER, Guesses, as_labels_among
from torchbayes.data.options import UNICODE, as_names, folded, notes_on, quoted
from torchbayes.data.source import DataSource
from torchbayes.data.survey import Schema, Survey

Memory = Mapping[str, Any]  # how a training file was read, as JSON


def memory_of(schema: Schema) -> Memory:
    reading = schema.survey.reader.reading
    return {"missing": as_names(reading.missing), "encoding": reading.encoding, "columns": schema.options}


def schema_like(data: DataSource, ranks: Ranks, columns: Mapping[str, InputColumn], memory: Memory) -> Schema:
    """The memory settles only what the settings and the file itself leave in doubt."""
    missing = as_names(data.missing) or memory.get("missing", [])
    encoding = data.encoding or (memory.get("encoding") and [*UNICODE, *as_names(memory["encoding"])])
    reader = replace(data, missing=missing, encoding=encoding).reader(ranks)
    sources = sources_of(str(data.file), [name for name in reader.names if name], columns)
    survey = Survey(reader, exact=[source for name, source in sources.items() if columns[name].levels])
    schema = survey.schema({name: _guesses_for(columns[name]) for name in sources}, memory.get("columns"), sources)
    if missing and not data.missing:
        schema.notes += notes_on(
            map(quoted, missing), "Took for missing, as in training", "data.missing says otherwise."
        )
    return schema


def sources_of(title: str, names: list[str], columns: Mapping[str, InputColumn]) -> dict[str, str]:
    """Which of a table's `names` is each column that a model needs. Groups need not be there."""
    present = {folded(name): name for name in names}
    sources = {name: name if name in names else present.get(folded(name), "") for name in columns}
    if go_by_position(columns, names):
        sources = dict(zip(columns, names, strict=True))
    sources = {name: source for name, source in sources.items() if columns[name].kind is not Kind.UNUSED}
    if absent := [name for name, source in sources.items() if not source and columns[name].kind is not Kind.GROUP]:
        raise InputError(
            f"{title} lacks columns that the model needs: {listing(absent)}.{suggestion(absent[0], names)}"
        )
    return {name: source for name, source in sources.items() if source}


def go_by_position(columns: Collection[str], names: Sequence[str]) -> bool:
    """Whether a model was fitted on as many columns as these, but without names."""
    return len(columns) == len(names) and list(columns) == list(map(str, range(len(names)))) and {*columns} != {*names}


def _guesses_for(column: InputColumn) -> Guesses:
    if column.kind is Kind.NUMBER:
        return NUMBER
    levels: Sequence[Any] = column.levels
    if not all(isinstance(level, str) for level in levels):
        return FEATURE
    return [as_labels_among(set(levels))] if levels else LABEL
