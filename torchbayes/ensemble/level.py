"""Members that ignore the date, or smooth over it, may end at the wrong level. Later rows start from the right one."""

from typing import NamedTuple

from torch import Tensor

from torchbayes.core.bounds import TINY
from torchbayes.core.drift import STEPS

LATEST = 1 / STEPS  # the share of the training rows that tell the level


class LatestLevel(NamedTuple):
    last: float  # the training rows' last time
    shift: float  # for each unit of any exposure

    @classmethod
    def learnt(cls, times: Tensor, errors: Tensor, exposures: Tensor) -> "LatestLevel":
        """From the latest training rows' errors (m,): their mean, shrunk by as much as chance could give."""
        mean, variance = float(errors.mean()), float(errors.var(correction=0)) / len(errors)
        shrunk = mean * max(1 - variance / max(mean**2, TINY), 0.0) * (len(errors) > 1)
        return cls(float(times.max()), shrunk / float(exposures.mean()))

    def at(self, times: Tensor) -> Tensor:
        """A row without a time counts as later: (n,) -> (n,)."""
        return (~(times.double() <= self.last)).double() * self.shift
