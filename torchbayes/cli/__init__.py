"""The command line: Hydra, the arguments as typed, and joining the ranks."""

import os
import signal
import sys

INTERRUPTED = 130  # the exit status that a shell gives to Ctrl-C


def main() -> None:
    # Importing torch takes a second, and a KeyboardInterrupt inside it may come out as any other error.
    before = signal.signal(signal.SIGINT, _stop_at_once)
    try:
        from torchbayes.cli import program
    finally:
        signal.signal(signal.SIGINT, before)
    program.main()


def _stop_at_once(*_: object) -> None:
    print("Interrupted.", file=sys.stderr, flush=True)
    os._exit(INTERRUPTED)
