"""Choosing a device by name."""

import re

import torch

from torchbayes.core.errors import InputError


def choose_device(name: str) -> torch.device:
    """ "auto" is the first CUDA device if there is one, else the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", str(name)):
        raise InputError(f'device must be "auto", "cpu", "cuda" or "cuda:N", not "{name}".')
    device, count = torch.device(name), torch.cuda.device_count()
    if device.type == "cuda" and (device.index or 0) >= count:
        if torch.version.cuda is None:
            cause = f"this build of PyTorch ({torch.__version__}) has no CUDA support"
        else:
            cause = f"PyTorch finds {count or 'no'} CUDA GPU{'s' * (count != 1)} here"
        raise InputError(f"device={name} cannot be used: {cause}. Use device=cpu or device=auto.")
    return device
