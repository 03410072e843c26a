"""The built-in bases. Each takes inputs mapped to [-1, 1], and its first function is the constant 1."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from torchbayes.core.errors import InputError
from torchbayes.core.settings import positive_number, whole_number

MAX_FUNCTIONS = 5_000


class Basis(nn.Module):
    """Marks a basis that wants scaled inputs and brings its own constant: (n, d) -> (n, functions)."""

    def _one_column(self, x: Tensor) -> Tensor:
        if x.ndim == 2 and x.shape[1] != 1:
            raise InputError(f"{type(self).__name__} takes one input column, not {x.shape[1]}. Use LinearBasis.")
        return x.reshape(-1, 1)


class LinearBasis(Basis):
    """1, x_1, ..., x_d."""

    def forward(self, x: Tensor) -> Tensor:
        return pad(x.reshape(len(x), -1), (1, 0), value=1.0)


class PolynomialBasis(Basis):
    """x^j for j = 0..order."""

    def __init__(self, order: int) -> None:
        super().__init__()
        self.order = whole_number("order", order, 0, MAX_FUNCTIONS)

    def extra_repr(self) -> str:
        return f"order={self.order}"

    def forward(self, x: Tensor) -> Tensor:
        return self._one_column(x) ** torch.arange(self.order + 1, device=x.device)


class RBFBasis(Basis):
    """1, and `size` Gaussians evenly spaced on [-1, 1], their standard deviation `width` spacings."""

    def __init__(self, size: int, width: float = 3.0) -> None:
        super().__init__()
        self.size = whole_number("size", size, 2, MAX_FUNCTIONS)
        self.width = positive_number("width", width)

    def extra_repr(self) -> str:
        return f"size={self.size}, width={self.width:g}"

    def forward(self, x: Tensor) -> Tensor:
        centres = torch.linspace(-1, 1, self.size, dtype=x.dtype, device=x.device)
        spread = self.width * 2 / (self.size - 1)
        return pad(torch.exp(-((self._one_column(x) - centres) / spread).square() / 2), (1, 0), value=1.0)
