"""The built-in bases. Each takes inputs mapped to [-1, 1], and its first function is the constant 1."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from torchbayes.core.settings import positive_number, whole_number

# The factor of this many functions takes 200 MB, and its SVD a minute.
MOST_FUNCTIONS = 5_000
# Far tails are raised to exp(-this), since numbers near underflow make arithmetic many times slower.
FARTHEST = 100.0


class Basis(nn.Module, ABC):
    """A basis that wants scaled inputs, and brings its own constant."""

    depends_on_order = False  # of the columns; if so, named columns are sorted first

    @abstractmethod
    def count(self, inputs: int) -> int:
        """How many functions there are of so many input columns."""

    @abstractmethod
    def by_function(self, columns: Tensor) -> Tensor:
        """(d, n) -> (functions, n), which is the layout that a QR factorisation works in."""

    def inputs_of(self, inputs: int) -> list[tuple[int, ...]]:
        """Which of so many input columns each function depends on."""
        return [(), *[tuple(range(inputs))] * (self.count(inputs) - 1)]

    def prepare(self, inputs: int) -> None:
        """Work out for so many input columns whatever a traced `forward` could not."""

    def forward(self, x: Tensor) -> Tensor:
        """(n,) or (n, d) -> (n, functions)."""
        return self.by_function((x[:, None] if x.ndim == 1 else x).T.contiguous()).T


class PolynomialBasis(Basis):
    """Every product of the inputs up to a total degree of `order`; for one input, x^j for j = 0..order."""

    def __init__(self, order: int) -> None:
        super().__init__()
        self.order = whole_number("order", order, 0, MOST_FUNCTIONS - 1)

    def extra_repr(self) -> str:
        return f"order={self.order}"

    def count(self, inputs: int) -> int:
        return math.comb(inputs + self.order, inputs)

    def inputs_of(self, inputs: int) -> list[tuple[int, ...]]:
        return [tuple(sorted({factor - 1 for factor in term if factor})) for term in self.factors(inputs)]

    def factors(self, inputs: int) -> list[tuple[int, ...]]:
        """Each function as `order` factors, 0 for the constant and i for input i - 1: (functions, order)."""
        terms: list[tuple[int, ...]] = [()]
        for _ in range(self.order):  # not by itertools, which torch.compile cannot follow
            terms = [(*term, factor) for term in terms for factor in range(term[-1] if term else 0, inputs + 1)]
        return terms

    def by_function(self, columns: Tensor) -> Tensor:
        padded = torch.cat([columns.new_ones(1, columns.shape[1]), columns])
        if self.order == 1:
            return padded
        if len(columns) == 1:
            return torch.cat([padded[:1], columns.expand(self.order, -1)]).cumprod(0)
        products = padded[:1]
        for factor in zip(*self.factors(len(columns)), strict=True):
            products = products * padded[list(factor)]
        return products


class LinearBasis(PolynomialBasis):
    """1, x_1, ..., x_d."""

    def __init__(self) -> None:
        super().__init__(1)

    def extra_repr(self) -> str:
        return ""


class RBFBasis(Basis):
    """1, and `size` Gaussians spread evenly over [-1, 1]^d, their standard deviation `width` spacings.

    The centres are a grid for one input and Sobol points for more. They do not depend on the data, so
    models of different rows can merge.
    """

    depends_on_order = True

    def __init__(self, size: int, width: float = 3.0) -> None:
        super().__init__()
        self.size = whole_number("size", size, 2, MOST_FUNCTIONS - 1)
        self.width = positive_number("width", width)
        self._centres: dict[int, Tensor] = {}

    def extra_repr(self) -> str:
        return f"size={self.size}, width={self.width:g}"

    def count(self, inputs: int) -> int:
        return self.size + 1 if inputs else 1

    def prepare(self, inputs: int) -> None:
        if inputs > 1 and inputs not in self._centres:
            with torch.device("cpu"):  # the first point is a corner, and is passed over
                points = torch.quasirandom.SobolEngine(inputs).fast_forward(1).draw(self.size, dtype=torch.float64)
            self._centres[inputs] = 2 * points - 1

    def by_function(self, columns: Tensor) -> Tensor:
        inputs = len(columns)
        one = columns.new_ones(1, columns.shape[1])
        if inputs == 0:
            return one
        if inputs == 1:
            centres = torch.linspace(-1, 1, self.size, dtype=columns.dtype, device=columns.device)[:, None]
            squares = (columns - centres).square_()
            spacing = 2 / (self.size - 1)
        else:
            self.prepare(inputs)
            centres = self._centres[inputs].to(columns)
            squares = torch.addmm(
                columns.square().sum(0) + centres.square().sum(1, keepdim=True), centres, columns, alpha=-2
            )
            spacing = 2 * self.size ** (-1 / inputs)
        return torch.cat([one, squares.mul_(-0.5 / (self.width * spacing) ** 2).clamp_min_(-FARTHEST).exp_()])
