"""The basis that the evidence prefers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from torchbayes.core.batches import Batch
from torchbayes.core.jobs import tracked
from torchbayes.regression.bases import LinearBasis, PolynomialBasis, RBFBasis
from torchbayes.regression.model import BasisRegression
from torchbayes.regression.rows import DesignChunk

MOST_TERMS = 600
# In nats: about what is lost by integrating over a prior variance that the rows determine, instead of tuning it.
TUNING_PENALTY = 1.0


@dataclass(frozen=True)
class Candidate:
    model: BasisRegression
    log_evidence: float  # summed over the targets
    loo_rmse: float  # their root mean square


def compare_bases(x: Any, y: Any, build: Callable[..., BasisRegression] = BasisRegression) -> list[Candidate]:
    """Fit a line, polynomials, and RBFs of many sizes and widths; the best by evidence comes first.

    `build(basis=...)` makes each model, and so sets its device and other settings.
    """

    def fitted(basis: nn.Module) -> Candidate:
        model = build(basis=basis).fit(x, y)
        return Candidate(model, float(model.log_evidence().sum()), float(model.loo_rmse(x, y).square().mean().sqrt()))

    line = fitted(LinearBasis())
    bases = list(_curved_bases(len(line.model._design.encoder.numeric), len(y)))
    return sorted(
        [line, *map(fitted, tracked(bases, "Comparing bases"))], key=lambda candidate: -candidate.log_evidence
    )


@torch.no_grad()
def comparable_evidence(model: BasisRegression, x: Any, y: Any, sample_weight: Any = None) -> float:
    """The log evidence of a model's training rows, to set against that of another basis or likelihood."""
    design = model._design
    batch = Batch.of(model._design.table(x), y, sample_weight)
    counts = None if batch.weights is None else batch.weights.to(model.weights)
    sample = DesignChunk(batch.table, design(batch.table), model._targets(batch.y).to(model.weights), counts)
    evidence = model._likelihood.comparable_evidence(sample, model._posterior())
    if design.fixed:
        return evidence
    return evidence - TUNING_PENALTY * sum(effect.log_bayes_factor > 0 for effect in model.effects().values())


def _curved_bases(inputs: int, rows: int) -> Iterator[nn.Module]:
    if inputs == 0:
        return
    for order in range(2, 7 if inputs == 1 else 4):
        if PolynomialBasis(order).count(inputs) <= MOST_TERMS:
            yield PolynomialBasis(order)
    sizes = (4, 6, 8, 11, 15, 20, 28, 40, 56, 80, 120) if inputs == 1 else (32, 128, 400)
    widths = (1, 1.7, 3) if inputs == 1 else (0.5, 1, 2)
    yield from (RBFBasis(size, width) for size in sizes if size <= 2 * rows for width in widths)
