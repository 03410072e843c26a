"""The minimum of a smooth cost in a few parameters, and the log loss as such a cost."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def minimise(function: Callable[[Tensor], tuple[Tensor, Tensor]], start: Tensor, least: Sequence[float] = ()) -> Tensor:
    """Of a smooth function that gives its value and its gradient (k,). The first arguments may have `least` values."""
    from scipy.optimize import minimize

    def on_the_host(point: Any) -> tuple[float, Any]:
        value, gradient = function(start.new_tensor(point))
        return float(value), gradient.cpu().numpy()

    bounds = [*((low, None) for low in least), *[(None, None)] * (len(start) - len(least))]
    options: Any = {"ftol": 1e-13, "gtol": 1e-7, "maxiter": 100}
    found = minimize(on_the_host, start.cpu().numpy(), method="L-BFGS-B", jac=True, bounds=bounds, options=options)
    return start.new_tensor(found.x)


def log_loss_and_slopes(logits: Tensor, labels: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The sum over rows, and its gradient in the logits: (n, classes), (n,), (n,) -> (), (n, classes)."""
    logs = logits.log_softmax(1)
    rows = torch.arange(len(labels), device=labels.device)
    slopes = logs.exp()
    slopes[rows, labels] -= 1
    return -(weights @ logs[rows, labels]), slopes * weights[:, None]
