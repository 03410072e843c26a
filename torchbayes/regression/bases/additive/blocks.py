"""Blocks of basis functions. Each gives (functions, n), and is centred on the rows that it was made from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from torchbayes.core.bounds import TINY
from torchbayes.core.devices import may_have_gaps
from torchbayes.core.state import Stateful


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

    def forward(self, source: Tensor) -> Tensor:
        return self.uncentred(source) - self.centres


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

    def forward(self, source: Tensor) -> Tensor:
        return self.uncentred(source) - self.centres
