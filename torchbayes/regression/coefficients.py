"""The weights of a linear or polynomial model, in the user's own units."""

from collections import Counter
from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.core.errors import InputError
from torchbayes.regression.bases import Design, PolynomialBasis
from torchbayes.regression.bases.fixed_designs import ScaledDesign


class Coefficients(NamedTuple):
    names: list[str]  # "1", "x", "x^2", "age*dose", "colour=red"
    values: Tensor  # (functions,), or (functions, targets)
    standard_errors: Tensor


def to_own_units(design: Design) -> tuple[list[str], Tensor]:
    """The terms' names, and the matrix (functions, functions) that takes weights to their coefficients."""
    if not (isinstance(design, ScaledDesign) and isinstance(design.basis, PolynomialBasis)):
        raise InputError(
            f"Only a linear or polynomial basis has coefficients in the inputs' units, not {design.basis}."
        )
    encoder, (low, high) = design.encoder, design.mapped
    slopes = (2 / (high - low)).where(high > low, 0.0)
    offsets = (-slopes * (high + low) / 2).tolist()
    terms = [tuple(factor - 1 for factor in row if factor) for row in design.basis.factors(len(low))]
    position = {term: index for index, term in enumerate(terms)}
    levels = encoder.level_names(design.skipped_levels)
    # Each function is an earlier one times (slope x + offset), so its expansion follows from that one's.
    expansions = torch.eye(len(terms) + len(levels), dtype=low.dtype, device=low.device)
    lower = [term for term in terms if len(term) < design.basis.order]
    raised = [[position[tuple(sorted((*term, column)))] for term in lower] for column in range(len(low))]
    for index, term in enumerate(terms[1:], 1):
        earlier = expansions[position[term[:-1]]]
        expansions[index] = offsets[term[-1]] * earlier
        expansions[index, raised[term[-1]]] += slopes[term[-1]] * earlier[: len(lower)]

    def name(term: tuple[int, ...]) -> str:
        powers = Counter(encoder.name(encoder.numeric[column]) for column in term)
        return "*".join(base if power == 1 else f"{base}^{power}" for base, power in powers.items()) or "1"

    return [*map(name, terms), *levels], expansions.T
