"""How the twins are compiled, and on how many threads they run."""

import functools
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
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


def borrowing(function: Function) -> Function:
    """As `contracted`, for a small one that makes no array. Counting references to its arguments would outweigh it."""
    return numba.njit(error_model="numpy", fastmath={"contract"}, _nrt=False)(function)


def reordered(function: Function) -> Function:
    """It may also sum in any order."""
    return numba.njit(error_model="numpy", fastmath={"contract", "reassoc"})(function)


def parallel(function: Function) -> Function:
    return _kept_on_disk(function, parallel=True)


def cached(function: Function) -> Function:
    """For a twin that runs on one thread."""
    return _kept_on_disk(function, nogil=True)


def _kept_on_disk(function: Function, **options: Any) -> Function:
    # numba looks only at a function's own file to see if its cache is stale, but files it under its name.
    function.__qualname__ += f"_{_sources_checksum():08x}"
    try:
        return numba.njit(error_model="numpy", cache=True, **options)(function)
    except RuntimeError:  # no folder for the cache can be written, so each process compiles
        return numba.njit(error_model="numpy", **options)(function)


@functools.cache
def _sources_checksum() -> int:
    return zlib.crc32(b"".join(file.read_bytes() for file in sorted(Path(__file__).parents[1].rglob("*.py"))))


def use_threads(count: int) -> None:
    """Of the calling thread."""
    if getattr(_told, "count", None) == count:
        return
    _told.count = count
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != count:  # starting numba's threads resets the OpenMP that the two share
        torch.set_num_threads(count)
