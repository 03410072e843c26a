"""Gaussian noise, and a small chance that a target is wild: a slip of the pen, or a code for a missing value."""

import math
from collections.abc import Sequence

from torch import Tensor

from torchbayes.core.bounds import TINY
from torchbayes.core.notes import Topic, TopicalNote
from torchbayes.evidence.tails import beyond_the_tail
from torchbayes.regression.equations import Equations
from torchbayes.regression.likelihoods.gaussian import GaussianLikelihood
from torchbayes.regression.posterior import Posterior
from torchbayes.regression.rows import DesignChunk, HeldRows, ReweightedRows, Rows

# Real noise has long tails, so an error is set against Student's distribution, and not against a Gaussian.
DEGREES = 4
# The first scale is that of the errors without this share of the largest, since wild ones hide one another.
TRIMMED = 0.02
# And at least this share of the targets' usual range. Where the fit is nearly exact, a small miss is not wild.
LEAST_SCALE = 0.05
MOST_ROUNDS, LEAST_ROWS = 8, 20


class Contaminated(GaussianLikelihood):
    """A priori one row of them all is wild, and lies anywhere in the targets' range beyond the errors' own tail.

    Each row is weighted by its chance of not being wild. While no row is likely to be, the fit is the Gaussian one.
    """

    _described_by = (*GaussianLikelihood._described_by, "mixture")
    mixture: Sequence[float] = ()  # the noise's deviation, and the log of the wild part's share times its density

    def refit_for_wild_rows(self, sample: DesignChunk, solver: Equations) -> None:
        responses = self.link(sample.targets)
        if len(responses) < LEAST_ROWS or not (span := float(responses.max() - responses.min())):
            return
        log_wild, was_refitted = -math.log(self.rows * span), False
        least = LEAST_SCALE * float(responses.quantile(0.95) - responses.quantile(0.05))
        predictor = self._forecasts(sample, solver.posterior())[0]
        squares = (responses - predictor).square()
        kept = (squares <= squares.quantile(1 - TRIMMED)).double()
        for _ in range(MOST_ROUNDS):
            self.mixture = max(math.sqrt(float((kept * squares).sum() / kept.sum()) + TINY), least), log_wild
            before, kept = kept, 1 - self.wild_chances(sample, predictor)
            if kept.min() > 0.5 or (was_refitted and (kept - before).abs().max() < 0.01):
                break
            GaussianLikelihood.fit(self, ReweightedRows(HeldRows(sample), lambda _, kept=kept: kept[:, 0]), solver)  # type: ignore[misc]
            predictor, was_refitted = sample.features @ solver.origin, True
            squares = (
                (responses - predictor).square() * solver.rows / solver.posterior().degrees_of_freedom().clamp_min(1)
            )
        # Only now, since a fit that heeds a wild row gives the others a long tail. A heap of zeros says nothing of it.
        border = beyond_the_tail((responses - predictor)[responses != responses.median()].abs())
        self.mixture = self.mixture[0], min(log_wild, float(_log_noise(squares.new_tensor(border), self.mixture[0])))
        if self.wild_chances(sample, predictor).max() < 0.5:
            self.mixture = ()
        if was_refitted:
            self.fit(HeldRows(sample), solver)

    @property
    def has_wild_rows(self) -> bool:
        return bool(self.mixture)

    def wild_chances(self, chunk: DesignChunk, predictor: Tensor) -> Tensor:
        if not self.mixture:
            return super().wild_chances(chunk, predictor)
        deviation, log_wild = self.mixture
        return (log_wild - _log_noise(self.link(chunk.targets) - predictor, deviation)).sigmoid()

    def fit(self, rows: Rows, solver: Equations) -> None:  # type: ignore[override]
        origin = solver.origin
        reweighted = ReweightedRows(rows, lambda chunk: 1 - self.wild_chances(chunk, chunk.features @ origin)[:, 0])
        super().fit(reweighted if self.mixture else rows, solver)

    def derivatives(self, chunk: DesignChunk, predictor: Tensor) -> tuple[Tensor, Tensor]:
        gradients, curvatures = super().derivatives(chunk, predictor)
        if not self.mixture:
            return gradients, curvatures
        kept = 1 - self.wild_chances(chunk, predictor)
        return gradients * kept, curvatures * kept

    def comparable_evidence(self, sample: DesignChunk, posterior: Posterior) -> float:
        if not self.mixture:
            return super().comparable_evidence(sample, posterior)
        chances = self.wild_chances(sample, sample.features @ posterior.weights)
        of_wild = sample.weighted(chances * (self.mixture[1] + self.link.log_slope(sample.targets))).sum()
        return super().comparable_evidence(self.without_wild_rows(sample, posterior), posterior) + float(of_wild)

    def without_wild_rows(self, sample: DesignChunk, posterior: Posterior) -> DesignChunk:
        """The sample's rows that are more likely ordinary than wild."""
        if not self.mixture:
            return sample
        return sample.take((self.wild_chances(sample, sample.features @ posterior.weights) < 0.5).nonzero()[:, 0])


def _log_noise(errors: Tensor, deviation: float) -> Tensor:
    log_peak = math.lgamma((DEGREES + 1) / 2) - math.lgamma(DEGREES / 2) - math.log(DEGREES * math.pi) / 2
    return log_peak - math.log(deviation) - (DEGREES + 1) / 2 * ((errors / deviation).square() / DEGREES).log1p()


def wild_note(rows: Sequence[object], values: Sequence[float], where: str = "y, row") -> str:
    named = "; ".join(f"{where} {row}: {value:g}".strip() for row, value in zip(rows[:5], values, strict=False))
    more = f"; and {len(rows) - 5:,} more" if len(rows) > 5 else ""
    return TopicalNote.on(
        Topic.WILD_ROWS,
        f"Gave no weight to targets that lie far from all that the other rows suggest. Check {named}{more}.",
    )
