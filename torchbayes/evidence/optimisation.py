"""Optima: of an evidence over one hyperparameter, of a smooth cost in a few parameters, and of a posterior."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

MOST_HALVINGS = 40

Height = Callable[[Tensor], tuple[Tensor, Tensor]]


def maximise(
    function: Callable[[Tensor], Tensor],
    low: float,
    high: float,
    device: torch.device,
    *,
    step: float,
    precision: float,
) -> Tensor:
    """The global maximum over a positive number.

    A grid of this `step` in the logarithm, zoomed in on to a relative `precision`. `function` maps (k,) to (k,).
    """
    low, high = math.log(low), math.log(high)
    points = math.ceil((high - low) / step) + 1
    while True:
        grid = torch.linspace(low, high, points, dtype=torch.float64, device=device)
        best = int(function(grid.exp()).argmax())
        low = float(grid[max(best - 1, 0)])
        high = float(grid[min(best + 1, points - 1)])
        if high - low <= precision:
            return grid[best].exp()
        points = 33


def minimise(function: Callable[[Tensor], tuple[Tensor, Tensor]], start: Tensor, least: Sequence[float] = ()) -> Tensor:
    """Of a smooth function that gives its value and its gradient (k,). The first arguments may have `least` values."""
    from scipy.optimize import minimize

    def on_the_host(point: Any) -> tuple[float, Any]:
        value, gradient = function(start.new_tensor(point))
        return float(value), gradient.cpu().numpy()

    bounds = [*((low, None) for low in least), *[(None, None)] * (len(start) - len(least))]
    options: Any = {"ftol": 1e-14, "maxiter": 100}
    # L-BFGS-B wakes the threads of SciPy's BLAS, which then spin in the way of torch's. SLSQP's cost is cubic.
    method: Any = "SLSQP" if len(start) <= 50 else "L-BFGS-B"
    found = minimize(on_the_host, start.cpu().numpy(), method=method, jac=True, bounds=bounds, options=options)
    return start.new_tensor(found.x)


def log_softmax(logits: Tensor) -> Tensor:
    """(n, classes). Along a short last dimension, torch's own takes ten times as long."""
    return logits.T.log_softmax(0).T


def log_loss_and_slopes(logits: Tensor, labels: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The sum over rows, and its gradient in the logits: (n, classes), (n,), (n,) -> (), (n, classes)."""
    logs = log_softmax(logits)
    rows = torch.arange(len(labels), device=labels.device)
    slopes = logs.exp()
    slopes[rows, labels] -= 1
    return -(weights @ logs[rows, labels]), slopes * weights[:, None]


def climb(
    height: Height,
    start: tuple[Tensor, Tensor, Tensor],
    precondition: Callable[[Tensor], Tensor],
    tolerance: float,
    steps: int,
) -> Tensor:
    """L-BFGS on a concave function, from a point with its value and gradient, until a step would gain little.

    It is our own since neither SciPy's nor torch's takes a preconditioner.
    `height` gives the value and gradient elsewhere. `precondition` applies the inverse of a curvature near the true
    one, so the first step is Newton's, and later ones make up for what that curvature leaves out.
    """
    point, value, gradient = start
    history: list[tuple[Tensor, Tensor]] = []
    for _ in range(steps):
        step = _direction(gradient, history, precondition)
        if history and (step * gradient).sum() < 2 * tolerance:
            break
        for _ in range(MOST_HALVINGS):
            new_value, new_gradient = height(point + step)
            if new_value >= value - 1e-13 * value.abs():  # False for NaN, which an overflow gives
                break
            step = step / 2
        else:
            break
        change = gradient - new_gradient
        point = point + step
        value = new_value
        gradient = new_gradient
        if (step * change).sum() <= 0:
            break
        history.append((step, change))
    return point


def _direction(
    gradient: Tensor, history: list[tuple[Tensor, Tensor]], precondition: Callable[[Tensor], Tensor]
) -> Tensor:
    """The inverse curvature times the gradient, with one BFGS correction for each (step, fall in gradient)."""
    if not history:
        return precondition(gradient)
    step, change = history[-1]
    along = (step * gradient).sum() / (step * change).sum()
    earlier = _direction(gradient - along * change, history[:-1], precondition)
    return earlier + step * (along - (change * earlier).sum() / (step * change).sum())
