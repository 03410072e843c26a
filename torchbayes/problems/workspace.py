"""What the command line offers a problem, beside its data."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from torch import nn

from torchbayes.core.ranks import Ranks
from torchbayes.report.tables import LongCsv

Model = TypeVar("Model", bound=nn.Module)


@dataclass(frozen=True)
class Builder(Generic[Model]):
    """Builds a fresh model on the run's device, with the run's settings and any changes to them."""

    make: Callable[..., Model]
    settings: Mapping[str, Any]  # those that the config gives a value
    device: torch.device

    def __call__(self, **changes: Any) -> Model:
        return self.make(**{**self.settings, **changes}).to(self.device)


@dataclass(frozen=True)
class Workspace:
    """A problem that asks for this is shared among the ranks; any other runs on rank 0 alone."""

    device: torch.device
    ranks: Ranks
    out: Path  # which may not exist yet
    until_told: ExitStack = field(default_factory=ExitStack)  # which closes once the report is written and printed

    def long_csv(self) -> LongCsv:
        """On the output's disk, since the system's temporary folder may be small or in memory."""
        nearest = next(folder for folder in (self.out, *self.out.absolute().parents) if folder.is_dir())
        return LongCsv(nearest if os.access(nearest, os.W_OK) else None, self.ranks)
