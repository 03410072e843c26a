"""The BasisRegression module."""

from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor, nn

from torchbayes.core.batches import Batch, Batches
from torchbayes.core.devices import can_peek
from torchbayes.core.errors import InputError
from torchbayes.core.ranks import Ranks
from torchbayes.core.settings import fraction, whole_number
from torchbayes.core.state import Stateful
from torchbayes.core.table import Table
from torchbayes.evidence.spectrum import EPSILON
from torchbayes.regression.bases import design_for
from torchbayes.regression.coefficients import Coefficients, to_own_units
from torchbayes.regression.factor import Factor
from torchbayes.regression.formats import upgrade
from torchbayes.regression.likelihoods import Latent, likelihood_for
from torchbayes.regression.posterior import Posterior
from torchbayes.regression.priors import prior_for
from torchbayes.regression.rows import StreamedRows, chunks_of

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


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
        self._settings = {"alpha": alpha, "noise_variance": noise_variance, "intercept": intercept}
        self.input_range = input_range
        prior = prior_for(alpha, intercept)
        self._design = design_for(basis, prior.proper)
        self._likelihood = likelihood_for(noise_variance, self._design)
        self._solver = Factor(prior)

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
                settings = repr(self), self._design.fingerprint()
                ranks.require_same(settings, "the model's settings or the parameters of its basis")
            batches = self._likelihood.readable(Batches(x, y, sample_weight, ranks, self._design.unchecked), ranks)
            self._design.learn(batches, ranks, self.input_range)
            targets = batches.head.y.width
            self._solver.target_shape = [targets] if targets > 1 else []
            self._likelihood.fit(StreamedRows(batches, self._design, self._targets, ranks), self._solver)
            self._publish()
        return self

    def partial_fit(self, x: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The map of x to [-1, 1] stays as the first rows, or `input_range`, set it."""
        self._likelihood.require_one_pass()
        if not self.weights.numel():
            return self.fit(x, y, sample_weight)
        with self._all_or_nothing():
            batches = Batches(self._design.table(x), y, sample_weight)
            self._likelihood.extend(StreamedRows(batches, self._design, self._targets), self._solver)
            self._design.follow(batches.head, fixed_range=self.input_range is not None)
            self._publish()
        return self

    def merge(self, other: "BasisRegression") -> Self:
        """Add the rows of a model with the same basis, columns and input range."""
        if not isinstance(other, BasisRegression):
            raise InputError(f"merge takes another BasisRegression, not {type(other).__name__}.")
        other._require_fit(other.weights.numel())
        self._likelihood.require_one_pass()
        other._likelihood.require_one_pass()
        with self._all_or_nothing():
            self._design.join(other._design)
            if not self.weights.numel():
                self._solver.target_shape = other._solver.target_shape
                self._solver.clear()
            elif self._solver.target_shape != other._solver.target_shape:
                raise InputError("The two models have different numbers of targets.")
            self._solver.add(other._solver)
            self._likelihood.merge(other._likelihood, self._solver)
            self._publish()
        return self

    def forward(self, x: Any) -> Tensor:
        """The mean of y: (n,) or (n, d) -> (n,)."""
        table = self._new_rows(x)
        return self._means(table, self.weights.reshape(len(self.weights), -1))

    def predict(self, x: Any) -> Tensor:
        """The same as calling the model."""
        return self(x)

    def predictive(self, x: Any, *, noise: bool = True) -> Any:
        """The distribution of a new y at each x or, without `noise`, of the curve itself: batch (n,)."""
        return self._likelihood.predictive(self._latent(x), noise)

    def interval(self, x: Any, level: float = 0.95, *, noise: bool = True) -> tuple[Tensor, Tensor]:
        """The lower and upper ends of the central interval of `predictive`, each (n,)."""
        level = fraction("level", level)
        low, high = self._likelihood.interval(self._latent(x), level, noise)
        return self._solver.shaped(low), self._solver.shaped(high)

    def sample(self, x: Any, draws: int, seed: int | torch.Generator = 0) -> Tensor:
        """Whole curves from the posterior, without noise: (draws, n)."""
        table, posterior = self._new_rows(x), self._posterior()
        generator = (
            seed if isinstance(seed, torch.Generator) else torch.Generator().manual_seed(whole_number("seed", seed, 0))
        )
        root = posterior.root()
        shape = (len(root), root.shape[-1], whole_number("draws", draws, 1))
        normal = torch.randn(shape, generator=generator, dtype=root.dtype, device=generator.device).to(root)
        return self._means(table, posterior.weights + (root @ normal).permute(2, 1, 0))

    def coefficients(self) -> Coefficients:
        """A linear or polynomial model in the units of x, with the posterior's standard deviations.

        Under maximum likelihood these are the usual standard errors, from the unbiased noise variance.
        """
        root = self._posterior().root()
        names, conversion = to_own_units(self._design)
        errors = self._solver.shaped((conversion @ root).norm(dim=-1).T)
        if not self._solver.prior.proper and self._settings["noise_variance"] in ("evidence", "varying"):
            spectrum = self._solver.posterior().spectrum
            left = spectrum.degrees_of_freedom - spectrum.determined.sum()
            errors = errors * (spectrum.degrees_of_freedom / left.clamp_min(1e-300)).sqrt()
        return Coefficients(names, conversion @ self.weights, errors)

    def log_evidence(self, alpha: Any = None) -> Tensor:
        """log p(y | x) at the fitted noise variance, for the fitted alpha or for alphas (...) -> (...).

        After a `fit` with gradients on, it is differentiable once in the basis's parameters.
        """
        return self._solver.shaped(self._posterior(alpha).log_evidence() + self._likelihood.log_jacobian)

    def predict_at(self, x: Any, alpha: Any) -> Tensor:
        """The means that other alphas (...) would give at the fitted noise variance: (..., n)."""
        return self._means(self._new_rows(x), self._posterior(alpha).weights)

    @torch.no_grad()
    def loo_rmse(self, x: Any, y: Any, alpha: Any = None, *, sample_weight: Any = None) -> Tensor:
        """Leave-one-out error of the training rows, for the fitted alpha or for alphas (...) -> (...)."""
        self._require_fit(self.weights.numel())
        batch = Batch.of(self._design.table(x), y, sample_weight)
        squares = sum(
            (self._likelihood.derivatives(chunk, 0 * chunk.targets)[0] * chunk.targets).sum()
            for chunk in chunks_of(batch, self._design, self._targets)
        )
        fitted = self._solver.triangle[:, self._solver.functions :].square().sum()
        if abs(batch.count / self._solver.rows - 1) > 1e-9 or not fitted.isclose(torch.as_tensor(squares), 1e-6, 0):
            raise InputError("loo_rmse needs the x, y and sample_weight that the model was fitted on.")
        squares = self._left_out_squares(batch.table, batch.y, alpha, batch.weights)
        return self._solver.shaped((squares / batch.count).sqrt())

    def _left_out_squares(self, x: Any, y: Any, alpha: Any = None, sample_weight: Any = None) -> Tensor:
        """The sum of some training rows' squared errors, each under the fit without it: (..., T)."""
        batch, posterior = Batch.of(self._design.table(x), y, sample_weight), self._posterior(alpha)
        total = torch.zeros_like(posterior.weights[..., 0, :])
        for chunk in chunks_of(batch, self._design, self._targets):
            predictor, leverage = chunk.features @ posterior.weights, posterior.leverage(chunk.features)
            gradients, curvatures = self._likelihood.derivatives(chunk, predictor)
            free = 1 - leverage * curvatures
            errors = (self._likelihood.mean(predictor - leverage * gradients / free) - chunk.targets).square()
            # A row that the fit must pass through says nothing of how well it would be predicted.
            if not (can_peek(free) and free.min() > 1e3 * EPSILON):
                errors = errors.where(free > 1e3 * EPSILON, torch.inf)
            total += chunk.weighted(errors).sum(-2)
        return total

    def _targets(self, y: Table) -> Tensor:
        """(n, T)."""
        if y.width != self._solver.outputs:
            raise InputError(f"y has {y.width} columns, but the model was fitted on {self._solver.outputs}.")
        return self._likelihood.encode(y)

    def _publish(self) -> None:
        solver = self._solver
        self.weights = solver.shaped(solver.posterior().weights).contiguous()
        self.alpha, self.noise_variance = solver.alpha, solver.shaped(solver.noise)

    def _posterior(self, alpha: Any = None) -> Posterior:
        self._require_fit(self.weights.numel())
        return self._solver.posterior(alpha)

    def _means(self, table: Table, weights: Tensor) -> Tensor:
        """(..., functions, T) -> (..., n)."""
        predictor = torch.cat([features @ weights for _, _, features in self._design.chunks(table)], dim=-2)
        return self._solver.shaped(self._likelihood.mean(predictor))

    def _latent(self, x: Any) -> Latent:
        table, posterior = self._new_rows(x), self._posterior()
        parts = [
            (features @ posterior.weights, posterior.leverage(features) * posterior.noise)
            for _, _, features in self._design.chunks(table)
        ]
        mean, variance = (torch.cat(part) for part in zip(*parts, strict=True))
        return Latent(table, mean, variance, posterior.noise)

    def _columns(self) -> dict[str, list[Any] | None]:
        self._require_fit(self.weights.numel())
        return self._design.encoder.columns()

    def _new_rows(self, x: Any) -> Table:
        self._require_fit(self.weights.numel())
        table = self._design.table(x)
        if not torch.compiler.is_compiling():
            self._design.warn_of_extrapolation(table)
        return table

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kw: Any) -> None:
        upgrade(state_dict, prefix, self.state_dict())
        super()._load_from_state_dict(state_dict, prefix, *args, **kw)
