"""The two bases under a Gaussian prior, and the ways to choose its precision."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from torchbayes.core.notes import collected_notes
from torchbayes.core.settings import counted, positive_number
from torchbayes.data.split import Split
from torchbayes.regression import BasisRegression
from torchbayes.report.plots.canvas import host, name_axes, panels
from torchbayes.report.plots.charts import lines, vertical_lines
from torchbayes.report.result import AnsweredHeading, Formula, Grid, Item, Picture
from torchbayes.studies.motorcycle.likelihood import NAMES, Model, errors_of, fitted_curves
from torchbayes.studies.scoring import rmse

CHOOSERS = {"evidence": "evidence", "loo": "leave-one-out", "test": "test error", "train": "training error"}
NEARLY = 1.1  # a ratio of two RMSEs
LOOSE = 3  # a ratio of two standard deviations


@dataclass(frozen=True)
class AlphaSweep:
    """Every alpha of a grid, from the one factorisation that `fit` already holds."""

    fit: BasisRegression
    curves: dict[str, Tensor]  # (alphas,) each
    chosen: dict[str, dict[str, float]]  # the curves' values, by chooser

    @classmethod
    def of(cls, fit: BasisRegression, split: Split, alphas: Tensor) -> "AlphaSweep":
        train, test = split.train, split.test
        curves = {
            "alpha": alphas,
            "train_rmse": rmse(fit.predict_at(train.X, alphas), train),
            "test_rmse": rmse(fit.predict_at(test.X, alphas), test),
            "loo_rmse": fit.loo_rmse(train.X, train.y, alphas),
            "log_evidence": fit.log_evidence(alphas),
        }
        costs = {name: -curves["log_evidence"] if name == "evidence" else curves[f"{name}_rmse"] for name in CHOOSERS}
        chosen = {
            name: {key: float(curve[int(cost.argmin())]) for key, curve in curves.items()}
            for name, cost in costs.items()
        }
        return cls(fit, curves, chosen)

    def at(self, chooser: str) -> str:
        alpha = self.chosen[chooser]["alpha"]
        is_end = alpha in self.curves["alpha"][[0, -1]].tolist()
        return f"alpha = {alpha:.2g}" + (" (an end of the grid)" if is_end else "")

    def refitted(self, model: Model, split: Split, chooser: str) -> BasisRegression:
        noise = positive_number("model.noise_variance", self.fit.noise_variance)
        unfitted = model(basis=self.fit.basis, alpha=self.chosen[chooser]["alpha"], noise_variance=noise)
        return unfitted.fit(split.train.X, split.train.y)


def at_one_alpha(sweeps: dict[str, AlphaSweep], split: Split, size: int) -> list[Item]:
    fit = sweeps["rbf"].fit
    inputs = split.train.X.iloc[:, 0].nunique()
    errors = {family: errors_of(sweep.fit, split)["test_rmse"] for family, sweep in sweeps.items()}
    possible = (
        f"ML is not possible: {inputs} different inputs cannot fix {size + 1} weights, so Phi'Phi is singular and "
        "endless weights fit equally well. The prior adds alpha to each eigenvalue, which makes the answer unique."
        if size + 1 > inputs
        else f"In exact arithmetic ML is possible too, since {inputs} different inputs can fix {size + 1} weights."
    )
    answer = (
        f"With a noise variance of {fit.noise_variance:g} and alpha = {fit.alpha:g}, the test RMSE is "
        f"{errors['polynomial']:.4g} for the polynomial and {errors['rbf']:.4g} for the RBFs. {possible}"
    )
    titled = {NAMES[family]: sweep.fit for family, sweep in sweeps.items()}
    return [
        AnsweredHeading("UBC 2.6", f"What are the MAP fits with M = {size}, and is ML possible there?", answer),
        Formula(r"w \sim N(0,\, I / \alpha), \qquad m = (\Phi^T \Phi + \alpha \sigma^2 I)^{-1} \Phi^T y"),
        fitted_curves("map", "The MAP fits.", titled, split, band=True),
    ]


def errors_by_alpha(sweeps: dict[str, AlphaSweep], model: Model, split: Split) -> list[Item]:
    figure, grid = panels(2)
    sentences = ["A larger alpha pulls the weights towards 0, so the training RMSE can only rise with it."]
    for axes, (family, sweep) in zip(grid, sweeps.items(), strict=True):
        parts = {"training": "train_rmse", "test": "test_rmse", "leave-one-out": "loo_rmse"}
        lines(axes, sweep.curves["alpha"], {name: sweep.curves[key] for name, key in parts.items()}, log="xy")
        name_axes(axes, "alpha", "RMSE", NAMES[family])
        first, last = sweep.curves["test_rmse"][[0, -1]].tolist()
        sentences.append(
            f"For the {NAMES[family]} basis the test RMSE is lowest at {sweep.at('test')}: "
            f"{sweep.chosen['test']['test_rmse']:.4g}, against {first:.4g} at the smallest and "
            f"{last:.4g} at the largest."
        )
    best = {
        f"{NAMES[family]}, best by {CHOOSERS[chooser]}": sweep.refitted(model, split, chooser)
        for chooser in ("train", "test")
        for family, sweep in sweeps.items()
    }
    return [
        AnsweredHeading("UBC 2.7", "How does the RMSE move with alpha?", " ".join(sentences)),
        Picture("errors_by_alpha", "RMSE against alpha.", figure),
        fitted_curves("best_by_error", "The best MAP fits by each error.", best, split, band=True),
    ]


def evidence_by_alpha(sweeps: dict[str, AlphaSweep]) -> list[Item]:
    figure, grid = panels(2)
    sentences = [
        "Integrating the weights out leaves a Gaussian in y, which needs no test row. Too small an alpha spreads it "
        "over curves that did not occur, and too large a one cannot reach the data."
    ]
    for axes, (family, sweep) in zip(grid, sweeps.items(), strict=True):
        lines(axes, sweep.curves["alpha"], {"": sweep.curves["log_evidence"]}, log="x")
        vertical_lines(
            axes, {f"best by {CHOOSERS[name]}": sweep.chosen[name]["alpha"] for name in ("evidence", "loo", "test")}
        )
        name_axes(axes, "alpha", "log evidence", NAMES[family])
        peak = sweep.chosen["evidence"]["log_evidence"]
        sentences.append(f"For the {NAMES[family]} basis its log is highest, {peak:.1f}, at {sweep.at('evidence')}.")
    return [
        AnsweredHeading("UBC 2.8", "What is the evidence, and how does it move with alpha?", " ".join(sentences)),
        Formula(r"p(y \mid \alpha) = \int\, p(y \mid w)\, p(w)\, dw = N(y;\, 0,\, \sigma^2 I + \Phi \Phi^T / \alpha)"),
        Formula(r"\log p = \frac{M + 1}{2} \log \alpha - \frac{N}{2} \log 2\pi\sigma^2 - \frac{1}{2} \log \det A - E"),
        Formula(
            r"A = \dfrac{\Phi^T \Phi}{\sigma^2} + \alpha I,"
            r" \qquad E = \dfrac{\|y - \Phi m\|^2}{2 \sigma^2} + \dfrac{\alpha}{2} m^T m"
        ),
        Picture("evidence_by_alpha", "The log evidence against alpha.", figure),
    ]


def against_hindsight(sweeps: dict[str, AlphaSweep], model: Model, split: Split) -> list[Item]:
    sentences = []
    fits = {NAMES[family]: sweep.refitted(model, split, "evidence") for family, sweep in sweeps.items()}
    for family, sweep in sweeps.items():
        found, best = (sweep.chosen[name]["test_rmse"] for name in ("evidence", "test"))
        verdict = "which is nearly as good" if found <= NEARLY * best else "which is clearly worse"
        sentences.append(
            f"For the {NAMES[family]} basis the best alpha in hindsight has a test RMSE of {best:.4g}, and the "
            f"evidence's {found:.4g}, {verdict}."
        )
        if found > NEARLY * best:
            sentences.append(_where_it_fails(fits[NAMES[family]], split))
    sentences.append("Hindsight is no method, since it chooses on the rows that then judge it.")
    return [
        AnsweredHeading(
            "UBC 2.9", "How good is the evidence's choice, beside the best in hindsight?", " ".join(sentences)
        ),
        Grid(
            "Alpha, chosen four ways",
            ["basis", "chosen by", "alpha", "training RMSE", "test RMSE", "leave-one-out RMSE", "log evidence"],
            [
                [NAMES[family], CHOOSERS[name], *values.values()]
                for family, sweep in sweeps.items()
                for name, values in sweep.chosen.items()
            ],
        ),
        fitted_curves("best_by_evidence", "The MAP fits that the evidence chooses.", fits, split, band=True),
    ]


def _where_it_fails(fit: BasisRegression, split: Split) -> str:
    with collected_notes():  # of extrapolation, which has been told
        predictive = fit.predictive(split.test.X)
    errors, deviations = host(predictive.mean) - split.test.y.to_numpy(float), host(predictive.stddev)
    is_loose = deviations > LOOSE * np.median(deviations)
    share = np.square(errors[is_loose]).sum() / np.square(errors).sum()
    if share < 0.5:
        return "Most of that error is where the curve has training rows near it, so the basis or the noise is at fault."
    held = int((np.abs(errors) < 1.96 * deviations)[is_loose].sum())
    return (
        f"{share:.1%} of its squared error is in {counted(int(is_loose.sum()), 'test row')} of {len(errors)}, which "
        f"lie where the training rows do not hold the curve; on the others its RMSE is "
        f"{np.sqrt(np.mean(errors[~is_loose] ** 2)):.4g}. The evidence judges a curve only at the training inputs, so "
        f"it does not mind a swing between or beyond them. The model knows: its standard deviation there is over "
        f"{LOOSE} times the usual, and its 95% band holds {held} of those rows."
    )
