"""Labelled rows as the loop takes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.arrays import from_array
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Level
from torchbayes.core.ranks import Ranks
from torchbayes.core.settings import listing, positive_number
from torchbayes.core.shuffle import held_out, held_out_counts, places_in_class

ClassWeight = str | Mapping[Level, float] | None


@dataclass(frozen=True)
class Labelled:
    X: Tensor  # (n, d)
    targets: Tensor  # (n,) positions among the classes
    counts: Tensor | None  # (n,) how often each row counts

    def take(self, rows: Tensor) -> "Labelled":
        return Labelled(self.X[rows], self.targets[rows], None if self.counts is None else self.counts[rows])

    def split(self, classes: int, share: float, seed: int, ranks: Ranks) -> tuple["Labelled", "Labelled"]:
        """The rest, and a random share of each class of all ranks' rows."""
        labels = self.targets.cpu().numpy()
        by_rank = np.array(ranks.gather(np.bincount(labels, minlength=classes)))
        totals = by_rank.sum(0)
        if not held_out_counts(totals, share).any():
            raise InputError(f"{totals.sum()} rows are too few to hold out {share:.0%} of them for early stopping.")
        places = places_in_class(labels) + by_rank[: ranks.index].sum(0)[labels]
        held = from_array(held_out(places, totals[labels], share, seed)).to(self.targets.device)
        return self.take(~held), self.take(held)

    def require_contrast(self, ranks: Ranks) -> None:
        """Two classes, and two rows that differ."""

        def is_constant(X: Tensor) -> bool:
            return all(torch.allclose(part, X[:1], 0, 0, equal_nan=True) for part in X.split(1024))

        ends = [int(end) for end in self.targets.aminmax()] if len(self.targets) else []
        labels, first_rows, constant = zip(
            *ranks.gather((ends, self.X[:1].cpu().clone(), is_constant(self.X))), strict=True
        )
        if len(set().union(*labels)) < 2:
            raise InputError("The rows that have any weight are of only one class. A classifier needs at least two.")
        if all(constant) and is_constant(torch.cat(first_rows)):
            raise InputError("X is constant: every row is the same, so no learner can tell the classes apart.")

    def weighted_by_class(self, class_weight: ClassWeight, classes: Sequence[Level], ranks: Ranks) -> "Labelled":
        if class_weight is None:
            return self
        counts = self.X.new_ones(len(self.targets)) if self.counts is None else self.counts
        if isinstance(class_weight, str):
            totals = ranks.sum(counts.new_zeros(len(classes)).index_add_(0, self.targets, counts))
            factors = totals.mean() / totals.clamp_min(1e-300)
        elif unknown := [label for label in class_weight if label not in classes]:
            raise InputError(f"class_weight names {listing(unknown)}, but the classes are {listing(classes)}.")
        else:
            factors = counts.new_tensor(
                [positive_number("A class's weight", class_weight.get(label, 1), or_zero=True) for label in classes]
            )
        return Labelled(self.X, self.targets, counts * factors[self.targets])
