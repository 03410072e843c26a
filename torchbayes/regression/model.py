"""The BasisRegression module."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor, nn
from torch.distributions import Normal

from torchbayes.core.arrays import as_numbers
from torchbayes.core.batches import Batch, Batches
from torchbayes.core.devices import can_peek
from torchbayes.core.errors import InputError
from torchbayes.core.ranks import Ranks
from torchbayes.core.settings import fraction, number_or, one_of, whole_number
from torchbayes.core.state import Stateful
from torchbayes.core.table import Table
from torchbayes.evidence.ridge import tune
from torchbayes.evidence.spectrum import EPSILON, Spectrum
from torchbayes.regression.bases import LinearBasis
from torchbayes.regression.coefficients import Coefficients, to_own_units
from torchbayes.regression.design import Design
from torchbayes.regression.factor import Factor
from torchbayes.regression.relevance import relevances
from torchbayes.regression.varying import VaryingNoise

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

NOISE_ROUNDS = 30


class BasisRegression(Stateful):
    """y ~ N(w' Phi(x), noise_variance), with the prior w ~ N(0, I / alpha).

    With T > 1 targets, y (n, T), each has its own alpha and noise, and every result gains a last dimension T.

    Args:
        basis: `PolynomialBasis`, `RBFBasis`, `LinearBasis` (the default), or any module that maps
            (n, ...) to (n, functions). Such a module sees x as it is, and a constant is put before it.
        alpha: the prior's precision; 0 is maximum likelihood, "evidence" lets the data choose, and "ard"
            chooses one for each weight, pruning those that are not needed.
        noise_variance: a number, "evidence", or "varying" to let it depend on x.
        intercept: "shrunk" puts the constant's weight under the prior, and "flat" leaves it free.
            "auto" is "shrunk" if alpha is a number, else "flat".
        input_range: the (low, high) that a built-in basis maps to [-1, 1]. None is that of the first rows fitted.
    """

    weights: Tensor  # (functions,) the constant's first
    alpha: Tensor  # (), or (functions,) under "ard", where a pruned weight's is inf
    noise_variance: Tensor  # (); if it varies, a typical value

    def __init__(
        self,
        basis: nn.Module | None = None,
        alpha: float | str = "evidence",
        noise_variance: float | str = "evidence",
        intercept: str = "auto",
        *,
        input_range: Any = None,
    ) -> None:
        super().__init__(**dict.fromkeys(("weights", "alpha", "noise_variance"), torch.float64))
        if not isinstance(basis, nn.Module | None):
            raise InputError(f"basis must be a torch module, such as RBFBasis(100), not {basis!r}.")
        self._given_alpha = number_or(("evidence", "ard"), "alpha", alpha, or_zero=True)
        self._given_noise = number_or(("evidence", "varying"), "noise_variance", noise_variance)
        self._settings = {"alpha": alpha, "noise_variance": noise_variance, "intercept": intercept}
        one_of("intercept", intercept, ["auto", "shrunk", "flat"])
        self._flat = intercept == "flat" or (intercept == "auto" and self._given_alpha is None)
        self._ard, self.input_range = isinstance(alpha, str) and alpha == "ard", input_range
        # Without a prior, a column's indicators would repeat the constant, so its first level is the baseline.
        self._design = Design(LinearBasis() if basis is None else basis, int(self._given_alpha == 0))
        self._factor = Factor()
        self._varying = VaryingNoise() if isinstance(noise_variance, str) and noise_variance == "varying" else None
        self._cached: tuple[Tensor, Spectrum] | None = None

    def __repr__(self) -> str:
        settings = self._settings | ({} if self.input_range is None else {"input_range": self.input_range})
        return f"BasisRegression({self.basis}, " + ", ".join(f"{k}={v!r}" for k, v in settings.items()) + ")"

    @property
    def basis(self) -> nn.Module:
        return self._design.basis

    def fit(self, x: Any, y: Any = None, sample_weight: Any = None, *, group: "ProcessGroup | None" = None) -> Self:
        """Fit inputs x (n,) or (n, d) to targets y (n,) or (n, T). A weight of 2 is the row twice.

        Without y, x is a DataLoader or any iterable of (x, y) or (x, y, sample_weight). It is read twice: first for
        the ranges and levels. With a torch.distributed `group`, each rank passes its own rows, and all get the
        model of all rows.
        """
        ranks = Ranks(group)
        with self._all_or_nothing(), ranks.in_step():
            if not ranks.alone:
                self._require_one_pass()
                settings = repr(self), self._design.fingerprint()
                ranks.require_same(settings, "the model's settings or the parameters of its basis")
            batches = Batches(x, y, sample_weight, ranks, self._design.unchecked)
            if self._varying is not None:
                whole = batches.whole()
                batches = Batches(whole.table, whole.y, whole.weights)
            self._design.learn(batches, ranks, self.input_range)
            targets = batches.head.y.width
            if targets > 1 and (self._ard or self._varying is not None):
                raise InputError('alpha="ard" and noise_variance="varying" take one target. Fit a model for each.')
            self._factor.clear([targets] if targets > 1 else [])
            for _ in batches.map(self._take):
                pass
            self._factor.reduce(ranks)
            if self._varying is not None:
                self._alternate(self._varying, batches.head)
            self._solve()
        return self

    def partial_fit(self, x: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The map of x to [-1, 1] stays as the first rows, or `input_range`, set it."""
        self._require_one_pass()
        if not self.weights.numel():
            return self.fit(x, y, sample_weight)
        with self._all_or_nothing():
            batch = Batch.of(self._design.table(x), y, sample_weight)
            self._take(batch)
            self._design.follow(batch, fixed_range=self.input_range is not None)
            self._solve()
        return self

    def merge(self, other: "BasisRegression") -> Self:
        """Add the rows of a model with the same basis, columns and input range."""
        if not isinstance(other, BasisRegression):
            raise InputError(f"merge takes another BasisRegression, not {type(other).__name__}.")
        other._require_fit(other.weights.numel())
        self._require_one_pass()
        other._require_one_pass()
        with self._all_or_nothing():
            self._design.join(other._design)
            if not self.weights.numel():
                self._factor.clear(other._factor.target_shape)
            elif self._factor.target_shape != other._factor.target_shape:
                raise InputError("The two models have different numbers of targets.")
            self._factor.add(other._factor)
            self._solve()
        return self

    def forward(self, x: Any) -> Tensor:
        """The mean of y: (n,) or (n, d) -> (n,)."""
        return torch.cat([design @ self.weights for _, design in self._design.chunks(self._new_rows(x))])

    def predict(self, x: Any) -> Tensor:
        """The same as calling the model."""
        return self(x)

    def predictive(self, x: Any, *, noise: bool = True) -> Normal:
        """The distribution of a new y at each x or, without `noise`, of the curve itself: batch (n,)."""
        table, spectrum, ridge = self._new_rows(x), self._spectrum(), self._ridge(None)
        parts = [
            (design @ self.weights, spectrum.leverage(design, ridge).T) for _, design in self._design.chunks(table)
        ]
        mean, leverage = (torch.cat(part) for part in zip(*parts, strict=True))
        relative = 1 if self._varying is None else self._varying.expected(self._scaled(table))[:, None]
        variance = self.noise_variance * self._shaped(leverage + noise * relative)
        return Normal(mean, variance.clamp_min(1e-300).sqrt())

    def interval(self, x: Any, level: float = 0.95, *, noise: bool = True) -> tuple[Tensor, Tensor]:
        """The lower and upper ends of the central interval of `predictive`, each (n,)."""
        level = fraction("level", level)
        predictive = self.predictive(x, noise=noise)
        half = predictive.stddev * torch.special.ndtri(self.weights.new_tensor((1 + level) / 2))
        return predictive.mean - half, predictive.mean + half

    def sample(self, x: Any, draws: int, seed: int | torch.Generator = 0) -> Tensor:
        """Whole curves from the posterior, without noise: (draws, n)."""
        table = self._new_rows(x)
        generator = (
            seed if isinstance(seed, torch.Generator) else torch.Generator().manual_seed(whole_number("seed", seed, 0))
        )
        root = self._root()
        shape = (len(root), root.shape[-1], whole_number("draws", draws, 1))
        normal = torch.randn(shape, generator=generator, dtype=root.dtype, device=generator.device).to(root)
        weights = self._spectrum().weights(self._ridge(None))[..., None] + root @ normal
        return self._shaped(
            torch.cat([design @ weights for _, design in self._design.chunks(table)], 1).permute(2, 1, 0)
        )

    def coefficients(self) -> Coefficients:
        """A linear or polynomial model in the units of x, with the posterior's standard deviations.

        Under maximum likelihood these are the usual standard errors, from the unbiased noise variance.
        """
        root = self._root()
        names, conversion = to_own_units(self._design)
        errors = self._shaped((conversion @ root).norm(dim=-1).T)
        if self._given_alpha == 0 and self._given_noise is None:
            spectrum = self._spectrum()
            errors = (
                errors
                * (
                    spectrum.degrees_of_freedom
                    / (spectrum.degrees_of_freedom - spectrum.determined.sum()).clamp_min(1e-300)
                ).sqrt()
            )
        return Coefficients(names, conversion @ self.weights, errors)

    def log_evidence(self, alpha: Any = None) -> Tensor:
        """log p(y | x) at the fitted noise variance, for the fitted alpha or for alphas (...) -> (...).

        After a `fit` with gradients on, it is differentiable once in the basis's parameters.
        """
        spectrum, ridge, noise = self._spectrum(), self._ridge(alpha), self.noise_variance.reshape(-1)
        evidence = spectrum.log_evidence(ridge, noise) + (0 if self._varying is None else self._varying.log_jacobian)
        if self._factor.gram is not None:
            posterior = spectrum.root(ridge.detach()), spectrum.weights(ridge.detach())
            evidence = evidence + self._factor.gradient_carrier(*posterior, noise)
        return self._shaped(evidence)

    def predict_at(self, x: Any, alpha: Any) -> Tensor:
        """The means that other alphas (...) would give at the fitted noise variance: (..., n)."""
        weights = self._spectrum().weights(self._ridge(alpha))
        return self._shaped(
            torch.cat([weights @ design.T for _, design in self._design.chunks(self._new_rows(x))], -1).mT
        )

    @torch.no_grad()
    def loo_rmse(self, x: Any, y: Any, alpha: Any = None, *, sample_weight: Any = None) -> Tensor:
        """Leave-one-out error of the training rows, for the fitted alpha or for alphas (...) -> (...)."""
        self._require_fit(self.weights.numel())
        batch = Batch.of(self._design.table(x), y, sample_weight)
        weights, targets = self._precisions(batch), self._targets(batch).to(self.weights)
        squares = targets.square().sum(1) * (1 if weights is None else weights.to(targets))
        fitted = self._factor.triangle[:, self._factor.functions :].square().sum()
        if abs(batch.count / self._factor.rows - 1) > 1e-9 or not squares.sum().isclose(fitted, 1e-6, 0):
            raise InputError("loo_rmse needs the x, y and sample_weight that the model was fitted on.")
        return self._shaped((self._left_out_squares(batch.table, batch.y, alpha, batch.weights) / batch.count).sqrt())

    def _left_out_squares(self, x: Any, y: Any, alpha: Any = None, sample_weight: Any = None) -> Tensor:
        """The sum of some training rows' squared errors, each under the fit without it: (..., T)."""
        batch, ridge = Batch.of(self._design.table(x), y, sample_weight), self._ridge(alpha)
        weights, total = self._precisions(batch), torch.zeros_like(ridge)
        for chunk, residuals, leverage in self._residuals(batch, ridge):
            weight, count = (1 if each is None else each[chunk].to(ridge) for each in (weights, batch.weights))
            free = leverage.mul_(-weight).add_(1)
            errors = residuals.div_(free).square_().mul_(count)
            # A row that the fit must pass through says nothing of how well it would be predicted.
            if not (can_peek(free) and free.min() > 1e3 * EPSILON):
                errors = errors.where(free > 1e3 * EPSILON, torch.inf)
            total += errors.sum(-1)
        return total

    def _take(self, batch: Batch) -> None:
        table = self._design.table(batch.table)
        self._design.encoder.require_known_levels(table)
        self._factor.take(self._design.chunks(table), self._targets(batch), batch.weights, batch.count)

    def _targets(self, batch: Batch) -> Tensor:
        """(n, T)."""
        if batch.y.width != (fitted := (self._factor.target_shape or [1])[0]):
            raise InputError(f"y has {batch.y.width} columns, but the model was fitted on {fitted}.")
        return batch.y.finite_numbers()

    def _solve(self) -> None:
        factor, self._cached = self._factor, None
        if factor.rows <= self._flat:
            raise InputError("The rows' weights sum to 1 or less. A weight says how many rows it stands for.")
        if self._ard:
            self.alpha, self.noise_variance = relevances(factor.triangle, factor.rows, self._flat, self._given_noise)
            self.noise_variance = self._shaped(self.noise_variance[None])
        spectrum = self._spectrum()
        if not self._ard:
            self.alpha, self.noise_variance = self._shaped(
                tune(spectrum, self._given_alpha, self._given_noise)
            ).unbind()
        self.weights = self._shaped(spectrum.weights(self._ridge(None)).T).contiguous()
        if self._given_alpha == 0:
            spectrum.warn_if_singular(self._flat)

    def _alternate(self, varying: VaryingNoise, batch: Batch) -> None:
        """Fit the curve with each row weighted by its precision, then the noise to the residuals, in turn."""
        batch = replace(batch, table=self._design.table(batch.table))
        scaled, targets = self._scaled(batch.table).detach(), self._targets(batch)
        varying.reset(scaled)
        for count in range(NOISE_ROUNDS):
            self._solve()
            with torch.no_grad():
                _, *parts = zip(*self._residuals(batch, self._ridge(None)), strict=True)
                residuals, leverage = (torch.cat(part, dim=1)[0] for part in parts)
                # Expected squares hold the curve's own doubt; the start leaves it out, as it reflects constant noise.
                squares = residuals.square() / self.noise_variance + (leverage if count >= 3 else 0)
                settled = varying.update(scaled, squares, batch.weights, first=count < 3)
            self._factor.clear([])
            self._factor.take(self._design.chunks(batch.table), targets, self._precisions(batch), batch.count)
            if settled:
                break

    def _residuals(self, batch: Batch, ridge: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """A chunk of rows at a time, their residuals and leverages: (..., T, rows) each."""
        spectrum, targets = self._spectrum(), self._targets(batch)
        weights = spectrum.weights(ridge)
        for chunk, design in self._design.chunks(batch.table):
            yield chunk, (weights @ design.T).sub_(targets[chunk].T.to(design)), spectrum.leverage(design, ridge)

    def _precisions(self, batch: Batch) -> Tensor | None:
        if self._varying is None:
            return batch.weights
        precisions = (-self._varying(self._scaled(batch.table).detach())).exp()
        return precisions if batch.weights is None else precisions * batch.weights.to(precisions)

    def _scaled(self, table: Table) -> Tensor:
        """What the noise may depend on: (n, k) in [-1, 1]."""
        return torch.cat([self._design.scaled(table).clamp(-1, 1), self._design.encoder.indicators(table)], dim=1)

    def _spectrum(self) -> Spectrum:
        factor = self._factor
        self._require_fit(factor.triangle.numel())
        if self._cached is None or self._cached[0] is not factor.triangle:
            scales = self.alpha.rsqrt() if self._ard else None
            self._cached = (
                factor.triangle,
                Spectrum.of(factor.triangle, factor.functions, factor.rows, self._flat, scales),
            )
        return self._cached[1]

    def _ridge(self, alpha: Any) -> Tensor:
        """(...) -> (..., T). Under "ard" the weights' own alphas are in the spectrum, and `alpha` multiplies them."""
        noise = self.noise_variance.reshape(-1)
        if alpha is None:
            return noise if self._ard else self.alpha.reshape(-1) * noise
        alphas = as_numbers([alpha], "alpha")[0].to(noise)
        if not ((alphas >= 0) & alphas.isfinite()).all():
            raise InputError("Every alpha must be a finite number of at least 0.")
        return alphas[..., None] * noise

    def _root(self) -> Tensor:
        """Of the weights' covariance: (T, functions, k)."""
        return self._spectrum().root(self._ridge(None)) * self.noise_variance.reshape(-1, 1, 1).sqrt()

    def _shaped(self, by_target: Tensor) -> Tensor:
        return by_target if self._factor.target_shape else by_target[..., 0]

    def _columns(self) -> dict[str, list[Any] | None]:
        self._require_fit(self.weights.numel())
        return self._design.encoder.columns()

    def _new_rows(self, x: Any) -> Table:
        self._require_fit(self.weights.numel())
        table = self._design.table(x)
        if not torch.compiler.is_compiling():
            self._design.warn_of_extrapolation(table)
        return table

    def _require_one_pass(self) -> None:
        if self._varying is not None:
            raise InputError(
                'noise_variance="varying" needs all rows at once, so it has no partial_fit or '
                "merge, and cannot be shared among ranks."
            )
