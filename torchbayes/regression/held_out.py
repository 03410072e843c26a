"""Training rows, each predicted by the weights that are left when its fold's rows are taken out of the equations."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import replace

import torch
from torch import Tensor

from torchbayes.core.validation import Folds, Validation
from torchbayes.evidence.quadratic import Curvature, Precision, mirrored
from torchbayes.regression.equations import Equations, shrinkage
from torchbayes.regression.likelihoods import Likelihood
from torchbayes.regression.rows import Chunk

FOLDS = 5

Chunks = Callable[[Tensor], Iterable[Chunk]]  # of the rows at some positions


def folds_for(validation: Validation, strata: Tensor) -> Folds:
    return validation.folds(strata.cpu().numpy(), FOLDS, seed=0)


def fold_predictors(chunks: Chunks, folds: Folds, likelihood: Likelihood, solver: Equations, subjects: bool) -> Tensor:
    """By one Newton step, which is exact for Gaussian noise: (n, T), NaN for a row that no fold holds out.

    With `subjects`, each row is taken for a new subject's.
    """
    predictors = solver.origin.new_full((len(folds.held), solver.outputs), torch.nan)
    for fold, trained in enumerate(folds.trained):
        weights = _weights_without(chunks((~trained).nonzero()[:, 0]), likelihood, solver)
        rows = (folds.held == fold).nonzero()[:, 0]
        parts = [(replace(each.features, codes=None) if subjects else each.features) @ weights for each in chunks(rows)]
        predictors[rows.to(solver.device)] = torch.cat(parts)
    return predictors


def _weights_without(chunks: Iterable[Chunk], likelihood: Likelihood, solver: Equations) -> Tensor:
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
