"""Probabilities that claim no more than the out-of-fold predictions bear out.

Boosting knows nothing of wrong labels, so where rows agree it grows surer than the labels can be. Here the
probabilities are raised to a power and mixed with a share of pure chance, and both are averaged over their posterior.
"""

import torch
from torch import Tensor

from torchbayes.core.bounds import TINY
from torchbayes.core.chunks import row_chunks

POWERS = tuple(2 ** (step / 4) for step in range(-4, 7))
CHANCES = (0.0, 0.002, 0.005, 0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6)
LOG_POWER_DEVIATION = 0.5


def learn_mixture(probabilities: Tensor, labels: Tensor, counts: Tensor) -> Tensor:
    """From out-of-fold probabilities (m, classes), labels and weights (m,): the share of each power (len(POWERS),)."""
    powers = counts.new_tensor(POWERS)
    chances = counts.new_tensor(CHANCES)
    classes = probabilities.shape[1]
    logs = []
    for power in POWERS:
        own = _raised(probabilities, power).gather(1, labels[:, None])
        logs.append(counts @ (own * (1 - chances) + chances / classes).clamp_min(TINY).log())
    joint = torch.stack(logs) - (powers.log()[:, None] / LOG_POWER_DEVIATION).square() / 2
    return joint.flatten().softmax(0).view_as(joint) @ (1 - chances)


def calibrated(probabilities: Tensor, mixture: Tensor) -> Tensor:
    """(n, classes). An empty mixture changes nothing."""
    if not len(mixture):
        return probabilities
    by_chance = (1 - mixture.sum()).clamp_min(0) / probabilities.shape[1]
    powers = mixture.new_tensor(POWERS)[:, None, None]
    chunks = row_chunks(probabilities.shape[0], len(POWERS) * probabilities.shape[1], mixture.device)
    mixed = [(mixture[:, None, None] * _raised(probabilities[chunk], powers)).sum(0) for chunk in chunks]
    return torch.cat(mixed or [probabilities]) + by_chance


def _raised(probabilities: Tensor, power: Tensor | float) -> Tensor:
    raised = probabilities**power
    return raised / raised.sum(-1, keepdim=True)
