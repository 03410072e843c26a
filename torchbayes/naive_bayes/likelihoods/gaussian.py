"""Numeric columns with a Gaussian in each class."""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.bounds import TINY
from torchbayes.core.devices import can_peek, large_empty, may_have_gaps, row_chunks
from torchbayes.core.table import Table
from torchbayes.evidence.conjugate import normal_inverse_gamma_log_evidence
from torchbayes.naive_bayes.likelihoods.base import DirichletPrior, Features, LabelledRows, difference
from torchbayes.naive_bayes.likelihoods.tally import Tally

# Under ML, a class's variance is at least this share of its own column's.
LEAST_VARIANCE = 1e-9


class GaussianFeatures(Features):
    """`counts`, `means` and `scatter` (the sum of squared deviations) are each (columns, classes).

    The prior is Normal-inverse-gamma and worth one row, with the whole column's mean and variance. So no
    column's units can matter, to itself or to another.
    """

    means: Tensor
    scatter: Tensor

    def __init__(self) -> None:
        super().__init__(means=torch.float64, scatter=torch.float64)

    def count(self, rows: LabelledRows) -> None:
        values = rows.table.numbers(self.columns).detach()
        width = len(self.columns)
        self.counts = self.means = self.scatter = self.counts.new_zeros(width, rows.classes)
        gaps = bool(values.sum().isnan())
        for chunk in row_chunks(len(values), width // 2, self.device, least=4 * rows.classes):
            cells = values[chunk].to(self.device, torch.float64)
            labels = rows.labels[chunk]
            weights = None if rows.weights is None else rows.weights[chunk, None]
            if gaps and may_have_gaps(cells):
                weights = ~cells.isnan() * (cells.new_ones(()) if weights is None else weights)
                cells = cells.nan_to_num(0)

            def sums(terms: Tensor, labels: Tensor = labels, weights: Tensor | None = weights) -> Tensor:
                weighted = terms if weights is None else terms * weights
                return terms.new_zeros(rows.classes, weighted.shape[1]).index_add_(0, labels, weighted)

            if weights is None and can_peek(labels):
                counts = labels.bincount(minlength=rows.classes).double()[:, None]
            else:
                counts = sums(cells.new_ones(len(cells), 1))
            means = sums(cells) / counts.clamp_min(TINY)
            self._combine(counts.T, means.T, sums(means.index_select(0, labels).sub_(cells).square_()).T)

    def count_from(self, tally: Tally) -> None:
        """The same without the rows, from a tally of these columns in which none was rounded."""
        owners = torch.repeat_interleave(torch.tensor([len(levels) for levels in tally.levels], device=self.device))
        values = tally.counts.new_tensor(
            [math.nan if isinstance(v, str) else v for levels in tally.levels for v in levels]
        )[:, None]
        counts = tally.counts * ~values.isnan()
        values = values.nan_to_num(0)
        ours = np.isin(tally.columns, self.columns).nonzero()[0].tolist()

        def sums(terms: Tensor) -> Tensor:
            return counts.new_zeros(len(tally.columns), counts.shape[1]).index_add_(0, owners, counts * terms)

        totals = sums(values.new_ones(()))
        means = sums(values) / totals.clamp_min(TINY)
        self.counts, self.means, self.scatter = totals[ours], means[ours], sums((values - means[owners]).square())[ours]

    def add(self, other: Self) -> None:
        self._combine(other.counts, other.means, other.scatter)

    def subtract(self, part: Self) -> None:
        counts = difference(self.counts, part.counts)
        step = self.means - part.means
        share = (part.counts / counts).where(counts > 0, 0.0)
        scatter = difference(self.scatter, part.scatter + step.square() * self.counts * share)
        self.counts = counts
        self.means = self.means + step * share
        self.scatter = scatter * (counts > 0)

    def only(self, indices: list[int]) -> "GaussianFeatures":
        columns = [self.columns[index] for index in indices]
        return GaussianFeatures.holding(
            self.counts[indices], means=self.means[indices], scatter=self.scatter[indices], columns=columns
        )

    def shares(self, table: Table, prior: DirichletPrior, used: Tensor) -> Tensor:
        cells = table.numbers(self.columns).to(self.device, torch.float64)[..., None]
        centre, precision, power, constant = self._densities(prior, used)
        squares = ((cells.nan_to_num(0) - centre).square() * precision).clamp_max(1e300)
        return (constant - (squares if power is None else power * squares.log1p())).where(~cells.isnan(), 0.0)

    def log_likelihood(self, table: Table, prior: DirichletPrior, used: Tensor) -> Tensor:
        """Rows without a gap take a shorter way, where one logarithm serves all columns."""
        centre, precision, power, constant = self._densities(prior, used)
        if power is not None and (power != power[0]).any():
            return super().log_likelihood(table, prior, used)
        values = table.numbers(self.columns)
        root = precision.sqrt()[..., None]
        one = centre.new_ones(())
        result = large_empty(table.rows, centre.shape[1], self.device)
        for chunk in row_chunks(table.rows, centre.numel(), self.device, least=256):
            cells = values[chunk].T.to(self.device, torch.float64).contiguous()
            scaled = (cells[:, None] - centre[..., None]).mul_(root)  # (columns, classes, rows)
            if power is None:
                result[chunk] = scaled.square_().sum(0).T
            else:
                bases = torch.addcmul(one, scaled, scaled, out=None if scaled.requires_grad else scaled)
                result[chunk] = bases.prod(0).log().T * power[0]
        result.neg_().add_(constant.sum(0))
        for rows in (~result.sum(1).isfinite()).nonzero()[:, 0].split(4096):  # gaps, or a product that overflowed
            if len(rows):
                result[rows] = self.shares(table.take(rows), prior, used).sum(1)
        return result

    def log_evidence(self, prior: DirichletPrior, *, pooled: bool = False) -> Tensor:
        counts, _, scale = self._posterior(*(self._pooled() if pooled else (self.counts, self.means, self.scatter)))
        evidence = normal_inverse_gamma_log_evidence(counts, self._variance(), scale)
        return evidence.sum(1) * self._varies()[:, 0]

    def count_vectors(self) -> None:
        return None

    def maximum_log_likelihood(self) -> Tensor:
        variance = self.ml_variances()
        return -((self.counts * (2 * math.pi * variance).log() + self.scatter / variance) * self._varies()).sum() / 2

    def free_parameters(self) -> int:
        return 2 * int(self._varies().sum()) * self.counts.shape[1]

    def magnitudes(self) -> Tensor:
        """Of each column's numbers, roughly: (columns,)."""
        if not self.columns:
            return self.means.new_empty(0)
        return (self.means.abs() + (self.scatter / self.counts.clamp_min(TINY)).sqrt()).amax(1)

    def ml_variances(self) -> Tensor:
        overall = self._variance()
        return (self.scatter / self.counts).where(self.counts > 0, overall).maximum(LEAST_VARIANCE * overall)

    def _combine(self, counts: Tensor, means: Tensor, scatter: Tensor) -> None:
        """Chan's update, which subtracts no large sums."""
        total, step = self.counts + counts, means - self.means
        share = counts / total.clamp_min(TINY)
        self.scatter = self.scatter + scatter + step.square() * self.counts * share
        self.counts, self.means = total, self.means + step * share

    def _pooled(self) -> tuple[Tensor, Tensor, Tensor]:
        """The count, mean and scatter of all classes together, each (columns, 1)."""
        counts = self._counts(pooled=True)
        means = (self.counts * self.means).sum(1, keepdim=True) / counts.clamp_min(TINY)
        return counts, means, (self.scatter + self.counts * (self.means - means).square()).sum(1, keepdim=True)

    def _varies(self) -> Tensor:
        """Whether a column has more spread than rounding gives a constant one: (columns, 1)."""
        counts, means, scatter = self._pooled()
        return scatter > counts * (1e-14 * means).square()

    def _variance(self) -> Tensor:
        counts, _, scatter = self._pooled()
        return (scatter / counts).where(self._varies(), 1.0)

    def _posterior(self, counts: Tensor, means: Tensor, scatter: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The counts, with the posterior's centre and its scale (a sum of squares)."""
        centre = self._pooled()[1]
        step, share = means - centre, counts / (counts + 1)
        return counts, centre + step * share, self._variance() + scatter + step.square() * share

    def _densities(self, prior: DirichletPrior, used: Tensor) -> tuple[Tensor, Tensor, Tensor | None, Tensor]:
        """With q = precision (x - centre)^2, the log density is constant - power log(1 + q), or constant - q."""
        by_class = (self.counts, self.means, self.scatter)
        counts, means, scatter = (
            part.where(used[:, None], whole) for part, whole in zip(by_class, self._pooled(), strict=True)
        )
        _, centre, scale = self._posterior(counts, means, scatter)
        varies = self._varies()
        if prior.estimate == "predictive":  # Student's t with counts + 1 degrees of freedom
            precision = (counts + 1) / (counts + 2) / scale
            power = counts / 2 + 1
            constant = power.lgamma() - (power - 0.5).lgamma() + (precision / math.pi).log() / 2
            return centre, precision * varies, power, constant * varies
        variance = scale / (counts + 4)
        if prior.estimate == "ml":
            centre = means.where(counts > 0, centre)
            variance = self.ml_variances().where(used[:, None], self._variance())
        return centre, varies / (2 * variance), None, -(2 * math.pi * variance).log() / 2 * varies
