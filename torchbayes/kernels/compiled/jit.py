"""How the twins are compiled, and on how many threads they run."""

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


def inlined(function: Function) -> Function:
    return numba.njit(error_model="numpy")(function)


def parallel(function: Function) -> Function:
    try:
        return numba.njit(parallel=True, error_model="numpy", cache=True)(function)
    except RuntimeError:  # no folder for the cache can be written, so each process compiles
        return numba.njit(parallel=True, error_model="numpy")(function)


def use_threads(count: int) -> None:
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != count:  # starting numba's threads resets the OpenMP that the two share
        torch.set_num_threads(count)
