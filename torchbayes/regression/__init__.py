"""Linear regression on basis functions, regularised by the evidence."""

from torchbayes.regression.bases import LinearBasis, PolynomialBasis, RBFBasis
from torchbayes.regression.model import BasisRegression

__all__ = ["BasisRegression", "LinearBasis", "PolynomialBasis", "RBFBasis"]
