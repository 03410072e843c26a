"""Exact marginal likelihoods under conjugate priors."""

import torch
from torch import Tensor


def log_rising_factorial(start: Tensor, steps: Tensor) -> Tensor:
    """log of start (start + 1) ... (start + steps - 1), for any real steps >= 0."""
    return torch.lgamma(start + steps) - torch.lgamma(start)


def dirichlet_log_evidence(counts: Tensor, concentration: Tensor | float) -> Tensor:
    """Log probability of a sequence with these counts, B(n + a) / B(a): (..., levels) -> (...)."""
    prior = torch.as_tensor(concentration, dtype=torch.float64, device=counts.device)
    counts, prior = torch.broadcast_tensors(counts.double(), prior)
    return log_rising_factorial(prior, counts).sum(-1) - log_rising_factorial(prior.sum(-1), counts.sum(-1))
