"""Groups of channels that are independent, and may be missing in different rows."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from torchbayes.changepoint.scoring import Scoring


class WithGaps(Scoring):
    """A scoring of some rows, laid out over all of them. The last value, and the last sum, count the rows present."""

    def __init__(self, inner: Scoring, present: Tensor) -> None:
        self.inner, self.term_count = inner, inner.term_count + 1
        self.baseline, self.penalty, self.slack = inner.baseline, inner.penalty, inner.slack
        self.parameters, self.min_size = inner.parameters, inner.min_size
        # A missing row holds the one before it, so that it too can be an anchor.
        self.values = torch.cat([inner.values[:, (present.cumsum(0) - 1).clamp_min(0)], present[None]])

    def anchor(self, values: Tensor) -> Tensor:
        return torch.cat([self.inner.anchor(values[:-1]), torch.zeros_like(values[-1:])])

    def terms(self, deviations: Tensor) -> Tensor:
        return torch.cat([self.inner.terms(deviations[:-1] * deviations[-1]), deviations[-1:]])

    def moved(self, count: Tensor, sums: Tensor, by: Tensor) -> Tensor:
        return torch.cat([self.inner.moved(sums[-1], sums[:-1], by[:-1]), sums[-1:]])

    def score(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        return self.inner.score(sums[-1].clamp_min(1), sums[:-1], anchor[:-1]).where(sums[-1] > 0, 0.0)

    def bound(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        return self.inner.bound(sums[-1].clamp_min(1), sums[:-1], anchor[:-1]).where(sums[-1] > 0, 0.0)


class Joint(Scoring):
    """The sum of several scorings. Each charges the log of its own rows for a position; this charges log N once."""

    def __init__(self, parts: Sequence[Scoring], log_rows: Sequence[float]) -> None:
        self.parts = parts
        self.values = torch.cat([part.values for part in parts])
        self.baseline = torch.stack([part.baseline for part in parts]).sum(0)
        self.penalty = sum(part.penalty for part in parts) - sum(log_rows) + math.log(self.rows)
        self.parameters = sum(part.parameters for part in parts)
        self.slack = sum(part.slack for part in parts)
        self.term_count = sum(part.term_count for part in parts)
        self.min_size = max(part.min_size for part in parts)

    def anchor(self, values: Tensor) -> Tensor:
        return torch.cat([part.anchor(own) for part, own in zip(self.parts, self._split(values), strict=True)])

    def terms(self, deviations: Tensor) -> Tensor:
        return torch.cat([part.terms(own) for part, own in zip(self.parts, self._split(deviations), strict=True)])

    def moved(self, count: Tensor, sums: Tensor, by: Tensor) -> Tensor:
        return torch.cat([part.moved(count, *own) for part, *own in self._each(sums, by)])

    def score(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        return torch.stack([part.score(count, *own) for part, *own in self._each(sums, anchor)]).sum(0)

    def bound(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        return torch.stack([part.bound(count, *own) for part, *own in self._each(sums, anchor)]).sum(0)

    def _split(self, values: Tensor) -> tuple[Tensor, ...]:
        return values.split([len(part.values) for part in self.parts])

    def _each(self, sums: Tensor, values: Tensor) -> Iterator[tuple[Scoring, Tensor, Tensor]]:
        return zip(self.parts, sums.split([part.term_count for part in self.parts]), self._split(values), strict=True)
