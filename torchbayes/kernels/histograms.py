"""Rows to codes, and codes to histograms of residuals and curvatures. A twin writes into its last argument."""

import torch
from torch import Tensor

from torchbayes.core.devices import row_chunks
from torchbayes.kernels.dispatch import twinned
from torchbayes.kernels.layout import COUNTED, DERIVED, STATE


@twinned
def code_cells(X: Tensor, thresholds: Tensor, cells: Tensor) -> None:
    """X (n, d), whose first c columns have rising thresholds (c, k) and whose others are levels -> cells (d, n)."""
    for chunk in row_chunks(len(X), X.shape[1], X.device):
        columns = X[chunk].T.contiguous()
        numbers, levels = columns.tensor_split([len(thresholds)])
        codes = torch.cat([torch.searchsorted(thresholds, numbers), levels.nan_to_num(0).long()]) + 1
        cells[:, chunk] = codes.masked_fill_(columns.isnan(), 0)


@twinned
def coarsen_cells(
    cells: Tensor, thresholds: Tensor, strides: Tensor, shifts: Tensor, fewer: Tensor, coarse: Tensor
) -> None:
    """Join each run of `strides` (c,) bins of the numbers' cells (c, n). The first run lacks `shifts` (c,) of them.

    Of the thresholds (c, k), those that are left go to `fewer` (c, m).
    """
    strides, shifts = strides[:, None], shifts[:, None]
    kept = torch.arange(1, fewer.shape[1] + 1, device=cells.device) * strides - shifts - 1
    torch.gather(thresholds, 1, kept.clamp_max(thresholds.shape[1] - 1), out=fewer)
    coarse.copy_(((cells + shifts - 1) // strides + 1) * (cells > 0))


@twinned
def count_rows(
    cells: Tensor, offsets: Tensor, columns: Tensor, residuals: Tensor, curvatures: Tensor, sums: Tensor
) -> None:
    """Add residuals and curvatures (folds, n) to `sums` (folds, bins, 2), at each column's offset plus code."""
    for some in row_chunks(len(columns), residuals.numel(), cells.device):
        places = cells[columns[some]] + offsets[columns[some], None]
        for channel, values in enumerate((residuals, curvatures)):
            repeated = values.repeat(1, len(places))
            sums[..., channel].scatter_add_(1, places.flatten().expand_as(repeated), repeated)


def count_children(
    cells: Tensor,
    offsets: Tensor,
    residuals: Tensor,
    curvatures: Tensor,
    places: Tensor,
    nodes: Tensor,
    parents: Tensor,
    sums: Tensor,
) -> None:
    """The histograms (folds, N, bins, 2) of a level's N open nodes, given those of the level above.

    `places` (folds, n) is each row's node, and `nodes` is (folds, nodes, FIELDS).
    """
    _, first, bins, _ = sums.shape
    states = nodes[:, first : 2 * first, STATE]
    slots = places.long() - first
    counted = states.gather(1, slots) == COUNTED
    flat = sums.zero_().flatten(1, 2)
    for some in row_chunks(len(cells), residuals.numel(), cells.device):
        index = (cells[some] + offsets[some, None] + slots[:, None] * bins).flatten(1)
        for channel, values in enumerate((residuals, curvatures)):
            flat[..., channel].scatter_add_(1, index, (values * counted).repeat(1, some.stop - some.start))
    left_over = (parents[:, :, None] - sums.unflatten(1, (-1, 2)).flip(2)).flatten(1, 2)
    sums.copy_(left_over.where(states[..., None, None] == DERIVED, sums))


@twinned
def look_up(tables: Tensor, codes: Tensor, values: Tensor) -> None:
    """Each fold's value for each row: (folds, k), (folds, n) -> (folds, n)."""
    torch.gather(tables, 1, codes.long(), out=values)
