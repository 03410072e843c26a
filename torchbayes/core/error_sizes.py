"""How the size of a model's held-out errors follows the columns: a product of a few step functions."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torchbayes.core.bins import MOST_BINS, Bins, binned, bins_for
from torchbayes.core.bounds import TINY
from torchbayes.core.table import Table

MOST_FACTORS, ROWS_OF_A_BIN = 6, 40
MOST_COLUMNS = 500
# The prior variances of a bin's relative size, among which the evidence chooses.
VARIANCES = (0.01, 0.03, 0.1, 0.3, 1.0)
# In mean errors. One wild error says little of its neighbours.
LARGEST_ERROR = 8.0
LEAST_FACTOR = 0.05


class SizeFactor(Bins):
    sizes: list[float]  # of each bin


def learn_factors(table: Table, columns: Sequence[int], errors: Tensor, redundancy: float) -> list[SizeFactor]:
    """From absolute errors (n,). The column with the greatest Bayes factor joins, while that is clear.

    So many rows as `redundancy` count as one.
    """
    count = min(table.rows // ROWS_OF_A_BIN, MOST_BINS - 1)
    if count < 2 or not columns:
        return []
    candidates = [bins_for(table, column, count) for column in columns[:MOST_COLUMNS]]
    bins = torch.stack([binned(table, factor) for factor in candidates])
    errors, ones = errors.cpu(), torch.ones(bins.shape, dtype=torch.float64, device="cpu")
    rows = ones.new_zeros(len(bins), MOST_BINS).scatter_add_(1, bins, ones)
    variances = ones.new_tensor(VARIANCES)[:, None, None]
    factors = list[SizeFactor]()
    for _ in range(MOST_FACTORS):
        relative = (errors / errors.mean().clamp_min(TINY)).clamp_max(LARGEST_ERROR)
        relative = relative / relative.mean().clamp_min(TINY) - 1
        means = torch.zeros_like(rows).scatter_add_(1, bins, relative.expand_as(bins)) / rows.clamp_min(1)
        precisions = rows / redundancy / relative.var().clamp_min(1e-12)
        shrinkage = precisions * variances / (1 + precisions * variances)
        evidence = (means.square() * precisions * shrinkage - (precisions * variances).log1p()).sum(2) / 2
        prior, best = divmod(int(evidence.argmax()), len(bins))
        if evidence[prior, best] < math.log(len(VARIANCES) * len(bins)):
            break
        sizes = (1 + shrinkage[prior, best] * means[best]).clamp_min(LEAST_FACTOR)
        factors.append(SizeFactor(**candidates[best], sizes=sizes.tolist()))
        errors = errors / sizes[bins[best]]
    return factors


def sizes_of(table: Table, factors: Sequence[SizeFactor]) -> Tensor:
    """(n,), on the CPU."""
    product = torch.ones(table.rows, dtype=torch.float64, device="cpu")
    for factor in factors:
        product *= product.new_tensor(factor["sizes"])[binned(table, factor)]
    return product
