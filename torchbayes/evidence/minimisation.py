"""The minimum of a smooth cost in a few parameters, and the log loss as such a cost."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

FEW_PARAMETERS = 50


def minimise(function: Callable[[Tensor], tuple[Tensor, Tensor]], start: Tensor, least: Sequence[float] = ()) -> Tensor:
    """Of a smooth function that gives its value and its gradient (k,). The first arguments may have `least` values."""
    from scipy.optimize import minimize

    def on_the_host(point: Any) -> tuple[float, Any]:
        value, gradient = function(start.new_tensor(point))
        return float(value), gradient.cpu().numpy()

    bounds = [*((low, None) for low in least), *[(None, None)] * (len(start) - len(least))]
    options: Any = {"ftol": 1e-14, "maxiter": 100}
    # L-BFGS-B wakes the threads of SciPy's BLAS, which then spin in the way of torch's. SLSQP's cost is cubic.
    method: Any = "SLSQP" if len(start) <= FEW_PARAMETERS else "L-BFGS-B"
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
