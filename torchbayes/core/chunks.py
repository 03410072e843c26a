"""Cutting rows into pieces whose work fits the device."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.devices import is_accelerator, is_tracing

# On a CPU a piece should stay in cache; a GPU wants few, large launches.
CPU_CELLS = 1 << 18
ACCELERATOR_CELLS = 1 << 24


def chunk_rows(width: int, device: torch.device, least: int = 1) -> int:
    """How many rows to take at once when each needs `width` numbers of working memory."""
    cells = ACCELERATOR_CELLS if is_accelerator(device) else CPU_CELLS
    return max(least, cells // max(width, 1))


def row_chunks(rows: int, width: int, device: torch.device, least: int = 1) -> Iterator[slice]:
    if is_tracing():  # a graph has no loops
        return iter([slice(0, rows)])
    step = chunk_rows(width, device, least)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def large_empty(rows: int, width: int, device: torch.device) -> Tensor:
    """Room for a float64 result. NumPy asks the system for huge pages, which are quicker to first touch."""
    if not is_accelerator(device):
        return torch.from_numpy(np.empty((rows, width)))
    return torch.empty(rows, width, dtype=torch.float64, device=device)
