"""Labelled rows as the loop takes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from torchbayes.boosting.objectives import Objective
from torchbayes.core.bounds import TINY
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Level
from torchbayes.core.ranks import Ranks
from torchbayes.core.sampling import Whole
from torchbayes.core.settings import listing, positive_number
from torchbayes.core.validation import Validation

ClassWeight = str | Mapping[Level, float] | None
# Trees order levels by their steps in float32.
LARGEST, NARROWEST = 1e30, 1e-30


@dataclass(frozen=True)
class Labelled:
    X: Tensor  # (n, d)
    targets: Tensor  # (n,) positions among the classes, or numbers
    counts: Tensor | None  # (n,) how often each row counts
    positions: Tensor  # (n,) among all ranks' rows as they were given
    validation: Validation

    def take(self, rows: Tensor) -> "Labelled":
        counts = None if self.counts is None else self.counts[rows]
        validation = self.validation.take(rows.cpu().numpy())
        return Labelled(self.X[rows], self.targets[rows], counts, self.positions[rows], validation)

    def strata(self, objective: Objective) -> Whole:
        """Each row's class, or 0 for every row if the target is a number."""
        return self.targets.cpu().numpy() if objective.classes else np.zeros(len(self.X), np.int64)

    def of_all_ranks(self, ranks: Ranks) -> tuple[Tensor, Tensor]:
        """The targets and their weights."""
        own = self.targets, self.X.new_ones(len(self.X)) if self.counts is None else self.counts
        targets, counts = zip(*ranks.gather([part.cpu() for part in own]), strict=True)
        return torch.cat(targets).to(self.X.device), torch.cat(counts).to(self.X.device)

    def require_contrast(self, objective: Objective, ranks: Ranks) -> None:
        """Refuse rows unless at least two targets differ, and two rows of X."""

        def is_constant(X: Tensor) -> bool:
            return all(torch.allclose(part, X[:1], 0, 0, equal_nan=True) for part in X.split(1024))

        ends = [float(end) for end in self.targets.aminmax()] if len(self.targets) else []
        labels, first_rows, constant = zip(
            *ranks.gather((ends, self.X[:1].cpu().clone(), is_constant(self.X))), strict=True
        )
        every = set[float]().union(*labels)
        if len(every) < 2 and not objective.classes:
            raise InputError(
                "y is constant in the rows that have any weight (or there is one sample), so there is nothing to fit."
            )
        if not (objective.classes or (max(map(abs, every)) < LARGEST and max(every) - min(every) > NARROWEST)):
            raise InputError(
                f"y runs from {min(every):.3g} to {max(every):.3g}, which is too far from 1 for its squares. "
                "Give it in other units."
            )
        if len(every) < 2:
            raise InputError("The rows that have any weight are of only one class. A classifier needs at least two.")
        if all(constant) and is_constant(torch.cat(first_rows)):
            raise InputError("X is constant: every row is the same, so no learner can tell them apart.")

    def weighted_by_class(self, class_weight: ClassWeight, classes: Sequence[Level], ranks: Ranks) -> "Labelled":
        if class_weight is None:
            return self
        counts = self.X.new_ones(len(self.targets)) if self.counts is None else self.counts
        if isinstance(class_weight, str):
            totals = ranks.sum(counts.new_zeros(len(classes)).index_add_(0, self.targets, counts))
            factors = totals.mean() / totals.clamp_min(TINY)
        elif unknown := [label for label in class_weight if label not in classes]:
            raise InputError(f"class_weight names {listing(unknown)}, but the classes are {listing(classes)}.")
        else:
            factors = counts.new_tensor(
                [positive_number("A class's weight", class_weight.get(label, 1), or_zero=True) for label in classes]
            )
        return replace(self, counts=counts * factors[self.targets])
