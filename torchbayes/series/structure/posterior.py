"""A regression under each of several mixes of noise, with the weights and the noise's scale summed out."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.series.structure.noise import Mixes, Noise, Shocks

LEAST_INFORMATION = 1e-14  # of a column that the model has not got already


class ScalePrior(NamedTuple):
    """On the noise's variance: as if so many more rows had had this sum of squares."""

    degrees: float
    squares: float


class Score(NamedTuple):
    """Of some columns c that the model might gain, where P is the precision of the series: (G, k) each."""

    gradient: Tensor  # c' P y
    information: Tensor  # c' P c
    squares: Tensor  # y' P y, or (G, 1) if it is the same for all


class MixPosterior:
    """Of the values `columns[0]` (n,). The p others have weights with these prior `variances`, over the noise's."""

    def __init__(self, columns: Tensor, variances: Tensor, mixes: Mixes, shocks: Shocks, prior: ScalePrior) -> None:
        self.mixes, self.noise = mixes, Noise(mixes, shocks)
        self.degrees, self.floor = columns.shape[1] - 1 + prior.degrees, prior.squares
        self.deviations = variances.sqrt()
        columns[1:] *= self.deviations[:, None]
        whitened = self.noise.whiten(columns)
        targets, self.design = whitened[:, :1], whitened[:, 1:]
        precision = self.design @ self.design.mT
        precision.diagonal(0, 1, 2).mul_(1 + 1e-13).add_(1)
        self.factor = torch.linalg.cholesky(precision)
        self.standardised = torch.cholesky_solve(self.design @ targets.mT, self.factor)  # (G, p, 1)
        self.residuals = targets - self.standardised.mT @ self.design  # (G, 1, m)
        self.squares = self.residuals.square().sum(2) + self.standardised.square().sum(1) + self.floor  # (G, 1)
        volume = self.noise.log_volume() + self.factor.diagonal(0, 1, 2).log().sum(1)
        self.log_joint = mixes.log_prior - volume[:, None] - self.degrees / 2 * self.squares.log()
        self.log_evidence = float(self.log_joint.logsumexp(0))
        self.log_chances = self.log_joint - self.log_evidence  # (G, 1)

    @cached_property
    def chances(self) -> Tensor:
        return self.log_chances.exp()

    @cached_property
    def likeliest(self) -> int:
        return int(self.log_chances.argmax())

    @property
    def chance_of_wandering(self) -> float:
        return float(self.chances[self.mixes.table[:, 3:].any(1)].sum())

    @cached_property
    def weights(self) -> Tensor:
        """The posterior mean: (p,)."""
        return (self.chances * self.standardised[..., 0]).sum(0) * self.deviations

    def covariance(self) -> Tensor:
        """Of the weights: (p, p)."""
        apart = self.standardised - (self.chances[..., None] * self.standardised).sum(0)
        each = torch.cholesky_inverse(self.factor) * (self.squares / (self.degrees - 2))[..., None] + apart @ apart.mT
        return (self.chances[..., None] * each).sum(0) * self.deviations.outer(self.deviations)

    def log_occam_factor(self, count: int) -> float:
        """What the evidence lacks of that with the last `count` weights known, under the likeliest mix."""
        mix, last = self.likeliest, slice(len(self.deviations) - count, None)
        share = self.standardised[mix, last].square().sum() / self.squares[mix, 0]
        return float(self.degrees / 2 * (-share).log1p() - self.factor[mix].diagonal()[last].log().sum())

    @cached_property
    def determined(self) -> Tensor:
        """How far the data, and not the prior, fix each weight, from 0 to 1: (G, p)."""
        return 1 - torch.cholesky_inverse(self.factor).diagonal(0, 1, 2)

    @cached_property
    def _basis(self) -> Tensor:
        """P is the identity less its square, among whitened columns: (G, p, m)."""
        return torch.linalg.solve_triangular(self.factor, self.design, upper=False)

    def score(self, columns: Tensor) -> Score:
        """(k, n)."""
        whitened = self.noise.whiten(columns)
        information = whitened.square().sum(2) - (whitened @ self._basis.mT).square().sum(2)
        return Score((whitened @ self.residuals.mT)[..., 0], information, self.squares)

    def with_steps(self, columns: Tensor) -> Tensor:
        """c' P s, for columns c (k, n) and the step s into each row from 0 to n: (G, k, n + 1)."""
        whitened = self.noise.whiten(columns)
        return self.noise.with_steps(whitened - whitened @ self._basis.mT @ self._basis)

    @cached_property
    def step_gradients(self) -> Tensor:
        """Of a step into each row from 0 to n. The two at the ends are nothing: (G, n + 1)."""
        return self.noise.with_steps(self.residuals)[:, 0]

    @cached_property
    def spike_gradients(self) -> Tensor:
        """P y: (G, n)."""
        return -self.step_gradients.diff()

    @cached_property
    def _among_steps(self) -> tuple[Tensor, Tensor]:
        """The products of the whitened steps with one another, and with the basis."""
        return self.noise.among_steps(), self.noise.with_steps(self._basis)

    @cached_property
    def steps(self) -> Score:
        (alone, _), basis = self._among_steps
        return Score(self.step_gradients, alone - basis.square().sum(1), self.squares)

    @cached_property
    def spikes(self) -> Score:
        (alone, beside), basis = self._among_steps
        information = alone[:, :-1] + alone[:, 1:] - 2 * beside[:, :-1] - basis.diff().square().sum(1)
        return Score(self.spike_gradients, information.clamp_min(LEAST_INFORMATION), self.squares)

    def log_bayes_factors(self, score: Score, variance: float | None = None) -> tuple[Tensor, Tensor]:
        """For each column under each mix, and its prior variance, which unless it is given is the best: (G, k) each."""
        is_seen = score.information > LEAST_INFORMATION
        information = score.information.clamp_min(LEAST_INFORMATION)
        explained = score.gradient.square() / information * is_seen
        if variance is None:
            ratio = (explained * (self.degrees - 1) / (score.squares - explained).clamp_min(self.floor)).clamp_min(1)
        else:
            ratio = 1 + variance * information
        left = (score.squares - explained * (1 - 1 / ratio)).clamp_min(self.floor)
        return self.degrees / 2 * (score.squares / left).log() - ratio.log() / 2, (ratio - 1) / information
