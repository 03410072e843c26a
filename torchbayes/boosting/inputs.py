"""A table as the matrix that a learner takes: the numbers, and then the categories as codes or as indicators."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchbayes.boosting.learners.base import Context, Traits
from torchbayes.core.bounds import TINY
from torchbayes.core.devices import may_have_gaps
from torchbayes.core.encoder import Encoder
from torchbayes.core.ranks import Ranks
from torchbayes.core.table import Table


@dataclass(frozen=True)
class Inputs:
    encoder: Encoder
    traits: Traits
    means: Tensor  # (numeric columns,) that stand in for missing numbers; empty if none do

    @property
    def takes_gaps(self) -> bool:
        return self.traits.takes_gaps or self.means.numel() > 0

    def checked(self, table: Table) -> Table:
        return self.encoder.checked(table, or_nan=self.takes_gaps)

    def matrix(self, table: Table) -> Tensor:
        numbers = self.encoder.numbers(table)
        if self.means.numel() and may_have_gaps(numbers):
            numbers = numbers.where(~numbers.isnan(), self.means)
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
        return [*self.encoder.numeric, *(column for each in copies for column in each)]

    def context(self, X: Tensor, outputs: int, ranks: Ranks) -> Context:
        levels = [len(each) for each in self.encoder.levels] if self.traits.takes_levels else []
        columns: dict[str | int, int] = {column: index for index, column in enumerate(self.owners())}
        columns |= {self.encoder.name(column): index for index, column in enumerate(self.owners())}
        return Context(X, levels, ranks, columns, outputs)


def column_means(numbers: Tensor, counts: Tensor | None, ranks: Ranks) -> Tensor:
    """Of all ranks' rows (n, d), without their gaps; 0 for a column that has no number."""
    counts = numbers.new_ones(len(numbers)) if counts is None else counts.to(numbers)
    sums, totals = ranks.sum(torch.stack([counts @ numbers.nan_to_num(0), counts @ (~numbers.isnan()).double()]))
    return sums / totals.clamp_min(TINY)
