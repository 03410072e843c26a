"""The mode of a posterior that is not Gaussian."""

from collections.abc import Callable

from torch import Tensor

MOST_HALVINGS = 40
ROUNDING = 1e-13

Height = Callable[[Tensor], tuple[Tensor, Tensor]]


def climb(
    height: Height,
    start: tuple[Tensor, Tensor, Tensor],
    precondition: Callable[[Tensor], Tensor],
    tolerance: float,
    steps: int,
) -> Tensor:
    """L-BFGS on a concave function, from a point with its value and gradient, until a step would gain little.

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
            if new_value >= value - ROUNDING * value.abs():  # False for NaN, which an overflow gives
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
