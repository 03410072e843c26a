"""The scorings of format 2's `find_changepoints`: independent groups of channels, missing in different rows."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from torchbayes.changepoint import SegmentModel
from torchbayes.changepoint.models.counts import binomial_log_likelihood
from torchbayes.changepoint.scoring import Scoring


class WithGaps(Scoring):
    """A scoring of some rows, laid out over all of them. The last value, and the last sum, count the rows present."""

    inner: Scoring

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
    """The sum of several scorings."""

    parts: Sequence[Scoring]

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


class TwoOutcomes(SegmentModel):
    """Successes and failures, each of which counts for a `fraction`."""

    fraction: Tensor

    def parameters(self, channels: int) -> int:
        return 1

    def statistics(self, x: Tensor) -> Tensor:
        return x

    def log_likelihood(self, count: Tensor, sums: Tensor) -> Tensor:
        return self.fraction * binomial_log_likelihood(sums[0], sums[1])
