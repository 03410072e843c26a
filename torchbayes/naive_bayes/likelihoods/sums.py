"""Sums of rows of a table of log probabilities, picked by each row's slots or sparse entries."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from torchbayes.core.devices import is_accelerator
from torchbayes.core.notes import without_warning
from torchbayes.core.sparse import SparseRows


def slot_sums(by_slot: Tensor, terms: int) -> Callable[[Tensor], Tensor]:
    """For a table (slots, classes), a function from slots (n, terms) to the sums of their rows (n, classes).

    On a CPU, `embedding_bag` is many times faster in float32. So each value is split into a multiple of a
    power of 2, whose float32 sums are exact, and a remainder so small that its rounding does not matter.
    """
    largest = float(by_slot.abs().max()) * terms
    if is_accelerator(by_slot.device) or not 0 < largest < math.inf:
        return lambda slots: embedding_bag(slots, by_slot, mode="sum")
    unit = 2.0 ** (math.ceil(math.log2(largest)) - 23)
    coarse = (by_slot / unit).round() * unit
    halves = torch.cat([coarse, by_slot - coarse], dim=1).float()
    classes = by_slot.shape[1]

    def sums(slots: Tensor) -> Tensor:
        both = embedding_bag(slots, halves, mode="sum")
        return both[:, :classes].double().add_(both[:, classes:])

    return sums


def sparse_product(rows: SparseRows, weights: Tensor, *, presence: bool = False) -> Tensor:
    """rows (n, width) @ weights (width, classes), where a weight of -inf times 0 is 0.

    With `presence`, every positive entry counts as 1.
    """
    impossible = weights.isinf()
    if impossible.any():
        both = sparse_product(rows, torch.cat([weights.masked_fill(impossible, 0), impossible], 1), presence=presence)
        sums, misses = both.chunk(2, 1)
        return sums.masked_fill(misses > 0, -torch.inf)
    weights, products = weights.contiguous(), []
    for _, part in rows.parts(weights.device):
        products.append(as_csr(part, (part.values > 0 if presence else part.values).double()) @ weights)
    return torch.cat(products)


def as_csr(rows: SparseRows, values: Tensor) -> Tensor:
    with without_warning("Sparse CSR tensor support is in beta"):
        offsets = rows.offsets.to(rows.columns.dtype)
        return torch.sparse_csr_tensor(
            offsets, rows.columns, values, rows.shape, device=values.device, check_invariants=False
        )


def sparse_counts(
    rows: SparseRows, labels: Tensor, weights: Tensor | None, classes: int, *, presence: bool = False
) -> Tensor:
    """The column sums of each class's rows: (width, classes)."""
    counts = torch.zeros(classes * rows.width, dtype=torch.float64, device=labels.device)
    for chunk, part in rows.parts(labels.device):
        lengths, entries = part.offsets.diff(), len(part.values)
        cells = (labels[chunk] * rows.width).repeat_interleave(lengths, output_size=entries).add_(part.columns)
        values = (part.values > 0 if presence else part.values).double()
        if weights is not None:
            values = values * weights[chunk].repeat_interleave(lengths, output_size=entries)
        counts.scatter_add_(0, cells, values)
    return counts.view(classes, rows.width).T
