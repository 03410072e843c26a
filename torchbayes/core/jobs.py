"""One job for each of many items, shared over the ranks and the cores, and a progress bar for long work."""

import atexit
import gc
import os
import sys
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import torch

from torchbayes.core.errors import InputError
from torchbayes.core.notes import collected_notes
from torchbayes.core.ranks import Ranks

Step = TypeVar("Step")
PATIENCE_SECONDS = 2.0

START_SECONDS = 4.0  # that another process takes to import torch
USUAL_SECONDS = 0.02  # for an item, until the pace is known
BATCH_SECONDS = 0.2  # of work that it is sent at once


def tracked(steps: Sequence[Step], label: str | None) -> Generator[Step, None, None]:
    """The steps. After two seconds a bar appears, if there is a label and stderr is a terminal."""
    watched = label and sys.stderr and sys.stderr.isatty() and os.environ.get("RANK", "0") == "0"
    shown_from = time.monotonic() + PATIENCE_SECONDS if watched else None
    for done, step in enumerate(steps):
        if shown_from is not None and time.monotonic() >= shown_from:
            from rich.console import Console
            from rich.progress import Progress

            with Progress(console=Console(stderr=True), transient=True) as bar:
                yield from bar.track(steps[done:], len(steps), completed=done, description=label or "")
            return
        yield step


def shared_out(
    job: Callable[[Any], Any], items: Mapping[Any, Any], ranks: Ranks, *, on_cpu: bool = True
) -> tuple[dict[Any, Any], dict[Any, str]]:
    """What the job gave for each item, and why it failed for any other. Every rank gets them all."""
    mine = list(items.values())[ranks.share(len(items))]
    attempts = _attempts(partial(_attempt, job), mine, on_cpu)
    made = [attempt for _, attempt in zip(tracked(mine, "Each series"), attempts, strict=True)]
    every = list(zip(items, chain(*ranks.gather(made)), strict=True))
    return {name: done for name, (done, why) in every if not why}, {name: why for name, (_, why) in every if why}


def _attempt(job: Callable[[Any], Any], item: Any) -> tuple[Any, str]:
    try:
        with collected_notes():  # an answer keeps its own
            return job(item), ""
    except Exception as error:  # even a fault of ours must not cost the others their answers
        return None, str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def _attempts(attempt: Callable[[Any], Any], items: Sequence[Any], on_cpu: bool) -> Iterator[Any]:
    """In this process alone, unless the work left is worth starting others. Threads would wait for the GIL."""
    import loky

    spare = loky.cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1 if on_cpu else 0
    pace, began = USUAL_SECONDS, 0.0
    for done, item in enumerate(items):
        began = time.monotonic() if done <= 1 else began  # the first also loads the compiled code
        spent, left = time.monotonic() - began, len(items) - done
        pace = spent / (done - 1) if done > 1 and spent > BATCH_SECONDS else pace
        if (others := min(spare, left - 1, int(pace * left / START_SECONDS))) > 0:
            pool = loky.get_reusable_executor(others, **WORKERS)
            size = int(BATCH_SECONDS / pace) + 1
            yield from _with_help(pool, attempt, [items[at : at + size] for at in range(done, len(items), size)])
            return
        yield attempt(item)


def _as_array(tensor: torch.Tensor) -> tuple[Any, ...]:
    return torch.from_numpy, (tensor.numpy(force=True),)


WORKERS = {
    "job_reducers": {torch.Tensor: _as_array},  # ten times as quick as torch's own
    "result_reducers": {torch.Tensor: _as_array},
    "env": {"OMP_NUM_THREADS": "1"},
    "initializer": partial(atexit.register, gc.freeze),  # or the program waits a second while each looks for garbage
}


def _with_help(pool: Any, attempt: Callable[[Any], Any], batches: list[Sequence[Any]]) -> Iterator[Any]:
    """The pool works from the last batch back, and this process from the first on. It also redoes any that was lost."""
    futures, threads = [pool.submit(list, map(attempt, batch)) for batch in batches[::-1]], torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for batch, future in zip(batches, futures[::-1], strict=True):
            yield from map(attempt, batch) if future.cancel() or future.exception() else future.result()
    finally:
        torch.set_num_threads(threads)
        for future in futures:  # after Ctrl-C
            future.cancel()
