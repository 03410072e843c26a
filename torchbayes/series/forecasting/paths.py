"""A distribution of whole paths: each row's quantiles, joined by a Gaussian copula."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

KNOTS, DRAWS = 81, 1_000


class Distribution(NamedTuple):
    """Of B channels in H rows."""

    knots: Tensor  # (B, H, KNOTS) the quantiles at the `knot_levels`
    passing: Tensor  # (B, H) the share of each row's variance that no other row has
    lasting: Tensor  # (B, H) the rest is a walk that has this variance by then, up to a factor
    errors: Tensor  # (B, 2, T) in the latest trials, one row ahead and further. Channels move together as these did


@lru_cache
def knot_levels(device: torch.device) -> Tensor:
    return torch.special.ndtr(torch.linspace(-3.3, 3.3, KNOTS, dtype=torch.float64, device=device))


def interpolation(known: Tensor, wanted: Tensor) -> Tensor:
    """The matrix (k, w) that takes values at rising levels (k,) to others (w,), along lines, and flat beyond."""
    steps = ((wanted - known[:-1, None]) / known.diff()[:, None]).clamp(0, 1)
    return -pad(pad(steps, (0, 0, 1, 0), value=1.0), (0, 0, 0, 1)).diff(dim=0)


@lru_cache
def _to_draws(device: torch.device) -> Tensor:
    levels = (torch.arange(DRAWS, dtype=torch.float64, device=device) + 0.5) / DRAWS
    return interpolation(knot_levels(device), levels)


def mean_of_knots(knots: Tensor) -> Tensor:
    """(..., KNOTS) -> (...)."""
    return knots @ _to_draws(knots.device).mean(1)


def ordered_draws(knots: Tensor, is_whole: Tensor) -> Tensor:
    """Evenly spread over each row's distribution, rising: (B, H, KNOTS), (B,) -> (B, H, DRAWS)."""
    draws = (knots @ _to_draws(knots.device)).clamp_(knots[..., :1], knots[..., -1:])  # against rounding
    draws[is_whole] = draws[is_whole].round()
    return draws


def quantiles_of(draws: Tensor, levels: Sequence[float], are_ordered: bool = False) -> Tensor:
    """Each is one of the draws, so that counts stay whole: (..., S) -> (levels, ...)."""
    places = [
        min(int(level * draws.shape[-1] + math.copysign(1e-6, 0.5 - level)), draws.shape[-1] - 1) for level in levels
    ]
    return (draws if are_ordered else draws.sort(-1).values)[..., places].movedim(-1, 0)


def paths(found: Distribution, is_whole: Tensor) -> Tensor:
    """(B, H, DRAWS). All channels use the same random numbers, so that their paths can be added."""
    count, horizon = found.passing.shape
    width = min(found.errors.shape[2], max(10_000 // horizon, 1))  # far ahead, fewer numbers must do
    errors = pad(found.errors, (0, -found.errors.shape[2] % width)).view(count, 2, -1, width).sum(2) + 1e-300
    errors = errors / errors.abs().amax(2, keepdim=True)
    weights = (errors / errors.norm(dim=2, keepdim=True)).float().transpose(0, 1)
    noise, shocks = (weights @ _normals(width, horizon, errors.device)).view(2, count, horizon, DRAWS)
    walk = (shocks * pad(found.lasting, (1, 0)).diff().clamp_min(0).sqrt()[..., None]).cumsum(1)
    scores = noise * found.passing.sqrt()[..., None] + walk * ((1 - found.passing) / found.lasting).sqrt()[..., None]
    draws = ordered_draws(found.knots, is_whole)
    return torch.empty_like(draws).scatter_(2, scores.argsort(2), draws)


@lru_cache(1)
def _normals(width: int, horizon: int, device: torch.device) -> Tensor:
    random = torch.Generator("cpu").manual_seed(0)
    return torch.randn(2, width, horizon * DRAWS, generator=random, dtype=torch.float32, device="cpu").to(device)
