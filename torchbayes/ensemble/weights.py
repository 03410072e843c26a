"""The members' weights, from their outputs on held-out rows, and their outputs pooled.

Numbers are averaged. For classes, each member multiplies the classes' shares by its own odds, raised to its weight.
"""

import torch
from torch import Tensor

from torchbayes.core.bounds import TINY
from torchbayes.core.table_model import LEAST_LOG
from torchbayes.evidence.optimisation import log_loss_and_slopes, log_softmax, minimise

# Held-out outputs flatter a member that chose its terms on all rows, so a prior keeps the weights near the usual ones.
WEIGHT_DEVIATION = 0.12
LEAST_SHARE = 0.05  # of all weight, that earns a place


def pooled(outputs: Tensor, weights: Tensor, baseline: Tensor) -> Tensor:
    """(members, n) -> (n,), or (members, n, classes) -> (n, classes). `baseline` is the mean, or the log shares."""
    if outputs.ndim == 2:
        return weights @ outputs
    return log_softmax(torch.tensordot(weights, outputs.clamp_min(LEAST_LOG) - baseline, 1) + baseline).contiguous()


def learn_weights(
    outputs: Tensor, targets: Tensor, counts: Tensor, baseline: Tensor, usual: Tensor, rows: int | None = None
) -> Tensor:
    """The most probable under a Gaussian prior about the `usual` ones, with 0 for those that earn none: (members,).

    The held-out rows are worth so many independent `rows`, or by default their own number.
    """
    weights = torch.zeros_like(usual)
    kept = torch.ones_like(usual, dtype=torch.bool)
    while kept.sum() > 1:
        # What is usual for the members that have gone falls to the others.
        means = usual[kept] * usual.sum() / usual[kept].sum().clamp_min(1e-9)
        found = _most_probable(outputs[kept], targets, counts * (rows or len(counts)) / counts.sum(), baseline, means)
        if found.min() > LEAST_SHARE * found.sum():
            return weights.masked_scatter(kept, found)
        kept[kept.nonzero()[found.argmin()]] = False
    return kept.double()


def _most_probable(outputs: Tensor, targets: Tensor, counts: Tensor, baseline: Tensor, means: Tensor) -> Tensor:
    rows, of_classes = float(counts.sum()), outputs.ndim == 3
    terms = outputs.clamp_min(LEAST_LOG) - baseline if of_classes else outputs - targets
    terms = terms if of_classes else terms / terms.abs().max().clamp_min(TINY)

    def cost(weights: Tensor) -> tuple[Tensor, Tensor]:
        if of_classes:
            loss, slopes = log_loss_and_slopes(torch.tensordot(weights, terms, 1) + baseline, targets, counts)
            gradient = (terms * slopes).sum((1, 2))
        else:  # Gaussian errors, whose variance is summed out
            errors = weights @ terms / weights.sum()
            squares = counts @ errors.square() + TINY
            loss = rows / 2 * squares.log()
            gradient = rows * ((terms - errors) @ (counts * errors)) / (squares * weights.sum())
        prior_gradient = (weights - means) / WEIGHT_DEVIATION**2
        return (loss + prior_gradient @ (weights - means) / 2) / rows, (gradient + prior_gradient) / rows

    found = minimise(cost, means + 0.01, least=[1e-9] * len(means))
    return found if of_classes else found / found.sum()
