"""The command line: Hydra, the arguments as typed, and joining the ranks."""

from torchbayes.cli.program import main

__all__ = ["main"]
