"""An additive basis as named terms, each with values of its inputs at which to show it."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.regression.bases.additive.functions import Functions, GroupKind
from torchbayes.regression.bases.additive.inputs import CYCLES
from torchbayes.regression.bases.design import MISSING, UNSEEN, Design
from torchbayes.regression.features import Term

Along = tuple[NDArray[Any], Tensor]  # values of one input, and the main effects' functions (k, values) as it takes them


def blank_rows(design: Design, rows: int) -> tuple[Tensor, Tensor]:
    """Numbers (rows, d) and codes (rows, c), into which one input's values can be written."""
    codes = torch.full((rows, len(design.encoder.categorical)), UNSEEN, device=design.device)
    return design.seen[0].repeat(rows, 1), codes


class Terms:
    def __init__(self, design: Design, functions: Functions) -> None:
        self.design, self.encoder, self.functions = design, design.encoder, functions

    def named(self) -> list[Term]:
        by_inputs: dict[tuple[GroupKind, tuple[int, ...]], list[int]] = {}
        for kind, inputs, span in self.functions.spans()[1:]:
            by_inputs.setdefault((max(kind, GroupKind.DETAIL), tuple(inputs)), []).extend(span)
        curves = self._along_numbers(points=200)
        sides = self._along_numbers(points=30)
        return [
            self._term(kind, inputs, positions, sides if kind == GroupKind.PAIR else curves)
            for (kind, inputs), positions in by_inputs.items()
        ]

    def _term(self, kind: GroupKind, inputs: tuple[int, ...], positions: list[int], numbers: list[Along]) -> Term:
        names = tuple(map(self._name, inputs))
        functions = torch.tensor(positions, device=self.design.device)
        if kind == GroupKind.KERNEL:
            return Term(names, functions, name="kernel")
        if positions[0] >= self.functions.size:
            codes = [
                *range(len(positions) - 1),
                *([MISSING] if self._source(inputs[0])[0] in self.design.gapped else []),
            ]
            return Term(names, functions[: len(codes)], (self._labels(inputs[0], codes),))
        if kind != GroupKind.PAIR:
            at, effects = self._along(inputs[0], numbers, self._codes(inputs[0]))
            return Term(names, functions, (at,), effects[functions].T)
        paired = [self._codes(source)[: max(len(self.functions.pair_functions[source]), 2)] for source in inputs]
        (first_at, first), (second_at, second) = map(self._along, inputs, [numbers] * 2, paired)
        pairs, index = self.functions.pairs, functions - len(first)
        products = first[pairs.factors[index, 0]].T[:, None] * second[pairs.factors[index, 1]].T
        return Term(names, functions, (first_at, second_at), products - pairs.centres[index, 0])

    def _source(self, source: int) -> tuple[int, str | None]:
        """An input's column, and its cycle if it is one."""
        inputs, numbers = self.functions.inputs, self.functions.lines.size
        if source < numbers:
            return self.encoder.numeric[inputs.numbers[source]], None
        if source < numbers + len(inputs.cycles):
            position, cycle = inputs.cycles[source - numbers]
            return self.encoder.numeric[position], cycle
        return self.encoder.categorical[source - numbers - len(inputs.cycles)], None

    def _name(self, source: int) -> str:
        column, cycle = self._source(source)
        return self.encoder.name(column) + (f" ({cycle})" if cycle else "")

    def _codes(self, source: int) -> list[int]:
        """Those that have an indicator, the commonest first."""
        return self.functions.indicators.codes[self.functions.indicators.inputs == source].tolist()

    def _labels(self, source: int, codes: list[int]) -> NDArray[Any]:
        levels = self.encoder.levels[self.encoder.categorical.index(self._source(source)[0])]
        return np.array([None if code == MISSING else levels[code] for code in codes], dtype=object)

    def _along(self, source: int, of_numbers: list[Along], codes: list[int]) -> Along:
        if source < len(of_numbers):
            return of_numbers[source]
        column, cycle = self._source(source)
        if cycle:
            at = CYCLES[cycle].labels()
            days = self.design.seen.new_tensor(CYCLES[cycle].days())
            numbers, coded = blank_rows(self.design, len(days))
            numbers[:, self.encoder.numeric.index(column)] = days
        else:
            codes = sorted(codes, key=lambda code: (code == MISSING, code))
            numbers, coded = blank_rows(self.design, len(codes))
            coded[:, self.encoder.categorical.index(column)] = coded.new_tensor(codes)
            at = self._labels(source, codes)
        return at, self.functions.main_effects(self.functions.inputs(numbers, coded))

    def _along_numbers(self, points: int) -> list[Along]:
        """All in the same rows, since each main effect depends on one column."""
        used = self.functions.inputs.numbers
        numbers, coded = blank_rows(self.design, points)
        grids = [self._grid(source, points) for source in range(len(used))]
        for position, grid in zip(used, grids, strict=True):
            numbers[: len(grid), position] = grid
        effects = self.functions.main_effects(self.functions.inputs(numbers, coded))
        return [
            (self.design.in_own_units(self.encoder.numeric[position], grid), effects[:, : len(grid)])
            for position, grid in zip(used, grids, strict=True)
        ]

    def _grid(self, source: int, points: int) -> Tensor:
        """A number's own values if it has few, and otherwise values that are evenly spread on its axis."""
        axes = self.functions.inputs.axes
        knots = axes.knots[source].cpu().numpy()
        places = axes.places[source].cpu().numpy()
        few = self.functions.distinct[source] <= min(points, len(np.unique(knots)))
        return axes.knots.new_tensor(np.unique(knots if few else np.interp(np.linspace(0, 1, points), places, knots)))
