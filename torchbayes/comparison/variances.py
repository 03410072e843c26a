"""Summing the evidence over a variance of the noise: that of the groups' effects, or a count's dispersion."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

LIMITS = (-12.0, 18.0)  # of its logarithm
STEP = 0.5
# A model that lacks terms has more noise, so the grid reaches far up: by this much in the logarithm.
REACH = 8.0


def _log_prior(log_ratios: Tensor) -> Tensor:
    """This variance's share of the whole is uniform."""
    return logsigmoid(log_ratios) + logsigmoid(-log_ratios)


def _likeliest_ratio(log_evidence: Callable[[float], float]) -> float:
    """Of this variance to the rest of the noise."""
    from scipy.optimize import minimize_scalar

    found = minimize_scalar(lambda at: -_height(log_evidence, at), bounds=LIMITS, options={"xatol": 0.01})
    return math.exp(found.x)


def ratio_grid(log_evidence: Callable[[float], float], device: torch.device) -> tuple[list[float], Tensor]:
    """Ratios that are dense around the likeliest, which comes first, and their log prior probabilities."""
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
