"""What one pass tells of the targets."""

from collections import Counter
from dataclasses import dataclass, field

import torch

from torchbayes.core.batches import Batch
from torchbayes.core.devices import row_chunks
from torchbayes.core.errors import InputError
from torchbayes.core.labels import as_labels, require_few_classes
from torchbayes.core.levels import Level

MOST_CLASSES = 100
# Squares of numbers beyond these, summed over many rows, leave the range of float64.
LARGEST, NARROWEST = 1e100, 1e-90


@dataclass(frozen=True)
class Outcomes:
    rows: int
    least: list[float] = field(default_factory=list)  # of each target; none if they are labels
    greatest: list[float] = field(default_factory=list)
    squares: float = 0.0  # their weighted sum, by which the training rows are known again
    whole: bool = False
    labels: Counter[Level] = field(default_factory=Counter)  # rows of each, where they were counted

    def __add__(self, other: "Outcomes") -> "Outcomes":
        labels = self.labels + other.labels
        require_few_classes(list(labels), MOST_CLASSES)
        return Outcomes(
            self.rows + other.rows,
            list(map(min, self.least, other.least)),
            list(map(max, self.greatest, other.greatest)),
            self.squares + other.squares,
            self.whole and other.whole,
            labels,
        )

    @property
    def signs(self) -> list[float]:
        return [-1.0 if least < 0 else 0.0 for least in self.least]

    def require_ordinary_units(self) -> None:
        for least, greatest in zip(self.least, self.greatest, strict=True):
            if max(-least, greatest) > LARGEST or 0 < greatest - least < NARROWEST:
                raise InputError(
                    f"y runs from {least:.3g} to {greatest:.3g}, and its variance would be too "
                    f"{'small' if greatest - least < 1 else 'large'} for float64. Give it in other units."
                )


def of_numbers(batch: Batch) -> Outcomes:
    targets = batch.y.finite_numbers().detach()
    totals = targets.new_zeros(2, dtype=torch.float64)
    for rows in row_chunks(len(targets), targets.shape[1], targets.device):
        part = targets[rows].double()
        squares = part.square().sum(1) * (1 if batch.weights is None else batch.weights[rows].to(part))
        totals += torch.stack([squares.sum(), (part != part.round()).sum()])
    least, greatest = torch.stack([targets.amin(0), targets.amax(0)]).double().tolist()
    total, fractions = totals.tolist()
    return Outcomes(len(targets), least, greatest, total, whole=not fractions)


def of_labels(batch: Batch) -> Outcomes:
    coded = as_labels(batch.y, batch.table.rows)
    require_few_classes([level for level in coded.levels if level is not None], MOST_CLASSES)
    labels = Counter[Level]()
    for level, rows in zip(coded.levels, coded.codes.bincount(minlength=len(coded.levels)).tolist(), strict=True):
        if level is not None and rows:
            labels[level] += rows
    return Outcomes(batch.table.rows, labels=labels)
