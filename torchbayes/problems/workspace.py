"""Where a problem runs. One that asks for this is shared among the ranks; any other runs on rank 0 alone."""

import os
from dataclasses import dataclass
from pathlib import Path

import torch

from torchbayes.core.ranks import Ranks
from torchbayes.report.tables import LongCsv


@dataclass(frozen=True)
class Workspace:
    device: torch.device
    ranks: Ranks
    out: Path  # which may not exist yet

    def long_csv(self) -> LongCsv:
        """On the output's disk, since the system's temporary folder may be small or in memory."""
        nearest = next(folder for folder in (self.out, *self.out.absolute().parents) if folder.is_dir())
        return LongCsv(nearest if os.access(nearest, os.W_OK) else None, self.ranks)
