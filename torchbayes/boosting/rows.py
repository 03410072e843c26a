"""A table as the matrix that a learner takes, and labelled rows as the loop takes them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbayes.boosting.learners.base import Context, Traits
from torchbayes.boosting.objectives import Objective
from torchbayes.core.bounds import TINY
from torchbayes.core.devices import may_have_gaps
from torchbayes.core.encoder import Encoder
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Level
from torchbayes.core.ranks import Ranks
from torchbayes.core.sampling import Whole
from torchbayes.core.settings import listing, positive_number
from torchbayes.core.table import Table
from torchbayes.core.validation import Validation
from torchbayes.core.zones import PARTS, telling_parts

DateParts = Sequence[Sequence[Any]]  # (position among the numeric columns, name) of each part of a date

ClassWeight = str | Mapping[Level, float] | None
# Trees order levels by their steps in float32.
LARGEST, NARROWEST = 1e30, 1e-30


@dataclass(frozen=True)
class LearnerInputs:
    encoder: Encoder
    traits: Traits
    means: Tensor  # (numeric columns,) that stand in for missing numbers; empty if none do
    calendar: DateParts = ()

    @property
    def takes_gaps(self) -> bool:
        return self.traits.takes_gaps or self.means.numel() > 0

    def checked(self, table: Table) -> Table:
        return self.encoder.checked(table, or_nan=self.takes_gaps)

    def matrix(self, table: Table) -> Tensor:
        numbers = self.encoder.numbers(table)
        if self.means.numel() and may_have_gaps(numbers):
            numbers = numbers.where(~numbers.isnan(), self.means)
        if self.calendar:
            parts = [PARTS[name].of(numbers[:, position]) for position, name in self.calendar]
            numbers = torch.cat([numbers, torch.stack(parts, dim=1)], dim=1)
        if not self.encoder.categorical:
            return numbers
        if not self.traits.takes_levels:
            return torch.cat([numbers, self.encoder.indicators(table)], dim=1)
        codes = self.encoder.codes(table)
        return torch.cat([numbers, codes.double().masked_fill_(codes < 0, torch.nan)], dim=1)

    def owners(self) -> list[int]:
        """The table's column for each of the matrix's."""
        categories = zip(self.encoder.categorical, self.encoder.levels, strict=True)
        copies = ([column] * (1 if self.traits.takes_levels else len(levels)) for column, levels in categories)
        dates = (self.encoder.numeric[position] for position, _ in self.calendar)
        return [*self.encoder.numeric, *dates, *(column for each in copies for column in each)]

    def context(self, X: Tensor, outputs: int, ranks: Ranks) -> Context:
        levels = [len(each) for each in self.encoder.levels] if self.traits.takes_levels else []
        firsts = {column: index for index, column in reversed(list(enumerate(self.owners())))}
        columns: dict[str | int, int] = {
            key: at for column, at in firsts.items() for key in (column, self.encoder.name(column))
        }
        return Context(X, levels, ranks, columns, outputs)


def date_parts_of(encoder: Encoder, table: Table, ranks: Ranks, monotone: Collection[object]) -> DateParts:
    """The parts that tell something in any rank's rows. A date in which votes may only rise or fall gets none."""
    dates = [column for column, _ in encoder.zones if column in encoder.numeric]
    dates = [column for column in dates if column not in monotone and encoder.name(column) not in monotone]
    if not dates:
        return []
    numbers = encoder.numbers(table).cpu()
    days = {at: torch.cat(ranks.gather(numbers[:, at].unique())) for at in map(encoder.numeric.index, dates)}
    return [(position, name) for position, dates in days.items() for name in telling_parts(dates)]


def column_means(numbers: Tensor, counts: Tensor | None, ranks: Ranks) -> Tensor:
    """Of all ranks' rows (n, d), without their gaps; 0 for a column that has no number."""
    counts = numbers.new_ones(len(numbers)) if counts is None else counts.to(numbers)
    sums, totals = ranks.sum(torch.stack([counts @ numbers.nan_to_num(0), counts @ (~numbers.isnan()).double()]))
    return sums / totals.clamp_min(TINY)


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
        local = self.targets, self.X.new_ones(len(self.X)) if self.counts is None else self.counts
        targets, counts = zip(*ranks.gather([part.cpu() for part in local]), strict=True)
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
