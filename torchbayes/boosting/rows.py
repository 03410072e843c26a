"""Labelled rows as the loop takes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from torchbayes.core.errors import InputError
from torchbayes.core.levels import Level
from torchbayes.core.settings import listing, positive_number

ClassWeight = str | Mapping[Level, float] | None


@dataclass(frozen=True)
class Labelled:
    X: Tensor  # (n, d)
    labels: Tensor  # (n,) positions among the classes
    counts: Tensor | None  # (n,) how often each row counts

    def take(self, rows: Tensor) -> "Labelled":
        return Labelled(self.X[rows], self.labels[rows], None if self.counts is None else self.counts[rows])

    def split(self, share: float, seed: int) -> tuple["Labelled", "Labelled"]:
        """The rest, and a random share of each class."""
        shuffled = torch.randperm(len(self.labels), generator=torch.Generator().manual_seed(seed), device="cpu").to(
            self.labels.device
        )
        labels, order = self.labels[shuffled].sort(stable=True)
        rank = torch.arange(len(labels), device=labels.device).sub(torch.searchsorted(labels, labels)).double()
        held = torch.zeros_like(labels, dtype=torch.bool).index_put(
            (shuffled[order],), ((rank + 1) * share).floor() > (rank * share).floor()
        )
        if not held.any():
            raise InputError(f"{len(labels)} rows are too few to hold out {share:.0%} of them for early stopping.")
        return self.take(~held), self.take(held)

    def weighted_by_class(self, class_weight: ClassWeight, classes: Sequence[Level]) -> "Labelled":
        if class_weight is None:
            return self
        counts = self.X.new_ones(len(self.labels)) if self.counts is None else self.counts
        if isinstance(class_weight, str):
            factors = counts.sum() / len(classes) / self.labels.bincount(counts, len(classes)).clamp_min(1e-300)
        elif unknown := [label for label in class_weight if label not in classes]:
            raise InputError(f"class_weight names {listing(unknown)}, but the classes are {listing(classes)}.")
        else:
            factors = counts.new_tensor(
                [positive_number("A class's weight", class_weight.get(label, 1), or_zero=True) for label in classes]
            )
        return Labelled(self.X, self.labels, counts * factors[self.labels])


def signs(labels: Tensor, classes: int) -> Tensor:
    """+1 for a row's own class and -1 for the others: (n,) -> (chains, n). Two classes need only the second's chain."""
    own = torch.arange(1 if classes == 2 else 0, classes, device=labels.device)
    return 2 * (labels == own[:, None]).double() - 1
