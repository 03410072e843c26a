"""Tables that hold several series, one row for each series and time."""

from collections.abc import Hashable, Sequence
from itertools import combinations

import torch
from torch import Tensor

from torchbayes.core.errors import InputError
from torchbayes.core.table import Table
from torchbayes.core.times import Time, is_named_like_a_time, time_in

# A column names the series of a long table only if each has about this many rows.
FEWEST_ROWS_OF_A_SERIES = 5


def rows_of_each(table: Table, keys: Sequence[int]) -> dict[Hashable, Tensor]:
    """By the value of one key, or a tuple of several, in the order of their first rows. A missing value is None."""
    groups, coded = _codes(table, keys), [table.coded(key) for key in keys]
    each = sorted(groups.argsort(stable=True).split(groups.bincount().tolist()), key=lambda rows: int(rows[0]))
    names = [tuple(column.levels[int(column.codes[rows[0]])] for column in coded) for rows in each]
    return {name[0] if len(keys) == 1 else name: rows for name, rows in zip(names, each, strict=True)}


def require_one_series(table: Table, columns: Sequence[int], time: Time | None) -> None:
    """If the times repeat, and one or two of these columns tell why, say so."""
    time = time or time_in(table, columns, sample=torch.arange(table.rows, device="cpu"))
    if time is None or _codes(table, time.columns).max() >= table.rows * 2 / 3:
        return
    names, most = table.names or [], table.rows / FEWEST_ROWS_OF_A_SERIES
    others = [at for at in columns if at not in time.columns and not is_named_like_a_time(names[at])]
    sizes = {at: (isinstance(table.column(at), Tensor), len(table.coded(at).levels)) for at in others}
    keys = sorted((at for at in others if 1 < sizes[at][1] <= most), key=sizes.__getitem__)[:4]
    for chosen in [*combinations(keys, 1), *combinations(keys, 2)]:
        if (
            _codes(table, chosen).max() < most
            and _codes(table, [*chosen, *time.columns]).max() >= 0.99 * table.rows - 1
        ):
            by = [names[at] for at in chosen]
            raise InputError(
                f"{table.place(time.columns[0])}: the times repeat, once for each {' and '.join(by)}. Ask of each "
                f"series with {table.setting('by', by)}, or leave out {' and '.join(by)} to take all rows as one."
            )


def _codes(table: Table, columns: Sequence[int]) -> Tensor:
    """From 0, and the same for rows that agree in these columns: (rows,)."""
    codes = torch.zeros(table.rows, dtype=torch.int64, device="cpu")
    for column in map(table.coded, columns):
        codes = (codes * len(column.levels) + column.codes.cpu()).unique(return_inverse=True)[1]
    return codes
