"""Designs whose functions do not depend on the target: a basis of the numbers, then an indicator for each level."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from torchbayes.core.arrays import as_numbers
from torchbayes.core.batches import Batch
from torchbayes.core.conversion import as_table
from torchbayes.core.devices import may_have_gaps
from torchbayes.core.errors import InputError
from torchbayes.core.notes import tell
from torchbayes.core.table import Table
from torchbayes.regression.bases.design import UNSEEN, Design, spread_of
from torchbayes.regression.bases.fixed import Basis
from torchbayes.regression.bases.survey import ColumnSurvey, pooled
from torchbayes.regression.features import DesignRows, Groups, Term
from torchbayes.regression.posterior import Posterior

# How many points show a term of one input, and each side of one of two.
POINTS = {1: 101, 2: 25}


class FixedDesign(Design):
    fixed = True

    def __init__(self, basis: nn.Module, skipped_levels: int, **buffers: torch.dtype) -> None:
        super().__init__(basis, **buffers)
        self.skipped_levels = skipped_levels

    def extra_repr(self) -> str:
        return f"skipped_levels={self.skipped_levels}"

    @abstractmethod
    def of_numbers(self, numbers: Tensor) -> Tensor:
        """The constant and the basis: (n, d) -> (n, functions)."""

    def inputs_of(self, functions: int) -> list[tuple[int, ...]]:
        """The numeric columns that each of so many functions depends on, after the constant."""
        return [tuple(range(len(self.encoder.numeric)))] * functions

    def features(self, numbers: Tensor, codes: Tensor) -> DesignRows:
        functions = self.of_numbers(numbers)
        if not self.encoder.categorical:
            return DesignRows(functions)
        return DesignRows(torch.cat([functions, self.encoder.indicators_of(codes, self.skipped_levels)], dim=1))

    def tolerance(self, rows: float) -> float:
        return 1e-9 + 1e-13 * rows

    def groups(self, features: DesignRows) -> Groups:
        functions = torch.arange(features.dense.shape[1], device=self.device)
        return Groups(functions.clamp_max(1), torch.arange(2, device=self.device))

    def terms(self, functions: int) -> list[Term]:
        encoder = self.encoder
        by_inputs = dict[tuple[int, ...], list[int]]()
        indicators = self._indicators(functions)
        for function, inputs in enumerate(self.inputs_of(functions - 1 - sum(map(len, indicators))), 1):
            by_inputs.setdefault(inputs, []).append(function)
        categories = [
            Term((encoder.name(column),), of_column, (np.array(levels[self.skipped_levels :], dtype=object),))
            for column, levels, of_column in zip(encoder.categorical, encoder.levels, indicators, strict=True)
            if len(of_column)
        ]
        return [self._term(*pair) for pair in by_inputs.items()] + categories

    def omitted_variance(self, table: Table, features: DesignRows, posterior: Posterior) -> Tensor:
        unseen = (self.codes(table) == UNSEEN).double()
        if not (self.encoder.categorical and unseen.any()):
            return features.dense.new_zeros(())
        return unseen @ torch.stack(
            [spread_of(of_column, posterior) for of_column in self._indicators(features.dense.shape[1])]
        )

    def _indicators(self, functions: int) -> tuple[Tensor, ...]:
        """The functions of each column of categories."""
        sizes = [max(len(levels) - self.skipped_levels, 0) for levels in self.encoder.levels]
        return torch.arange(functions - sum(sizes), functions, device=self.device).split(sizes)

    def _term(self, inputs: tuple[int, ...], functions: list[int]) -> Term:
        columns = [self.encoder.numeric[index] for index in inputs]
        positions = torch.tensor(functions, device=self.device)
        names = tuple(map(self.encoder.name, columns))
        if len(inputs) not in POINTS:
            return Term(names, positions)
        steps = torch.linspace(0, 1, POINTS[len(inputs)], dtype=torch.float64, device=self.device)
        sides = [self.seen[0, index].lerp(self.seen[1, index], steps) for index in inputs]
        numbers = self.seen.mean(0).repeat(len(steps) ** len(inputs), 1)
        numbers[:, list(inputs)] = torch.cartesian_prod(*sides).reshape(len(numbers), -1)
        shown = self.of_numbers(numbers)[:, positions].unflatten(0, [len(steps)] * len(inputs))
        return Term(names, positions, tuple(map(self.in_own_units, columns, sides)), shown)


class ScaledDesign(FixedDesign):
    """A built-in basis, which sees the numbers mapped to [-1, 1], and a column's mean where one is missing."""

    basis: Basis
    moments: Tensor  # (2, d) each column's mean and standard deviation

    def __init__(self, basis: Basis, skipped_levels: int) -> None:
        super().__init__(basis, skipped_levels, moments=torch.float64)

    def _load_from_state_dict(self, *args: Any, **kw: Any) -> None:
        super()._load_from_state_dict(*args, **kw)
        self.basis.prepare(self.mapped.shape[-1])

    def learn(self, head: Table, surveys: Sequence[ColumnSurvey], input_range: Any) -> None:
        super().learn(head, surveys, input_range)
        self._require_few_functions(self.basis.count(len(self.encoder.numeric)) + sum(map(len, self.encoder.levels)))
        parts = torch.stack([survey.moments for survey in surveys])
        self.moments = pooled(*parts.unbind(1))[1:, self.encoder.numeric].to(self.device)

    def follow(self, batch: Batch, *, fixed_range: bool) -> None:
        before = self.seen
        super().follow(batch, fixed_range=fixed_range)
        if not (fixed_range or torch.equal(before, self.seen)):
            tell(
                "These rows lie outside the range of the earlier ones, whose map to [-1, 1] is kept. So the "
                "model differs from one fit of all rows; give input_range to avoid that."
            )

    def join(self, other: Self) -> None:
        super().join(other)
        if not torch.equal(self.mapped, other.mapped.to(self.mapped)):
            raise InputError(
                "The two models map different ranges of x to [-1, 1], so their basis functions differ. "
                "Give both the same input_range."
            )

    def of_numbers(self, numbers: Tensor) -> Tensor:
        if may_have_gaps(numbers):
            numbers = numbers.where(~numbers.isnan(), self.moments[0])
        scaled, names = self.scaled(numbers), self.encoder.names
        if names and self.basis.depends_on_order:
            folded = sorted((names[column].casefold(), index) for index, column in enumerate(self.encoder.numeric))
            scaled = scaled[:, [index for _, index in folded]]
        return self.basis(scaled)

    def inputs_of(self, functions: int) -> list[tuple[int, ...]]:
        return self.basis.inputs_of(len(self.encoder.numeric))[1:]

    def omitted_variance(self, table: Table, features: DesignRows, posterior: Posterior) -> Tensor:
        """For a missing number, how far the curve moves as that goes one deviation either way from the means."""
        variance = super().omitted_variance(table, features, posterior)
        missing = self.encoder.numbers(table).isnan()
        if not missing.any():
            return variance
        mean, deviation = self.moments
        functions = self.of_numbers(torch.cat([mean[None], mean + deviation.diag(), mean - deviation.diag()]))
        moves = (functions[1:] - functions[:1]) @ posterior.weights[: functions.shape[1]]
        return variance + missing.double() @ moves.unflatten(0, (2, -1)).square().mean(0)


class ModuleDesign(FixedDesign):
    """A user's module, which sees the numbers as they are."""

    takes_gaps = False

    def unchecked(self, x: Any) -> Table:
        if isinstance(x, Table) or getattr(x, "ndim", 0) <= 2:
            return as_table(x, "x")
        return Table(as_numbers(x, "x").flatten(1), title="x", row_shape=tuple(x.shape[1:]))

    def of_numbers(self, numbers: Tensor) -> Tensor:
        rows = numbers.shape[0]
        dtype = next(self.basis.parameters(), numbers).dtype
        outputs = self.basis(numbers.to(dtype).reshape(rows, *self.row_shape or [-1]))
        return pad(outputs.double().reshape(rows, -1), (1, 0), value=1.0)
