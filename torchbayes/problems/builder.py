"""How a problem gets its model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import nn

Model = TypeVar("Model", bound=nn.Module)


@dataclass(frozen=True)
class Builder(Generic[Model]):
    """Builds a fresh model on the run's device, with the run's settings and any changes to them."""

    make: Callable[..., Model]
    settings: Mapping[str, Any]  # those that the config gives a value
    device: torch.device

    def __call__(self, **changes: Any) -> Model:
        return self.make(**{**self.settings, **changes}).to(self.device)
