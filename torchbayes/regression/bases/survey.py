"""What one pass tells of the columns of x."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchbayes.core.batches import Batch
from torchbayes.core.bounds import TINY
from torchbayes.core.devices import row_chunks
from torchbayes.core.encoder import Levels
from torchbayes.core.levels import Coded


@dataclass(frozen=True)
class ColumnSurvey:
    """Of some rows. Its tensors are on the CPU."""

    rows: int
    levels: Levels
    ends: Tensor  # (2, width) the least and greatest numbers; (inf, -inf) for text, or for no number at all
    gaps: Tensor  # (width,) bool: whether a cell is missing
    moments: Tensor  # (3, width) the weight, mean and standard deviation of the numbers

    @classmethod
    def of(cls, batch: Batch, levels: Levels) -> "ColumnSurvey":
        """Rows without weight have no part in the ends and the moments."""
        table, parts = batch.table.dense(), []
        numeric = table.text_as_missing()
        for chunk in row_chunks(table.rows, table.width, numeric.take(slice(1)).numbers().device):
            numbers = numeric.take(chunk).numbers().detach().double()
            is_gap = numbers.isnan()
            weights = (~is_gap).double() * (1 if batch.weights is None else batch.weights[chunk, None].to(numbers))
            ends = numbers.where(weights > 0, torch.inf).amin(0), numbers.where(weights > 0, -torch.inf).amax(0)
            moments = pooled(weights, numbers.nan_to_num(0.0), numbers.new_zeros(()))
            parts.append(torch.stack([*ends, is_gap.any(0), *moments]))
        lows, highs, gaps, *of_parts = torch.stack(parts).cpu().unbind(1)
        gaps = gaps.any(0)
        for index, column in enumerate(table.cells if isinstance(table.cells, list) else []):
            gaps[index] = None in column.levels if isinstance(column, Coded) else gaps[index]
        return cls(table.rows, levels, torch.stack([lows.amin(0), highs.amax(0)]), gaps, pooled(*of_parts))


def pooled(weights: Tensor, means: Tensor, deviations: Tensor) -> Tensor:
    """The moments of k parts together: (k, width) each -> (3, width)."""
    total = weights.sum(0)
    shares = weights / total.clamp_min(TINY)
    mean = (shares * means).sum(0)
    distances = (means - mean).hypot(deviations) * shares.sqrt()
    unit = distances.amax(0).clamp_min(TINY)  # in which no square overflows
    return torch.stack([total, mean, unit * (distances / unit).norm(dim=0)])
