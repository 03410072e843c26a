"""Designs whose functions do not depend on the target: a basis of the numbers, then an indicator for each level."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from torchbayes.core.arrays import as_numbers
from torchbayes.core.batches import Batch
from torchbayes.core.errors import InputError, warn
from torchbayes.core.table import Table, as_table
from torchbayes.regression.bases.design import Design
from torchbayes.regression.bases.fixed import Basis
from torchbayes.regression.features import Features


class FixedDesign(Design):
    def __init__(self, basis: nn.Module, skipped_levels: int) -> None:
        super().__init__(basis)
        self.skipped_levels = skipped_levels

    def extra_repr(self) -> str:
        return f"skipped_levels={self.skipped_levels}"

    @abstractmethod
    def of_numbers(self, numbers: Tensor) -> Tensor:
        """The constant and the basis: (n, d) -> (n, functions)."""

    def features(self, numbers: Tensor, codes: Tensor) -> Features:
        functions = self.of_numbers(numbers)
        if not self.encoder.categorical:
            return Features(functions)
        return Features(torch.cat([functions, self.encoder.indicators_of(codes, self.skipped_levels)], dim=1))


class ScaledDesign(FixedDesign):
    """A built-in basis, which sees the numbers mapped to [-1, 1]."""

    basis: Basis

    def _load_from_state_dict(self, *args: Any, **kw: Any) -> None:
        super()._load_from_state_dict(*args, **kw)
        self.basis.prepare(self.mapped.shape[-1])

    def _start(self, seen: Tensor, input_range: Any, rows: int) -> None:
        super()._start(seen, input_range, rows)
        self._require_room(self.basis.count(seen.shape[1]) + len(self.encoder.level_names()))

    def follow(self, batch: Batch, *, fixed_range: bool) -> None:
        before = self.seen
        super().follow(batch, fixed_range=fixed_range)
        if not (fixed_range or torch.equal(before, self.seen)):
            warn(
                "These rows lie outside the range of the earlier ones, whose map to [-1, 1] is kept. So the "
                "model differs from one fit of all rows; give input_range to avoid that."
            )

    def join(self, other: Design) -> None:
        super().join(other)
        if not torch.equal(self.mapped, other.mapped.to(self.mapped)):
            raise InputError(
                "The two models map different ranges of x to [-1, 1], so their basis functions differ. "
                "Give both the same input_range."
            )

    def of_numbers(self, numbers: Tensor) -> Tensor:
        scaled, names = self.scaled(numbers), self.encoder.names
        if names and self.basis.depends_on_order:
            folded = sorted((names[column].casefold(), index) for index, column in enumerate(self.encoder.numeric))
            scaled = scaled[:, [index for _, index in folded]]
        return self.basis(scaled)


class ModuleDesign(FixedDesign):
    """A user's module, which sees the numbers as they are."""

    def unchecked(self, x: Any) -> Table:
        if isinstance(x, Table) or getattr(x, "ndim", 0) <= 2:
            return as_table(x, "x")
        return Table(as_numbers(x, "x").flatten(1), title="x", row_shape=tuple(x.shape[1:]))

    def of_numbers(self, numbers: Tensor) -> Tensor:
        rows, dtype = numbers.shape[0], next(self.basis.parameters(), numbers).dtype
        outputs = self.basis(numbers.to(dtype).reshape(rows, *self.row_shape or [-1]))
        return pad(outputs.double().reshape(rows, -1), (1, 0), value=1.0)
