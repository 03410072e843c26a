"""Classes: logistic regression for two, and a softmax for more."""

import math
from typing import Any

import torch
from torch import Tensor, distributions
from torch.nn.functional import logsigmoid, pad

from torchbayes.core.batches import Batch
from torchbayes.core.conversion import known_labels, require_two_classes
from torchbayes.core.levels import Level, decode, ordered
from torchbayes.core.table import Table
from torchbayes.regression.likelihoods.base import Latent, Outcomes, of_labels
from torchbayes.regression.likelihoods.generalised import Generalised
from torchbayes.regression.posterior import Solver
from torchbayes.regression.rows import DesignChunk


class Categorical(Generalised):
    """Two classes have one output, the log odds of the second. More have one each."""

    name = "categorical"
    _described_by = (*Generalised._described_by, "classes")

    def __init__(self) -> None:
        super().__init__()
        self.classes: list[Level] = []

    def survey(self, batch: Batch) -> Outcomes:
        return of_labels(batch)

    def learn(self, outcomes: Outcomes) -> None:
        self.classes = ordered(outcomes.labels)
        self.rows = outcomes.rows
        require_two_classes(self.classes)

    def strata(self, batch: Batch) -> Tensor:
        """Sampling by class changes only the intercept, and keeps the rows of a rare class."""
        return known_labels(batch.y, batch.y.rows, self.classes)

    def stratum_sizes(self, outcomes: Outcomes) -> list[int]:
        return [outcomes.labels[label] for label in self.classes]

    def encode(self, y: Table) -> Tensor:
        codes = known_labels(y, y.rows, self.classes)
        return codes[:, None] == torch.arange(int(len(self.classes) == 2), len(self.classes), device=codes.device)

    def intercept(self, chunk: DesignChunk) -> Tensor:
        counts = chunk.weighted(chunk.targets).sum(0)
        logs = (counts + 0.5).log()
        return logs - (logs.mean() if len(logs) > 1 else (chunk.count - counts + 0.5).log())

    def log_likelihood(self, targets: Tensor, predictor: Tensor) -> Tensor:
        if predictor.shape[1] == 1:
            return logsigmoid((2 * targets - 1) * predictor)
        return (targets * predictor).sum(1, keepdim=True) - predictor.logsumexp(1, keepdim=True)

    def derivatives(self, chunk: DesignChunk, predictor: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = self.mean(predictor)
        return chunk.weighted(chunk.targets - probabilities), chunk.weighted(probabilities * (1 - probabilities))

    def mean(self, predictor: Tensor) -> Tensor:
        """A softmax along a short last dimension is slow."""
        return predictor.sigmoid() if predictor.shape[-1] == 1 else predictor.mT.softmax(-2).mT

    def averaged(self, predictor: Tensor, variance: Tensor) -> Tensor:
        """By MacKay's approximation. Among more classes, two effects enter each pair's log odds."""
        return predictor / (1 + math.pi / 8 * variance * min(predictor.shape[-1], 2)).sqrt()

    def output(self, predictor: Tensor) -> Tensor:
        """Log probabilities at the mode.

        Averaging over Laplace's Gaussian would be too timid: the true posterior is skewed away from the boundary,
        which to first order cancels what its spread takes.
        """
        return _logits(predictor).log_softmax(-1)

    def prediction(self, output: Tensor) -> Any:
        return decode(self.classes, output.argmax(-1))

    def known_classes(self) -> list[Level]:
        return self.classes

    def noise_variance(self, solver: Solver) -> Tensor:
        return solver.noise.new_zeros(())

    def predictive(self, latent: Latent, noise: bool) -> distributions.Distribution:
        return distributions.Categorical(logits=self.output(self.centre_of(latent)))

    def interval(self, latent: Latent, level: float, noise: bool) -> tuple[Tensor, Tensor]:
        """Of each class's probability, from its log odds against the rest: (n, classes)."""
        logits = _logits(latent.mean)
        variances = _logits(latent.variance)
        itself = torch.eye(len(self.classes), dtype=torch.bool, device=logits.device)
        others = logits[:, None].masked_fill(itself, -torch.inf)
        odds = logits - others.logsumexp(2)
        deviation = (variances + (others.softmax(2).square() * variances[:, None]).sum(2)).sqrt()
        half = deviation * torch.special.ndtri(odds.new_tensor((1 + level) / 2))
        return (odds - half).sigmoid(), (odds + half).sigmoid()


def _logits(predictor: Tensor) -> Tensor:
    """(..., T) -> (..., classes)."""
    return pad(predictor, (1, 0)) if predictor.shape[-1] == 1 else predictor
