"""What a search needs of a model and a criterion: the score of any segment of one series, from its sums."""

import copy
from abc import ABC, abstractmethod
from typing import Self

import torch
from torch import Tensor

from torchbayes.core.series import Series
from torchbayes.kernels.partitions import Recipe


class Scoring(ABC):
    """A hypothesis scores `baseline`, plus its segments' scores, minus `penalty` for each change.

    A segment's sums are of deviations from one of its own rows, the anchor. Running sums over the
    whole series would cancel wherever the level is large against the spread; anchored sums cannot.
    """

    values: Tensor  # (d, ..., N)
    baseline: Tensor  # (...)
    penalty: float
    parameters: int  # of one segment
    term_count: int  # how many sums a segment has
    min_size: int  # of a segment, unless the user sets it
    fewest_rows = 1  # below this, a segment has no score
    # The most that cutting a segment in two can lower its score. Pruning needs it finite.
    slack = 0.0

    @property
    def rows(self) -> int:
        return self.values.shape[-1]

    def anchor(self, values: Tensor) -> Tensor:
        """What is taken from other rows when these are their anchors: (d, ...) -> (d, ...)."""
        return values

    @abstractmethod
    def terms(self, deviations: Tensor) -> Tensor:
        """What each row adds to a segment's sums: (d, ...) -> (terms, ...). Zeros add nothing."""

    @abstractmethod
    def moved(self, count: Tensor, sums: Tensor, by: Tensor) -> Tensor:
        """The same sums about an anchor that is lower by `by` (d, ...), in a new tensor."""

    @abstractmethod
    def score(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        """Segments of `count` (...) rows, with sums (terms, ...) about `anchor` (d, ...). Overwrites the sums."""

    def bound(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        """The most that these rows can add to the score of a segment which they extend."""
        return self.score(count, sums, anchor) + self.slack

    def split_gains(self, windows: Tensor, lengths: Tensor) -> Tensor | None:
        """A short cut, if there is one, to what a change after each row of stretches (d, k, n) of these lengths (k, 1)
        adds: (k, n). It may overwrite the windows, and hold anything from each one's last row on."""
        return None

    def recipe(self) -> Recipe | None:
        """The model in the form that the compiled search takes, or None if it has none."""
        return None

    def replace(self, **changes: object) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed


class ModelScoring(Scoring):
    """The scoring of one segment model, which can also follow a stream."""

    @abstractmethod
    def values_of(self, series: Series) -> Tensor:
        """Later rows of the same stream, as `values` would hold them: (d, n)."""


class MomentScoring(ModelScoring):
    """The sums are each channel's deviations, and then some of their products."""

    @abstractmethod
    def products(self, left: Tensor, right: Tensor) -> Tensor:
        """The second moments that the score reads: (d, ...), (d, ...) -> (products, ...)."""

    def terms(self, deviations: Tensor) -> Tensor:
        products = self.products(deviations, deviations)
        terms = products.new_empty(len(deviations) + len(products), *products.shape[1:])
        terms[: len(deviations)], terms[len(deviations) :] = deviations, products  # on several threads, as `cat` is not
        return terms

    def moved(self, count: Tensor, sums: Tensor, by: Tensor) -> Tensor:
        first, second = sums[: len(by)], sums[len(by) :]
        moved = first.addcmul(count, by)
        return torch.cat([moved, self.products(by, moved).add_(second).add_(self.products(first, by))])


def aligned(by_series: Tensor, like: Tensor) -> Tensor:
    """Adds trailing dimensions, so that one value for each series broadcasts against its segments."""
    return by_series.reshape(*by_series.shape, *[1] * (like.ndim - by_series.ndim))


def total(by_channel: Tensor) -> Tensor:
    """The sum over the first dimension, with no copy if there is only one channel."""
    return by_channel[0] if len(by_channel) == 1 else by_channel.sum(0)
