"""Tables of the same columns, one below another."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.levels import Coded, Level
from torchbayes.core.sparse import SparseRows
from torchbayes.core.table import Column, Table


def joined(tables: Sequence[Table]) -> Table:
    """The rows of all the tables, in new memory. A column that is text in any of them is text in the whole."""
    tables = [table for table in tables if table.rows] or tables[:1]
    first = tables[0]
    if len(matrices := [table.cells for table in tables if isinstance(table.cells, Tensor)]) == len(tables):
        return replace(first, cells=_joined_numbers(matrices))
    if len(parts := [table.cells for table in tables if isinstance(table.cells, SparseRows)]) == len(tables):
        offsets = pad(torch.cat([part.offsets.diff() for part in parts]).cumsum(0), (1, 0))
        columns = torch.cat([part.columns for part in parts])
        values = _joined_numbers([part.values for part in parts])
        return replace(first, cells=SparseRows(offsets, columns, values, first.width))
    tables = [table.dense() for table in tables]
    return replace(first, cells=[_joined_column(tables, index) for index in range(first.width)])


def _joined_numbers(parts: list[Tensor]) -> Tensor:
    # Torch would join int64 and float32 as float32, which loses digits.
    return torch.cat(parts if len({part.dtype for part in parts}) == 1 else [part.double() for part in parts])


def _joined_column(tables: Sequence[Table], index: int) -> Column:
    numbers = [column for table in tables if isinstance(column := table.column(index), Tensor)]
    if len(numbers) == len(tables):
        return _joined_numbers(numbers)
    known: dict[Level | None, int] = {}
    codes = [
        part.codes.new_tensor([known.setdefault(level, len(known)) for level in part.levels])[part.codes].cpu()
        for part in (table.coded(index) for table in tables)
    ]
    return Coded(list(known), torch.cat(codes))
