"""One measure of how well anything explains a channel, so that rival explanations can be compared."""

import torch
from torch import Tensor

from torchbayes.changepoint.seasons.outliers import clipped
from torchbayes.core.bounds import TINY

LAGS = 2
LARGEST_RESIDUAL = 2.0


def residual_log_likelihood(residuals: Tensor) -> float:
    """Of what is left (n,), taken for AR(2) noise with a few outliers, and but for a constant."""
    kept = clipped(residuals, 2 * LARGEST_RESIDUAL)
    windows = (kept - kept.mean()).unfold(0, LAGS + 1, 1)
    past, present = windows[:, :LAGS], windows[:, LAGS]
    gram = past.T @ past
    ridge = (1e-10 * gram.trace() + TINY) * torch.eye(LAGS, dtype=gram.dtype, device=gram.device)
    innovations = clipped(present - past @ torch.linalg.solve(gram + ridge, present @ past), LARGEST_RESIDUAL)
    return -len(residuals) / 2 * float(innovations.square().mean().clamp_min(TINY).log())
