"""A progress bar for work that turns out to be long."""

import os
import sys
import time
from collections.abc import Generator, Sequence
from typing import TypeVar

Step = TypeVar("Step")
PATIENCE_SECONDS = 2.0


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
