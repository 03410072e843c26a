"""Rows to codes, and codes to histograms of pulls and curvatures. Each function writes into its last argument."""

import torch
from torch import Tensor

from torchbayes.core.chunks import row_chunks


def code_cells(X: Tensor, thresholds: Tensor, cells: Tensor) -> None:
    """X (n, d), whose first c columns have rising thresholds (c, k) and whose others are levels -> cells (d, n)."""
    for chunk in row_chunks(len(X), X.shape[1], X.device):
        columns = X[chunk].T.contiguous()
        numbers, levels = columns.tensor_split([len(thresholds)])
        codes = torch.cat([torch.searchsorted(thresholds, numbers), levels.nan_to_num(0).long()]) + 1
        cells[:, chunk] = codes.masked_fill_(columns.isnan(), 0)


def count_rows(
    cells: Tensor, offsets: Tensor, columns: Tensor, pulls: Tensor, curvatures: Tensor, sums: Tensor
) -> None:
    """Add pulls and curvatures (folds, n) to `sums` (folds, bins, 2), at each of some `columns`' offset plus code."""
    for some in row_chunks(len(columns), pulls.numel(), cells.device):
        places = cells[columns[some]] + offsets[columns[some], None]
        for channel, values in enumerate((pulls, curvatures)):
            repeated = values.repeat(1, len(places))
            sums[..., channel].scatter_add_(1, places.flatten().expand_as(repeated), repeated)
