"""How the twins are compiled, and on how many threads they run."""

import functools
import logging
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
import numpy as np
import torch
from numba.core import event
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])
# An index without a sign needs no check for counting from the end.
unsigned = np.uintp
# A function that only compiled code calls needs no wrappers, which are slow to compile.
_inner = functools.partial(numba.njit, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


class _Threads(threading.local):
    count = 1  # for the next twin
    of_numba = 0  # what it was last told


_threads = _Threads()


def helper(function: Function) -> Function:
    """For a function that only compiled code calls."""
    return _inner(function)


def contracted(function: Function) -> Function:
    """As `helper`, with fused multiply and add."""
    return _inner(function, fastmath={"contract"})


def borrowing(function: Function) -> Function:
    """As `contracted`, for a small one that makes no array. Counting references to its arguments would outweigh it."""
    return _inner(function, fastmath={"contract"}, _nrt=False)


def reordered(function: Function) -> Function:
    """As `contracted`, with sums in any order."""
    return _inner(function, fastmath={"contract", "reassoc"})


def parallel(function: Function) -> Function:
    """With threads or without, as `use_threads` says. Each kind is compiled when it is first needed."""
    serial, threaded = cached(function), cached(function, threaded=True)

    @functools.wraps(function)
    def either(*arguments: object) -> None:
        (threaded if _threads.count > 1 else serial)(*arguments)

    return cast(Function, either)


def checked(function: Function) -> Function:
    """As `cached`, with every index checked, since they may come from a file."""
    return cached(function, boundscheck=True)


def cached(function: Function, *, threaded: bool = False, boundscheck: bool = False) -> Function:
    """For a function that Python calls. Its compiled code is kept on disk."""
    # numba files the code under the function's name, and looks only at its own file to see if that is stale.
    named = FunctionType(function.__code__, function.__globals__)
    named.__qualname__ += f"_{'threaded' if threaded else 'serial'}_{_sources_checksum():08x}"
    options = {
        "error_model": "numpy",
        "nogil": True,
        "parallel": threaded,
        "no_cfunc_wrapper": True,
        "boundscheck": boundscheck,
    }
    try:
        return numba.njit(named, cache=True, **options)
    except RuntimeError:  # no folder for the cache can be written, so each process compiles
        return numba.njit(named, **options)


@functools.cache
def _sources_checksum() -> int:
    return zlib.crc32(b"".join(file.read_bytes() for file in sorted(Path(__file__).parents[1].rglob("*.py"))))


def use_threads(count: int) -> None:
    """Set how many threads the calling thread's next twin gets."""
    _threads.count = count = min(count, numba.config.NUMBA_NUM_THREADS)
    if count > 1 and count != _threads.of_numba:
        _threads.of_numba, of_torch = count, torch.get_num_threads()
        numba.set_num_threads(count)
        if torch.get_num_threads() != of_torch:  # starting numba's threads resets the OpenMP that the two share
            torch.set_num_threads(of_torch)


def thread_count() -> int:
    return _threads.count


class _Notice(event.Listener):  # type: ignore[misc]
    """numba tells of compiling only when its cache lacks the code."""

    is_given = False

    def on_start(self, started: Any) -> None:
        if not self.is_given and started.data["dispatcher"].py_func.__module__.startswith(__package__):
            self.is_given = True
            logging.getLogger("torchbayes").warning(
                "Compiling torchbayes's loops for this processor. That takes up to half a minute, and later runs "
                "find them on disk."
            )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Notice())
