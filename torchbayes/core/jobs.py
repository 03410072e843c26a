"""One job for each of many items, shared over the ranks and the cores."""

import os
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

from torchbayes.core.errors import InputError
from torchbayes.core.notes import collected_notes
from torchbayes.core.progress import tracked
from torchbayes.core.ranks import Ranks

SECONDS_FOR_A_PROCESS = 8.0  # of work that make one worth starting, since it has to import torch


def shared_out(
    job: Callable[[Any], Any], items: Mapping[Any, Any], ranks: Ranks, *, on_cpu: bool = True
) -> tuple[dict[Hashable, Any], dict[Hashable, str]]:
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
    """In this process, until its pace shows that the rest is worth more. Threads would wait for Python's lock."""
    import joblib

    cores, began = joblib.cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if on_cpu else 1, 0.0
    for done, item in enumerate(items):
        began = time.monotonic() if done <= 1 else began  # the first also loads the compiled code
        spent, left = time.monotonic() - began, len(items) - done
        if (
            done > 1
            and spent > 1
            and (workers := min(cores, left, int(spent / (done - 1) * left / SECONDS_FOR_A_PROCESS))) > 1
        ):
            parallel = joblib.Parallel(workers, "loky", return_as="generator", max_nbytes=None)
            yield from parallel(map(joblib.delayed(attempt), items[done:]))
            return
        yield attempt(item)
