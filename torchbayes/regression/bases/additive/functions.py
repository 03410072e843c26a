"""The functions of an additive basis: how many each input gets, their blocks, and which group each belongs to."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor

from torchbayes.core.bounds import TINY
from torchbayes.core.devices import may_have_gaps
from torchbayes.core.pickling import Stateful
from torchbayes.kernels.dispatch import call_twin, has_twins
from torchbayes.regression.bases.additive.inputs import FEW_ROWS, AdditiveInputs, Readings
from torchbayes.regression.bases.additive.kernel import Kernel
from torchbayes.regression.bases.design import MISSING
from torchbayes.regression.features import DesignRows, Groups

# A curve is so many waves, the kth scaled by k^-DECAY. That is nearly a random walk, so it can turn sharply.
WAVES, DECAY = 20, 1.15
# Finer waves, up to this order, join a curve if the evidence wants them. Each needs so many rows.
FINEST, ROWS_PER_FINE_WAVE = 128, 16
# The curves together have twice as many functions as there are rows, but within these bounds.
CURVE_FUNCTIONS = (400, 1_200)
MOST_NUMBERS = 2_000
# A table is wide if it has fewer rows than this for each input, and more than a few inputs. Its inputs are screened
# before the first fit, at a cost that is cubic in the rows.
ROWS_PER_INPUT, FEW_INPUTS, MOST_SCREENED_ROWS = 8, 5, 4_000
# The column with the most levels is kept as codes if it has more than this. The others share so many indicators.
DENSE_LEVELS, INDICATORS = 100, 1_500
# A pair multiplies so many of a number's first waves, of a cycle's, or of a category's commonest levels.
PAIR_WAVES, PAIR_CYCLE_WAVES, PAIR_LEVELS = 4, 8, 8

Wave = tuple[int, int, bool, float]  # input, frequency, whether it is a sine, standard deviation

Group = tuple[int, list[int], int]  # its kind, its inputs, and how many functions it has


def weighted_mean(functions: Tensor, counts: Tensor) -> Tensor:
    """Over the rows that are not NaN: (k, n), (n,) -> (k, 1)."""
    if not may_have_gaps(functions):
        return (functions @ counts / counts.sum())[:, None]
    return (functions.nan_to_num(0.0) @ counts / ((~functions.isnan()).double() @ counts).clamp_min(TINY))[:, None]


class FunctionSet(Stateful, ABC):
    """Functions that are 0, their mean, where an input is missing."""

    centres: Tensor  # (k, 1)

    def __init__(self, **buffers: torch.dtype) -> None:
        super().__init__(centres=torch.float64, **buffers)

    @abstractmethod
    def uncentred(self, source: Tensor) -> Tensor:
        """In new memory."""

    def centre(self, source: Tensor, counts: Tensor) -> Tensor:
        """Returns the functions of these rows."""
        functions = self.uncentred(source)
        self.centres = weighted_mean(functions, counts)
        return self._centred(functions, source)

    def forward(self, source: Tensor) -> Tensor:
        return self._centred(self.uncentred(source), source)

    def _centred(self, functions: Tensor, source: Tensor) -> Tensor:
        functions = functions.sub_(self.centres)
        return functions.nan_to_num(0.0) if may_have_gaps(source) else functions

    @property
    def size(self) -> int:
        return self.centres.shape[0]

    def _indices(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.int64, device=self.device)


class Standardised(FunctionSet):
    """Each row of the source, with a standard deviation of 1."""

    scales: Tensor  # (k, 1)

    def __init__(self) -> None:
        super().__init__(scales=torch.float64)

    def learn(self, source: Tensor, counts: Tensor) -> None:
        variances = weighted_mean((source - weighted_mean(source, counts)).square(), counts)
        self.scales = variances.rsqrt().where(variances > 1e-20, 0.0)
        self.centre(source, counts)

    def uncentred(self, source: Tensor) -> Tensor:
        return source * self.scales


class Waves(FunctionSet):
    """scale * cos(pi frequency place + phase): cosines of a number's axis, and cosines and sines of a cycle."""

    inputs: Tensor  # (k,)
    shapes: Tensor  # (3, k, 1) angular frequency, phase and scale

    def __init__(self) -> None:
        super().__init__(inputs=torch.int64, shapes=torch.float64)

    def learn(self, waves: Sequence[tuple[int, int, bool, float]], places: Tensor, counts: Tensor) -> Tensor:
        """Each wave is its input, its frequency, whether it is a sine, and its deviation. Returns their values."""
        self.inputs = self._indices([wave[0] for wave in waves])
        shapes = [(math.pi * frequency, -math.pi / 2 * sine, 2**0.5 * size) for _, frequency, sine, size in waves]
        self.shapes = places.new_tensor(shapes).reshape(-1, 3).T[..., None].contiguous()
        return self.centre(places, counts)

    def uncentred(self, source: Tensor) -> Tensor:
        frequencies, phases, scales = self.shapes
        return torch.addcmul(phases, source[self.inputs], frequencies).cos().mul_(scales)


class Indicators(FunctionSet):
    """Whether an input has one code."""

    inputs: Tensor  # (k,)
    codes: Tensor  # (k,)

    def __init__(self) -> None:
        super().__init__(inputs=torch.int64, codes=torch.int64)

    def learn(self, pairs: Sequence[tuple[int, int]], codes: Tensor, counts: Tensor) -> None:
        self.inputs, self.codes = self._indices([each for each, _ in pairs]), self._indices([code for _, code in pairs])
        self.centre(codes, counts)

    def uncentred(self, source: Tensor) -> Tensor:
        return (source[self.inputs] == self.codes[:, None]).double()


class Products(FunctionSet):
    """Of two earlier functions."""

    factors: Tensor  # (k, 2)

    def __init__(self) -> None:
        super().__init__(factors=torch.int64)

    def learn(self, factors: Tensor, functions: Tensor, counts: Tensor) -> None:
        self.factors = factors
        self.centre(functions, counts)

    def uncentred(self, source: Tensor) -> Tensor:
        return source[self.factors[:, 0]] * source[self.factors[:, 1]]


class GroupKind(IntEnum):
    CONSTANT = 0
    LINE = 1
    CURVE = 2
    CYCLE = 3
    GAP = 4
    LEVELS = 5
    DETAIL = 6
    PAIR = 7
    KERNEL = 8


def waves_per_curve(rows: int, curves: int, outputs: int) -> int:
    least, most = CURVE_FUNCTIONS
    return min(WAVES, int(min(max(2 * rows, least), most / outputs**0.5) // max(curves, 1)))


def curve(source: int, orders: range, cyclic: bool, decay: float = DECAY) -> list[Wave]:
    """A cycle's waves are a cosine and a sine of each frequency."""
    frequencies = [(order + 1) // 2 if cyclic else order for order in orders]
    return [
        (source, frequency, cyclic and order % 2 == 0, (frequency / frequencies[0]) ** -decay)
        for order, frequency in zip(orders, frequencies, strict=True)
    ]


def shared_out(wanted: list[int], total: int) -> int:
    """The most that any one may have, if those who want less get what they want."""
    left, ascending = total, sorted(wanted)
    for index, each in enumerate(ascending):
        if each * (len(ascending) - index) > left:
            return max(left // (len(ascending) - index), 1)
        left -= each
    return total


class Functions(Stateful):
    """In this order: 1, lines, waves, indicators, finer waves, pairs, the kernel; then the levels kept as codes."""

    _described_by = ("dense_groups", "coded_input", "coded_levels", "distinct", "pair_functions", "faint")

    def __init__(self) -> None:
        super().__init__()
        self.inputs = AdditiveInputs()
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
            kind_number = kinds.setdefault((kind, is_faint), len(kinds))
            merged.append(numbered.setdefault((kind_number, None if is_faint else index), len(numbered)))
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

    def forward(self, numbers: Tensor, codes: Tensor) -> DesignRows:
        readings = self.inputs(numbers, codes)
        if has_twins(numbers) and numbers.shape[0] <= FEW_ROWS:
            functions = self._by_twin(readings)
        else:
            functions = self.main_effects(readings)
            functions = torch.cat([functions, self.pairs(functions)]) if self.pairs.size else functions
        if self.kernel.size:
            functions = torch.cat([functions, self.kernel(self.kernel_source(readings, functions), functions)])
        if not self.coded_levels:
            return DesignRows(functions.T)
        coded = readings.codes[self.coded_input]
        return DesignRows(functions.T, coded.masked_fill(coded == MISSING, self.coded_levels - 1))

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
