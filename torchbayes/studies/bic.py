"""problem=bic: exact evidence, Laplace and BIC of one model as the data grows."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from torchbayes.core.settings import listing, positive_number, whole_number
from torchbayes.data.source import DataSource
from torchbayes.data.stream import read_split
from torchbayes.evidence import laplace
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.report.plots.canvas import GREY, name_axes, panels, small_panel
from torchbayes.report.plots.charts import lines
from torchbayes.report.result import AnsweredHeading, Formula, Grid, Item, Picture, Result


def run(data: DataSource, model: Callable[..., NaiveBayes], features: int, smallest: int, sizes: int) -> Result:
    split = read_split(data)
    X = pd.concat([split.train.X, split.test.X]).iloc[:, : whole_number("problem.features", features, 1)]
    y = pd.concat([split.train.y, split.test.y])
    order = np.random.default_rng(data.seed).permutation(len(y))
    smallest = min(whole_number("problem.smallest", smallest, 2), len(y))
    counts = sorted({round(n) for n in np.geomspace(smallest, len(y), whole_number("problem.sizes", sizes, 2))})
    # A row of weight 0 adds no count. All classes are still known, so every size has the same classes.
    fits = [model().fit(X.iloc[order], y.iloc[order], sample_weight=np.arange(len(y)) < n) for n in counts]
    exact = np.array([float(fit.log_evidence()) for fit in fits])
    by_laplace = np.array([_laplace_evidence(fit) for fit in fits])
    by_bic = np.array([float(fit.bic()) for fit in fits])

    figure, (left, right) = panels(2)
    lines(left, counts, {"Laplace": exact - by_laplace, "BIC": exact - by_bic}, log="x", marker="o")
    left.axhline(0, color=GREY, linewidth=0.8)
    name_axes(left, "rows", "exact minus approximation (nats)")
    lines(right, counts, {"Laplace": by_laplace / exact, "BIC": by_bic / exact}, log="x", marker="o")
    name_axes(right, "rows", "approximation over exact")

    laplace_gap = np.abs(exact - by_laplace).tolist()
    bic_gap = np.abs(exact - by_bic).tolist()
    parameters = sum(len(posterior) * (posterior.shape[1] - 1) for posterior in _posteriors(fits[-1]))
    shown = sorted({0, len(counts) // 2, len(counts) - 1})
    constants = ", ".join(f"{_constant(fits[at], counts[at]):.4g} at n = {counts[at]:,}" for at in shown)
    return Result(
        "BIC and Laplace against the exact evidence",
        f"From {counts[0]:,} to {counts[-1]:,} rows, Laplace's error goes from {laplace_gap[0]:.2g} to "
        f"{laplace_gap[-1]:.2g} nats, and BIC's from {bic_gap[0]:.2g} to {bic_gap[-1]:.2g}.",
        {
            "rows_read": split.counts.read,
            "rows": counts,
            "log_evidence": exact,
            "laplace": by_laplace,
            "bic": by_bic,
        },
        [
            f"The model is naive Bayes on {listing(X.columns)}, whose exact evidence is known.",
            *_first_order(fits[0], counts[0]),
            AnsweredHeading(
                "MIT 1e",
                "What does a second-order expansion give?",
                "Laplace's approximation. The linear term is still 0, and the quadratic one makes the integrand a "
                "Gaussian, whose integral is known. H is minus the Hessian of the log joint at its mode, here in log "
                f"odds, and there are r = {parameters} parameters. H is a sum over the n rows, so the integral is "
                f"(2 pi / n)^(r/2) times a factor C that tends to a constant: here C is {constants}. "
                f"The error {_course(laplace_gap, counts)}.",
            ),
            Formula(
                r"\log P(D, \theta) \approx \log P(D, \hat{\theta})"
                r" - \frac{1}{2} (\theta - \hat{\theta})^T H (\theta - \hat{\theta})"
            ),
            Formula(
                r"P(D) \approx P(D, \hat{\theta}) \left(\dfrac{2\pi}{n}\right)^{r/2} C,"
                r" \qquad C = \det(H / n)^{-1/2}"
            ),
            AnsweredHeading(
                "MIT 1f",
                "How does BIC follow, as the rows grow?",
                "Take the logarithm of that form. The mode tends to the ML estimate. "
                "The prior, 2 pi and C stay bounded. BIC drops them, so its error need not vanish; only its share of "
                f"the evidence must. Here its error {_course(bic_gap, counts)}, and its ratio to the exact value goes "
                f"from {by_bic[0] / exact[0]:.4f} to {by_bic[-1] / exact[-1]:.4f}.",
            ),
            Formula(
                r"\log P(D) \approx \log P(D \mid \hat{\theta}) - \dfrac{r}{2} \log n"
                r" + \log\left[P(\hat{\theta})\, (2\pi)^{r/2}\, C\right]"
            ),
            Formula(r"\log P(D) \approx \log P(D \mid \hat{\theta}_{ML}) - \dfrac{r}{2} \log n = \mathrm{BIC}"),
            Picture(
                "errors",
                "Each approximation's difference from the exact log evidence, and its ratio to it.",
                figure,
            ),
            Grid(
                "Log evidence",
                ["rows", "exact", "Laplace", "BIC"],
                list(zip(counts, exact, by_laplace, by_bic, strict=True)),
            ),
        ],
        [
            f"Read {split.counts.read:,} rows, and took ever more of them in a random order (seed {data.seed}).",
            *split.notes[1:],
        ],
    )


def _first_order(fit: NaiveBayes, rows: int) -> list[Item]:
    """Shown for one parameter: the log odds of the first class."""
    posterior = _posteriors(fit)[0][0].cpu()
    first, total = posterior[0], posterior.sum()
    mode = (first / (total - first)).log()
    curvature = first * (1 - first / total)
    steps = torch.linspace(-4, 4, 201, dtype=torch.float64) / curvature.sqrt()
    exact = (first * steps - total * (softplus(mode + steps) - softplus(mode))).exp()
    curves = {"exact": exact, "first order": torch.ones_like(exact), "second order": (-curvature * steps**2 / 2).exp()}
    figure, axes = small_panel()
    lines(axes, mode + steps, curves)
    name_axes(axes, "log odds of the first class", "P(D, theta) over its peak")
    ratio = (steps[-1] - steps[0]) / torch.trapezoid(exact, steps)
    return [
        AnsweredHeading(
            "MIT 1d",
            "Why does a first-order expansion of the log joint fail?",
            "At the mode the gradient is 0, so the expansion is a constant. It never falls away from the peak, and its "
            f"integral over all parameters is infinite. With {rows:,} rows, over just the range drawn below, it "
            f"already has {ratio:.1f} times the true area.",
        ),
        Formula(r"\log P(D, \theta) \approx \log P(D, \hat{\theta}) + 0^T (\theta - \hat{\theta})"),
        Formula(r"P(D) \approx \int\, P(D, \hat{\theta})\, d\theta = \infty"),
        Picture("expansions", "The integrand along one parameter, and its two expansions.", figure),
    ]


def _course(gaps: Sequence[float], rows: list[int]) -> str:
    verb = "falls" if gaps[-1] < gaps[0] else "goes"
    return f"{verb} from {gaps[0]:.2g} nats with {rows[0]:,} rows to {gaps[-1]:.2g} with {rows[-1]:,}"


def _posteriors(fit: NaiveBayes) -> list[Tensor]:
    """Of the labels and of each column: (vectors, levels)."""
    labels = fit.class_counts[None] + positive_number("model.prior", fit.prior)
    return [labels, *(fit.posterior(index).concentration for index in range(len(fit.kinds)))]


def _constant(fit: NaiveBayes, rows: int) -> float:
    """det(H / n)^(-1/2). In log odds, a vector of counts has det H = their product over their total."""
    log_determinant = sum(
        (counts / rows).log().sum() - (counts.sum(1) / rows).log().sum() for counts in _posteriors(fit)
    )
    return float(torch.as_tensor(-log_determinant / 2).exp())


def _laplace_evidence(fit: NaiveBayes) -> float:
    """The log joint is a sum over count vectors that share no parameter, so each is integrated alone."""
    prior = positive_number("model.prior", fit.prior)
    return sum(_laplace_of_counts(posterior, prior) for posterior in _posteriors(fit) if posterior.shape[1] > 1)


def _laplace_of_counts(posterior: Tensor, prior: float) -> float:
    """For count vectors plus their prior (vectors, levels), with log odds against the first level as parameters."""
    concentration = torch.full_like(posterior, prior)
    log_normaliser = concentration.lgamma().sum() - concentration.sum(1).lgamma().sum()

    def log_joint(log_odds: Tensor) -> Tensor:
        return (posterior * pad(log_odds, (1, 0)).log_softmax(1)).sum() - log_normaliser

    return float(laplace(log_joint, torch.zeros_like(posterior[:, 1:])))
