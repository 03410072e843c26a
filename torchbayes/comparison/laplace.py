"""Generalised linear models under the g-prior of Sabanés Bové and Held (2011), by Laplace's method.

The coefficients are N(0, g c (X'X)^-1), where c is the family's `unit_variance`. Each model is fitted at g = n, and
again while its effects ask for a g that would move the fit. The sum over g takes that fit's curvature.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.comparison.evidence import Components, Evidence, Screen
from torchbayes.comparison.families import Family, NegativeBinomial
from torchbayes.comparison.gram import Gram, centred, whitening
from torchbayes.comparison.modes import Curvature, Mode, Noise, find_modes
from torchbayes.comparison.priors import GPrior, ratio_grid
from torchbayes.comparison.rows import Rows
from torchbayes.core.devices import row_chunks
from torchbayes.core.settings import listing

# Limits: rows times columns over all the models that are fitted, and how many those are in any case.
MOST_CELLS, LEAST_MODELS = 100_000_000, 32
ROW_OVERHEAD, MODEL_OVERHEAD = 8, 2_000  # in cells
MOST_REFITS, SMALL_MOVE = 8, 0.05  # a squared distance, in standard errors


class Fits(NamedTuple):
    columns: Tensor  # (m, k)
    log_evidence: Tensor  # (m,)
    means: Tensor  # (m, k) of the standardised columns' coefficients
    variances: Tensor


class Fitter:
    """The rows, standardised."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        origin, products, _ = rows.sums
        self.gram = rows.gram
        self.units = pad(math.sqrt(rows.count) / self.gram.norms[0, :-1], (0, 2)).nan_to_num(posinf=0)
        means = origin[:-1] + products[0, 1:-1] / rows.count
        self.columns = rows.y.new_zeros(len(self.units), len(rows.y))  # (d + 2, n), with the Gram's padding
        for chunk in rows.chunks():
            self.columns[:-2, chunk] = ((rows.columns(chunk) - means) * self.units[:-2]).T

    def flat_predictor(self, family: Family) -> Tensor:
        rows = self.rows
        exposures = torch.ones_like(rows.y) if rows.exposures is None else rows.exposures
        return family.intercept(rows.frequencies @ rows.y / (rows.frequencies @ exposures)) + exposures.log()

    def basis(self, columns: Tensor) -> Tensor:
        """(m, k) -> (m, k, k), which makes each model's columns orthonormal."""
        return whitening(self.gram.blocks(columns)[0][0])

    def whitened(self, columns: Tensor) -> tuple[Tensor, Tensor]:
        """(m, k) -> the bases (m, k, k), and a row of ones above the models' orthonormal columns (m, k + 1, n)."""
        basis = self.basis(columns)
        return basis, pad(basis.mT @ self.columns[columns], (0, 0, 1, 0), value=1.0)

    def mode(self, subsets: Tensor, noise: Noise, widening: float = 1.0) -> Mode:
        """Of a few models, at g = n times the `widening`."""
        whitened = self.whitened(self.gram.columns_of(subsets))[1]
        variances = whitened.new_full((len(subsets),), widening * noise.family.unit_variance)
        return find_modes(whitened, self.rows, noise, variances, self.flat_predictor(noise.family))

    def fits(self, subsets: Tensor, noises: Sequence[Noise], prior: GPrior, start: Tensor) -> Iterator[list[Fits]]:
        """For a batch of the models at a time, under each noise."""
        cells = int(subsets[:, self.rows.owners].sum(1).max() + 1) * len(self.rows.y)
        for models in row_chunks(len(subsets), cells // 4, subsets.device):
            columns = self.gram.columns_of(subsets[models])
            basis, whitened = self.whitened(columns)
            yield [Fits(columns, *self._fitted(basis, whitened, noise, prior, start)) for noise in noises]

    def _fitted(self, basis: Tensor, whitened: Tensor, noise: Noise, prior: GPrior, start: Tensor) -> list[Tensor]:
        """The fields of `Fits` but the first."""
        g, log_weights = prior(self.rows.count, basis.shape[1], basis.device)
        variances = noise.family.unit_variance * g / self.rows.count
        fitted_at = basis.new_full((len(basis),), noise.family.unit_variance)
        mode = find_modes(whitened, self.rows, noise, fitted_at, start)
        *fields, wanted = _over_g(mode, basis, fitted_at, variances, log_weights)
        for _ in range(MOST_REFITS):
            if not (again := wanted != fitted_at).any():
                break
            fitted_at = wanted.clone()
            refitted = find_modes(whitened[again], self.rows, noise, fitted_at[again], mode.predictor[again])
            mode.predictor[again] = refitted.predictor
            new = _over_g(refitted, basis[again], fitted_at[again], variances, log_weights)
            for field, values in zip([*fields, wanted], new, strict=True):
                field[again] = values
        return fields


def _over_g(mode: Mode, basis: Tensor, fitted_at: Tensor, variances: Tensor, log_weights: Tensor) -> list[Tensor]:
    """From modes under prior variances (m,) to the sum over these (q,).

    Gives the log evidence (m,), the coefficients' means and variances (m, k), and the variance to fit at (m,).
    """
    curvatures, axes = torch.linalg.eigh(mode.curvature)
    curvatures, precisions = curvatures.clamp_min(0)[..., None], 1 / fitted_at[:, None, None]
    at_mode = axes.mT @ mode.slopes[..., None]  # (m, k, 1)
    pulls = (curvatures + precisions) * at_mode
    spreads = 1 / (curvatures + 1 / variances)  # (m, k, q)
    logs = (
        pulls.square() * spreads - (curvatures + 2 * precisions) * at_mode.square() - (curvatures * variances).log1p()
    )
    logs = logs.sum(1) / 2 + log_weights
    of_g, directions = logs.softmax(1)[..., None], basis @ axes
    centres = directions @ (pulls * spreads)
    means = centres @ of_g
    spread = directions.square() @ (spreads @ of_g) + (centres - means).square() @ of_g
    typical = (of_g[..., 0] @ variances.log()).exp()
    moves = pulls / (curvatures + 1 / typical[:, None, None]) - at_mode
    typical = typical.where((moves.square() * (curvatures + precisions)).sum((1, 2)) > SMALL_MOVE, fitted_at)
    return [mode.log_likelihood + logs.logsumexp(1), means[..., 0], spread[..., 0], typical]


class LaplaceEvidence(Evidence):
    degrees, is_screen_exact = math.inf, False

    def __init__(
        self, fitter: Fitter, family: Family, may_disperse: bool | None, prior: GPrior, typical: Tensor
    ) -> None:
        """Counts are negative binomial if `may_disperse`; None leaves that to the evidence."""
        self.fitter, self.rows, self.prior = fitter, fitter.rows, prior
        self.start = fitter.mode(typical[None], Noise(family)).predictor[0]
        self.noises, self.log_weights = self._noises(family, may_disperse, typical)
        self.likelihood, self.scale = self.noises[0].family.name, family.scale
        self.screen = self._quadratic_screen(fitter.mode(typical[None], self.noises[0]))
        width = int(typical[self.rows.owners].sum()) + ROW_OVERHEAD
        cells = len(self.noises) * (len(self.rows.y) * width + MODEL_OVERHEAD)
        self.affordable = max(MOST_CELLS // cells, LEAST_MODELS)

    def _noises(self, family: Family, may_disperse: bool | None, typical: Tensor) -> tuple[list[Noise], Tensor]:
        """The groups' variance is summed over or, without groups, the dispersion."""
        rows, device = self.rows, typical.device
        mean = float(rows.frequencies @ rows.y) / rows.count

        @cache
        def log_evidence(noise: Noise) -> float:
            return float(next(self.fitter.fits(typical[None], [noise], self.prior, self.start))[0].log_evidence)

        def grid(noise_at: Callable[[float], Noise]) -> tuple[list[Noise], Tensor]:
            ratios, log_weights = ratio_grid(lambda ratio: log_evidence(noise_at(ratio)), device)
            return list(map(noise_at, ratios)), log_weights

        def over_groups(family: Family) -> tuple[list[Noise], Tensor]:
            if rows.groups is None:
                return [Noise(family)], rows.y.new_zeros(1)
            return grid(lambda ratio: Noise(family, ratio * family.unit_variance))

        plain, log_weights = over_groups(family)
        if may_disperse is False:
            return plain, log_weights
        dispersed, of_dispersed = grid(lambda ratio: replace(plain[0], family=NegativeBinomial(mean / ratio)))
        total = (of_dispersed + of_dispersed.new_tensor(list(map(log_evidence, dispersed)))).logsumexp(0)
        if may_disperse is None and total < log_evidence(plain[0]):
            return plain, log_weights
        return (dispersed, of_dispersed) if rows.groups is None else over_groups(dispersed[0].family)

    def _quadratic_screen(self, mode: Mode) -> Screen:
        """Least squares on the working response at one model's mode: score tests to add terms, and Wald's to drop."""
        rows, noise, predictor = self.rows, self.noises[0], mode.predictor[0]
        residuals, weights = noise.family.slopes(rows.y, predictor)
        weights = weights.clamp_min(1e-10)
        working = predictor + residuals / weights - (0 if rows.exposures is None else rows.exposures.log())
        columns = torch.cat([torch.ones_like(working)[None], self.fitter.columns[:-2], working[None]])
        products = Curvature(columns[None], (weights * rows.frequencies)[None], rows, noise.group_variance).matrix
        gram = Gram(centred(products), rows.owners)
        # Each coefficient is charged as if it had the typical information, and the typical model's size.
        informations = gram.norms[0, :-1].square()
        information = informations[informations > 0].log().mean().exp().nan_to_num(1)
        ranks = torch.arange(min(len(rows.owners), len(rows.y)) + 1, dtype=torch.float64, device=working.device)
        g, log_weights = self.prior(rows.count, len(ranks), working.device)
        variances = noise.family.unit_variance * g / rows.count
        charges = ranks[:, None] * (information * variances).log1p() + mode.slopes.square().sum() / variances
        by_rank, total = (log_weights - charges / 2).logsumexp(1), gram.norms[0, -1].square()
        return Screen(gram, lambda shares, ranks: total * shares / 2 + by_rank[ranks], working.new_zeros(1))

    def _fits(self, subsets: Tensor) -> tuple[Tensor, Iterator[list[Fits]]]:
        """Models of one size go together, since a batch is padded to its widest. With the order that they come in."""
        order = subsets[:, self.rows.owners].sum(1).argsort(stable=True)
        return order, self.fitter.fits(subsets[order], self.noises, self.prior, self.start)

    def _by_noise(self, batch: list[Fits]) -> Tensor:
        return torch.stack([fits.log_evidence for fits in batch]) + self.log_weights[:, None]

    def __call__(self, subsets: Tensor) -> Tensor:
        order, batches = self._fits(subsets)
        return torch.cat([self._by_noise(batch).logsumexp(0) for batch in batches])[order.argsort()]

    def components(self, subsets: Tensor, weights: Tensor) -> Components:
        order, batches = self._fits(subsets)
        parts, done = [], 0
        for batch in batches:
            columns = batch[0].columns
            own, units = weights[order[done : done + len(columns)]], self.fitter.units[columns]
            done += len(columns)
            for fits, share in zip(batch, self._by_noise(batch).softmax(0), strict=True):
                shares = (own * share)[:, None].expand_as(columns)
                parts.append((columns, shares, fits.means * units, fits.variances.sqrt() * units))
        return Components(*(torch.cat([each.flatten() for each in field]) for field in zip(*parts, strict=True)))

    def shown(self, coefficients: Tensor) -> Tensor:
        return coefficients.exp()

    def cautions(self, subset: Tensor, names: list[str]) -> list[str]:
        """Of separation: the fit goes on moving as an already very wide prior widens."""
        noise = Noise(self.noises[0].family)
        wide, wider = (self.fitter.mode(subset[None], noise, widening) for widening in (1e4, 1e6))
        if (wider.predictor - wide.predictor).abs().max() < 1:
            return []
        columns = self.fitter.gram.columns_of(subset[None])
        moves = (self.fitter.basis(columns)[0] @ (wider.slopes - wide.slopes)[0]).abs()
        terms = self.rows.owners[columns[0, moves > moves.max() / 4]].unique().tolist()
        return [
            f"Perfect separation: some rows' outcomes follow without fail from {listing(names[at] for at in terms)}. "
            "The data bound that effect on one side only, so its size is the prior's, and its interval is too short."
        ]
