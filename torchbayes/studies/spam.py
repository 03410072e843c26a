"""problem=spam: a Beta prior on word presence, and words chosen by their Bayes factors."""

from collections.abc import Callable

import torch
from torch.distributions import Beta

from torchbayes.core.errors import InputError
from torchbayes.data.source import DataSource
from torchbayes.data.stream import read_split
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.report.plots.canvas import name_axes, panels
from torchbayes.report.plots.charts import bars, lines
from torchbayes.report.result import AnsweredHeading, Formula, Grid, Picture, Result, shown
from torchbayes.studies.scoring import accuracy

MOST_SHOWN = 60


def run(data: DataSource, model: Callable[..., NaiveBayes], r_plus: float, r_minus: float) -> Result:
    for name, exponent in (("r_plus", r_plus), ("r_minus", r_minus)):
        if not isinstance(exponent, int | float) or not exponent > -1:
            raise InputError(f"problem.{name} must be a number above -1, not {exponent!r}.")
    split = read_split(data)
    fitted = model(prior=(r_minus + 1, r_plus + 1)).fit(split.train.X, split.train.y)
    factors = dict(zip(split.train.X.columns, fitted.log_bayes_factors().tolist(), strict=True))
    ranked = sorted(factors, key=lambda word: -factors[word])
    classes = fitted.classes.tolist()
    posteriors = {word: fitted.posterior(word).concentration for word in factors}  # (classes, 2)
    exponents = {
        word: {
            label: {"m_plus": m[1], "m_minus": m[0]} for label, m in zip(classes, (posterior - 1).tolist(), strict=True)
        }
        for word, posterior in posteriors.items()
    }
    with_all = accuracy(fitted, split.test)
    kept = int(fitted.select_features().sum())
    with_kept = accuracy(fitted, split.test)
    dropped = ranked[kept:]

    ends = (ranked[0], ranked[-1])
    densities, grid = panels(2, height=3.0)
    theta = torch.linspace(0, 1, 502, dtype=torch.float64, device=fitted.device)[1:-1]
    for axes, word in zip(grid, ends, strict=True):
        curves = Beta(posteriors[word][:, 1:], posteriors[word][:, :1]).log_prob(theta).exp()
        prior = Beta(theta.new_tensor(r_plus + 1), theta.new_tensor(r_minus + 1)).log_prob(theta).exp()
        lines(
            axes,
            theta,
            {f"class {label}": curve for label, curve in zip(classes, curves, strict=True)} | {"prior": prior},
        )
        name_axes(
            axes,
            "chance that the word is present",
            "density",
            f'"{word}": log Bayes factor {factors[word]:.1f}',
        )

    listed = ranked if len(ranked) <= MOST_SHOWN else ranked[: MOST_SHOWN // 2] + ranked[-MOST_SHOWN // 2 :]
    half = (len(listed) + 1) // 2
    ranking, grid = panels(2, height=1.0 + 0.19 * half, sharex=True)
    for axes, words in zip(grid, (listed[:half], listed[half:] or listed), strict=True):
        bars(axes, words, [factors[word] for word in words], "{:.1f}")
        name_axes(axes, "log Bayes factor")

    gain = sum(-factors[word] for word in dropped)
    example = exponents[ends[0]][classes[-1]]
    return Result(
        "Spam: choosing words by their Bayes factors",
        f"The evidence keeps {kept} of {len(factors)} words. Test accuracy is {with_all:.1%} with all of them and "
        f"{with_kept:.1%} with those it keeps.",
        split.numbers()
        | {
            "log_evidence": fitted.log_evidence(),
            "log_bayes_factors": factors,
            "posterior_exponents": exponents,
            "features_kept": kept,
            "features_dropped": dropped,
            "test_accuracy": with_all,
            "test_accuracy_after_selection": with_kept,
        },
        [
            AnsweredHeading(
                "MIT 1a",
                "What are the exponents of the Beta posterior?",
                "Each row multiplies the prior by theta if it has the word, and by 1 - theta if not, so the counts "
                f"add to the exponents. Here r+ = {r_plus:g} and r- = {r_minus:g}. In class {classes[-1]}, "
                f'"{ends[0]}" is in {example["m_plus"] - r_plus:g} training rows and not in '
                f"{example['m_minus'] - r_minus:g}, so m+ = {example['m_plus']:g} and m- = {example['m_minus']:g}.",
            ),
            Formula(r"P(\theta_{i|y}) \propto \theta_{i|y}^{\,r^+} (1 - \theta_{i|y})^{r^-}"),
            Formula(r"P(\theta_{i|y} \mid D) \propto \theta_{i|y}^{\,m^+} (1 - \theta_{i|y})^{m^-}"),
            Formula(r"m^+ = r^+ + n(x_i = +1,\, y), \qquad m^- = r^- + n(x_i = -1,\, y)"),
            Picture("posteriors", "The posterior in each class, for the strongest word and the weakest.", densities),
            Grid(
                "Their exponents",
                ["word", "class", "m+", "m-"],
                [[word, str(label), *m.values()] for word in ends for label, m in exponents[word].items()],
            ),
            AnsweredHeading(
                "MIT 1b",
                "What is the evidence, with the parameters integrated out?",
                "No two words or classes share a theta, so the integral is a product. Each factor is the posterior's "
                "normaliser Z over the prior's, and the labels have a factor of the same kind. For these "
                f"{len(split.train):,} rows the log evidence is {shown(fitted.log_evidence())}.",
            ),
            Formula(
                r"Z(a, b) = \int_0^1 \theta^a (1 - \theta)^b d\theta"
                r" = \dfrac{\Gamma(a + 1)\,\Gamma(b + 1)}{\Gamma(a + b + 2)}"
            ),
            Formula(r"P(D) = P(y_1, \ldots, y_n)\, \prod_i\, \prod_y\, \dfrac{Z(m_{i|y}^+,\, m_{i|y}^-)}{Z(r^+, r^-)}"),
            AnsweredHeading(
                "MIT 1c",
                "When should a feature be kept?",
                "When its evidence with a theta for each class is above that with one theta for all, whose exponents "
                "add the counts of all rows. Every other factor cancels, so each word is decided alone. "
                + (
                    f"That keeps {kept} of {len(factors)}, and dropping the rest raises the log evidence by {gain:.1f}."
                    if dropped
                    else f"That keeps all {kept}."
                ),
            ),
            Formula(
                r"\prod_y\, \dfrac{Z(m_{i|y}^+,\, m_{i|y}^-)}{Z(r^+, r^-)} \;>\; \dfrac{Z(m_i^+,\, m_i^-)}{Z(r^+, r^-)}"
            ),
            Picture("bayes_factors", "The log of the left side over the right. A word is kept above 0.", ranking),
        ],
        [*split.notes],
    )
