"""Choosing a device, the questions that every branch for GPUs or for tracing asks, and chunks that fit a device."""

import re
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.errors import InputError

WITHOUT_FLOAT64 = ("mps",)
# Where reading a number costs nothing. Elsewhere the host must first wait for all the work that it has queued.
HOSTS = ("cpu",)
# On a CPU a piece should stay in cache; a GPU wants few, large launches.
CPU_CELLS = 1 << 18
ACCELERATOR_CELLS = 1 << 24


def choose_device(name: str) -> torch.device:
    """For "auto", the first CUDA device if there is one, else the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    require_float64(str(name).partition(":")[0])
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", str(name)):
        raise InputError(f'device must be "auto", "cpu", "cuda" or "cuda:N", not "{name}".')
    device = torch.device(name)
    count = torch.cuda.device_count()
    if device.type == "cuda" and (device.index or 0) >= count:
        if torch.version.cuda is None:
            cause = f"this build of PyTorch ({torch.__version__}) has no CUDA support"
        else:
            cause = f"PyTorch finds {count or 'no'} CUDA GPU{'' if count == 1 else 's'} here"
        raise InputError(f"device={name} cannot be used: {cause}. Use device=cpu or device=auto.")
    return device


def require_float64(kind: str) -> None:
    if kind in WITHOUT_FLOAT64:
        raise InputError(
            f'The device "{kind}" has no float64, which exact counts and evidence need. Use the CPU or a CUDA GPU.'
        )


def is_tracing() -> bool:
    """Whether `torch.compile` or `torch.export` is making a graph, in which no step may depend on a value."""
    return torch.compiler.is_compiling()


def is_accelerator(device: torch.device) -> bool:
    """Whether each call is costly and each number cheap, so that few large operations beat many small ones."""
    return device.type != "cpu"


def can_peek(values: Tensor) -> bool:
    """Whether a shortcut may be chosen by looking at the values: not on a GPU, nor while a graph is traced."""
    return values.device.type in HOSTS and not is_tracing()


def may_have_gaps(values: Tensor) -> bool:
    """False only if it was cheap to see that there is no NaN."""
    return not can_peek(values) or bool(values.detach().sum().isnan())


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


def require_in_graph(holds: Tensor, message: str) -> None:
    """The check that a compiled or exported graph can make: it raises a RuntimeError when it runs, and names no row."""
    torch._assert_async(holds.all(), message)
