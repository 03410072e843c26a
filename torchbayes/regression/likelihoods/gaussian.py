"""Gaussian noise of one variance, on the target or on its logarithm: the case with a closed form."""

import math

import torch
from torch import Tensor
from torch.distributions import Distribution

from torchbayes.core.batches import Batch
from torchbayes.core.bounds import ROWS_TO_TRUST_A_FLOOR, TINY
from torchbayes.core.errors import InputError
from torchbayes.core.table import Table
from torchbayes.regression.likelihoods.base import Latent, Likelihood
from torchbayes.regression.likelihoods.links import Link
from torchbayes.regression.posterior import Posterior, Solver
from torchbayes.regression.rows import DesignChunk, Rows

LEAST_DEGREES_PER_ROW = 0.25


class GaussianLikelihood(Likelihood):
    """`variance` is the noise's, or None for the evidence to choose."""

    closed_form = True
    typical_variance: Tensor  # (T,) of a new row's response about its predictor

    def __init__(self, link: Link, variance: float | None, *buffers: str) -> None:
        super().__init__("typical_variance", *buffers)
        self.link, self.variance, self.name = link, variance, link.name
        self.has_log_link = link.is_log

    def encode(self, y: Table) -> Tensor:
        targets = super().encode(y)
        self.link.require_support(targets)
        return targets

    def intercept(self, chunk: DesignChunk) -> Tensor:
        return chunk.weighted(self.link(chunk.targets)).sum(0) / chunk.count

    def fit(self, rows: Rows, solver: Solver) -> None:
        solver.clear()
        self.log_jacobian = solver.rows.new_zeros(())
        self._take(rows, solver)

    def comparable_evidence(self, sample: DesignChunk, posterior: Posterior) -> float:
        mean = sample.weighted(sample.targets).sum(0) / sample.count
        evidence = super().comparable_evidence(sample, posterior) - float(self.link.log_slope(mean).sum())
        is_whole = sample.targets.equal(sample.targets.round())
        if not is_whole and sample.targets.min() != 0:
            return evidence
        predictor, variance = self._forecasts(sample, posterior)
        deviation = (variance * self._relative_variance(predictor)).sqrt()
        return evidence + float(
            sample.weighted(self._log_binning(sample.targets, predictor, deviation, is_whole)).sum()
        )

    def held_out_score(self, chunk: DesignChunk, predictor: Tensor) -> float:
        residuals = self.link(chunk.targets) - predictor
        squares = (self.derivatives(chunk, predictor)[0] * residuals).sum().clamp_min(TINY)
        return -float(chunk.count * squares.log()) / 2

    def require_one_pass(self) -> None:
        return

    def extend(self, batch: Batch, rows: Rows, solver: Solver) -> None:
        self._take(rows, solver)
        outcomes = self.survey(batch)
        outcomes.require_ordinary_units()
        self._add(outcomes.signs, outcomes.squares, outcomes.rows)

    def merge(self, other: Likelihood, solver: Solver) -> None:
        if self.log_jacobian.numel():
            self._add(other.least, other.squares, other.rows)
            self.log_jacobian = self.log_jacobian + other.log_jacobian.to(self.device)
        else:
            self.load_state_dict(other.state_dict())
        self._solve(solver)

    def precisions(self, chunk: DesignChunk) -> Tensor | None:
        """Of the rows, relative to the noise's: (n,)."""
        return chunk.counts

    def derivatives(self, chunk: DesignChunk, predictor: Tensor) -> tuple[Tensor, Tensor]:
        residuals = self.link(chunk.targets) - predictor
        precisions = self.precisions(chunk)
        if precisions is None:
            return residuals, torch.ones_like(chunk.targets)
        return residuals.mul_(precisions[:, None]), precisions[:, None]

    def mean(self, predictor: Tensor) -> Tensor:
        return self.link.mean(predictor, self.typical_variance)

    def response_variance(self, latent: Latent, noise: bool) -> Tensor:
        """(n, T)."""
        return latent.variance + latent.posterior.noise if noise else latent.variance

    def predictive(self, latent: Latent, noise: bool) -> Distribution:
        return self.link.distribution(self._centre(latent, noise).squeeze(1), self._deviation(latent, noise).squeeze(1))

    def interval(self, latent: Latent, level: float, noise: bool) -> tuple[Tensor, Tensor]:
        centre = self._centre(latent, noise)
        deviation = self._deviation(latent, noise)
        if self.variance is not None:
            half = deviation * torch.special.ndtri(centre.new_tensor((1 + level) / 2))
            return self.link.inverse(centre - half), self.link.inverse(centre + half)
        from scipy.special import stdtrit  # only those who ask for an interval wait for SciPy

        # Under a prior, even rows that the fit passes through tell of the errors' scale.
        least = (latent.posterior.alphas[-1] > 0) * self.rows * LEAST_DEGREES_PER_ROW
        degrees = latent.posterior.degrees_of_freedom().maximum(least).clamp_min(1)
        quantile = centre.new_tensor(stdtrit(degrees.tolist(), (1 + level) / 2))
        half = deviation * quantile * latent.posterior.noise_correction().sqrt()
        return self.floored(self.link.inverse(centre - half)), self.floored(self.link.inverse(centre + half))

    def floored(self, targets: Tensor) -> Tensor:
        """Never negative, if the training targets never were: (..., T)."""
        if self.rows < ROWS_TO_TRUST_A_FLOOR or not self.least:
            return targets
        return targets.maximum(targets.new_tensor([0.0 if least >= 0 else -math.inf for least in self.least]))

    def _centre(self, latent: Latent, noise: bool) -> Tensor:
        """On the link's scale. The curve is that of the target's mean."""
        return latent.mean if noise else self.link(self.mean(latent.mean))

    def _deviation(self, latent: Latent, noise: bool) -> Tensor:
        return self.response_variance(latent, noise).clamp_min(TINY).sqrt()

    def _relative_variance(self, predictor: Tensor) -> Tensor:
        return torch.ones_like(predictor)

    def _forecasts(self, sample: DesignChunk, posterior: Posterior) -> tuple[Tensor, Tensor]:
        """The mean and variance of each training row's response, given the other rows: (n, T) each."""
        predictor, leverage = self.left_out(sample, posterior)
        predictor = predictor.where(predictor.isfinite(), sample.features @ posterior.weights)
        return predictor, posterior.noise * (1 + leverage.nan_to_num().clamp(0, 1e12))

    def _log_binning(self, targets: Tensor, predictor: Tensor, deviation: Tensor, is_whole: bool) -> Tensor:
        """The log probability of each target that stands for a range, less its log density: (n, 1).

        A whole number stands for all that round to it. Among amounts, 0 stands for all that are below it.
        """
        shifts = (-0.5, 0, 0.5) if is_whole else (torch.where(targets == 0, -math.inf, 0.0), 0, 0)
        low, at, high = ((self.link(targets + shift) - predictor) / deviation for shift in shifts)
        near = torch.special.log_ndtr(high.where(at < 0, -low))
        far = torch.special.log_ndtr(low.where(at < 0, -high))
        density = -(at.square() + math.log(2 * math.pi)) / 2 - deviation.log() + self.link.log_slope(targets)
        # In a bin so narrow that its ends round together, the density is already the probability.
        return (near + (-(far - near).expm1()).log() - density).where(high - low > 1e-6, 0.0)

    def _add(self, least: list[float], squares: float | None, rows: int) -> None:
        self.least, self.rows = list(map(min, self.least, least)), self.rows + rows
        self.squares = None if self.squares is None or squares is None else self.squares + squares

    def _take(self, rows: Rows, solver: Solver) -> None:
        def take(chunk: DesignChunk) -> Tensor:
            solver.take(chunk.features, self.link(chunk.targets), self.precisions(chunk), chunk.count)
            return chunk.weighted(self.link.log_slope(chunk.targets.detach())).sum(0)

        log_slopes = rows.add_up(take, solver.rows.new_zeros(solver.outputs))
        solver.reduce(rows.ranks)
        self.log_jacobian = self.log_jacobian + rows.ranks.sum(log_slopes)
        self._solve(solver)

    def _solve(self, solver: Solver) -> None:
        if solver.rows <= (1 if solver.prior.flat else 0):
            raise InputError("The rows' weights sum to 1 or less. A weight says how many rows it stands for.")
        solver.solve(self.variance)
        posterior = solver.posterior()
        self.typical_variance = posterior.noise * solver.rows / posterior.degrees_of_freedom().clamp_min(1)
