"""The step along one learner that minimises the loss."""

import math
from collections.abc import Generator
from typing import Any

import torch
from torch import Tensor

from torchbayes.boosting.losses import Loss
from torchbayes.core.ranks import Ranks

# Newton's method squares its error, so a step this small leaves about 1e-10.
LAST_STEP = 1e-5
BRACKET = 1e-12
MOST_STEPS = 200
LARGEST_ALPHA = 2.0**40
# Where the loss falls for ever, step until its slope is down to this share.
FLAT = 1e-6

# Yields alphas to try, and is sent the pull (minus the loss's slope) and the bend (its curvature) at each.
Search = Generator[float, tuple[float, float], float]


class Line:
    """Each fold's loss at `position` + alpha `direction`, both (folds, n), for rows of weight `counts`."""

    def __init__(self, loss: Loss, position: Tensor, direction: Tensor, counts: Tensor | None, ranks: Ranks) -> None:
        self.loss, self.position, self.direction, self.ranks = loss, position, direction, ranks
        self.squares = direction.square()
        self.weighted = direction if counts is None else direction * counts
        self.weighted_squares = self.squares if counts is None else self.squares * counts

    def at_start(self, slopes: Tensor, curvatures: Tensor) -> list[list[float]]:
        """From weighted derivatives, each fold's total slope, its least move, its pull and its bend."""
        sums = [slopes.norm(1, dim=1), _dots(slopes, self.direction), _dots(curvatures, self.squares)]
        total, pull, bend = self.ranks.sum(torch.stack(sums))
        least = self.weighted.amin(1) if slopes.numel() else torch.full_like(total, torch.inf)
        return torch.stack([total, self.ranks.minimum(least), pull, bend]).tolist()

    def best_alphas(self, pulls: list[float], bends: list[float], unbounded: list[bool]) -> list[float]:
        """The folds' searches advance in step, so that one pass over the rows serves them all."""
        alphas = [math.inf if pull and endless else 0.0 for pull, endless in zip(pulls, unbounded, strict=True)]
        searches = {fold: _search(pull, bends[fold]) for fold, pull in enumerate(pulls) if pull and not unbounded[fold]}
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
            moved = self.position.addcmul(self.direction, self.position.new_tensor(tried)[:, None])
            slopes, curvatures = self.loss.derivatives(moved, self.ranks)
            sums = [_dots(slopes, self.weighted), _dots(curvatures, self.weighted_squares)]
            found = self.ranks.sum(torch.stack(sums, dim=1)).tolist()

    def sufficient_alpha(self, fold: int) -> float:
        """A finite stand-in for an unbounded alpha: the first power of 2 where the loss is all but flat."""
        position, direction = self.position[fold], self.direction[fold]
        log_sizes = direction.clamp_min(0).where(self.weighted[fold] > 0, 0.0).log()

        def log_pull(alpha: float) -> float:
            own = float((log_sizes + self.loss.log_slope(position + alpha * direction)).logsumexp(0))
            return float(position.new_tensor(self.ranks.gather(own)).logsumexp(0))

        alpha, flat = 1.0, log_pull(0) + math.log(FLAT)
        while alpha < LARGEST_ALPHA and log_pull(alpha) > flat:
            alpha *= 2
        return alpha


def _dots(first: Tensor, second: Tensor) -> Tensor:
    """(folds, n), (folds, n) -> (folds,). One fold needs no room for the products."""
    return (first[0] @ second[0])[None] if len(first) == 1 else torch.linalg.vecdot(first, second)


def _search(pull: float, bend: float) -> Search:
    """The alpha >= 0 that minimises the loss along a learner, from the pull and the bend at 0; or inf.

    Newton's method inside a bracket. A step that leaves it is replaced by bisection, and while there is no
    upper end the steps at least double, since on an exponential tail Newton's own stay short.
    """
    low, high, alpha = 0.0, math.inf, 0.0
    for count in range(MOST_STEPS):
        step = pull / bend if bend > 0 else math.nan
        if pull == 0 or abs(step) <= LAST_STEP * alpha:
            return alpha + (step if pull else 0)
        low, high = (alpha, high) if pull > 0 else (low, alpha)  # an overflow gives NaN, and is too far as well
        if high - low <= BRACKET * low or high == 0:
            return low
        if low >= LARGEST_ALPHA:
            return math.inf
        if high == math.inf:
            alpha = min(max(alpha + step, 2 * alpha * (count > 4)), 64 * (alpha + 1)) if step > 0 else 2 * alpha + 1
        else:
            crawling = count > 8 and count % 2  # every other step halves the bracket, if Newton has not done by now
            alpha = alpha + step if low < alpha + step < high and not crawling else (low + high) / 2
        pull, bend = yield alpha
    return low
