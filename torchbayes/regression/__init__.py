"""Linear regression on basis functions, regularised by the evidence."""

from torchbayes.core.pickling import export
from torchbayes.regression.bases import AdditiveBasis, LinearBasis, PolynomialBasis, RBFBasis
from torchbayes.regression.model import BasisRegression
from torchbayes.regression.selection import compare_bases

__all__ = ["AdditiveBasis", "BasisRegression", "LinearBasis", "PolynomialBasis", "RBFBasis", "compare_bases"]

export("torchbayes", AdditiveBasis, BasisRegression, LinearBasis, PolynomialBasis, RBFBasis)
