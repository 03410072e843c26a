"""What one pass tells of the columns of x."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from torchbayes.core.batches import Batch
from torchbayes.core.bounds import TINY
from torchbayes.core.devices import may_have_gaps, row_chunks
from torchbayes.core.encoder import Levels
from torchbayes.core.levels import Coded
from torchbayes.core.table import Table


@dataclass(frozen=True)
class ColumnSurvey:
    """Of some rows. Its tensors are on the CPU."""

    rows: int
    levels: Levels
    ends: Tensor  # (2, width) the least and greatest numbers; (inf, -inf) for text, or for no number at all
    gaps: Tensor  # (width,) bool: whether a cell is missing
    moments: Tensor | None = None  # (3, width) the weight, mean and standard deviation of the numbers


def _runs(batch: Batch) -> Sequence[slice]:
    table = batch.table.dense().text_as_missing()
    return list(row_chunks(table.rows, table.width, table.take(slice(1)).numbers().device))


def ends_and_gaps(batch: Batch) -> tuple[Tensor, Tensor]:
    """The `ends` and the `gaps` of a `ColumnSurvey`, from the rows that have any weight."""
    table, parts = batch.table.dense(), []
    numeric = table.text_as_missing()
    for chunk in _runs(batch):
        lows = highs = numbers = numeric.take(chunk).numbers().detach().double()
        gaps = torch.zeros_like(numbers[0])
        if may_have_gaps(numbers):
            missing = numbers.isnan()
            lows = lows.masked_fill(missing, torch.inf)
            highs = highs.masked_fill(missing, -torch.inf)
            gaps = missing.any(0).double()
        if batch.weights is not None:
            unused = batch.weights[chunk, None].to(lows.device) == 0
            lows = lows.masked_fill(unused, torch.inf)
            highs = highs.masked_fill(unused, -torch.inf)
        parts.append(torch.stack([lows.amin(0), highs.amax(0), gaps]))
    lows, highs, gaps = torch.stack(parts).cpu().unbind(1)
    gaps = gaps.any(0)
    for index, column in _categories(table):
        gaps[index] = None in column.levels
    return torch.stack([lows.amin(0), highs.amax(0)]), gaps


def moments_of(batch: Batch) -> Tensor:
    """The `moments` of a `ColumnSurvey`."""
    numeric, parts = batch.table.dense().text_as_missing(), []
    for chunk in _runs(batch):
        numbers = numeric.take(chunk).numbers().detach().double()
        weights = numbers.isfinite().double()
        if batch.weights is not None:
            weights = weights * batch.weights[chunk, None].to(numbers.device)
        parts.append(pooled(weights, numbers.nan_to_num(0.0), numbers.new_zeros(())))
    return pooled(*torch.stack(parts).cpu().unbind(1))


def pooled(weights: Tensor, means: Tensor, deviations: Tensor) -> Tensor:
    """The moments of k parts together: (k, width) each -> (3, width)."""
    total = weights.sum(0)
    shares = weights / total.clamp_min(TINY)
    mean = (shares * means).sum(0)
    distances = (means - mean).hypot(deviations) * shares.sqrt()
    unit = distances.amax(0).clamp_min(TINY)  # in which no square overflows
    return torch.stack([total, mean, unit * (distances / unit).norm(dim=0)])


def _categories(table: Table) -> list[tuple[int, Coded]]:
    cells = table.cells if isinstance(table.cells, list) else []
    return [(index, column) for index, column in enumerate(cells) if isinstance(column, Coded)]
