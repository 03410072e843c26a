"""The choice between a torch function and its twin: the same function compiled by numba, for the CPU."""

import functools
import importlib
import os
import threading
from collections.abc import Callable
from contextlib import nullcontext
from types import ModuleType
from typing import ParamSpec

import torch
from torch import Tensor

from torchbayes.core.devices import can_peek

Arguments = ParamSpec("Arguments")
# About what it takes to import numba and read its cache.
LOADING_SECONDS = 1.0
# Less work gains little from threads, and code without them compiles in two thirds of the time.
THREADED_CELLS = 8_192

_expected_seconds = 0.0
_compiled: ModuleType | None = None
_process = os.getpid()  # threads do not survive a fork, so a child runs its twins without them
_one_at_a_time = threading.Lock()  # not all of numba's threading layers take two callers


def expect(seconds: float, like: Tensor) -> None:
    """Tell of work that would take torch about so long. Once it adds up to repay loading the twins, they are used."""
    global _expected_seconds, _compiled
    if can_peek(like) and not _compiled:
        _expected_seconds += seconds
        if _expected_seconds >= LOADING_SECONDS:
            _compiled = importlib.import_module("torchbayes.kernels.compiled")


def has_twins(like: Tensor) -> bool:
    """Whether the twins are loaded and can take this tensor. No gradient flows through one."""
    return _compiled is not None and can_peek(like) and not like.requires_grad


def call_twin(name: str, *arguments: object) -> None:
    """Only if `has_twins`. Outputs must be contiguous. It uses threads if either of the first two tensors is large."""
    assert _compiled
    arrays = [
        each.contiguous().numpy(force=each.requires_grad) if isinstance(each, Tensor) else each for each in arguments
    ]
    is_large = any(isinstance(each, Tensor) and each.numel() >= THREADED_CELLS for each in arguments[:2])
    threads = torch.get_num_threads() if is_large and os.getpid() == _process else 1
    with _one_at_a_time if threads > 1 else nullcontext():
        _compiled.use_threads(threads)
        getattr(_compiled, name)(*arrays)


def twinned(reference: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """For a function whose first argument is a tensor, and whose twin has its name."""

    @functools.wraps(reference)
    def either(*arguments: Arguments.args, **named: Arguments.kwargs) -> None:
        if isinstance(arguments[0], Tensor) and has_twins(arguments[0]):
            return call_twin(reference.__name__, *arguments)
        return reference(*arguments, **named)

    return either
