"""BIC and Laplace's approximation to the log evidence."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.functional import hessian, jacobian

from torchbayes.core.arrays import as_numbers, require_finite
from torchbayes.core.errors import InputError

MOST_STEPS = 200
# Newton's decrement is twice the gain still to be had, in nats, whatever the parameters' units.
CONVERGED = 1e-18


def bic(log_likelihood: Tensor | float, parameters: Tensor | float, rows: Tensor | float) -> Tensor:
    """log L - (parameters / 2) log rows; higher is better. The arguments broadcast."""
    device = log_likelihood.device if isinstance(log_likelihood, Tensor) else None
    log_likelihood, parameters, rows = (
        torch.as_tensor(value, dtype=torch.float64, device=device) for value in (log_likelihood, parameters, rows)
    )
    if not ((rows > 0).all() and (parameters >= 0).all()) or log_likelihood.isnan().any():
        raise InputError("bic needs rows above 0, parameters of at least 0 and a log-likelihood that is not NaN.")
    return log_likelihood - parameters / 2 * rows.log()


def laplace(log_joint: Callable[[Tensor], Tensor], start: Any) -> Tensor:
    """log p(D, mode) + (r / 2) log 2 pi - (1 / 2) log det H, for the mode uphill of `start`.

    `log_joint` maps float64 parameters of the shape of `start` to the scalar log p(D, parameters).
    """
    point = as_numbers(start if isinstance(start, Tensor) else [start], "start").detach().double()
    shape = point.shape if isinstance(start, Tensor) else point.shape[1:]
    point = point.reshape(-1)
    require_finite(point, "start")

    def height(parameters: Tensor) -> Tensor:
        value = log_joint(parameters.reshape(shape))
        if not isinstance(value, Tensor) or value.numel() != 1:
            raise InputError("log_joint must return a tensor that holds one number.")
        return value.reshape(())

    if not height(point).isfinite():
        raise InputError("log_joint is not finite at the start. Start inside the prior's support.")
    mode, curvature = _climb(height, point)
    factor, failed = torch.linalg.cholesky_ex(curvature)
    if failed:
        raise InputError(
            "log_joint is flat or curves upwards where its gradient vanishes, so Laplace's integral "
            "diverges. Give every parameter a proper prior, or start elsewhere."
        )
    return height(mode).detach() + len(mode) / 2 * math.log(2 * math.pi) - factor.diagonal().log().sum()


def _climb(height: Callable[[Tensor], Tensor], point: Tensor) -> tuple[Tensor, Tensor]:
    """Damped Newton ascent: (r,) -> the mode (r,) and the negative Hessian there (r, r)."""
    for _ in range(MOST_STEPS):
        gradient = jacobian(height, point)
        curvature = -hessian(height, point)
        if not (gradient.isfinite().all() and curvature.isfinite().all()):
            break
        step = _newton_step(gradient, curvature)
        if gradient @ step <= CONVERGED:
            # Where the curvature fades with the gradient, as for -exp(-x), the top is at infinity.
            if not torch.allclose(-hessian(height, point + step).diagonal(), curvature.diagonal(), 1e-3, 0):
                break
            return point, curvature
        here = height(point)
        for _ in range(60):
            if _height_or_floor(height, point + step) >= here - 1e-13 * here.abs():
                break
            step = step / 2
        if torch.equal(point + step, point):
            return point, curvature
        point = point + step
    raise InputError(
        "log_joint has no smooth mode that can be reached from the start: it rises without end, or "
        "towards the edge of its support. Use unconstrained parameters with a proper prior."
    )


def _newton_step(gradient: Tensor, curvature: Tensor) -> Tensor:
    """Uphill even where the surface is not concave: each eigenvalue is replaced by its size."""
    scale = curvature.diagonal().abs().sqrt()
    scale = scale.where(scale > 0, 1.0)
    values, vectors = torch.linalg.eigh(curvature / scale / scale[:, None])
    return vectors @ (vectors.mT @ (gradient / scale) / values.abs().clamp_min(1e-12)) / scale


def _height_or_floor(height: Callable[[Tensor], Tensor], point: Tensor) -> Tensor | float:
    try:
        return height(point)
    except ValueError:  # how torch.distributions refuses a point outside its support
        return -math.inf
