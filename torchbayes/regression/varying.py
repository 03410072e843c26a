"""Noise whose variance is a smooth function of the inputs."""

import math

import torch
from torch import Tensor

from torchbayes.core.state import Stateful
from torchbayes.evidence.ridge import tune
from torchbayes.evidence.spectrum import Spectrum
from torchbayes.regression.bases import Basis, LinearBasis, RBFBasis
from torchbayes.regression.factor import Factor

# A squared Gaussian residual over its variance is chi-square, with this variance.
SCORE_VARIANCE = 2.0
LOG_SQUARE_VARIANCE = math.pi**2 / 2  # and its logarithm has this one
# Keeps one wild residual from throwing a step far out.
LARGEST_STEP = 10.0
# The variance stays within exp(this) of its typical value, so a noiseless stretch keeps a finite weight.
LOG_RANGE = 12.0
SETTLED = 0.02


class VaryingNoise(Stateful):
    """The log of the relative variance is a regression of its own, with its prior chosen by the evidence."""

    weights: Tensor  # (functions,)
    root: Tensor  # (functions, k) of their covariance
    log_jacobian: Tensor  # () what weighting the rows takes out of the evidence

    def __init__(self) -> None:
        super().__init__(weights=torch.float64, root=torch.float64, log_jacobian=torch.float64)

    def reset(self, scaled: Tensor) -> None:
        self.weights = scaled.new_zeros(_basis(scaled).count(scaled.shape[1]))

    def forward(self, scaled: Tensor) -> Tensor:
        """The log relative variance: (n, k) in [-1, 1] -> (n,)."""
        return (_basis(scaled)(scaled) @ self.weights).clamp(-LOG_RANGE, LOG_RANGE)

    def expected(self, scaled: Tensor) -> Tensor:
        """The relative variance, raised by how unsure its logarithm is: (n,)."""
        return (self(scaled) + (_basis(scaled)(scaled) @ self.root).square().sum(1) / 2).exp()

    def update(self, scaled: Tensor, squares: Tensor, counts: Tensor | None, *, first: bool) -> bool:
        """One step of Fisher scoring towards these expected squared residuals (n,); whether it was small."""
        counts = torch.ones_like(squares) if counts is None else counts.to(squares)
        before, design = self(scaled), _basis(scaled)(scaled)
        working, variance = before + (squares / before.exp() - 1).clamp_max(LARGEST_STEP), SCORE_VARIANCE
        if first:  # a scoring step can fall by at most 1, so from a constant it would hardly see a quiet stretch
            working, variance = squares.log().clamp_min(-LOG_RANGE), LOG_SQUARE_VARIANCE
        with self.device:
            factor = Factor()
        factor.clear([])
        factor.take([(slice(None), design)], working[:, None], counts, float(counts.sum()))
        spectrum = Spectrum.of(factor.triangle, factor.functions, factor.rows, flat=True)
        ridge = tune(spectrum, None, variance).prod(0)
        weights = spectrum.weights(ridge)[0]
        weights[0] -= counts @ design @ weights / counts.sum()  # the overall level is the model's noise_variance
        self.weights, self.root = weights, spectrum.root(ridge)[0] * variance**0.5
        after = self(scaled)
        self.log_jacobian = -(counts @ after) / 2
        return not first and bool((after - before).abs().max() < SETTLED)


def _basis(scaled: Tensor) -> Basis:
    return RBFBasis(12, width=1.5) if scaled.shape[1] == 1 else LinearBasis()
