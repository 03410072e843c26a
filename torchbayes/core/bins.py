"""A column of any kind, cut into a few bins that JSON can describe."""

from typing import Any, TypedDict

import torch
from torch import Tensor

from torchbayes.core.levels import Coded, Level
from torchbayes.core.table import Table

MOST_BINS = 12


class Bins(TypedDict):
    """The last bin holds the missing cells, and every level that has no bin of its own."""

    column: int
    edges: list[float]  # between a number's bins
    levels: list[Level]  # that have a bin each


def bins_for(table: Table, column: int, count: int) -> Bins:
    """The commonest levels, or so many bins of about equally many numbers."""
    cells = table.column(column)
    if isinstance(cells, Coded):
        commonest = (cells.levels[code] for code in cells.codes.bincount().argsort(descending=True).tolist())
        levels: Any = [level for level in commonest if level is not None][: MOST_BINS - 1]
        return Bins(column=column, edges=[], levels=levels)
    values = cells.detach().cpu().double()
    values = values[~values.isnan()].sort().values
    edges = values[torch.arange(1, count, device="cpu") * len(values) // count].unique() if len(values) else values
    return Bins(column=column, edges=edges.tolist(), levels=[])


def binned(table: Table, bins: Bins) -> Tensor:
    """Each row's bin: (n,), on the CPU."""
    if bins["levels"] or isinstance(table.column(bins["column"]), Coded):
        return table.coded(bins["column"]).positions_in(bins["levels"]).cpu() % MOST_BINS
    values = table.host_numbers(bins["column"]).contiguous()
    return torch.bucketize(values, values.new_tensor(bins["edges"])).masked_fill_(values.isnan(), MOST_BINS - 1)
