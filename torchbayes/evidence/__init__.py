"""Log marginal likelihoods and their approximations, as pure functions of tensors."""

from torchbayes.evidence.approximations import bic, laplace
from torchbayes.evidence.conjugate import dirichlet_log_evidence

__all__ = ["bic", "dirichlet_log_evidence", "laplace"]
