"""The columns that say how rows are related: their group, their time and their exposure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.arrays import require_same_rows
from torchbayes.core.conversion import as_table
from torchbayes.core.devices import is_tracing, require_in_graph
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Coded, ordered
from torchbayes.core.ranks import ALONE, Ranks
from torchbayes.core.settings import column_position
from torchbayes.core.sparse import SparseRows
from torchbayes.core.table import Column, Table
from torchbayes.core.validation import IndependentRows, LaterRows, Validation, WholeGroups


@dataclass(frozen=True)
class Structure:
    """Positions among a table's columns. Those that were given as values are its last `added` ones."""

    groups: int | None = None
    time: int | None = None
    exposure: int | None = None
    added: int = 0

    def state(self) -> dict[str, int]:
        """What `Structure(**state)` takes."""
        return {name: value for name, value in vars(self).items() if value is not None} if self else {}

    def __bool__(self) -> bool:
        return (self.groups, self.time, self.exposure) != (None, None, None)

    def aside(self, width: int) -> list[int]:
        """The columns that are no inputs. A column of times is one, unless new rows will not have it."""
        return sorted({*range(width - self.added, width), *(c for c in (self.groups, self.exposure) if c is not None)})

    def completed(self, table: Table, names: Sequence[str] | None, width: int) -> Table:
        """The table with a column of missing cells for each that new rows may lack: the groups, and added ones."""
        optional = sorted({*range(width - self.added, width), *([] if self.groups is None else [self.groups])})
        if not optional:
            return table
        if names and table.names:
            absent = [names[column] for column in optional if names[column] not in table.names]
        else:
            absent = ["(added)"] * self.added if table.width == width - self.added else []
        return with_columns(table, absent, [missing_cells(table.rows)] * len(absent))

    def validation(self, table: Table, ranks: Ranks = ALONE) -> Validation:
        """With both a time and groups, the later rows are held out, whoever they belong to."""
        if self.time is not None:
            return LaterRows(table.host_numbers(self.time).numpy())
        return IndependentRows(ranks) if self.groups is None else WholeGroups(self.subjects(table).numpy())

    def subjects(self, table: Table) -> Tensor:
        """Each row's position among the sorted groups: (n,), on the CPU."""
        assert self.groups is not None
        column = table.coded(self.groups)
        codes = column.positions_in(ordered(column.levels)).cpu()
        if (codes < 0).any():
            place = table.place(self.groups, int(codes.argmin()))
            raise InputError(f"{place}: the group is missing. Give the row a group, of its own if need be.")
        return codes

    def exposures(self, table: Table) -> Tensor | None:
        """(n,) float64."""
        if self.exposure is None:
            return None
        values = table.numbers([self.exposure])[:, 0].double()
        if is_tracing():
            require_in_graph(values > 0, "An exposure is not positive.")
        elif (wrong := ~((values > 0) & values.isfinite())).any():
            row = int(wrong.nonzero()[0])
            what = "is missing" if values[row].isnan() else f"{float(values[row]):g} is not a positive number"
            raise InputError(f"{table.place(self.exposure, row)}: the exposure {what}. Correct it or drop the row.")
        return values


def structured(
    X: Any, y: Any, ranks: Ranks, given: Mapping[str, Any], convert: Any = as_table
) -> tuple[Any, Structure]:
    """X with any values among the `given` "groups", "time" and "exposure" as its last columns, and their places."""
    given = {name: value for name, value in given.items() if value is not None and value is not False}
    if not given:
        return X, Structure()
    if y is None or not ranks.alone:
        raise InputError(
            f"{' and '.join(given)}= needs all the rows in one table, in one process: call fit(X, y), with no batches "
            "and no process group."
        )
    table, places, width = convert(X), {}, 0
    if isinstance(table.cells, SparseRows):
        raise InputError(f"{' and '.join(given)}= needs a dense table, and this one is sparse.")
    for name, value in given.items():
        width = width or table.width
        if isinstance(value, str | int | np.integer):
            places[name] = column_position(value, table.names and table.names[:width], width, f"{name}=")
        else:
            places[name], table = table.width, _with_values(table, name, value)
    structure = Structure(**places, added=table.width - width)
    _check(table, structure, places)
    return table, structure


def with_columns(table: Table, names: Sequence[str], columns: Sequence[Column]) -> Table:
    if not columns:
        return table
    table = table.dense()
    cells = [*map(table.column, range(table.width)), *columns]
    return replace(table, cells=cells, names=table.names and [*table.names, *names])


def missing_cells(rows: int) -> Tensor:
    return torch.full((rows,), torch.nan, dtype=torch.float64, device="cpu")


def _with_values(table: Table, setting: str, values: Any) -> Table:
    if isinstance(values, torch.distributed.ProcessGroup):
        raise InputError(f"{setting}= is about the rows, and this is a process group. That goes to group=.")
    if setting == "exposure":
        raise InputError("exposure= must name a column of X, since new rows need theirs too.")
    own = as_table(values.to_frame() if hasattr(values, "to_frame") else values, setting)
    require_same_rows(table.rows, own.rows, (table.title, setting))
    if own.width != 1:
        raise InputError(f"{setting}= must be a column's name, or one value for each row, not {own.width}.")
    return with_columns(table, [f"({setting})"], [own.column(0)])


def _check(table: Table, structure: Structure, places: Mapping[str, int]) -> None:
    if len(set(places.values())) < len(places):
        raise InputError(f"{' and '.join(f'{name}=' for name in places)} must be different columns.")
    if len(structure.aside(table.width)) == table.width:
        raise InputError(f"{table.title} has no column to predict from, apart from the {' and the '.join(places)}.")
    if structure.groups is not None and not structure.subjects(table).any():
        raise InputError(f"{table.place(structure.groups)} has only one group, and at least two are needed.")
    if structure.time is not None:
        if isinstance(table.column(structure.time), Coded):
            raise InputError(f"{table.place(structure.time)}: time= must be dates or numbers, and this is text.")
        times = table.numbers([structure.time]).double()
        if len(times[times.isfinite()].unique()) < 2:
            raise InputError(f"{table.place(structure.time)} has only one time, and at least two are needed.")
    structure.exposures(table)
