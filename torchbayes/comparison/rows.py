"""The rows that every model sees, and their sums of squares."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.comparison.gram import Gram, centred
from torchbayes.core.devices import row_chunks
from torchbayes.core.errors import InputError
from torchbayes.core.notes import tell
from torchbayes.core.table import Table

FIRST_ROWS = 1_001  # whose medians are the origin


class Sums(NamedTuple):
    """Of z = [1, columns, y], the last two less their `origin`."""

    origin: Tensor  # (d + 1,)
    products: Tensor  # (d + 2, d + 2)
    by_group: Tensor  # (groups, d + 2)


@dataclass(frozen=True)
class Rows:
    columns: Callable[[slice], Tensor]  # of these rows: (rows, d)
    owners: Tensor  # (d,) the term of each column
    y: Tensor  # (n,)
    weights: Tensor | None  # (n,) how many rows each stands for
    groups: Tensor | None  # (n,) codes from 0
    exposures: Tensor | None  # (n,)

    @cached_property
    def count(self) -> float:
        return float(len(self.y) if self.weights is None else self.weights.sum())

    @cached_property
    def frequencies(self) -> Tensor:
        return torch.ones_like(self.y) if self.weights is None else self.weights

    @cached_property
    def group_count(self) -> int:
        return 0 if self.groups is None else int(self.groups.max()) + 1

    def chunks(self) -> Iterator[slice]:
        return row_chunks(len(self.y), len(self.owners) + 2, self.y.device, least=1_024)

    @cached_property
    def sums(self) -> Sums:
        """In one pass. An origin among the values keeps their digits, and makes a constant column exactly 0."""
        first = slice(0, FIRST_ROWS)
        origin = torch.column_stack([self.columns(first), self.y[first]]).median(0).values
        size = len(origin) + 1
        products, by_group = origin.new_zeros(size, size), origin.new_zeros(self.group_count, size)
        for rows in self.chunks():
            z = torch.column_stack([torch.ones_like(self.y[rows]), self.columns(rows), self.y[rows]])
            z[:, 1:] -= origin
            weighted = z if self.weights is None else z * self.weights[rows, None]
            products.addmm_(z.T, weighted)
            if self.groups is not None:
                by_group.index_add_(0, self.groups[rows], weighted)
        return Sums(origin, products, by_group)

    @cached_property
    def gram(self) -> Gram:
        """Of the centred columns and y, with the rows taken as independent."""
        return Gram(centred(self.sums.products)[None], self.owners)

    def steps(self) -> Tensor:
        """A usual change in each column (d,): a standard deviation, or the gap between its only two values."""
        deviations = (centred(self.sums.products).diagonal()[:-1].clamp_min(0) / self.count).sqrt()
        first = self.columns(slice(0, FIRST_ROWS))
        low, high = first.aminmax(dim=0)
        return (high - low).where(((first == low) | (first == high)).all(0) & (high > low), deviations)

    def varies_within_groups(self) -> bool:
        assert self.groups is not None
        of_groups = self.y.new_zeros(self.group_count).index_put_((self.groups,), self.y)
        return bool((of_groups[self.groups] != self.y).any())

    def one_for_each_group(self) -> "Rows":
        """With the mean of each column. For a target that is the same throughout a group."""
        assert self.groups is not None
        origin, _, by_group = self.sums
        means = by_group[:, 1:-1] / by_group[:, :1] + origin[:-1]
        sizes = self.groups.bincount()
        y = self.y.new_zeros(self.group_count).index_put_((self.groups,), self.y)
        weights = None if self.weights is None else by_group[:, 0] / sizes
        weights = None if weights is None else weights / weights.mean()
        exposures = None if self.exposures is None else self.groups.bincount(self.exposures) / sizes
        return replace(self, columns=means.__getitem__, y=y, weights=weights, groups=None, exposures=exposures)


def complete_rows(table: Table, y: Table) -> Tensor:
    """Which rows have no gap: (n,) bool, on the CPU. It tells of the others. Both tables must have names."""
    gaps = [((own.names or [])[at], cells) for own in (table, y) for at, cells in gaps_by_column(own).items()]
    if not gaps:
        return torch.ones(table.rows, dtype=torch.bool, device="cpu")
    complete = ~torch.stack([cells for _, cells in gaps]).any(0)
    counts = sorted(((int(cells.sum()), name) for name, cells in gaps), reverse=True)
    where = ", ".join(f'{count:,} in "{name}"' for count, name in counts[:5]) + (", ..." if counts[5:] else "")
    if not complete.any():
        raise InputError(f"Every row has a gap: {where}. Leave out the columns that have most.")
    tell(
        f"Left out {int((~complete).sum()):,} of {table.rows:,} rows for gaps ({where}): all models see the same rows."
    )
    return complete


def gaps_by_column(table: Table) -> dict[int, Tensor]:
    """Of the columns that have any, by position: (n,) bool, on the CPU."""
    if isinstance(table.cells, Tensor) and not table.cells.detach().sum().isnan():
        return {}
    return {column: gaps for column in range(table.width) if (gaps := table.is_missing(column).cpu()).any()}
