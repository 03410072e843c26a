"""The passes of a fit: a survey, then all rows at once if there is a closed form; and predictions of held-out rows."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import chain
from operator import add
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.batches import Batches
from torchbayes.core.bounds import TINY
from torchbayes.core.errors import InputError
from torchbayes.core.ranks import Ranks
from torchbayes.core.sampling import stratified_sample
from torchbayes.core.validation import Folds, Validation
from torchbayes.evidence.quadratic import Curvature, Precision, mirrored
from torchbayes.regression.bases import Design
from torchbayes.regression.bases.design import Residuals
from torchbayes.regression.equations import Equations, shrinkage
from torchbayes.regression.factor import Factor
from torchbayes.regression.likelihoods import Likelihood
from torchbayes.regression.likelihoods.base import Outcomes
from torchbayes.regression.posterior import Solver
from torchbayes.regression.priors import Prior
from torchbayes.regression.rows import DesignChunk, HeldRows, StreamedRows

# The likelihood, the terms and the weights to start from are chosen on at most so many rows and cells.
SAMPLE_ROWS, SAMPLE_CELLS = 20_000, 20_000_000
# The least noise variance with subjects, as a share of a typical squared response.
# A target that is constant within each subject would otherwise take it to 0.
LEAST_WITHIN = 1e-4
FOLDS = 5

Chunks = Callable[[Tensor], Iterable[DesignChunk]]  # of the rows at some positions


def solver_for(design: Design, likelihood: Likelihood, prior: Prior, *, is_structured: bool = False) -> Solver:
    with design.device:
        return Factor(prior) if design.fixed and likelihood.closed_form and not is_structured else Equations(prior)


def fit(
    batches: Batches, ranks: Ranks, design: Design, asked: Likelihood, prior: Prior, input_range: Any
) -> tuple[Likelihood, Solver]:
    """Teach the design its columns and terms. Returns the likelihood that was chosen, and the posterior."""
    batches, targets = asked.readable(batches, ranks), batches.head.y.width
    structure = design.encoder.structure
    in_one_pass = design.fixed and asked.closed_form and not structure
    if targets > 1 and not in_one_pass:
        raise InputError(
            f'y has {targets} columns. Several targets need a fixed basis, and likelihood "gaussian" or "lognormal", '
            "and take no groups, time or exposure. Fit a model for each."
        )
    surveys = ranks.gather(list(batches.map(lambda batch: (design.survey(batch), asked.survey(batch)), again=True)))
    columns, parts = zip(*chain.from_iterable(surveys), strict=True)
    design.learn(batches.head.table, columns, input_range)
    outcomes = reduce(add, parts)
    candidates = asked.candidates(outcomes) if structure.exposure is None else asked.candidates_for_rates(outcomes)
    for candidate in candidates:
        candidate.learn(outcomes)
    if in_one_pass:
        solver = solver_for(design, asked, prior)
        solver.target_shape = [targets] if targets > 1 else []
        asked.fit(StreamedRows(batches, design, asked.encode, ranks), solver)
        return asked, solver
    by_rank = [reduce(add, [part for _, part in parts]) if parts else Outcomes(0) for parts in surveys]
    return _fit_by_sample(batches, ranks, design, candidates, prior, by_rank)


@torch.no_grad()
def _fit_by_sample(
    batches: Batches, ranks: Ranks, design: Design, candidates: list[Likelihood], prior: Prior, by_rank: list[Outcomes]
) -> tuple[Likelihood, Solver]:
    first = candidates[0]
    most = min(SAMPLE_ROWS, max(SAMPLE_CELLS // max(design.encoder.width, 1), 1_000))
    sizes = np.array([first.stratum_sizes(outcomes) for outcomes in by_rank])
    sample = stratified_sample(batches, ranks, first.strata, sizes, most)
    if sample.table.rows < 2:
        raise InputError(f"Too few rows have any weight: {sample.table.rows} in a sample. Leave out those with none.")
    table = design.table(sample.table)
    targets = first.encode(sample.y).to(design.mapped)
    counts = None if sample.weights is None else sample.weights.to(design.mapped)
    design.build(table, targets, counts)
    chunk = DesignChunk(table, design(table), targets, counts)

    validation = design.encoder.structure.validation(table)
    folds = None if validation.is_exchangeable else folds_for(validation, first.strata(sample))

    trials = [Trial.of(design, chunk, candidate.for_search(), prior, folds) for candidate in candidates]
    scores = [trial.comparable_evidence() for trial in trials] if len(trials) > 1 else [0.0]
    best = ranks.gather(scores.index(max(scores)))[0]
    trial = design.grow(trials[best])
    if not ranks.alone:
        trial = trial.of_first_rank(ranks)
    if (horizons := validation.horizons()) is not None:
        design.forward_variance = trial.forward_variance(chunk.targets.new_tensor(horizons))
    likelihood = trial.likelihood if trials[best].likelihood is candidates[best] else candidates[best]
    if sizes.sum() > most:
        trial.solver.tolerance = design.tolerance(float(trial.chunk.count) * int(sizes.sum()) / table.rows)
        likelihood.fit(StreamedRows(batches, design, likelihood.encode, ranks), trial.solver)
    elif likelihood is not trial.likelihood:
        likelihood.fit(HeldRows(trial.chunk), trial.solver)
    likelihood.learn_noise_curve(trial.chunk, trial.solver)
    return likelihood, trial.solver


def _intercept(likelihood: Likelihood, chunk: DesignChunk) -> Tensor:
    """The constant predictor to start from, allowing for any exposure: (T,)."""
    intercept, offsets = likelihood.intercept(chunk), chunk.features.offsets
    return intercept if offsets is None else intercept - offsets.exp().mean().log()


@dataclass(frozen=True)
class Trial:
    """A fit to the sample, with the terms that the design has so far."""

    design: Design
    chunk: DesignChunk
    likelihood: Likelihood
    solver: Equations
    folds: Folds | None  # unless the rows are independent

    @classmethod
    def of(cls, design: Design, chunk: DesignChunk, likelihood: Likelihood, prior: Prior, folds: Folds | None) -> Self:
        with design.device:
            solver = Equations(prior)
        solver.start(
            _intercept(likelihood, chunk), design.all_groups(chunk.features), design.tolerance(float(chunk.count))
        )
        if design.encoder.subjects and likelihood.closed_form:
            responses = likelihood.derivatives(replace(chunk, counts=None), chunk.features @ solver.origin)[0]
            solver.least_noise = max(LEAST_WITHIN * float(responses.abs().median()) ** 2, solver.least_noise)
        likelihood.fit(HeldRows(chunk), solver)
        likelihood.refit_for_wild_rows(chunk, solver)
        return cls(design, chunk, likelihood, solver, folds)

    def refitted(self, kept: int, added: Tensor, least_noise: float = 0.0) -> "Trial":
        features = self.chunk.features
        chunk = replace(self.chunk, features=replace(features, dense=torch.cat([features.dense.T[:kept], added]).T))
        # The copies share their tensors, which are replaced and never changed.
        shared = {id(buffer): buffer for buffer in self.solver.buffers()}
        likelihood, solver = copy.deepcopy((self.likelihood, self.solver), shared)
        solver.resize(self.design.all_groups(chunk.features), kept)
        if kept == 1:  # the old intercept suits only the old weights, and a rare class's is far out on its own
            solver.origin = torch.cat([_intercept(likelihood, chunk)[None], solver.origin[1:]])
        solver.least_noise = max(solver.least_noise, least_noise * float(solver.noise[0]))
        likelihood.fit(HeldRows(chunk), solver)
        return Trial(self.design, chunk, likelihood, solver, self.folds)

    def gain_over(self, other: Self) -> float:
        gain = self._log_evidence() - other._log_evidence()
        if self.folds is None or gain < 0:
            return gain
        # Under one noise, or the closer fit would pay more for a drift that both miss alike.
        scores = [other.likelihood.held_out_score(*each._held_out[:2]) for each in (self, other)]
        return min(gain, scores[0] - scores[1])

    def forward_variance(self, horizons: Tensor) -> tuple[float, float]:
        """What the later rows' errors have beyond the noise, for each unit of their horizons (n,); and their mean."""
        chunk, predictor, rows = self._held_out
        gradients, curvatures = self.likelihood.derivatives(replace(chunk, counts=None), predictor)
        excess = gradients.square().sum() - self.solver.noise[0] * curvatures.sum()
        rate = excess / (curvatures.square() * horizons[rows, None]).sum().clamp_min(TINY)
        return max(float(rate), 0.0), float(horizons[rows].mean())

    @cached_property
    def _held_out(self) -> tuple[DesignChunk, Tensor, Tensor]:
        """The rows that some fold holds out, their predictors, and their positions."""
        assert self.folds is not None
        subjects = bool(self.design.encoder.subjects)
        found = fold_predictors(
            lambda rows: [self.chunk.take(rows)], self.folds, self.likelihood, self.solver, subjects
        )
        rows = (self.folds.held >= 0).nonzero()[:, 0].to(found.device)
        if subjects:
            found = self.likelihood.averaged(found, 1 / self.solver.precisions[-1])
        return self.chunk.take(rows), found[rows], rows

    def _log_evidence(self) -> float:
        return float(self.solver.posterior().log_evidence() + self.likelihood.log_jacobian)

    def comparable_evidence(self) -> float:
        """The log evidence, with any noise curve, on the scale that all likelihoods share."""
        self.likelihood.learn_noise_curve(self.chunk, self.solver)
        return self.likelihood.comparable_evidence(self.chunk, self.solver.posterior())

    def residuals(self) -> Residuals:
        chunk, solver = self.chunk, self.solver
        gradients, curvatures = self.likelihood.derivatives(chunk, chunk.features @ solver.origin)
        noise = solver.noise[0]
        return Residuals(
            chunk.table,
            chunk.features,
            chunk.targets,
            chunk.weighted(torch.ones_like(chunk.targets[:, :1]))[:, 0],
            solver.origin,
            solver.precisions,
            gradients / noise,
            curvatures / (noise * solver.free_share),
            solver.dense.mean(0) / noise,
            self.likelihood.closed_form,
        )

    def of_first_rank(self, ranks: Ranks) -> "Trial":
        """All ranks had the same sample, but different processors may round their way to different terms."""
        parts = self.design, self.likelihood, self.solver
        states = [{name: value.cpu() for name, value in part.state_dict().items()} for part in parts]
        for part, state in zip(parts, ranks.gather(None if ranks.index else states)[0] or [], strict=True):
            part.load_state_dict(state)
        return replace(self, chunk=replace(self.chunk, features=self.design(self.chunk.table)))


def folds_for(validation: Validation, strata: Tensor) -> Folds:
    return validation.folds(strata.cpu().numpy(), FOLDS, seed=0)


def fold_predictors(chunks: Chunks, folds: Folds, likelihood: Likelihood, solver: Equations, subjects: bool) -> Tensor:
    """Of training rows, by the weights that are left without each one's fold.

    By one Newton step, which is exact for Gaussian noise: (n, T), NaN for a row that no fold holds out.

    With `subjects`, each row is taken for a new subject's.
    """
    predictors = solver.origin.new_full((len(folds.held), solver.outputs), torch.nan)
    for fold, trained in enumerate(folds.trained):
        weights = _weights_without(chunks((~trained).nonzero()[:, 0]), likelihood, solver)
        rows = (folds.held == fold).nonzero()[:, 0]
        parts = [(replace(each.features, codes=None) if subjects else each.features) @ weights for each in chunks(rows)]
        predictors[rows.to(solver.device)] = torch.cat(parts)
    return predictors


def _weights_without(chunks: Iterable[DesignChunk], likelihood: Likelihood, solver: Equations) -> Tensor:
    part = copy.deepcopy(solver, {id(buffer): buffer for buffer in solver.buffers()})
    part.clear()
    for chunk in chunks:
        gradients, curvatures = likelihood.derivatives(chunk, chunk.features @ solver.origin)
        part.take_derivatives(chunk.features, part.rows * 0, gradients, curvatures.expand_as(gradients), chunk.count)
    rest = Curvature(
        solver.dense - mirrored(part.dense), solver.cross - part.cross, (solver.sparse - part.sparse).clamp_min(0)
    )
    # The subtraction leaves rounding errors, which must not outweigh the prior of a function that has lost its rows.
    ridge = solver.ridge + 1e-10 * solver.curvature.diagonal().mean(1) * (solver.ridge > 0)
    gradient = solver.gradient - part.gradient - shrinkage(solver.ridge, solver.origin)
    return solver.origin + solver.tied(Precision(rest, ridge).solve(gradient))
