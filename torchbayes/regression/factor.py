"""The solver for Gaussian noise and a fixed basis: a triangular factor of [Phi, Y], then an SVD."""

from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import Tensor

from torchbayes.core.arrays import as_numbers
from torchbayes.core.errors import InputError
from torchbayes.core.ranks import Ranks
from torchbayes.evidence.quadratic import Curvature
from torchbayes.evidence.spectrum import Spectrum, Triangulation, by_qr
from torchbayes.regression.features import DesignRows
from torchbayes.regression.posterior import Posterior, Solver
from torchbayes.regression.priors import Prior


class Factor(Solver):
    """R with R'R = [Phi, Y]' W [Phi, Y]. It is square even with fewer rows than columns, so that axes which
    the data never touched keep their prior variance."""

    triangle: Tensor  # (functions + T, functions + T)

    def __init__(self, prior: Prior) -> None:
        super().__init__(prior, "triangle")
        # R'R again, with its graph. Its value is never used, since it squares the condition number; but it
        # has a gradient at any rank, which a QR or an SVD has not.
        self.gram: Tensor | None = None
        self._taken: Triangulation | None = None  # from the first `take` of a pass until `reduce`
        self._cached: tuple[Tensor, Tensor | None, Spectrum] | None = None

    @property
    def functions(self) -> int:
        return len(self.triangle) - self.outputs

    def clear(self) -> None:
        self.triangle, self.rows, self.gram = self.triangle.new_empty(0), self.triangle.new_zeros(()), None

    def take(self, features: DesignRows, responses: Tensor, precisions: Tensor | None, count: Tensor | float) -> None:
        columns = torch.cat([features.dense.T, responses.T])
        if precisions is not None:
            columns = columns * precisions.sqrt()
        if columns.requires_grad:
            self.gram = columns @ columns.T + (0 if self.gram is None else self.gram)
        self._taken = self._taken or Triangulation(self.triangle, len(columns))
        self._taken.add(columns.detach())
        self.rows = self.rows + count

    def add(self, other: Self) -> None:
        self._combine(other.triangle, other.rows)

    def reduce(self, ranks: Ranks) -> None:
        """In one order, so that every rank gets the same digits."""
        if self._taken:
            self.triangle, self._taken = self._taken.triangle(), None
        if ranks.alone:
            return
        parts = ranks.gather((self.triangle.cpu(), self.rows.cpu()))
        self.triangle = self.triangle.new_empty(0)
        self.rows = torch.zeros_like(self.rows)
        for triangle, rows in parts:
            if rows:
                self._combine(triangle, rows)

    def _combine(self, triangle: Tensor, rows: Tensor) -> None:
        """Two factors, one above the other, have the factor of all their rows."""
        self.triangle = by_qr(self.triangle, triangle.T.to(self.triangle))
        self.rows = self.rows + rows.to(self.rows)

    def solve(self, noise: float | None) -> None:
        self.prior.require_targets(self.outputs)
        alpha, self.noise = self.prior.optimum(self.triangle, partial(self._spectrum, None), self.rows, noise)
        self.alpha = alpha.squeeze(-1)

    def posterior(self, alpha: Any = None) -> "SpectralPosterior":
        """Where each weight has its own alpha, those are in the spectrum, and `alpha` multiplies them."""
        scales = self.prior.scales(self.alpha)
        if alpha is not None:
            shared = as_numbers([alpha], "alpha")[0].to(self.noise)[..., None]
            if not ((shared >= 0) & shared.isfinite()).all():
                raise InputError("Every alpha must be a finite number of at least 0.")
        else:
            shared = self.alpha.reshape(-1) if scales is None else torch.ones_like(self.noise)
        return SpectralPosterior(self, self._spectrum(scales), shared, scales)

    def _spectrum(self, scales: Tensor | None) -> Spectrum:
        scaled_by = None if scales is None else self.alpha
        if self._cached is None or self._cached[0] is not self.triangle or self._cached[1] is not scaled_by:
            spectrum = Spectrum.of(self.triangle, self.functions, self.rows, self.prior.flat, scales)
            self._cached = self.triangle, scaled_by, spectrum
        return self._cached[2]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"gram": None}  # type: ignore[no-untyped-call]


class SpectralPosterior(Posterior):
    """`shared` (..., T) is the alpha of the weights, in units of their `scales` (functions,) if they have any."""

    def __init__(self, factor: Factor, spectrum: Spectrum, shared: Tensor, scales: Tensor | None) -> None:
        self.spectrum = spectrum
        self.noise = factor.noise
        self.ridge = shared * factor.noise
        self.triangle, self.gram, self.proper = factor.triangle, factor.gram, factor.prior.proper
        scales = torch.ones_like(spectrum.axes[:, :1].sum(1)) if scales is None else scales
        self.alphas = shared[..., None, :] / scales[:, None].square()

    @cached_property
    def weights(self) -> Tensor:
        return self.spectrum.weights(self.ridge).mT

    def curvature(self) -> Curvature:
        outputs = len(self.noise)
        functions = len(self.spectrum.axes)
        dense = (self.triangle[:, :functions].T @ self.triangle[:, :functions]).expand(outputs, -1, -1)
        return Curvature(dense, dense[:, :0], dense[:, :0, 0])

    def degrees_of_freedom(self) -> Tensor:
        determined = self.spectrum.singular.square() * self.spectrum.inverse(self.ridge)
        return self.spectrum.degrees_of_freedom - determined.sum(-1)

    def noise_correction(self) -> Tensor:
        """The evidence allows for the weights that it fits, and maximum likelihood does not."""
        if self.proper:
            return super().noise_correction()
        return self.spectrum.degrees_of_freedom / self.degrees_of_freedom().clamp_min(1e-12)

    def leverage(self, features: DesignRows) -> Tensor:
        return self.spectrum.leverage(features.dense, self.ridge).mT

    @cached_property
    def root(self) -> Tensor:
        return self.spectrum.root(self.ridge) * self.noise.sqrt()[:, None, None]

    def log_evidence(self) -> Tensor:
        evidence = self.spectrum.log_evidence(self.ridge, self.noise)
        return evidence if self.gram is None else evidence + self._gradient_carrier(self.gram)

    def _gradient_carrier(self, gram: Tensor) -> Tensor:
        """Zero, with the gradient of the log evidence, which is linear in the Gram matrix to first order: (..., T)."""
        root = self.spectrum.root(self.ridge.detach())
        weights = self.weights.detach().mT
        functions = weights.shape[-1]
        kept_gram = gram[:functions, :functions]
        mixed = gram[functions:, :functions]
        squares = gram.diagonal()[functions:]
        occam = (root * (kept_gram @ root)).sum((-1, -2))
        misfit = squares + (weights * (weights @ kept_gram - 2 * mixed)).sum(-1)
        carrier = -(occam + misfit / self.noise) / 2
        return carrier - carrier.detach()
