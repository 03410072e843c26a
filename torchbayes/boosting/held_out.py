"""A booster's predictions for training rows that it had not learnt from, and the calibration that they give.

Boosting knows nothing of wrong labels, so where rows agree it grows surer than the labels can be. Here the
probabilities are raised to a power and mixed with a share of pure chance, and both are averaged over their posterior.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchbayes.boosting.rounds import EarlyStopping
from torchbayes.core.bounds import TINY
from torchbayes.core.devices import row_chunks
from torchbayes.core.pickling import Stateful
from torchbayes.core.ranks import Ranks
from torchbayes.core.table_model import beside_baseline

POWERS = tuple(2 ** (step / 4) for step in range(-4, 7))
CHANCES = (0.0, 0.002, 0.005, 0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6)
LOG_POWER_DEVIATION = 0.5
NONE_HELD_OUT = 'This booster held no rows out. Fit it with rounds="auto", or with a patience.'


class OutOfFoldPredictions(NamedTuple):
    rows: Tensor  # (m,) positions among the rows that `fit` was given, or among its `held_out`
    predictions: Tensor  # (m,), or (m, classes) of probabilities


class HeldOut(Stateful):
    rows: Tensor
    predictions: Tensor
    targets: Tensor
    mixture: Tensor  # as `calibrated` takes it

    def __init__(self) -> None:
        super().__init__(rows=torch.int64, **dict.fromkeys(("predictions", "targets", "mixture"), torch.float64))

    def keep(self, stopping: EarlyStopping | None, ranks: Ranks, *, calibrate: bool) -> list[float] | None:
        """Keep all ranks' held-out predictions at the best round, if any. Returns their loss and the baseline's."""
        self.rows = self.rows.new_empty(0)
        self.predictions = self.predictions.new_empty(0)
        self.targets = self.mixture = self.predictions
        if stopping is None:
            return None
        on_this_rank = stopping.rows.positions.cpu(), stopping.objective.predictions(stopping.best_scores.T).cpu()
        self.rows, self.predictions = (
            torch.cat(parts).to(self.device) for parts in zip(*ranks.gather(on_this_rank), strict=True)
        )
        targets, counts = stopping.rows.of_all_ranks(ranks)
        self.targets = targets.double()
        if calibrate and stopping.objective.classes:
            self.mixture = learn_mixture(self.predictions, targets, counts)
        outputs = calibrated(self.predictions, self.mixture).log() if stopping.objective.classes else self.predictions
        return beside_baseline(outputs, targets, counts)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination |= {prefix + name: getattr(self, name).new_empty(0) for name in ("rows", "predictions", "targets")}


def learn_mixture(probabilities: Tensor, labels: Tensor, counts: Tensor) -> Tensor:
    """From out-of-fold probabilities (m, classes), labels and weights (m,): the share of each power (len(POWERS),)."""
    powers = counts.new_tensor(POWERS)
    chances = counts.new_tensor(CHANCES)
    classes = probabilities.shape[1]
    logs = []
    for power in POWERS:
        of_labels = _raised(probabilities, power).gather(1, labels[:, None])
        logs.append(counts @ (of_labels * (1 - chances) + chances / classes).clamp_min(TINY).log())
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
