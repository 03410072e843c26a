"""Priors on g, on a model's size, and on a variance of the noise."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

# (rows, the most coefficients, device) -> values of g (q,) and their log probabilities (q,)
GPrior = Callable[[float, int, torch.device], tuple[Tensor, Tensor]]
# The log probability of one model of each size (sizes,), up to a constant, from the log of how many there are.
ModelPrior = Callable[[Tensor], Tensor]
LIMITS = (-12.0, 18.0)  # of its logarithm
STEP = 0.5
# A model that lacks terms has more noise, so the grid reaches far up: by this much in the logarithm.
REACH = 8.0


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


def _log_prior(log_ratios: Tensor) -> Tensor:
    """This variance's share of the whole is uniform."""
    return logsigmoid(log_ratios) + logsigmoid(-log_ratios)


def _likeliest_ratio(log_evidence: Callable[[float], float]) -> float:
    """Of this variance to the rest of the noise."""
    from scipy.optimize import minimize_scalar

    found = minimize_scalar(lambda at: -_height(log_evidence, at), bounds=LIMITS, options={"xatol": 0.01})
    return math.exp(found.x)


def ratio_grid(log_evidence: Callable[[float], float], device: torch.device) -> tuple[list[float], Tensor]:
    """For a sum over the groups' variance, or over a count's dispersion.

    Ratios that are dense around the likeliest, which comes first, and their log prior probabilities.
    """
    centre = math.log(_likeliest_ratio(log_evidence))
    below, top, above = (_height(log_evidence, centre + shift) for shift in (-0.1, 0, 0.1))
    width = max((2 * top - below - above) / 0.1**2, 0.5) ** -0.5
    steps = sorted(range(-5, math.ceil(math.asinh(REACH / width) / STEP)), key=abs)
    places = STEP * torch.tensor(steps, dtype=torch.float64, device=device)
    log_ratios = centre + width * places.sinh()
    return log_ratios.exp().tolist(), _log_prior(log_ratios) + (STEP * width * places.cosh()).log()


def _height(log_evidence: Callable[[float], float], log_ratio: float) -> float:
    prior = _log_prior(torch.tensor(log_ratio, dtype=torch.float64, device="cpu"))
    return log_evidence(math.exp(log_ratio)) + float(prior)
