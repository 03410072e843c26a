"""The BasisRegression module."""

from collections.abc import Iterator
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.distributions import Normal
from torch.nn.functional import pad

from torchbayes.core.arrays import as_numbers, as_vector, require_finite, require_same_rows
from torchbayes.core.chunks import row_chunks
from torchbayes.core.errors import InputError, warn
from torchbayes.core.settings import number_or, one_of
from torchbayes.core.state import Stateful
from torchbayes.core.table import as_table
from torchbayes.regression.bases import Basis, LinearBasis
from torchbayes.regression.spectrum import EPSILON, Spectrum
from torchbayes.regression.tuning import tune

# Past this condition number, float64 leaves few digits of the least-squares weights.
TRUSTED_CONDITION = 1e12


class BasisRegression(Stateful):
    """y ~ N(w' Phi(x), noise_variance), with the prior w ~ N(0, I / alpha).

    Args:
        basis: `PolynomialBasis`, `RBFBasis`, `LinearBasis` (the default), or any module that maps
            (n, d) to (n, functions). Such a module sees x as it is, and a constant is put before it.
        alpha: the prior's precision; 0 is maximum likelihood, and "evidence" lets the data choose.
        noise_variance: a number, or "evidence".
        intercept: "shrunk" puts the constant's weight under the prior, and "flat" leaves it free.
            "auto" is "flat" if alpha is "evidence", else "shrunk".
    """

    _described_by = ("_names",)
    weights: Tensor  # (functions,) the constant's first
    alpha: Tensor  # ()
    noise_variance: Tensor  # ()
    _factor: Tensor  # (functions + 1, functions + 1) R of the QR factorisation of [Phi, y]
    _rows: Tensor  # ()
    _range: Tensor  # (2, d) the least and greatest training inputs

    def __init__(
        self,
        basis: nn.Module | None = None,
        alpha: float | str = "evidence",
        noise_variance: float | str = "evidence",
        intercept: str = "auto",
    ) -> None:
        learnt = ("weights", "alpha", "noise_variance", "_factor", "_rows", "_range")
        super().__init__(**dict.fromkeys(learnt, torch.float64))
        self.basis = LinearBasis() if basis is None else basis
        if not isinstance(self.basis, nn.Module):
            raise InputError(f"basis must be a torch module, such as RBFBasis(100), not {basis!r}.")
        self._given_alpha = number_or("evidence", "alpha", alpha, or_zero=True)
        self._given_noise = number_or("evidence", "noise_variance", noise_variance)
        self.intercept = one_of("intercept", intercept, ["auto", "shrunk", "flat"])
        self._flat = intercept == "flat" or (intercept == "auto" and self._given_alpha is None)
        self._names: list[str] | None = None

    def extra_repr(self) -> str:
        alpha, noise = ("evidence" if v is None else v for v in (self._given_alpha, self._given_noise))
        return f"alpha={alpha!r}, noise_variance={noise!r}, intercept={self.intercept!r}"

    @torch.no_grad()
    def fit(self, x: Any, y: Any) -> Self:
        """Fit inputs x (n,) or (n, d) to targets y (n,)."""
        table = as_table(x, "x")
        inputs, targets = table.finite_numbers(), as_vector(y, "y")
        require_same_rows(len(inputs), len(targets), ("x", "y"))
        with self._all_or_nothing():
            self._names = table.names
            self._range = torch.stack(inputs.aminmax(dim=0)).to(self._range)
            if torch.equal(*self._range):
                what = "has only one row" if len(inputs) == 1 else "is constant"
                raise InputError(f"x {what}, so there is no curve to fit. It needs at least two different values.")
            self._rows = self._range.new_tensor(len(inputs))
            factor = None
            for chunk, design in self._designs(inputs):
                block = torch.cat([design, targets[chunk, None].to(design)], dim=1)
                factor = torch.linalg.qr(block if factor is None else torch.cat([factor, block]), mode="r").R
            assert factor is not None
            # Square even with fewer rows than functions, so that untouched axes keep their prior variance.
            self._factor = pad(factor, (0, 0, 0, factor.shape[1] - len(factor)))
            self._solve()
        return self

    def forward(self, x: Any) -> Tensor:
        """The mean of y: (n,) or (n, d) -> (n,)."""
        return torch.cat([design @ self.weights for _, design in self._designs(self._inputs(x))])

    def predict(self, x: Any) -> Tensor:
        """The same as calling the model."""
        return self(x)

    def predictive(self, x: Any) -> Normal:
        """The distribution of a new y at each x, noise included: batch (n,)."""
        inputs, spectrum = self._inputs(x), self._spectrum()
        inverse = spectrum.inverse(self.alpha * self.noise_variance)
        means, leverages = [], []
        for _, design in self._designs(inputs):
            means.append(design @ self.weights)
            leverages.append(self._leverage(self._along_axes(design, spectrum), inverse))
        return Normal(torch.cat(means), (self.noise_variance * (1 + torch.cat(leverages))).sqrt())

    def log_evidence(self, alpha: Any = None) -> Tensor:
        """log p(y | x) at the fitted noise variance, for the fitted alpha or for alphas (...) -> (...)."""
        return self._spectrum().log_evidence(self._ridge(alpha), self.noise_variance)

    def weights_at(self, alpha: Any) -> Tensor:
        """The weights that other alphas would give at the fitted noise variance: (...) -> (..., functions)."""
        return self._weights(self._spectrum(), self._ridge(alpha))

    def predict_at(self, x: Any, alpha: Any) -> Tensor:
        """The means that other alphas (...) would give: (..., n)."""
        weights = self.weights_at(alpha)
        return torch.cat([weights @ design.T for _, design in self._designs(self._inputs(x))], dim=-1)

    def loo_rmse(self, x: Any, y: Any, alpha: Any = None) -> Tensor:
        """Leave-one-out error of the training rows x and y, for the fitted alpha or for alphas (...) -> (...)."""
        inputs, targets = self._inputs(x), as_vector(y, "y")
        require_same_rows(len(inputs), len(targets), ("x", "y"))
        length = targets.double().norm().to(self.device)
        if len(inputs) != self._rows or not length.isclose(self._factor[:, -1].norm(), 1e-5, 0):
            raise InputError("loo_rmse needs the x and y that the model was fitted on.")
        spectrum, ridge = self._spectrum(), self._ridge(alpha)
        weights, inverse = self._weights(spectrum, ridge), spectrum.inverse(ridge)
        total = torch.zeros_like(ridge)
        for chunk, design in self._designs(inputs):
            residuals = targets[chunk].to(design) - weights @ design.T
            free = 1 - self._leverage(self._along_axes(design, spectrum), inverse)
            # A row that the fit must pass through says nothing of how well it would be predicted.
            total = total + (residuals / free).where(free > 1e3 * EPSILON, torch.inf).square().sum(-1)
        return (total / len(inputs)).sqrt()

    def _solve(self) -> None:
        spectrum = self._spectrum()
        least_noise = (EPSILON**2 * self._factor[:, -1].square().sum() / self._rows).clamp_min(1e-200)
        self.alpha, self.noise_variance = tune(spectrum, self._given_alpha, self._given_noise, least_noise)
        self.weights = self._weights(spectrum, self.alpha * self.noise_variance)
        if self._given_alpha == 0 and (spectrum.singular * TRUSTED_CONDITION < spectrum.singular[:1]).any():
            rank = int(spectrum.determined.sum()) + self._flat
            fault = (
                f"has no unique answer: the {len(self.weights)} basis functions have rank {rank} on these rows, "
                "and the weights given are those of least norm"
                if rank < len(self.weights)
                else "has no unique answer in float64: the basis has a condition number of "
                f"{spectrum.singular[0] / spectrum.singular[-1]:.1e}, so the weights have few correct digits"
            )
            warn(f'Maximum likelihood {fault}. Use fewer functions, or alpha="evidence".')

    def _spectrum(self) -> Spectrum:
        self._require_fit(self._factor.numel())
        return Spectrum.of(self._factor, self._rows, self._flat)

    def _ridge(self, alpha: Any) -> Tensor:
        self._require_fit(self._factor.numel())
        if alpha is None:
            return self.alpha * self.noise_variance
        alphas = as_numbers([alpha], "alpha")[0].to(self._factor)
        if not ((alphas >= 0) & alphas.isfinite()).all():
            raise InputError("Every alpha must be a finite number of at least 0.")
        return alphas * self.noise_variance

    def _weights(self, spectrum: Spectrum, ridge: Tensor) -> Tensor:
        weights = spectrum.coordinates(ridge) @ spectrum.axes.mT
        if not self._flat:
            return weights
        means = self._factor[0, 1:] / self._factor[0, 0]
        return torch.cat([(means[-1] - weights @ means[:-1])[..., None], weights], dim=-1)

    def _along_axes(self, design: Tensor, spectrum: Spectrum) -> Tensor:
        """(n, functions) -> (n, p), centred if the intercept is flat."""
        centred = design[:, 1:] - self._factor[0, 1:-1] / self._factor[0, 0] if self._flat else design
        return centred @ spectrum.axes

    def _leverage(self, along_axes: Tensor, inverse: Tensor) -> Tensor:
        """Phi(x)' Sigma Phi(x) over the noise variance: (n, p), (..., p) -> (..., n)."""
        return inverse @ along_axes.square().T + int(self._flat) / self._rows

    def _inputs(self, x: Any) -> Tensor:
        self._require_fit(self._factor.numel())
        return as_table(x, "x").like(self._names, self._range.shape[1]).finite_numbers()

    def _designs(self, inputs: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Phi, a chunk of rows at a time: (rows, functions)."""
        functions = self._design(inputs[:2]).shape[1]
        for chunk in row_chunks(len(inputs), functions, self.device, least=4 * functions):
            design = self._design(inputs[chunk])
            require_finite(design, f"The basis of x from row {chunk.start} on")
            yield chunk, design

    def _design(self, inputs: Tensor) -> Tensor:
        if isinstance(self.basis, Basis):
            low, high = self._range
            return self.basis((2 * (inputs.to(low) - low) - (high - low)) / (high - low).where(high > low, torch.inf))
        like = next(self.basis.parameters(), self._range)
        features = self.basis(inputs.to(self.device, like.dtype)).double()
        return pad(features.reshape(len(inputs), -1), (1, 0), value=1.0)
