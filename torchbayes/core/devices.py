"""Choosing a device by name, and the questions that every branch for GPUs or for tracing asks."""

import re

import torch
from torch import Tensor

from torchbayes.core.errors import InputError

WITHOUT_FLOAT64 = ("mps",)
# Where reading a number costs nothing. Elsewhere the host must first wait for all the work that it has queued.
HOSTS = ("cpu",)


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
