"""Members that ignore the date, or smooth over it, may end at the wrong level. Later rows start from the right one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.drift import STEPS, shrunk
from torchbayes.core.table import Table
from torchbayes.ensemble.training import Training

LATEST = 1 / STEPS  # the share of the training rows that tell the level


class LatestLevel(NamedTuple):
    last: float  # the training rows' last time
    shift: float  # for each unit of any exposure

    @classmethod
    def learnt(cls, training: Training, width: int, predict: Callable[[Table], Tensor]) -> "LatestLevel | None":
        """The latest rows' mean error, less what chance could give. `predict` takes `width` columns."""
        structure, table = training.structure, training.rows.table
        is_latest = structure.validation(table).test_rows(np.zeros(table.rows, np.int64), LATEST, seed=0)
        if structure.time is None or not len(rows := torch.from_numpy(is_latest).nonzero()[:, 0]):
            return None
        table = table.take(rows).only(range(width))
        errors, exposures = training.targets[rows] - predict(table), structure.exposures(table)
        mean, variance = float(errors.mean()), float(errors.var(correction=0)) / len(errors)
        shift = shrunk(mean, variance) if len(errors) > 1 else 0.0
        last = float(table.numbers([structure.time]).max())
        return cls(last, shift if exposures is None else shift / float(exposures.mean()))

    def at(self, times: Tensor) -> Tensor:
        """A row without a time counts as later: (n,) -> (n,)."""
        return (~(times.double() <= self.last)).double() * self.shift
