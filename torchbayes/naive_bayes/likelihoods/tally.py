"""Counts of each value of each column, from which its likelihood is chosen afterwards.

A column of many numbers is rounded to the most binary digits that leave `MOST_VALUES` of them. That grid does
not depend on the order of the rows, so batches add up to just what one pass would have counted.
"""

from typing import Self

import torch
from torch import Tensor

from torchbayes.core.levels import Coded, Level, code_numbers, ordered
from torchbayes.core.sampling import sample_rows
from torchbayes.naive_bayes.likelihoods.base import LabelledRows
from torchbayes.naive_bayes.likelihoods.categorical import CategoricalFeatures
from torchbayes.naive_bayes.likelihoods.slots import as_slots

MOST_VALUES = 512


def rounded(values: Tensor, dropped: int) -> Tensor:
    """Each float64 as the centre of those that differ from it only in the last `dropped` bits. 0 stays 0."""
    if not dropped:
        return values
    centres = (((values.view(torch.int64) >> dropped) << dropped) | (1 << (dropped - 1))).view(torch.float64)
    return centres.where(values.abs() > 0, values + 0.0)


def bits_to_drop(values: Tensor, least: int = 0) -> int:
    distinct = values[~values.isnan()].unique()
    low = least
    high = least if len(distinct) <= MOST_VALUES else 62
    while low < high:
        middle = (low + high) // 2
        few = len(rounded(distinct, middle).unique_consecutive()) <= MOST_VALUES
        low, high = (low, middle) if few else (middle + 1, high)
    return low


def are_numbers(levels: list[Level]) -> bool:
    return bool(levels) and not isinstance(levels[-1], str)  # text sorts last


class Tally(CategoricalFeatures):
    _described_by = ("columns", "levels", "dropped", "fractions")

    def __init__(self) -> None:
        super().__init__()
        self.dropped: list[int | None] = []  # bits, in each column; None where it may never be rounded
        self.fractions: list[bool] = []  # whether each column had any, before rounding

    def count(self, rows: LabelledRows) -> None:
        position = {column: index for index, column in enumerate(self.columns)}
        self.fractions = [False] * len(self.columns)
        sample = sample_rows(rows.table.rows, 4_096)

        def code(column: int) -> Coded:
            values, index = rows.table.column(column), position[column]
            if not isinstance(values, Tensor) or self.dropped[index] is None:
                return rows.table.coded(column)
            numbers = values.detach().to(torch.float64, memory_format=torch.contiguous_format, copy=True)
            self.fractions[index] = bool((numbers.frac().abs() > 0).any())
            # A sample needs no more rounding than the whole, so it is a safe start that saves a sort.
            dropped = self.dropped[index] = bits_to_drop(numbers[sample])
            return _code_rounded(numbers, dropped) if dropped else rows.table.coded(column)

        self._count_slots(as_slots(rows.table, self.columns, self.device, code), rows)
        self._round()

    def add(self, other: Self) -> None:
        super().add(other)
        self.dropped = [
            None if a is None or b is None else max(a, b) for a, b in zip(self.dropped, other.dropped, strict=True)
        ]
        self.fractions = [a or b for a, b in zip(self.fractions, other.fractions, strict=True)]
        self._round()

    def subtract(self, part: Self) -> None:
        part.dropped = self.dropped
        part._round()
        super().subtract(part)

    def _round(self) -> None:
        levels, self.dropped = list(self.levels), list(self.dropped)
        for index, (column, dropped) in enumerate(zip(self.levels, self.dropped, strict=True)):
            if dropped is not None and are_numbers(column) and (dropped or len(column) > MOST_VALUES):
                values = self.counts.new_tensor(column)
                dropped = self.dropped[index] = bits_to_drop(values, dropped)
                levels[index] = rounded(values, dropped).tolist()
        if levels != self.levels:
            self.levels = levels
            self.move_to([ordered(column) for column in levels])


def _code_rounded(numbers: Tensor, dropped: int) -> Coded:
    """Rounded values are coded by their remaining bits, which are few enough to count without a sort."""
    keys = code_numbers(numbers.view(torch.int64) >> dropped)
    first_rows = keys.codes.new_zeros(len(keys.levels)).scatter_(
        0, keys.codes, torch.arange(len(numbers), device=numbers.device)
    )
    levels = rounded(numbers[first_rows], dropped).tolist()
    return Coded([None if level != level else level for level in levels], keys.codes)
