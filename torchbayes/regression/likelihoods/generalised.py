"""Likelihoods without a closed form."""

import math
from abc import abstractmethod

from torch import Tensor

from torchbayes.core.notes import tell
from torchbayes.regression.equations import Equations
from torchbayes.regression.laplace import find_mode
from torchbayes.regression.likelihoods.base import Likelihood
from torchbayes.regression.rows import Chunk, Rows


class Generalised(Likelihood):
    @abstractmethod
    def log_likelihood(self, targets: Tensor, predictor: Tensor) -> Tensor:
        """(n, T), (n, T) -> (n, 1)."""

    def adapt(self, rows: Rows, solver: Equations) -> float:
        """Improve the likelihood's own parameters. Returns the gain in log evidence."""
        return 0.0

    def held_out_score(self, chunk: Chunk, predictor: Tensor) -> float:
        return float(chunk.weighted(self.log_likelihood(chunk.targets, predictor)).sum())

    def fit(self, rows: Rows, solver: Equations) -> None:
        find_mode(self, rows, solver)
        if not solver.prior.proper and solver.value > -1e-6 * solver.rows:
            tell('Maximum likelihood has no answer: every row can be fitted exactly. Use alpha="evidence".')
        # The solver's evidence has a Gaussian's normalising constant for each row.
        self.log_jacobian = solver.rows * math.log(2 * math.pi) / 2
