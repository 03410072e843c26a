"""A line through time, under the trees. They are level past their last date, and would take a trend for a season."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.boosting.objectives import Objective
from torchbayes.boosting.rows import Labelled
from torchbayes.core.drift import CURVE_ROWS, REACH, STEPS, beyond, drift_of
from torchbayes.core.ranks import Ranks
from torchbayes.core.sampling import in_sample


class Trend(NamedTuple):
    column: int  # of the learner's matrix
    low: float
    high: float
    inner: float  # the slope within the training times
    outer: float  # and beyond them

    @classmethod
    def of_targets(cls, rows: Labelled, column: int, objective: Objective, ranks: Ranks) -> "Trend | None":
        """The drift of the targets from one stretch of time to the next."""
        times = torch.cat(ranks.gather(rows.X[:, column].cpu())).to(rows.X.device)
        targets, counts = rows.of_all_ranks(ranks)
        if len(distinct := times[times.isfinite()].unique()) < STEPS:
            return None
        stretches = [(times >= stretch[0]) & (times <= stretch[-1]) for stretch in distinct.tensor_split(STEPS)]
        curve = torch.cat([objective.scale(targets[stretch], counts[stretch])[0] for stretch in stretches])
        low, high = float(distinct[0]), float(distinct[-1])
        slope = drift_of(curve, (high - low) * (1 - 1 / STEPS)) if curve.isfinite().all() else 0.0
        return cls(column, low, high, slope, slope)

    def carried_on(self, total: Callable[[Tensor], Tensor], X: Tensor, ranks: Ranks) -> "Trend":
        """With the outer slope of the whole vote, since other columns may account for some of the targets' drift."""
        sizes = ranks.gather(len(X))
        drawn = torch.from_numpy(in_sample(sum(sizes[: ranks.index]), len(X), sum(sizes), CURVE_ROWS))
        moved = torch.cat(ranks.gather(X[drawn.to(X.device)].cpu())).repeat(STEPS, 1, 1)
        moved[..., self.column] = torch.linspace(self.low, self.high, STEPS, dtype=X.dtype, device="cpu")[:, None]
        curve = total(moved.flatten(0, 1).to(X.device)).reshape(STEPS, -1).mean(1)
        return self._replace(outer=drift_of(curve, self.high - self.low))

    def votes(self, X: Tensor) -> Tensor:
        """(n, d) -> (n, 1)."""
        times, reach = X[:, self.column, None], REACH * (self.high - self.low)
        within = (times.clamp(self.low, self.high) - (self.low + self.high) / 2).nan_to_num(0.0)
        return self.inner * within + self.outer * beyond(times, self.low, self.high).clamp(-reach, reach)
