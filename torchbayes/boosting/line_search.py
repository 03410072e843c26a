"""The step along one learner that minimises the loss."""

import math
from collections.abc import Generator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchbayes.boosting.learners.base import Slopes
from torchbayes.boosting.losses import ALIKE_FROM
from torchbayes.boosting.objectives import OneOutput
from torchbayes.core.devices import can_peek
from torchbayes.core.ranks import Ranks
from torchbayes.kernels.dispatch import expect
from torchbayes.kernels.losses import logistic_slopes, logistic_sums

# Newton's method squares its error, so a step this small leaves about 1e-10.
LAST_STEP = 1e-5
LAST_HALLEY_STEP = 1e-10  # of its cube
MOST_STEPS = 200
LARGEST_ALPHA = 2.0**40
# Where the loss falls for ever, step until its slope is down to this share.
FLAT = 1e-6
# An edge this small is rounding error.
LEAST_EDGE = 1e-12


class Point(NamedTuple):
    """Of one fold's loss at one alpha."""

    residual: float  # minus the first derivative
    curvature: float  # the second
    third: float | None = None  # minus the third, if that is at hand


class Start(NamedTuple):
    """Of one fold, at an alpha of 0."""

    weight: float  # the sum of the rows' slopes' sizes
    wrong: float  # how many rows the direction moves down
    still: float  # and how many not at all
    point: Point

    @classmethod
    def of(cls, sums: list[float]) -> "Start":
        weight, wrong, still, *point = sums
        return cls(weight, wrong, still, Point(*point))


# Yields alphas to try, is sent what was found at each, and returns the best.
Search = Generator[float, Point, float]


class Line:
    """Each fold's loss as the scores move from a view's by alpha times votes, in the loss's own unit.

    Rows have weights `counts` (folds, n), and `scratch` (2, folds, n) may be written over.
    """

    def __init__(self, view: OneOutput, counts: Tensor | None, ranks: Ranks, scratch: Tensor) -> None:
        self.view, self.loss, self.counts, self.ranks, self.scratch = view, view.loss, counts, ranks, scratch

    def slopes(self) -> Slopes:
        self.position = self.view.position
        slopes, curvatures = self.loss.derivatives(self.position, self.ranks)
        self.derivatives = self._counted(slopes), self._counted(curvatures)
        residuals = self.view.oriented(self.derivatives[0])
        of_labels = self.view.signs is not None
        return Slopes(residuals, self.derivatives[1], self.counts, of_labels, self.loss.of_log_odds)

    def along(self, votes: Tensor) -> list[Start]:
        """Set the direction, by votes (folds, n)."""
        self.votes = votes
        self.direction = self.view.oriented(votes) if self.loss.unit == 1 else votes * self.loss.unit
        slopes, curvatures = self.derivatives
        squares = self.direction.square()
        self.weighted = self._counted(self.direction), self._counted(squares)
        signs = [(self.weighted[0] < 0).sum(1), (self.weighted[0] == 0).sum(1)]
        sums = [slopes.norm(1, dim=1), *signs, _dots(slopes, self.direction), _dots(curvatures, squares)]
        return [Start.of(totals) for totals in self.ranks.sum(torch.stack(sums, dim=1)).tolist()]

    def at(self, alphas: list[float]) -> list[Point]:
        moved = self.position.addcmul(self.direction, self.position.new_tensor(alphas)[:, None])
        sums = map(_dots, self.loss.derivatives(moved, self.ranks), self.weighted)
        return [Point(*totals) for totals in self.ranks.sum(torch.stack(list(sums), dim=1)).tolist()]

    def best_alphas(self, starts: list[Start]) -> list[float]:
        """0 without an edge, and inf if the loss falls for ever. The folds' searches share each pass over the rows."""
        alphas, searches = [0.0] * len(starts), dict[int, Search]()
        for fold, (weight, wrong, _, point) in enumerate(starts):
            if point.residual <= LEAST_EDGE * weight * self.loss.unit:
                continue
            if self.view.signs is not None and not wrong:
                alphas[fold] = math.inf
            elif self.loss.is_quadratic:
                alphas[fold] = point.residual / point.curvature
            else:
                searches[fold] = _search(point)
        found: list[Any] = [None] * len(alphas)
        while True:
            tried = [0.0] * len(alphas)
            for fold, search in list(searches.items()):
                try:
                    tried[fold] = search.send(found[fold])
                except StopIteration as end:
                    alphas[fold] = end.value
                    del searches[fold]
            if not searches:
                return alphas
            found = self.at(tried)

    def sufficient_alpha(self, fold: int) -> float:
        """A finite stand-in for an unbounded alpha: the first power of 2 where the loss is all but flat."""
        position = self.view.position[fold]
        direction = self.view.oriented(self.votes[fold])
        log_sizes = (direction if self.counts is None else direction * self.counts[fold]).clamp_min(0).log()

        def log_residual(alpha: float) -> float:
            local = float((log_sizes + self.loss.log_slope(position + alpha * direction)).logsumexp(0))
            return float(position.new_tensor(self.ranks.gather(local)).logsumexp(0))

        alpha, flat = 1.0, log_residual(0) + math.log(FLAT)
        while alpha < LARGEST_ALPHA and log_residual(alpha) > flat:
            alpha *= 2
        return alpha

    def _counted(self, values: Tensor) -> Tensor:
        return values if self.counts is None else values * self.counts


class LogisticLine(Line):
    """The same in fewer passes and no new memory, for margins whose slopes need no common factor to stay in range."""

    def slopes(self) -> Slopes:
        assert self.view.signs is not None
        self.rows = self.view.scores, self.view.signs, self.view.scores[:0] if self.counts is None else self.counts
        logistic_slopes(*self.rows, self.scratch[0], self.scratch[1])
        return Slopes(self.scratch[0], self.scratch[1], self.counts, of_labels=True, of_log_odds=True)

    def along(self, votes: Tensor) -> list[Start]:
        self.votes = votes
        return [Start.of(totals) for totals in self._sums([0.0] * len(votes))]

    def at(self, alphas: list[float]) -> list[Point]:
        return [Start.of(totals).point for totals in self._sums(alphas)]

    def _sums(self, alphas: list[float]) -> list[list[float]]:
        sums = self.votes.new_empty(len(alphas), 6)
        expect(self.votes.numel() * 3e-8, sums)
        logistic_sums(*self.rows, self.votes, self.votes.new_tensor(alphas), sums)
        return self.ranks.sum(sums).tolist()


def line_for(view: OneOutput, counts: Tensor | None, ranks: Ranks, scratch: Tensor) -> Line:
    ordinary = (
        view.loss.of_log_odds and can_peek(view.scores) and bool(ranks.least(view.first_position()) <= ALIKE_FROM)
    )
    return (LogisticLine if ordinary else Line)(view, counts, ranks, scratch)


def _dots(first: Tensor, second: Tensor) -> Tensor:
    """(folds, n), (folds, n) -> (folds,). One fold needs no room for the products."""
    return (first[0] @ second[0])[None] if len(first) == 1 else torch.linalg.vecdot(first, second)


def _search(point: Point) -> Search:
    """The alpha >= 0 that minimises the loss along a learner, from the point at 0; or inf.

    Newton's method, or Halley's, inside a bracket. A step that leaves it is replaced by bisection, and while there is
    no upper end the steps at least double, since on an exponential tail Newton's own stay short.
    """
    low, high, alpha = 0.0, math.inf, 0.0
    for count in range(MOST_STEPS):
        residual, curvature, third = point
        step = residual / curvature if curvature > 0 else math.nan
        last = abs(step) <= LAST_STEP * alpha
        if third is not None and abs(step * third) < curvature:
            step /= 1 - step * third / (2 * curvature)
            last = abs(step) ** 3 <= LAST_HALLEY_STEP * alpha
        if residual == 0 or last:
            return alpha + (step if residual else 0)
        low, high = (alpha, high) if residual > 0 else (low, alpha)  # an overflow gives NaN, and is too far as well
        if high - low <= 1e-12 * low or high == 0:
            return low
        if low >= LARGEST_ALPHA:
            return math.inf
        if high == math.inf:
            least = 2 * alpha if count > 4 else 0.0
            alpha = min(max(alpha + step, least), 64 * (alpha + 1)) if step > 0 else 2 * alpha + 1
        else:
            crawling = count > 8 and count % 2  # every other step halves the bracket, if Newton has not done by now
            alpha = alpha + step if low < alpha + step < high and not crawling else (low + high) / 2
        point = yield alpha
    return low
