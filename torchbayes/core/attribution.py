"""What each column does to any model's output, found by putting other values in its place."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.levels import Coded, Level
from torchbayes.core.table import Column, Table

Output = Callable[[Table], Tensor]  # (n, outputs)
Typical = list[list[Level | None]]  # a few rows, none of them real
TYPICAL_ROWS = 6
CELLS = 2_000_000  # that a model is given at once


def typical_rows(table: Table, blank: Collection[int] = ()) -> Typical:
    """Each column's quantiles, or its levels as often as they come, in an order of its own. `blank` ones are gaps."""
    draw, shares, columns = np.random.default_rng(0), (np.arange(TYPICAL_ROWS) + 0.5) / TYPICAL_ROWS, []
    for index in range(table.width):
        cells = table.coded(index) if index not in blank else Coded([None], torch.zeros(1, dtype=torch.int64))
        counts = np.bincount(cells.codes.cpu().numpy(), minlength=len(cells.levels))
        picks = counts.cumsum().searchsorted(draw.permutation(shares) * counts.sum())
        columns.append([cells.levels[pick] for pick in picks])
    return [list(row) for row in zip(*columns, strict=True)]


def shapley_shares(output: Output, table: Table, typical: Typical) -> tuple[Tensor, Tensor]:
    """The typical rows' mean output (outputs,), and each column's share of the rest (n, columns, outputs).

    Each typical row is turned into the given one a column at a time, and a column gets the change at its step. Half
    of them go through the columns backwards, so that two columns share evenly what they do together.
    """
    width, step = table.width, max(CELLS // (table.width * (table.width + 1)), 1)
    parts, starts = [], []
    for chunk in (table.take(slice(first, first + step)) for first in range(0, table.rows, step)):
        shares, starts = [], []
        for number, row in enumerate(typical):
            turn = torch.arange(width, device="cpu").flip([0] * (number % 2))
            is_own = torch.arange(width + 1, device="cpu")[:, None] > turn
            columns = [_mixed(chunk.column(index), row[index], is_own[:, index]) for index in range(width)]
            outputs = output(replace(table, cells=columns)).unflatten(0, (width + 1, chunk.rows))
            shares.append(outputs.diff(dim=0)[turn])
            starts.append(outputs[0, 0])
        parts.append(torch.stack(shares).mean(0).transpose(0, 1))
    return torch.stack(starts).mean(0), torch.cat(parts)


def partial_dependence(output: Output, table: Table, column: int, values: Sequence[Level | None]) -> Tensor:
    """The mean output, were every row to have each of these values in that column: (values, outputs)."""
    rows = torch.arange(table.rows, device="cpu").repeat(len(values))
    many, which = table.take(rows), torch.arange(len(values), device="cpu").repeat_interleave(table.rows)
    is_numeric = isinstance(table.column(column), Tensor)
    given = torch.from_numpy(np.array(values, np.float64))[which] if is_numeric else Coded(values, which)
    return output(_with(many, column, given)).unflatten(0, (len(values), table.rows)).mean(1)


def shuffled_moves(output: Output, table: Table) -> Tensor:
    """How far the output moves, on average, when one column takes other rows' values: (columns,)."""
    order = torch.randperm(table.rows, generator=torch.Generator().manual_seed(0), device="cpu")
    table, others = table.take(order), table.take(order.roll(1))
    before = output(table)
    moves = (output(_with(table, index, others.column(index))) - before for index in range(table.width))
    return torch.stack([move.abs().sum(1).mean() for move in moves])


def _with(table: Table, column: int, cells: Column) -> Table:
    return replace(table, cells=[cells if index == column else table.column(index) for index in range(table.width)])


def _mixed(cells: Column, other: Level | None, is_own: Tensor) -> Column:
    """For each step, the cells (n,) or else the other value: (steps n,)."""
    if isinstance(cells, Tensor) and not isinstance(other, str):
        own = cells.detach().to("cpu", torch.float64)
        return own.where(is_own[:, None], torch.nan if other is None else float(other)).flatten()
    coded = cells if isinstance(cells, Coded) else Table(cells[:, None]).coded(0)
    levels = list(dict.fromkeys([*coded.levels, other]))
    return Coded(levels, coded.positions_in(levels).cpu().where(is_own[:, None], levels.index(other)).flatten())  # type: ignore[arg-type]
