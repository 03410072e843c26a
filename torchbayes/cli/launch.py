"""Joining the other processes that torchrun started."""

import gc
import os

import torch
from torch import distributed

from torchbayes.core.devices import choose_device
from torchbayes.core.errors import InputError
from torchbayes.core.ranks import ALONE, Ranks


def join(device_name: str) -> tuple[Ranks, torch.device]:
    """Under torchrun, a GPU that has no number is this rank's own."""
    device = choose_device(device_name)
    if os.environ.get("WORLD_SIZE", "1") == "1" or not {"RANK", "MASTER_ADDR", "MASTER_PORT"} <= set(os.environ):
        return ALONE, device
    if device.type == "cuda":
        device = _gpu_of_this_rank() if device.index is None else device
        torch.cuda.set_device(device)
    if not distributed.is_initialized():  # a sweep joins once
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    return Ranks(distributed.group.WORLD), device


def _gpu_of_this_rank() -> torch.device:
    rank = int(os.environ.get("LOCAL_RANK", 0))
    count = torch.cuda.device_count()
    if rank >= count:
        raise InputError(
            f"Each rank needs a GPU of its own, and rank {rank} of this machine has none. Use --nproc-per-node "
            f"{count}, or device=cpu."
        )
    return torch.device("cuda", rank)


def leave() -> None:
    if distributed.is_available() and distributed.is_initialized():
        distributed.destroy_process_group()
        # Gloo's threads stop only once nothing holds the group. One that is still busy at exit aborts the process.
        gc.collect()
