"""The BasisRegression module."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from torchbayes.core.batches import Batch, Batches
from torchbayes.core.devices import is_tracing
from torchbayes.core.errors import InputError
from torchbayes.core.levels import level_array, ordered
from torchbayes.core.notes import tell
from torchbayes.core.pickling import as_extra_state
from torchbayes.core.ranks import RankGroup, Ranks
from torchbayes.core.roles import InputColumn
from torchbayes.core.settings import counted, fractions, whole_number
from torchbayes.core.table import Table
from torchbayes.core.table_model import TableModel
from torchbayes.core.validation import Validation, structured
from torchbayes.regression import fitting
from torchbayes.regression.bases import design_for
from torchbayes.regression.bases.design import Beyond
from torchbayes.regression.effects import (
    Coefficients,
    Effect,
    Summary,
    effects_of,
    means_of,
    rounded,
    shares_of,
    summary_of,
    to_own_units,
)
from torchbayes.regression.equations import Equations
from torchbayes.regression.fitting import fold_predictors, folds_for
from torchbayes.regression.likelihoods import Latent, Likelihood, likelihood_for
from torchbayes.regression.likelihoods.contaminated import wild_note
from torchbayes.regression.posterior import Posterior
from torchbayes.regression.priors import prior_for
from torchbayes.regression.rows import DesignChunk, StreamedRows, chunks_of


class BasisRegression(TableModel):
    """y depends on the linear predictor w' Phi(x), with the prior w ~ N(0, 1 / alpha).

    With T > 1 targets, y (n, T), each has its own alpha and noise, and every result gains a last dimension T.

    Args:
        basis: `AdditiveBasis`, `PolynomialBasis`, `RBFBasis`, `LinearBasis` (the default), or any module that maps
            (n, ...) to (n, functions). Such a module sees x as it is, and a constant is put before it.
        alpha: the prior's precision; 0 is maximum likelihood, "evidence" lets the data choose (one for each part of
            an `AdditiveBasis`), and "ard" chooses one for each weight, pruning those that are not needed.
        noise_variance: of Gaussian or log-normal noise: a number, "evidence", or "varying" to let it depend on x.
        intercept: "shrunk" puts the constant's weight under the prior, and "flat" leaves it free.
            "auto" is "shrunk" if alpha is a number, else "flat".
        input_range: the (low, high) that a fixed basis maps to [-1, 1]. None is that of the first rows fitted.
        likelihood: "gaussian", "lognormal", "negative_binomial", "tweedie", "categorical", or "auto". That is
            "categorical" for text, or for 0 and 1. Otherwise the evidence chooses, and may let the noise grow with the
            mean, or take a target for wild.
    """

    _described_by = ("likelihood", "_is_structured", "_summary")
    _summary: Summary | None = None  # of the exact posterior, for a member of a saved ensemble
    _is_structured = False  # whether it was fitted with groups, a time or an exposure
    weights: Tensor  # (functions,) the constant's first; (functions, classes) for more than two classes
    alpha: Tensor  # (), or (functions,) if the weights do not share one, where a pruned weight's is inf
    noise_variance: Tensor  # (); of log y if log-normal; a typical value if it varies; the overdispersion of counts

    def __init__(
        self,
        basis: nn.Module | None = None,
        alpha: float | str = "evidence",
        noise_variance: float | str = "evidence",
        intercept: str = "auto",
        *,
        input_range: Any = None,
        likelihood: str = "gaussian",
    ) -> None:
        super().__init__(**dict.fromkeys(("weights", "alpha", "noise_variance"), torch.float64))
        self.arguments: dict[str, Any] = {
            "alpha": alpha,
            "noise_variance": noise_variance,
            "intercept": intercept,
            "likelihood": likelihood,
        }
        self.input_range = input_range
        self.likelihood = likelihood  # after a fit, "auto" gives way to the one that it chose
        prior = prior_for(alpha, intercept)
        self._design = design_for(basis, prior.proper)
        self._likelihood = self._asked()
        self._solver = fitting.solver_for(self._design, self._likelihood, prior)

    def extra_repr(self) -> str:
        settings = self.arguments | {"input_range": self.input_range}
        defaults = {"likelihood": "gaussian", "input_range": None}
        shown = [
            f"{name}={value!r}" for name, value in settings.items() if repr(value) != repr(defaults.get(name, ...))
        ]
        return f"{self.basis}, {', '.join(shown)}"

    def choice(self) -> str:
        likelihood, kept = self.likelihood.replace("_", " "), int(self._weights.any(1).sum())
        alpha = f", with alpha = {float(self.alpha):.3g}" if self.alpha.ndim == 0 else ""
        return f"Its likelihood is {likelihood}, and it uses {counted(kept, 'function')} of {self.basis}{alpha}."

    def _left_out(self, rows: Batch) -> Tensor | None:
        return self.predict_left_out(rows.table, rows.y, sample_weight=rows.weights)

    @property
    def _may_be_probed(self) -> bool:
        return not self.basis.state_dict()  # a network may have been trained since, and running it may change it

    @property
    def classifies(self) -> bool:
        return self.likelihood == "categorical"

    @property
    def takes_gaps(self) -> bool:
        return self._design.takes_gaps

    @property
    def basis(self) -> nn.Module:
        return self._design.basis

    @property
    def classes(self) -> Any:
        """The labels, in the order of `predict_proba`'s columns."""
        self._require_fit(self.weights.numel())
        return level_array(self._likelihood.known_classes(), self.device)

    def fit(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        group: RankGroup = None,
        groups: Any = None,
        time: Any = None,
        exposure: str | int | None = None,
    ) -> Self:
        """Fit inputs x (n,) or (n, d) to targets y (n,) or (n, T). A weight of 2 is the row twice.

        Without y, x is a DataLoader or any iterable of (x, y) or (x, y, sample_weight), which is read at least twice.
        With a torch.distributed `group`, each rank passes its own rows, and all get the model of all rows.
        `groups`, `time` and `exposure` are as for `Ensemble.fit`. Each group gets a random effect.
        """
        ranks = Ranks(group)
        with self._all_or_nothing(), ranks.in_step():
            if not ranks.alone:
                settings = self.extra_repr(), self._design.fingerprint()
                ranks.require_same(settings, "the model's settings or the parameters of its basis")
            given = {"groups": groups, "time": time, "exposure": exposure}
            x, structure = structured(x, y, ranks, given, self._design.unchecked)
            if structure.groups is not None and self.arguments["alpha"] != "evidence":
                raise InputError(
                    'groups= needs alpha="evidence", by which the spread of the groups\' effects is learnt.'
                )
            batches = Batches(x, y, sample_weight, ranks, self._design.unchecked)
            subjects = [] if structure.groups is None else ordered(x.coded(structure.groups).levels)
            self._design.encoder.arrange(structure, batches.head.table.width, subjects)
            self._is_structured = bool(structure)
            self._likelihood, self._solver = fitting.fit(
                batches, ranks, self._design, self._asked(), self._solver.prior, self.input_range
            )
            self._publish()
            self.keep_training(batches, structure)
            if batches.in_one and self._likelihood.has_wild_rows:
                rows = (self.wild_probabilities(x, y) > 0.5).nonzero()[:, 0].cpu()
                tell(wild_note(rows.tolist(), batches.head.y.numbers().cpu()[rows, 0].tolist()))
        return self

    def partial_fit(self, x: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The basis functions stay as the first rows, or `input_range`, set them."""
        self._require_one_pass()
        if not self.weights.numel():
            return self.fit(x, y, sample_weight)
        with self._all_or_nothing():
            batches = Batches(self._design.table(x), y, sample_weight)
            self._likelihood.extend(batches.head, StreamedRows(batches, self._design, self._targets), self._solver)
            self._design.follow(batches.head, fixed_range=self.input_range is not None)
            self._publish()
        return self

    def merge(self, other: "BasisRegression") -> Self:
        """Add the rows of a model with the same basis, likelihood, columns and input range."""
        if not isinstance(other, BasisRegression):
            raise InputError(f"merge takes another BasisRegression, not {type(other).__name__}.")
        other._require_fit(other.weights.numel())
        self._require_one_pass()
        other._require_one_pass()
        if self.likelihood != other.likelihood:
            raise InputError("The two models have different likelihoods.")
        with self._all_or_nothing():
            self._design.join(other._design)
            if not self.weights.numel():
                self._solver.load_state_dict(other._solver.state_dict())
            elif self._solver.target_shape == other._solver.target_shape:
                self._solver.add(other._solver)
            else:
                raise InputError("The two models have different numbers of targets.")
            self._likelihood.merge(other._likelihood, self._solver)
            self._publish()
        return self

    def forward(self, x: Any) -> Tensor:
        """The mean of y, (n,) or (n, d) -> (n,); for classes, their log probabilities (n, classes)."""
        table = self._new_rows(x)
        return self._outputs(table, self._weights)

    def predict(self, x: Any) -> Any:
        """The mean of y, or the likeliest label: (n,)."""
        return self._likelihood.prediction(self(x)) if (labels := self._flagged(x)) is None else labels

    def predict_proba(self, x: Any) -> Tensor:
        """(n, classes)."""
        self._require_fit(self.weights.numel())
        self._likelihood.known_classes()
        return self(x).exp()

    def predictive(self, x: Any, *, noise: bool = True) -> Any:
        """The torch distribution of a new y at each x or, without `noise`, of the curve itself: batch (n,)."""
        return self._likelihood.predictive(self._latent(x), noise)

    def interval(self, x: Any, level: float | Sequence[float] = 0.95, *, noise: bool = True) -> tuple[Tensor, Tensor]:
        """The ends of a central interval for a new y or, without `noise`, for the curve: each (n,).

        Unless the noise variance was given, they allow for the doubt about it, and are not negative if y never was.
        For classes they are of each probability: (n, classes). Several levels put a dimension before these.
        """
        levels, shape = fractions("level", level)
        latent = self._latent(x)
        ends = zip(*(self._likelihood.interval(latent, each, noise) for each in levels), strict=True)
        low, high = (torch.stack(end).squeeze(2) for end in ends)
        return low.reshape(*shape, *low.shape[1:]), high.reshape(*shape, *high.shape[1:])

    def sample(self, x: Any, draws: int, seed: int | torch.Generator = 0) -> Tensor:
        """What calling the model gives, for weights drawn from the posterior: whole curves, (draws, n)."""
        table = self._new_rows(x)
        posterior = self._posterior()
        draws = whole_number("draws", draws, 1)
        if isinstance(seed, torch.Generator):
            generator = seed
        else:
            generator = torch.Generator().manual_seed(whole_number("seed", seed, 0))

        def normal(size: int) -> Tensor:
            shape = (self._solver.outputs, size, draws)
            return torch.randn(shape, generator=generator, dtype=torch.float64, device=generator.device).to(self.device)

        return self._outputs(table, posterior.weights + posterior.deviations(normal).permute(2, 1, 0))

    @torch.no_grad()
    def effects(self) -> dict[str, Effect]:
        """Each term's curve or levels with error bars, its size and its log Bayes factor; the largest first."""
        weights = self._weights
        terms = self._design.all_terms(len(weights))
        return effects_of(terms, weights, self._summary or summary_of(terms, self._posterior()))

    def explain(self, x: Any) -> dict[str, Tensor]:
        """The share (n,) of "intercept" and of each term of `effects`. They sum to the linear predictor."""
        rows = (features for _, _, features in self._design.chunks(self._new_rows(x)))
        means = self.weights.new_tensor(self._summary["means"]) if self._summary else means_of(self._posterior())
        return shares_of(self._design.all_terms(len(self.weights)), self._weights, means, rows)

    def coefficients(self) -> Coefficients:
        """A linear or polynomial predictor in the units of x, with the posterior's standard deviations.

        Under maximum likelihood these are the usual standard errors, from the unbiased noise variance.
        """
        posterior = self._posterior()
        names, conversion = to_own_units(self._design)
        errors = (conversion @ posterior.root).norm(dim=-1).T
        if isinstance(self.arguments["noise_variance"], str):
            errors = errors * posterior.noise_correction().sqrt()
        return Coefficients(names, conversion @ self.weights[: len(names)], errors.squeeze(-1))

    def log_evidence(self, alpha: Any = None) -> Tensor:
        """log p(y | x) at the fitted noise variance, for the fitted alpha or for alphas (...) -> (...).

        After a Gaussian `fit` with gradients on, it is differentiable once in the basis's parameters.
        """
        return (self._posterior(alpha).log_evidence() + self._likelihood.log_jacobian).squeeze(-1)

    def predict_at(self, x: Any, alpha: Any) -> Tensor:
        """The means that other alphas (...) would give at the fitted noise variance: (..., n)."""
        return self._outputs(self._new_rows(x), self._posterior(alpha).weights)

    @torch.no_grad()
    def predict_left_out(self, x: Any, y: Any, *, sample_weight: Any = None) -> Tensor:
        """What calling the model would give for any of its training rows, had it been fitted without that one.

        After `groups=` or `time=` named a column, pass all the training rows. Each is then predicted without its fifth
        of the groups, or from earlier rows alone; the earliest half get NaN.
        """
        posterior, batch = self._posterior(), Batch.of(self._design.table(x), y, sample_weight)
        if not (validation := self._design.encoder.structure.validation(batch.table)).is_exchangeable:
            return self._likelihood.output(self._fold_predictors(batch, validation))
        chunks = chunks_of(batch, self._design, self._targets)
        return self._likelihood.output(torch.cat([self._likelihood.left_out(chunk, posterior)[0] for chunk in chunks]))

    @torch.no_grad()
    def loo_rmse(self, x: Any, y: Any, alpha: Any = None, *, sample_weight: Any = None) -> Tensor:
        """Leave-one-out error of the training rows, for the fitted alpha or for alphas (...) -> (...)."""
        posterior = self._posterior(alpha)
        likelihood = self._likelihood
        batch = Batch.of(self._design.table(x), y, sample_weight)
        same_rows = abs(batch.count / self._solver.rows - 1) <= 1e-9
        if not (same_rows and likelihood.was_fitted_to(batch)):
            raise InputError("loo_rmse needs the x, y and sample_weight that the model was fitted on.")
        total = torch.zeros_like(posterior.weights[..., 0, :])
        for chunk in chunks_of(batch, self._design, self._targets):
            errors = likelihood.mean(likelihood.left_out(chunk, posterior)[0]).sub_(chunk.targets)
            total += chunk.weighted(errors.square_()).sum(-2)
        return (total / batch.count).sqrt().squeeze(-1)

    @torch.no_grad()
    def wild_probabilities(self, x: Any, y: Any) -> Tensor:
        """That each training row's target is wild, and so was given no weight: (n,). Only "auto" finds any."""
        batch, weights = Batch.of(self._design.table(x), y), self._weights
        if not self._likelihood.has_wild_rows:
            return weights.new_zeros(batch.table.rows)
        chunks = chunks_of(batch, self._design, self._targets)
        return torch.cat([self._likelihood.wild_chances(chunk, chunk.features @ weights)[:, 0] for chunk in chunks])

    def input_columns(self) -> dict[str, InputColumn]:
        """What each column holds, by its name or else its position."""
        self._require_fit(self.weights.numel())
        return self._design.encoder.columns()

    def beyond_range(self, x: Any) -> Beyond | None:
        """The rows that have a number well beyond those of training, if there are any."""
        self._require_fit(self.weights.numel())
        return self._design.beyond_range(self._design.table(x))

    @property
    def _weights(self) -> Tensor:
        """(functions, T)."""
        self._require_fit(self.weights.numel())
        return self.weights.reshape(len(self.weights), -1)

    def _asked(self) -> Likelihood:
        """A new likelihood of the kind that the settings name."""
        with self.device:
            return likelihood_for(self.arguments["likelihood"], self.arguments["noise_variance"], self._design)

    def _require_one_pass(self) -> None:
        self._complete_posterior()
        if self._is_structured:
            raise InputError(
                "A model with groups, a time or an exposure has no partial_fit or merge. Fit all the rows."
            )
        self._asked().require_one_pass()

    def _fold_predictors(self, batch: Batch, validation: Validation) -> Tensor:
        solver, likelihood, subjects = self._solver, self._likelihood, bool(self._design.encoder.subjects)
        assert isinstance(solver, Equations)

        def chunks(rows: Tensor) -> Iterator[DesignChunk]:
            return chunks_of(batch.take(rows), self._design, self._targets)

        found = fold_predictors(chunks, folds_for(validation, likelihood.strata(batch)), likelihood, solver, subjects)
        return likelihood.averaged(found, 1 / solver.precisions[-1]) if subjects else found

    def _targets(self, y: Table) -> Tensor:
        """(n, T)."""
        targets = self._likelihood.encode(y)
        if targets.shape[1] != self._solver.outputs:
            raise InputError(f"y has {y.width} columns, but the model was fitted on {self._solver.outputs}.")
        return targets

    def _publish(self) -> None:
        self._summary = None
        self.keep_training(None)
        self.weights = self._solver.posterior().weights.squeeze(-1).contiguous()
        self.alpha = self._solver.alpha
        self.noise_variance = self._likelihood.noise_variance(self._solver)
        self.likelihood = self._likelihood.name

    def _posterior(self, alpha: Any = None) -> Posterior:
        self._require_fit(self.weights.numel())
        self._complete_posterior()
        return self._solver.posterior(alpha)

    def _complete_posterior(self) -> None:
        if self._summary:
            assert isinstance(self._solver, Equations)
            self._solver.fill_in()
            tell(
                "A saved Ensemble keeps its additive member's predictions, effects and explanations. What else comes "
                "from its posterior is approximate. Use the ensemble's own interval, or fit a BasisRegression."
            )

    def _outputs(self, table: Table, weights: Tensor) -> Tensor:
        """For weights (..., functions, T)."""
        predictors = []
        for _, _, features in self._design.chunks(table):
            predictors.append(features @ weights)
            if self._design.encoder.subjects and features.codes is not None:
                predictors[-1] = self._likelihood.averaged(
                    predictors[-1], (features.codes < 0)[:, None] / self.alpha[-1]
                )
        return self._likelihood.output(torch.cat(predictors, dim=-2))

    def _latent(self, x: Any) -> Latent:
        table = self._new_rows(x)
        posterior = self._posterior()
        means = []
        variances = []
        for _, part, features in self._design.chunks(table):
            means.append(features @ posterior.weights)
            omitted = self._design.omitted_variance(part, features, posterior) + self._design.later_variance(part)
            variances.append(posterior.leverage(features) * posterior.noise + omitted)
        if not self._design.encoder.subjects:
            return Latent(table, torch.cat(means), torch.cat(variances), posterior)
        of_subjects = (self._design.encoder.subject_codes(table) < 0)[:, None] / self.alpha[-1]
        return Latent(table, torch.cat(means), torch.cat(variances) + of_subjects, posterior, of_subjects)

    def _new_rows(self, x: Any) -> Table:
        self._require_fit(self.weights.numel())
        table = self._to_predict(self._design.table(x))
        if not is_tracing():
            self._design.warn_of_extrapolation(table)
        return table

    def set_extra_state(self, state: Tensor) -> None:
        super().set_extra_state(state)
        self._likelihood = self._asked().named(self.likelihood)
        prior = self._solver.prior
        self._solver = fitting.solver_for(self._design, self._asked(), prior, is_structured=self._is_structured)


def lean_state(model: BasisRegression) -> dict[str, Tensor]:
    """Entries for the state dict, which leave out most of the curvature. That is quadratic in the functions."""
    summary = model._summary or rounded(summary_of(model._design.all_terms(len(model.weights)), model._posterior()))
    described = {name: getattr(model, name) for name in model._described_by} | {"_summary": summary}
    lean = {"_extra_state": as_extra_state(described)}
    for part in ("_solver", "_design"):
        lean |= {f"{part}.{name}": value for name, value in getattr(model, part).lean_state().items()}
    return lean
