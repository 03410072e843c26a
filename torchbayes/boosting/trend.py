"""Trees are level past their last date. This carries on the trend that they followed up to it."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.core.drift import PROBED_ROWS, REACH, STEPS, Drift, beyond
from torchbayes.core.ranks import Ranks
from torchbayes.core.sampling import in_sample


class Trend(NamedTuple):
    column: int  # of the learner's matrix
    low: float
    high: float
    slope: float

    @classmethod
    def learnt(cls, total: Callable[[Tensor], Tensor], X: Tensor, column: int, ranks: Ranks) -> "Trend | None":
        """From the mean vote for some of the rows X (n, d) at one time after another, their calendar held still."""
        sizes = ranks.gather(len(X))
        drawn = torch.from_numpy(in_sample(sum(sizes[: ranks.index]), len(X), sum(sizes), PROBED_ROWS))
        rows, times = (torch.cat(ranks.gather(part.cpu())) for part in (X[drawn.to(X.device)], X[:, column].unique()))
        times = times[times.isfinite()].unique()
        if len(times) < 3:
            return None
        low, high, steps = float(times[0]), float(times[-1]), min(STEPS, len(times))
        moved = rows.repeat(steps, 1, 1)
        moved[..., column] = torch.linspace(low, high, steps, dtype=X.dtype, device="cpu")[:, None]
        curve = total(moved.flatten(0, 1).to(X.device)).reshape(steps, -1).mean(1)
        return cls(column, low, high, Drift.of(curve, high - low).slope)

    def votes(self, X: Tensor) -> Tensor:
        """(n, d) -> (n, 1)."""
        reach = REACH * (self.high - self.low)
        return self.slope * beyond(X[:, self.column, None], self.low, self.high).clamp(-reach, reach)
