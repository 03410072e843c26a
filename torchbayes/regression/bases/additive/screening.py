"""Which of very many functions stand out: alone, or by forward selection in a linear mixed model.

With a prior variance for each column of a wide table, the evidence would pass through every row. Here all functions
share one variance, and those that are chosen get a free weight beside it.
"""

import math

import torch
from torch import Tensor

from torchbayes.core.bounds import TINY

# The shared variance to try, summed over the functions, as a multiple of the noise's.
LOG_RATIOS = (-2.0, 2.5, 19)
# Each of the two ways chooses at most one function for so many rows.
ROWS_PER_CHOICE = 4


def outstanding(functions: Tensor, targets: Tensor, counts: Tensor) -> list[int]:
    """Those of the centred functions (k, n) that help to predict the targets (n, T), in rows of weights (n,)."""
    roots, rows = (counts / counts.mean()).sqrt(), len(counts)
    functions = functions * roots
    centred = (targets - counts @ targets / counts.sum()).T * roots
    penalty = math.log(len(functions)) + len(centred) - 1  # what the best useless function seldom gains
    alone = _best(_gains(functions, centred, rows - 1), penalty, rows // ROWS_PER_CHOICE)
    variances, axes = torch.linalg.eigh(functions.T @ functions)
    variances = variances.clamp_min(0) / variances.mean().clamp_min(TINY)
    selected = _forward_selection(functions @ axes, centred @ axes, roots @ axes, variances, penalty)
    return list(dict.fromkeys(selected + alone))


def _forward_selection(
    functions: Tensor, targets: Tensor, constant: Tensor, variances: Tensor, penalty: float
) -> list[int]:
    """Along the principal axes of the functions, which have these `variances` (n,)."""
    ratios = torch.logspace(*LOG_RATIOS, dtype=variances.dtype, device=variances.device)
    whitening = (1 + ratios[:, None] * variances).rsqrt()
    chosen = list[int]()
    while ROWS_PER_CHOICE * len(chosen) < len(constant):
        free = torch.cat([constant[None], functions[chosen]])
        rows = len(constant) - 1 - len(chosen)
        scales = _likeliest(whitening, free, targets, rows)
        span = torch.linalg.qr((free * scales).T).Q
        whitened = functions * scales
        left, others = (part - part @ span @ span.T for part in (targets * scales, whitened))
        if left.norm() <= 1e-10 * targets.norm():
            break
        gains = _gains(others, left, rows).where(others.norm(dim=1) > 1e-5 * whitened.norm(dim=1), 0.0)
        if not (passed := _best(gains, penalty, 1 + len(chosen) // 4)):
            break
        chosen += passed
    return chosen


def _gains(functions: Tensor, targets: Tensor, rows: int) -> Tensor:
    """In log-likelihood, of a free weight for each function: (k, n), (T, n) -> (k,)."""
    lengths = functions.norm(dim=1).outer(targets.norm(dim=1)).clamp_min(TINY)
    return -rows / 2 * (-(functions @ targets.T / lengths).square().clamp_max(1)).log1p().sum(1)


def _best(gains: Tensor, penalty: float, most: int) -> list[int]:
    best = gains.topk(min(most, len(gains)))
    return best.indices[best.values > penalty].tolist()


def _likeliest(whitening: Tensor, free: Tensor, targets: Tensor, rows: int) -> Tensor:
    """The row of `whitening` (ratios, n) with the best evidence, given the `free` functions (m, n): (n,)."""
    factors = torch.linalg.qr((torch.cat([free, targets]) * whitening[:, None]).mT, mode="r").R
    squares = factors[:, len(free) :, len(free) :].square().sum(1).clamp_min(TINY)
    volumes = whitening.log().sum(1) - factors.diagonal(0, 1, 2)[:, : len(free)].abs().clamp_min(1e-8).log().sum(1)
    return whitening[(len(targets) * volumes - rows / 2 * squares.log().sum(1)).argmax()]
