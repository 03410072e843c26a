"""A booster's predictions for training rows that it had not learnt from."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.boosting.calibration import calibrated, learn_mixture
from torchbayes.boosting.early_stopping import EarlyStopping
from torchbayes.core.errors import InputError
from torchbayes.core.ranks import Ranks
from torchbayes.core.state import Stateful
from torchbayes.core.table_model import beside_baseline


class OutOfFoldPredictions(NamedTuple):
    rows: Tensor  # (m,) positions among the rows that `fit` was given, or among its `held_out`
    predictions: Tensor  # (m,), or (m, classes) of probabilities


class HeldOut(Stateful):
    rows: Tensor
    predictions: Tensor
    targets: Tensor  # of a number, moved so that each error is in units of its row's size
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
        own = stopping.rows.positions.cpu(), stopping.objective.predictions(stopping.best_scores.T).cpu()
        self.rows, self.predictions = (
            torch.cat(parts).to(self.device) for parts in zip(*ranks.gather(own), strict=True)
        )
        targets, counts = stopping.rows.of_all_ranks(ranks)
        self.targets = targets.double()
        if calibrate and stopping.objective.classes:
            self.mixture = learn_mixture(self.predictions, targets, counts)
        outputs = calibrated(self.predictions, self.mixture).log() if stopping.objective.classes else self.predictions
        return beside_baseline(outputs, targets, counts)

    def public(self) -> OutOfFoldPredictions:
        if not len(self.rows):
            raise InputError('This booster held no rows out. Fit it with rounds="auto", or with a patience.')
        return OutOfFoldPredictions(self.rows, self.predictions)
