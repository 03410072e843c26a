"""The functions of an additive basis, and which input and group each belongs to."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchbayes.core.state import Stateful
from torchbayes.kernels.dispatch import call_twin, has_twins
from torchbayes.regression.bases.additive.axes import FEW_ROWS
from torchbayes.regression.bases.additive.blocks import Indicators, Products, Standardised, Waves
from torchbayes.regression.bases.additive.inputs import Inputs, Readings
from torchbayes.regression.bases.additive.kernel import Kernel
from torchbayes.regression.bases.additive.layout import GroupKind
from torchbayes.regression.bases.design import MISSING
from torchbayes.regression.features import Features, Groups

Group = tuple[int, list[int], int]  # its kind, its inputs, and how many functions it has


class Functions(Stateful):
    """In this order: 1, lines, waves, indicators, finer waves, pairs, the kernel; then the levels kept as codes."""

    _described_by = ("dense_groups", "coded_input", "coded_levels", "distinct", "pair_functions", "faint")

    def __init__(self) -> None:
        super().__init__()
        self.inputs = Inputs()
        self.lines = Standardised()
        self.places = Standardised()
        self.waves = Waves()
        self.indicators = Indicators()
        self.details = Waves()
        self.pairs, self.kernel = Products(), Kernel()
        self.dense_groups: list[Group] = []
        self.coded_input, self.coded_levels = 0, 0  # the last of those levels is a missing cell
        self.distinct: list[int] = []  # how many values each number and cycle has
        self.pair_functions: list[list[int]] = []  # of each input, those that its pairs multiply
        self.faint: list[int] = []  # the inputs that showed no sign of mattering by themselves

    @property
    def size(self) -> int:
        """How many functions are dense."""
        return sum(size for _, _, size in self.dense_groups)

    @property
    def all_groups(self) -> Sequence[Group]:
        coded = [(int(GroupKind.LEVELS), [self.coded_input], self.coded_levels)] if self.coded_levels else []
        return [*self.dense_groups, *coded]

    def groups(self) -> Groups:
        """The faint inputs' groups of each kind are one, so that none can fit the noise by chance."""
        faint = set(self.faint)
        kinds = dict[tuple[int, bool], int]()
        numbered = dict[Any, int]()
        merged = list[int]()
        for index, (kind, inputs, _) in enumerate(self.all_groups):
            is_faint = kind < GroupKind.DETAIL and bool(faint.intersection(inputs))
            own_kind = kinds.setdefault((kind, is_faint), len(kinds))
            merged.append(numbered.setdefault((own_kind, None if is_faint else index), len(numbered)))
        of_function = torch.tensor(merged, device=self.device)[self.group_of_function()]
        return Groups(of_function, of_function.new_tensor([kind for kind, _ in numbered]), self.coded_levels)

    def group_of_function(self) -> Tensor:
        """Positions in `all_groups`: (functions,)."""
        sizes = torch.tensor([size for _, _, size in self.all_groups], device="cpu")
        return torch.repeat_interleave(sizes).to(self.device)

    def spans(self) -> list[tuple[GroupKind, list[int], range]]:
        """Each group's kind, inputs and functions."""
        spans, start = [], 0
        for kind, inputs, size in self.all_groups:
            spans.append((GroupKind(kind), inputs, range(start, start + size)))
            start += size
        return spans

    def main_effects(self, readings: Readings) -> Tensor:
        """The functions of one input or none: (k, n)."""
        lines, places = self.lines(readings.lines), readings.places
        blocks = [lines.new_ones(1, lines.shape[1]), lines, self.waves(places), self.indicators(readings.codes)]
        return torch.cat([*blocks, self.details(places)] if self.details.size else blocks)

    def kernel_source(self, readings: Readings, functions: Tensor) -> Tensor:
        """What the kernel takes its coordinates from: the numbers' places, then the functions."""
        return torch.cat([self.places(readings.places[: self.lines.size]), functions])

    def forward(self, numbers: Tensor, codes: Tensor) -> Features:
        readings = self.inputs(numbers, codes)
        if has_twins(numbers) and numbers.shape[0] <= FEW_ROWS:
            functions = self._by_twin(readings)
        else:
            functions = self.main_effects(readings)
            functions = torch.cat([functions, self.pairs(functions)]) if self.pairs.size else functions
        if self.kernel.size:
            functions = torch.cat([functions, self.kernel(self.kernel_source(readings, functions), functions)])
        if not self.coded_levels:
            return Features(functions.T)
        coded = readings.codes[self.coded_input]
        return Features(functions.T, coded.masked_fill(coded == MISSING, self.coded_levels - 1))

    def _by_twin(self, readings: Readings) -> Tensor:
        """The main effects and the pairs: (k, n)."""
        lines, waves, indicators, details, pairs = self.lines, self.waves, self.indicators, self.details, self.pairs
        centres = torch.cat([block.centres for block in (lines, waves, indicators, details, pairs)]).view(-1)
        functions = centres.new_empty(1 + centres.shape[0], readings.codes.shape[1])
        inputs, shapes = torch.cat([waves.inputs, details.inputs]), torch.cat([waves.shapes, details.shapes], dim=1)
        levels = torch.stack([indicators.inputs, indicators.codes])
        given = readings.lines, readings.places, readings.codes, lines.scales, inputs, shapes, levels, waves.size
        call_twin("additive_functions", *given, pairs.factors, centres, functions)
        return functions
