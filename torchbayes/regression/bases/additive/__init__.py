"""AdditiveBasis: a term for each column, and the interactions that the evidence wants."""

from torchbayes.regression.bases.additive.design import AdditiveBasis, AdditiveDesign

__all__ = ["AdditiveBasis", "AdditiveDesign"]
