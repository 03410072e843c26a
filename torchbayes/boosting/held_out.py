"""A booster's predictions for training rows that it had not learnt from, and the intervals that they give."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchbayes.boosting.calibration import learn_mixture
from torchbayes.boosting.early_stopping import EarlyStopping
from torchbayes.core.bounds import ROWS_TO_TRUST_A_FLOOR
from torchbayes.core.errors import InputError
from torchbayes.core.ranks import Ranks
from torchbayes.core.state import Stateful

# The errors' size follows the prediction through up to so many groups, of at least so many rows.
MOST_GROUPS, GROUP_ROWS = 10, 100
# No group's size is below this share of the mean.
LEAST_SIZE = 0.02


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

    def keep(self, watch: EarlyStopping | None, ranks: Ranks, *, calibrate: bool) -> None:
        """Of all ranks, or nothing if no row was held out."""
        self.rows, self.predictions = self.rows.new_empty(0), self.predictions.new_empty(0)
        self.targets = self.mixture = self.predictions
        if watch is None:
            return
        own = watch.rows.positions.cpu(), watch.objective.predictions(watch.best_scores.T).cpu()
        self.rows, self.predictions = (
            torch.cat(parts).to(self.device) for parts in zip(*ranks.gather(own), strict=True)
        )
        targets, counts = watch.rows.of_all_ranks(ranks)
        self.targets = targets.double()
        if calibrate and watch.objective.classes:
            self.mixture = learn_mixture(self.predictions, targets, counts)

    def public(self) -> OutOfFoldPredictions:
        if not len(self.rows):
            raise InputError('This booster held no rows out. Fit it with rounds="auto", or with a patience.')
        return OutOfFoldPredictions(self.rows, self.predictions)

    def interval(self, predictions: Tensor, levels: list[float], never_negative: bool) -> tuple[Tensor, Tensor]:
        """Conformal: the held-out errors' quantiles, in units of their mean size near each prediction: (levels, n)."""
        held = self.public().predictions
        errors, order = self.targets - held, held.argsort(stable=True)
        groups = order.tensor_split(min(max(len(order) // GROUP_ROWS, 1), MOST_GROUPS))
        centres, sizes = ([float(part[rows].mean()) for rows in groups] for part in (held, errors.abs()))
        sizes = [max(size, LEAST_SIZE * float(errors.abs().mean()), 1e-300) for size in sizes]

        def size_at(values: Tensor) -> Tensor:
            return values.new_tensor(np.interp(values.detach().cpu().numpy(), centres, sizes))

        scaled = (errors / size_at(held)).sort().values
        floor = 0.0 if never_negative and len(scaled) >= ROWS_TO_TRUST_A_FLOOR else -math.inf
        ends = torch.stack([_quantiles(scaled, level) for level in levels], dim=1)
        low, high = (predictions + ends[..., None] * size_at(predictions)).clamp_min(floor)
        return low, high


def _quantiles(errors: Tensor, level: float) -> Tensor:
    """The ends (2,) of a central interval for one more of these rising errors (m,)."""
    outside = math.floor((len(errors) + 1) * (1 - level) / 2 + 1e-9) - 1
    if outside >= 0:
        return errors[[outside, -1 - outside]]
    # Too few rows to have seen such a tail, so it is taken to be Student's.
    from scipy.special import stdtrit

    degrees = max(len(errors) - 1, 1)
    reach = float(stdtrit(degrees, (1 + level) / 2)) * (errors.square().mean() * (1 + 1 / len(errors))).sqrt()
    return torch.stack([errors[0].minimum(-reach), errors[-1].maximum(reach)])
