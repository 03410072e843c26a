"""The step along one learner that minimises the loss."""

import math

import torch
from torch import Tensor

from torchbayes.boosting.losses import Loss

TOLERANCE = 1e-12
MAX_STEPS = 200
LARGEST_ALPHA = 2.0**40
# Where the loss falls for ever, step until its slope is down to this share.
FLAT = 1e-6


def best_alpha(loss: Loss, margins: Tensor, agreement: Tensor, log_counts: Tensor) -> float:
    """The alpha >= 0 that minimises sum_t count_t Loss(margin_t + alpha agreement_t), or inf.

    At the minimum, the rows that the learner gets right pull as hard as those that it gets wrong. The
    log of the ratio of the two pulls falls almost in a line (exactly, for AdaBoost), so Newton's method
    finds its root in a few steps; a step that leaves the bracket is replaced by bisection.
    All tensors are (n,).
    """
    sides = torch.stack([agreement > 0, agreement < 0])
    if not sides[1].any():
        return math.inf
    size = agreement.abs()
    log_sizes = (size.log() + log_counts).masked_fill(~sides, -torch.inf)
    low, high, alpha = 0.0, math.inf, 0.0
    for _ in range(MAX_STEPS):
        moved = margins.add(agreement, alpha=alpha)
        log_pulls = log_sizes + loss.log_slope(moved)
        rate = (log_pulls.softmax(1) @ (size * loss.decay(moved))).sum()
        right, wrong, falls_by = torch.cat([log_pulls.logsumexp(1), rate[None]]).tolist()
        balance = right - wrong
        if abs(balance) <= TOLERANCE:
            break
        low, high = (alpha, high) if balance > 0 else (low, alpha)
        if high - low <= TOLERANCE * low or high == 0:
            break
        if low >= LARGEST_ALPHA:
            return math.inf
        newton = alpha + balance / falls_by if falls_by > 0 else math.nan
        if high == math.inf:
            alpha = newton if low < newton < 64 * (low + 1) else 2 * low + 1
        else:
            alpha = newton if low < newton < high else (low + high) / 2
    return alpha


def sufficient_alpha(loss: Loss, margins: Tensor, agreement: Tensor, log_counts: Tensor) -> float:
    """A finite stand-in for an unbounded alpha: the first power of 2 where the loss is all but flat."""
    log_sizes = agreement.clamp_min(0).log() + log_counts

    def log_pull(alpha: float) -> float:
        return float((log_sizes + loss.log_slope(margins + alpha * agreement)).logsumexp(0))

    alpha, flat = 1.0, log_pull(0) + math.log(FLAT)
    while alpha < LARGEST_ALPHA and log_pull(alpha) > flat:
        alpha *= 2
    return alpha
