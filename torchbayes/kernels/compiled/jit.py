"""How the twins are compiled, and on how many threads they run."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
import torch
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])
# An index without a sign needs no check for counting from the end.
unsigned = np.uintp
_told = threading.local()


def inlined(function: Function) -> Function:
    return numba.njit(error_model="numpy")(function)


def contracted(function: Function) -> Function:
    """It may multiply and add in one step."""
    return numba.njit(error_model="numpy", fastmath={"contract"})(function)


def reordered(function: Function) -> Function:
    """It may also sum in any order."""
    return numba.njit(error_model="numpy", fastmath={"contract", "reassoc"})(function)


def parallel(function: Function) -> Function:
    try:
        return numba.njit(parallel=True, error_model="numpy", cache=True)(function)
    except RuntimeError:  # no folder for the cache can be written, so each process compiles
        return numba.njit(parallel=True, error_model="numpy")(function)


def use_threads(count: int) -> None:
    """Of the calling thread."""
    if getattr(_told, "count", None) == count:
        return
    _told.count = count
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != count:  # starting numba's threads resets the OpenMP that the two share
        torch.set_num_threads(count)
