"""The basis that the evidence prefers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from torch import nn

from torchbayes.core.progress import tracked
from torchbayes.regression.bases import LinearBasis, PolynomialBasis, RBFBasis
from torchbayes.regression.model import BasisRegression

MOST_TERMS = 600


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


def _curved_bases(inputs: int, rows: int) -> Iterator[nn.Module]:
    if inputs == 0:
        return
    for order in range(2, 7 if inputs == 1 else 4):
        if PolynomialBasis(order).count(inputs) <= MOST_TERMS:
            yield PolynomialBasis(order)
    sizes, widths = (
        ((4, 6, 8, 11, 15, 20, 28, 40, 56, 80, 120), (1, 1.7, 3)) if inputs == 1 else ((32, 128, 400), (0.5, 1, 2))
    )
    yield from (RBFBasis(size, width) for size in sizes if size <= 2 * rows for width in widths)
