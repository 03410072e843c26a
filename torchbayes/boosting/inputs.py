"""A table as the matrix that a learner takes: the numbers, the parts of dates, and then the categories."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchbayes.boosting.learners.base import Context, Traits
from torchbayes.core.bounds import TINY
from torchbayes.core.calendar import PARTS, telling_parts
from torchbayes.core.devices import may_have_gaps
from torchbayes.core.encoder import Encoder
from torchbayes.core.ranks import Ranks
from torchbayes.core.table import Table

DateParts = Sequence[Sequence[Any]]  # (position among the numeric columns, name) of each part of a date


@dataclass(frozen=True)
class Inputs:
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
    return [(position, name) for position, own in days.items() for name in telling_parts(own)]


def column_means(numbers: Tensor, counts: Tensor | None, ranks: Ranks) -> Tensor:
    """Of all ranks' rows (n, d), without their gaps; 0 for a column that has no number."""
    counts = numbers.new_ones(len(numbers)) if counts is None else counts.to(numbers)
    sums, totals = ranks.sum(torch.stack([counts @ numbers.nan_to_num(0), counts @ (~numbers.isnan()).double()]))
    return sums / totals.clamp_min(TINY)
