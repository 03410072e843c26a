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

from torchbayes.comparison.evidence import Components, Evidence, GPrior, Screen, ratio_grid
from torchbayes.comparison.expansion import Expansion
from torchbayes.comparison.families import Family, NegativeBinomialFamily
from torchbayes.comparison.gram import Gram
from torchbayes.comparison.modes import Fitter, Mode, NoiseSetting, find_modes
from torchbayes.comparison.rows import ComparedRows
from torchbayes.core.devices import row_chunks
from torchbayes.core.settings import listing

# Limits: rows times columns over all the models that are fitted, and how many those are in any case.
MOST_CELLS, LEAST_MODELS = 100_000_000, 32
MOST_REFITS, SMALL_MOVE = 8, 0.05  # a squared distance, in standard errors
Noises = tuple[list[NoiseSetting], Tensor]  # the likeliest first, with their log weights


class Fits(NamedTuple):
    columns: Tensor  # (m, k)
    log_evidence: Tensor  # (m,)
    means: Tensor  # (m, k) of the standardised columns' coefficients
    variances: Tensor


def _batches(
    fitter: Fitter, subsets: Tensor, noises: Sequence[NoiseSetting], prior: GPrior, start: Tensor
) -> Iterator[list[Fits]]:
    """A batch of the models at a time, fitted under each noise."""
    rows = fitter.rows
    cells = int(subsets[:, rows.owners].sum(1).max() + 1) * len(rows.y)
    for models in row_chunks(len(subsets), cells // 4, subsets.device):
        columns = fitter.gram.columns_of(subsets[models])
        basis, whitened = fitter.whitened(columns)
        yield [Fits(columns, *_fitted(rows, basis, whitened, noise, prior, start)) for noise in noises]


def _fitted(
    rows: ComparedRows, basis: Tensor, whitened: Tensor, noise: NoiseSetting, prior: GPrior, start: Tensor
) -> list[Tensor]:
    """The fields of `Fits` but the first."""
    g, log_weights = prior(rows.count, basis.shape[1], basis.device)
    variances = noise.family.unit_variance * g / rows.count
    fitted_at = basis.new_full((len(basis),), noise.family.unit_variance)
    mode = find_modes(whitened, rows, noise, fitted_at, start)
    *fields, wanted = _over_g(mode, basis, fitted_at, variances, log_weights)
    for _ in range(MOST_REFITS):
        if not (again := wanted != fitted_at).any():
            break
        fitted_at = wanted.clone()
        refitted = find_modes(whitened[again], rows, noise, fitted_at[again], mode.predictor[again])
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


def noise_grid(fitter: Fitter, family: Family, may_disperse: bool | None, prior: GPrior, typical: Tensor) -> Noises:
    """The groups' variance is summed over or, without groups, the dispersion.

    Counts are negative binomial if `may_disperse`; None leaves that to the evidence.
    """
    rows, start = fitter.rows, cache(lambda: fitter.mode(typical[None], NoiseSetting(family)).predictor[0])
    mean = float(rows.frequencies @ rows.y) / rows.count

    @cache
    def log_evidence(noise: NoiseSetting) -> float:
        return float(next(_batches(fitter, typical[None], [noise], prior, start()))[0].log_evidence)

    def grid(noise_at: Callable[[float], NoiseSetting]) -> Noises:
        ratios, log_weights = ratio_grid(lambda ratio: log_evidence(noise_at(ratio)), typical.device)
        return list(map(noise_at, ratios)), log_weights

    def over_groups(family: Family) -> Noises:
        if rows.groups is None or not family.has_random_effects:
            return [NoiseSetting(family)], rows.y.new_zeros(1)
        return grid(lambda ratio: NoiseSetting(family, ratio * family.unit_variance))

    plain, log_weights = over_groups(family)
    if may_disperse is False:
        return plain, log_weights
    dispersed, of_dispersed = grid(lambda ratio: replace(plain[0], family=NegativeBinomialFamily(mean / ratio)))
    total = (of_dispersed + of_dispersed.new_tensor(list(map(log_evidence, dispersed)))).logsumexp(0)
    if may_disperse is None and total < log_evidence(plain[0]):
        return plain, log_weights
    return (dispersed, of_dispersed) if rows.groups is None else over_groups(dispersed[0].family)


class LaplaceEvidence(Evidence):
    degrees, is_screen_exact = math.inf, False

    def __init__(self, expansion: Expansion, noises: Noises, prior: GPrior) -> None:
        self.expansion, self.fitter, self.rows, self.prior = expansion, expansion.fitter, expansion.rows, prior
        self.noises, self.log_weights = noises
        self.likelihood, self.scale = self.noises[0].family.name, self.noises[0].family.scale
        gram = Gram(self.expansion.products[None], self.rows.owners)
        informations = gram.norms[0, :-1].square() * self.noises[0].family.unit_variance / self.rows.count
        self.information = float(informations[informations > 0].log().mean().exp().nan_to_num(1))
        self.screen = self._quadratic_screen(gram)
        width = int(expansion.typical[self.rows.owners].sum()) + 8
        cells = len(self.noises) * (len(self.rows.y) * width + 2_000)  # with the overheads of a row and of a model
        self.affordable = max(MOST_CELLS // cells, LEAST_MODELS)

    def _quadratic_screen(self, gram: Gram) -> Screen:
        """Each coefficient is charged as if it had the typical information, and the typical model's size."""
        rows, size = self.rows, self.expansion.mode.slopes.square().sum() / self.noises[0].family.unit_variance
        ranks = torch.arange(min(len(rows.owners), len(rows.y)) + 1, dtype=torch.float64, device=size.device)
        g, log_weights = self.prior(rows.count, len(ranks), size.device)
        charges = ranks[:, None] * (self.information * g).log1p() + size * rows.count / g
        by_rank, total = (log_weights - charges / 2).logsumexp(1), gram.norms[0, -1].square()
        return Screen(gram, lambda shares, ranks: total * shares / 2 + by_rank[ranks], size.new_zeros(1))

    def _fits(self, subsets: Tensor) -> tuple[Tensor, Iterator[list[Fits]]]:
        """Models of one size go together, since a batch is padded to its widest. With the order that they come in."""
        order = subsets[:, self.rows.owners].sum(1).argsort(stable=True)
        return order, _batches(self.fitter, subsets[order], self.noises, self.prior, self.expansion.mode.predictor[0])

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
            of_models, units = weights[order[done : done + len(columns)]], self.fitter.units[columns]
            done += len(columns)
            for fits, share in zip(batch, self._by_noise(batch).softmax(0), strict=True):
                shares = (of_models * share)[:, None].expand_as(columns)
                parts.append((columns, shares, fits.means * units, fits.variances.sqrt() * units))
        return Components(*(torch.cat([each.flatten() for each in field]) for field in zip(*parts, strict=True)))

    def under(self, prior: GPrior) -> Evidence:
        return LaplaceEvidence(self.expansion, (self.noises, self.log_weights), prior)

    def shown(self, coefficients: Tensor) -> Tensor:
        return coefficients.exp()

    def cautions(self, subset: Tensor, names: list[str]) -> list[str]:
        """Of separation: the fit goes on moving as an already very wide prior widens."""
        if self.expansion.is_nearly_quadratic:
            return []
        noise = NoiseSetting(self.noises[0].family)
        wide, wider = (self.fitter.mode(subset[None], noise, widening) for widening in (1e4, 1e6))
        if (moved := wider.predictor - wide.predictor).max() - moved.min() < 1:
            return []
        columns = self.fitter.gram.columns_of(subset[None])
        moves = (self.fitter.basis(columns)[0] @ (wider.slopes - wide.slopes)[0]).abs()
        terms = self.rows.owners[columns[0, moves > moves.max() / 4]].unique().tolist()
        return [
            f"Perfect separation: some rows' outcomes follow without fail from {listing(names[at] for at in terms)}. "
            "The data bound that effect on one side only, so its size is the prior's, and its interval is too short."
        ]
