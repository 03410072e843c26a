"""Evidence that allows for the errors that are really there.

The coefficients' estimates stand in for the data, with a sandwich covariance (White, 1980; Liang and Zeger, 1986) in
place of the likelihood's own. That serves every likelihood, and any number of models.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchbayes.comparison.evidence import Components, Evidence, GPrior
from torchbayes.comparison.expansion import Expansion, Quadratic
from torchbayes.comparison.gaussian import LeastSquares
from torchbayes.comparison.gram import inverse_root
from torchbayes.core.bounds import TINY

# Priors. A variance moves half way from the textbook's at this chi-square. On f degrees of freedom a rise counts
# (f + FEW_DEGREES) / f times, as Student's t would have it, and a fall the inverse of that.
HALF_CONVINCED, FEW_DEGREES = 0.5, 4.0


def spread_of_scores(expansion: Expansion) -> Tensor:
    """The covariance (d, d) of the gradient along the whitened columns. Under the textbook it is the identity.

    It comes from the scores of independent units, which are the groups or else the rows. As far as they are too few
    to tell, it stays the textbook's.
    """
    rows, columns, copies = expansion.rows, expansion.whitened, expansion.rows.copies
    shares, unfitted = _shares_of_information(expansion)
    # As in HC2. A unit that the model fits exactly shows nothing of its error, which stays the textbook's.
    shows = unfitted > 1e-6 * shares
    scores = rows.by_unit(expansion.point.scores(columns)) * (shares / unfitted).where(shows, 0).sqrt()
    products = scores * copies @ scores.T
    root, among = expansion.root, expansion.products[:-1, :-1]
    expected = root.T @ among @ root  # the identity, less any directions in which the columns are collinear
    ratios = ((products.diagonal() + (shares * ~shows) @ copies) / expected.diagonal()).nan_to_num(1, 1)

    # Satterthwaite's degrees of freedom. Rare outcomes have few, and so do heavy tails, which a sample may miss.
    dispersion, kurtosis = dispersion_and_kurtosis(expansion)
    rarity = expansion.noise.family.discreteness * columns.square().square_() @ (expansion.weights * rows.frequencies)
    if_normal = (unfitted * shares) @ copies
    variances = (if_normal + rarity / 2).maximum(if_normal * (kurtosis - 1) / 2)
    degrees = ((unfitted @ copies).square() / variances).nan_to_num()
    deviations = (dispersion * _moderated(ratios / dispersion, degrees)).sqrt()

    # The correlations shrink by the share of them that is noise (Schäfer and Strimmer, 2005).
    scales = (expected.diagonal() / products.diagonal()).sqrt().nan_to_num(0, 0)
    correlations = (products * scales * scales[:, None] - expected).fill_diagonal_(0)
    squares = (scores * scales[:, None]).square_()
    noise = (squares * copies @ squares.T).fill_diagonal_(0).sum() / (correlations.square().sum() + TINY)
    trust = ((1 - noise).clamp_min(0) * degrees / (degrees + len(degrees))).sqrt()
    return (correlations * trust * trust[:, None]).fill_diagonal_(1) * deviations * deviations[:, None]


def _moderated(ratios: Tensor, degrees: Tensor) -> Tensor:
    """Of a variance to what was expected, moved towards 1 as far as chance would explain them."""
    ratios, degrees = ratios.clamp_min(1e-8), degrees.clamp_min(1e-8)
    deviances = degrees * (ratios - 1 - ratios.log())
    belief = deviances / (deviances + HALF_CONVINCED) * (1 + FEW_DEGREES / degrees) ** (ratios - 1).sign()
    return 1 + belief * (ratios - 1)


def dispersion_and_kurtosis(expansion: Expansion) -> tuple[Tensor, Tensor]:
    """The residuals' variance over the textbook's, if it is more, and their kurtosis."""
    rows, trials = expansion.rows, 1 if expansion.rows.trials is None else expansion.rows.trials
    squares, weights = (trials * expansion.point.residuals[0]).square(), trials * expansion.weights
    moments = torch.stack([squares, squares.square(), weights, weights.square()]) @ (rows.frequencies / trials)
    second, fourth, expected, of_squares = moments
    degrees = expected.square() / (of_squares + expansion.noise.family.discreteness * expected / 2)
    kurtosis = (fourth / second / second * expected / of_squares * expected).nan_to_num(3, 3)
    unfitted = (1 - (1 + expansion.typical[rows.owners].sum()) / (rows.frequencies / trials).sum()).clamp_min(0)
    return _moderated((second / expected / unfitted).nan_to_num(1, 1).clamp_min(1), degrees * unfitted), kurtosis


def _shares_of_information(expansion: Expansion) -> tuple[Tensor, Tensor]:
    """Each unit's variance of its scores under the textbook, and what the fit leaves of that: (d, units) each."""
    rows, fitter = expansion.rows, expansion.fitter
    fitted = fitter.columns[torch.cat([rows.owners.new_ones(1).bool(), expansion.typical[rows.owners]])]
    columns, fitted = (
        expansion.curvature.decorrelated(each) * expansion.weights.sqrt() for each in (expansion.whitened, fitted)
    )
    basis = inverse_root(fitted * rows.frequencies @ fitted.T).T @ fitted
    shares = rows.by_unit(columns.square())
    if rows.groups is None:
        return shares, shares * (1 - rows.by_unit(basis.square_().sum(0))).clamp_min(0)
    return shares, (shares - sum(rows.by_unit(columns * direction).square() for direction in basis)).clamp_min(0)


def pooled(imputed: Sequence[Quadratic], has: Tensor) -> Quadratic:
    """Rubin's (1987) rules: the gradient's variance between imputations adds to that within them.

    It is taken at the peak of the model that `has` these columns (d,).
    """
    if len(imputed) == 1:
        return imputed[0]
    precisions, linears, misfits = map(torch.stack, zip(*imputed, strict=True))
    mean = Quadratic(precisions.mean(0), linears.mean(0), misfits.mean())
    root = inverse_root(mean.precision * has * has[:, None])
    gradients = (linears - precisions @ (root @ (mean.linear @ root))) @ inverse_root(mean.precision)
    between = (1 + 1 / len(imputed)) * gradients.T.cov().reshape(len(has), -1)
    return mean.widened(between + torch.ones_like(mean.linear).diag())


class Sandwich(Evidence):
    """A textbook likelihood, with its quadratic part replaced. The rest of it is tempered as that was widened."""

    def __init__(self, textbook: Evidence, expansion: Expansion, quadratic: Quadratic, prior: GPrior) -> None:
        self.textbook, self.expansion, self.quadratic = textbook, expansion, quadratic
        rows, plain = self.expansion.rows, self.expansion.quadratic
        zero = rows.y.new_zeros(1)

        def matched(_: float, rank: int, device: torch.device) -> tuple[Tensor, Tensor]:
            g, log_weights = prior(rows.count, rank, device)
            return g * textbook.information, log_weights

        self.ours, self.plain = (
            LeastSquares(each.gram(rows.owners), zero, expansion.size, matched) for each in (quadratic, plain)
        )
        self.widenings = (plain.precision.diagonal() / quadratic.precision.diagonal()).nan_to_num(1)  # (d,)
        self.temperature = max([1.0, *self.widenings.tolist()])
        self.likelihood, self.scale, self.screen = textbook.likelihood, textbook.scale, self.ours.screen
        self.degrees, self.is_screen_exact = self.ours.degrees, self.expansion.is_nearly_quadratic
        self.affordable = self.ours.affordable if self.is_screen_exact else textbook.affordable

    def __call__(self, subsets: Tensor) -> Tensor:
        return self.ours(subsets) + (self.textbook(subsets) - self.plain(subsets)) / self.temperature

    def components(self, subsets: Tensor, weights: Tensor) -> Components:
        return self.ours.components(subsets, weights)

    def cautions(self, subset: Tensor, names: list[str]) -> list[str]:
        return self.textbook.cautions(subset, names)

    def under(self, prior: GPrior) -> Evidence:
        return Sandwich(self.textbook.under(prior), self.expansion, self.quadratic, prior)

    def shown(self, coefficients: Tensor) -> Tensor:
        return self.textbook.shown(coefficients)
