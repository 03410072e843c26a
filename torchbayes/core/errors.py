"""The errors and the warning that torchbayes gives."""

import torch
from torch import Tensor


class InputError(ValueError):
    """Data or a setting that cannot be used. The message names the cause and the place."""


class NotFittedError(RuntimeError):
    """A model was used before `fit`."""


class ModelWarning(UserWarning):
    """An answer was given, but there is something to know before trusting it."""


def require_in_graph(holds: Tensor, message: str) -> None:
    """The check that a compiled or exported graph can make: it raises a RuntimeError when it runs, and names no row."""
    torch._assert_async(holds.all(), message)
