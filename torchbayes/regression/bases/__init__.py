"""Bases, and the designs that apply them to a table."""

from torch import nn

from torchbayes.core.errors import InputError
from torchbayes.regression.bases.additive import AdditiveBasis, AdditiveDesign
from torchbayes.regression.bases.design import Design
from torchbayes.regression.bases.fixed import Basis, LinearBasis, PolynomialBasis, RBFBasis
from torchbayes.regression.bases.fixed_designs import ModuleDesign, ScaledDesign

__all__ = ["AdditiveBasis", "AdditiveDesign", "Design", "LinearBasis", "PolynomialBasis", "RBFBasis", "design_for"]


def design_for(basis: nn.Module | None, proper_prior: bool) -> Design:
    # Without a prior, a column's indicators would repeat the constant, so its first level is the baseline.
    skipped_levels = 0 if proper_prior else 1
    if isinstance(basis, AdditiveBasis):
        if not proper_prior:
            raise InputError(
                'AdditiveBasis has more functions than rows can fix, so alpha cannot be 0. Use "evidence".'
            )
        return AdditiveDesign(basis)
    if isinstance(basis, Basis | None):
        return ScaledDesign(LinearBasis() if basis is None else basis, skipped_levels)
    if isinstance(basis, nn.Module):
        return ModuleDesign(basis, skipped_levels)
    raise InputError(f"basis must be a torch module, such as RBFBasis(100), not {basis!r}.")
