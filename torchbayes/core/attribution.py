"""What each column does to any model's output, found by putting other values in its place."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.levels import Coded, Level
from torchbayes.core.roles import roles_of
from torchbayes.core.sampling import sampled, shuffled
from torchbayes.core.table import Column, Table, decoded_numbers

Output = Callable[[Table], Tensor]  # (n, outputs)
Typical = list[list[Level | None]]  # a few rows, none of them real
TYPICAL_ROWS, TYPICAL_FROM = 6, 10_000  # so many typical rows are made, from a sample of so many


def typical_rows(table: Table) -> Typical:
    """Each column's quantiles, or its levels as often as they come, in an order of its own.

    Free text and identifiers are gaps, since a saved model keeps these rows.
    """
    table = sampled(table, TYPICAL_FROM)
    draw = np.random.default_rng(0)
    shares = (np.arange(TYPICAL_ROWS) + 0.5) / TYPICAL_ROWS
    columns = []
    for index, role in enumerate(roles_of(table)):
        is_blank = role.is_free_text or role.is_identifier
        cells = Coded([None], torch.zeros(1, dtype=torch.int64)) if is_blank else table.coded(index)
        counts = np.bincount(cells.codes.cpu().numpy(), minlength=len(cells.levels))
        picks = counts.cumsum().searchsorted(draw.permutation(shares) * counts.sum())
        columns.append([cells.levels[pick] for pick in picks])
    return [list(row) for row in zip(*columns, strict=True)]


def shapley_shares(output: Output, table: Table, typical: Typical) -> tuple[Tensor, Tensor]:
    """The typical rows' mean output (outputs,), and each column's share of the rest (n, columns, outputs).

    Each typical row is turned into the given one a column at a time, and a column gets the change at its step. Half
    of them go through the columns backwards, so that two columns share evenly what they do together.
    """
    width = table.width
    step = max(2_000_000 // (table.width * (table.width + 1)), 1)  # so many cells go to the model at once
    parts, starts = [], list[Tensor]()
    for chunk in (table.take(slice(first, first + step)) for first in range(0, table.rows, step)):
        shares, starts = [], []
        for number, row in enumerate(typical):
            turn = torch.arange(width, device="cpu")
            if number % 2:
                turn = turn.flip(0)
            is_kept = torch.arange(width + 1, device="cpu")[:, None] > turn
            columns = [_mixed(chunk.column(index), row[index], is_kept[:, index]) for index in range(width)]
            outputs = output(replace(table, cells=columns)).unflatten(0, (width + 1, chunk.rows))
            shares.append(outputs.diff(dim=0)[turn])
            starts.append(outputs[0, 0])
        parts.append(torch.stack(shares).mean(0).transpose(0, 1))
    return torch.stack(starts).mean(0), torch.cat(parts)


def share_names(columns: Iterable[str]) -> list[str]:
    """The keys of an explanation: the intercept, and then the columns, of which one may have its name."""
    return ["intercept", *("intercept'" if name == "intercept" else name for name in columns)]


def at_each(output: Output, table: Table, column: int, values: Sequence[Level | None]) -> Tensor:
    """The rows' outputs, were they all to have each of these values in that column: (values, n, ...)."""
    cells = Coded(values, torch.arange(len(values), device="cpu").repeat_interleave(table.rows))
    is_number = not any(isinstance(value, str) for value in values)
    many = table.take(torch.arange(table.rows, device="cpu").repeat(len(values)))
    return output(many.with_cells({column: decoded_numbers(cells) if is_number else cells})).unflatten(
        0, (-1, table.rows)
    )


def importances(output: Output, table: Table, groups: Sequence[Sequence[int]], seed: int = 0) -> Tensor:
    """How far the outputs move, on average, when each group of columns takes other rows' values: (groups,)."""
    order = torch.from_numpy(shuffled(np.arange(table.rows), table.rows, seed))
    table, others = table.take(order), table.take(order.roll(1))
    outputs = output(table)
    changed = (table.with_cells({column: others.column(column) for column in group}) for group in groups)
    return torch.stack([(output(rows) - outputs).abs().sum(1).mean() for rows in changed])


def local_effects(output: Output, table: Table, column: int, edges: Tensor, outputs: Tensor) -> Tensor:
    """Apley and Zhu's accumulated local effects of a numeric column, at rising edges (k,): (k, outputs).

    A row moves only across its own interval, so the model is not asked about rows that could not be, as it would be
    where columns go together. The curve is centred on the rows' `outputs` (n, outputs).
    """
    values = table.host_numbers(column)
    outputs = outputs.cpu()
    known = ~values.isnan()
    bins = (torch.searchsorted(edges, values.contiguous()) - 1).clamp(0, len(edges) - 2)
    low, high = (output(table.with_cells({column: edges[bins + side]})).cpu() for side in (0, 1))
    sizes = bins[known].bincount(minlength=len(edges) - 1).clamp_min(1)[:, None]
    rises = low.new_zeros(len(sizes), low.shape[1]).index_add_(0, bins[known], (high - low)[known]) / sizes
    curve = pad(rises.cumsum(0), (0, 0, 1, 0))
    nearest = (values[known, None] - edges).abs().argmin(1)
    return curve + (outputs[known] - curve[nearest]).mean(0).nan_to_num(0)


def _mixed(cells: Column, other: Level | None, is_kept: Tensor) -> Column:
    """For each step, the cells (n,) or else the other value: (steps n,)."""
    if isinstance(cells, Tensor) and not isinstance(other, str):
        numbers = cells.detach().to("cpu", torch.float64)
        return numbers.where(is_kept[:, None], torch.nan if other is None else float(other)).flatten()
    coded = cells if isinstance(cells, Coded) else Table(cells[:, None]).coded(0)
    levels = list(dict.fromkeys([*coded.levels, other]))
    return Coded(levels, coded.positions_in(levels).cpu().where(is_kept[:, None], levels.index(other)).flatten())  # type: ignore[arg-type]
