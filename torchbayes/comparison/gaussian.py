"""Linear regression under a g-prior (Liang, Paulo, Molina, Clyde and Berger, 2008), with any groups' effects."""

import math
from functools import cached_property

import torch
from torch import Tensor

from torchbayes.comparison.evidence import Components, Evidence, GPrior, Screen, ratio_grid
from torchbayes.comparison.expansion import Expansion
from torchbayes.comparison.families import NormalFamily
from torchbayes.comparison.gram import Gram, centred, whitening
from torchbayes.comparison.modes import Fitter, NoiseSetting
from torchbayes.core.settings import listing

EXACT_FIT = 1e-9  # a smaller 1 - R² is rounding
TABLE_STEP = 0.04  # in log(1 - R²)


def log_bayes_factors(shares: Tensor, ranks: Tensor, rows: float, g: Tensor) -> Tensor:
    """Against the intercept alone: R² (...), rank (...) and g (q,) -> (..., q)."""
    return _from_residuals((1 - shares).clamp_min(EXACT_FIT), ranks, rows, g)


def _from_residuals(residuals: Tensor, ranks: Tensor, rows: float, g: Tensor) -> Tensor:
    """The same from 1 - R² (...)."""
    degrees = (rows - 1 - ranks.double()).clamp_min(0)[..., None]
    return (degrees * g.log1p() - (rows - 1) * (g * residuals[..., None]).log1p()) / 2


class _BayesFactors:
    """Summed over g. The sum is nearly a line in log(1 - R²), so a table for each rank serves all models."""

    def __init__(self, prior: GPrior, rows: float, device: torch.device) -> None:
        self.prior, self.rows = prior, rows
        self.g = prior(rows, 0, device)[0]
        steps = torch.arange(-1, 3 - math.log(EXACT_FIT) / TABLE_STEP, dtype=torch.float64, device=device)
        self.residuals = (-TABLE_STEP * steps).exp()
        self.table = steps.new_empty(0, len(steps))

    def __call__(self, shares: Tensor, ranks: Tensor) -> Tensor:
        if len(self.g) == 1:
            return log_bayes_factors(shares, ranks, self.rows, self.g)[..., 0]
        if new := range(len(self.table), int(ranks.max()) + 1):
            self.table = torch.cat([self.table, torch.stack(list(map(self._tabulated, new)))])
        places = (1 - shares).clamp(EXACT_FIT, 1).log() / -TABLE_STEP
        nearest = places.round()
        cells = ranks * self.table.shape[1] + nearest.long()
        below, middle, above = (self.table.flatten()[shift:].take(cells) for shift in range(3))
        offsets = places - nearest
        return middle + offsets * (above - below + offsets * (above + below - 2 * middle)) / 2

    def _tabulated(self, rank: int) -> Tensor:
        g, log_weights = self.prior(self.rows, rank, self.g.device)
        logs = _from_residuals(self.residuals, g.new_tensor(rank), self.rows, g)
        return (logs + log_weights).logsumexp(1)


class LeastSquares(Evidence):
    likelihood, scale = "gaussian", "difference"
    is_screen_exact, affordable = True, 4_096

    def __init__(self, gram: Gram, log_weights: Tensor, rows: float, prior: GPrior) -> None:
        """The Gram matrix of so many rows, under settings of the noise with these `log_weights`."""
        self.count, self.prior, self.degrees = rows, prior, rows - 1
        self.screen = Screen(gram, _BayesFactors(prior, rows, log_weights.device), log_weights)

    def __call__(self, subsets: Tensor) -> Tensor:
        return self.screen(subsets)

    def under(self, prior: GPrior) -> Evidence:
        return LeastSquares(self.screen.gram, self.screen.log_weights, self.count, prior)

    def components(self, subsets: Tensor, weights: Tensor) -> Components:
        """Each model and setting gives one, with the mean and variance that it has over g."""
        gram, parts = self.screen.gram, []
        units = torch.nn.functional.pad(gram.norms[:, -1:] / gram.norms, (0, 1)).nan_to_num(posinf=0)
        for columns in gram.batches(subsets):
            among, with_target = gram.blocks(columns)
            basis = whitening(among)
            projections = with_target[..., None, :] @ basis
            least_squares = (basis * projections).sum(-1)
            shares, ranks = projections.square().sum((-2, -1)).clamp_max(1), basis.any(-2).sum(-1)
            g, log_weights = self.prior(self.count, columns.shape[1], columns.device)
            logs = log_bayes_factors(shares, ranks, self.count, g) + log_weights
            of_g, shrinkages = logs.softmax(-1), g / (1 + g)
            shrinkage, square = (of_g @ shrinkages)[..., None], (of_g @ shrinkages.square())[..., None]
            noise = (shrinkage - square * shares[..., None]) / self.degrees
            variances = noise * basis.square().sum(-1) + (square - shrinkage**2).clamp_min(0) * least_squares.square()
            of_settings = (logs.logsumexp(-1) + self.screen.log_weights[:, None]).softmax(0)
            to_units = units[:, columns]
            parts.append((columns, of_settings, shrinkage * least_squares * to_units, variances.sqrt() * to_units))
        columns = torch.cat([part[0] for part in parts])
        of_settings, means, scales = (torch.cat([part[at] for part in parts], dim=1) for at in (1, 2, 3))
        fields = torch.broadcast_tensors(columns, (of_settings * weights)[..., None], means, scales)
        return Components(*(field.flatten() for field in fields))

    def cautions(self, subset: Tensor, names: list[str]) -> list[str]:
        shares, ranks = self.screen.gram.explained(subset[None])
        if shares[0, 0] < 1 - EXACT_FIT or ranks[0, 0] >= self.degrees:
            return []
        terms = listing(name for name, has in zip(names, subset.tolist(), strict=True) if has)
        return [f"The target follows exactly from {terms}. If it was worked out from them, leave them out."]


class GaussianEvidence(LeastSquares):
    def __init__(self, fitter: Fitter, prior: GPrior, typical: Tensor) -> None:
        self.fitter, self.rows, self.typical = fitter, fitter.rows, typical
        super().__init__(*self._generalised([0.0], 0), self.rows.count, prior)
        self.ratios, log_factor = [0.0], self.screen.log_factor

        def screen(ratios: list[float], log_priors: Tensor | float) -> Screen:
            gram, log_weights = self._generalised(ratios, log_priors)
            return Screen(gram, log_factor, log_weights)

        if self.rows.groups is not None:
            self.ratios, log_priors = ratio_grid(lambda at: float(screen([at], 0)(typical[None])), typical.device)
            self.screen = screen(self.ratios, log_priors)

    def _generalised(self, ratios: list[float], log_priors: Tensor | float) -> tuple[Gram, Tensor]:
        """Generalised least squares, for these ratios of the groups' variance to the rows'."""
        _, products, by_group = self.rows.sums
        sizes = by_group[:, 0]
        inflations = sizes.new_tensor(ratios)[:, None] * sizes
        products = torch.stack([products - by_group.T * (each / (1 + each) / sizes) @ by_group for each in inflations])
        gram = Gram(centred(products), self.rows.owners)
        log_determinants = inflations.log1p().sum(1) + products[:, 0, 0].log()
        return gram, log_priors - log_determinants / 2 - (self.rows.count - 1) * gram.norms[:, -1].log()

    @cached_property
    def expansion(self) -> Expansion:  # type: ignore[override]
        gram = self.screen.gram
        share, rank = (float(each[0]) for each in gram.explained(self.typical[None]))
        variance = float(gram.norms[0, -1]) ** 2 * max(1 - share, EXACT_FIT) / max(self.degrees - rank, 1)
        return Expansion(self.fitter, NoiseSetting(NormalFamily(variance), self.ratios[0] * variance), self.typical)
