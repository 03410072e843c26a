"""Priors on g, the variance of the coefficients in units of one row's information, and on a model's size."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

# (rows, the most coefficients, device) -> values of g (q,) and their log probabilities (q,)
GPrior = Callable[[float, int, torch.device], tuple[Tensor, Tensor]]
# The log probability of one model of each size (sizes,), up to a constant, from the log of how many there are.
ModelPrior = Callable[[Tensor], Tensor]


def unit_information(rows: float, rank: int, device: torch.device) -> tuple[Tensor, Tensor]:
    g = torch.tensor([rows], dtype=torch.float64, device=device)
    return g, torch.zeros_like(g)


def zellner_siow(rows: float, rank: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """g ~ InverseGamma(1/2, rows/2), by the trapezoid rule in log g. The posterior narrows as the rank grows."""
    step = min(0.4, 1 / math.sqrt(rank + 1))
    log_ratios = torch.arange(-math.log(rank + 1) - 4, 36, step, dtype=torch.float64, device=device)
    return rows * log_ratios.exp(), (-(log_ratios + (-log_ratios).exp()) / 2).log_softmax(0)


G_PRIORS: dict[str, GPrior] = {"zellner-siow": zellner_siow, "unit": unit_information}
MODEL_PRIORS: dict[str, ModelPrior] = {"beta-binomial": torch.neg, "uniform": torch.zeros_like}


def size_prior(prior: ModelPrior, terms: int, most: int, device: torch.device) -> tuple[Tensor, float]:
    """The log probability of one model of each size (terms + 1,), and the probability that it has a given term."""
    sizes = torch.arange(terms + 1, dtype=torch.float64, device=device)
    log_counts = math.lgamma(terms + 1) - (sizes + 1).lgamma() - (terms - sizes + 1).lgamma()
    of_sizes = (prior(log_counts) + log_counts).masked_fill(sizes > most, -math.inf).log_softmax(0)
    return of_sizes - log_counts, float(of_sizes.exp() @ sizes) / max(terms, 1)
