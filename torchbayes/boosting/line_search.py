"""The step along one learner that minimises the loss."""

import math
from collections.abc import Callable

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

Pull = Callable[[float], tuple[float, float]]  # at an alpha, minus the loss's slope and its curvature


def best_alpha(pull_at: Pull, pull: float, bend: float) -> float:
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
        pull, bend = pull_at(alpha)
    return low


def sufficient_alpha(loss: Loss, margins: Tensor, agreement: Tensor, ranks: Ranks) -> float:
    """A finite stand-in for an unbounded alpha: the first power of 2 where the loss is all but flat."""
    log_sizes = agreement.clamp_min(0).log()

    def log_pull(alpha: float) -> float:
        own = float((log_sizes + loss.log_slope(margins + alpha * agreement)).logsumexp(0))
        return float(margins.new_tensor(ranks.gather(own)).logsumexp(0))

    alpha, flat = 1.0, log_pull(0) + math.log(FLAT)
    while alpha < LARGEST_ALPHA and log_pull(alpha) > flat:
        alpha *= 2
    return alpha
