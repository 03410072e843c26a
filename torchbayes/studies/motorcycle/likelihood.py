"""The two bases under maximum likelihood."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from torchbayes.core.notes import collected_notes
from torchbayes.data.split import Split
from torchbayes.regression import BasisRegression, PolynomialBasis, RBFBasis
from torchbayes.report.plots.canvas import host, name_axes, panels, small_panel
from torchbayes.report.plots.charts import lines, regression_fit
from torchbayes.report.result import AnsweredHeading, Formula, Item, Picture
from torchbayes.studies.scoring import rmse

Model = Callable[..., BasisRegression]

FAMILIES: dict[str, Callable[[int], nn.Module]] = {"polynomial": PolynomialBasis, "rbf": RBFBasis}
NAMES = {"polynomial": "polynomial", "rbf": "RBF"}

WORDS = {"polynomial": "order", "rbf": "size"}
CLEARLY = 1.05  # a ratio of two RMSEs
GRID = torch.linspace(-1, 1, 200, dtype=torch.float64)


def errors_of(fit: BasisRegression, split: Split) -> dict[str, float]:
    return {
        f"{name}_rmse": float(rmse(fit(rows.X), rows)) for name, rows in (("train", split.train), ("test", split.test))
    }


def fitted_curves(name: str, caption: str, fits: Mapping[str, BasisRegression], split: Split, *, band: bool) -> Picture:
    columns = 2 if len(fits) in (2, 4) else min(len(fits), 3)
    figure, grid = panels(columns, -(-len(fits) // columns), 3.2 if columns < 3 else 2.6, sharey=True)
    rows = {"training": (split.train.X, split.train.y), "test": (split.test.X, split.test.y)}
    for index, (axes, (title, fit)) in enumerate(zip(grid, fits.items(), strict=False)):
        regression_fit(axes, fit, rows, band=band)
        name_axes(
            axes,
            split.train.X.columns[0],
            "" if index % columns else split.train.y.name,
            title,
            legend=not index,
        )
    for axes in grid[len(fits) :]:
        axes.remove()
    return Picture(name, caption, figure)


@dataclass(frozen=True)
class FitsBySize:
    """Of one family of bases, by size."""

    family: str
    split: Split
    compared: Sequence[int]
    models: dict[int, BasisRegression]
    errors: dict[int, dict[str, Any]]

    @classmethod
    def of(cls, model: Model, split: Split, family: str, compared: Sequence[int], drawn: Sequence[int]) -> "FitsBySize":
        models, errors = {}, {}
        for size in sorted({*compared, *drawn}):
            with collected_notes() as caught:
                models[size] = model(basis=FAMILIES[family](size), alpha=0).fit(split.train.X, split.train.y)
            errors[size] = errors_of(models[size], split) | {"unique": not caught}
        return cls(family, split, sorted(compared), models, errors)

    def best(self, part: str) -> int:
        return min(self.compared, key=lambda size: self.errors[size][f"{part}_rmse"])

    def least_test_error(self) -> float:
        return self.errors[self.best("test")]["test_rmse"]

    def in_words(self) -> str:
        word = WORDS[self.family]
        by_train = self.best("train")
        by_test = self.best("test")
        trained = self.errors[by_train]
        words = (
            f"The training RMSE is lowest at {word} {by_train} ({trained['train_rmse']:.4g}), where the test RMSE is "
            f"{trained['test_rmse']:.4g}. The test RMSE is lowest at {word} {by_test} ({self.least_test_error():.4g})"
        )
        if by_train > by_test and trained["test_rmse"] > CLEARLY * self.least_test_error():
            words += ", so choosing by the training error overfits"
        if unreliable := [str(size) for size, found in self.errors.items() if not found["unique"]]:
            words += (
                f". At {word} {', '.join(unreliable)} the basis is too ill-conditioned for a unique answer in float64, "
                "so those errors depend on rounding"
            )
        return words + "."

    def curves(self, sizes: Sequence[int]) -> Picture:
        shown = {f"{WORDS[self.family]} {size}": self.models[size] for size in sizes}
        caption = f"Maximum-likelihood fits with the {NAMES[self.family]} basis."
        return fitted_curves(f"{self.family}_ml_fits", caption, shown, self.split, band=False)

    def errors_by_size(self) -> Picture:
        word = WORDS[self.family]
        parts = {"training": "train", "test": "test"}
        train = self.split.train
        figure, (curve, *best) = panels(3, height=3.0)
        named = {name: [self.errors[size][f"{part}_rmse"] for size in self.compared] for name, part in parts.items()}
        lines(curve, self.compared, named, log="y", marker="o")
        name_axes(curve, word, "RMSE")
        rows = {"training": (train.X, train.y), "test": (self.split.test.X, self.split.test.y)}
        for axes, (name, part) in zip(best, parts.items(), strict=True):
            regression_fit(axes, self.models[self.best(part)], rows, band=False)
            title = f"best on {name} rows: {word} {self.best(part)}"
            name_axes(axes, train.X.columns[0], train.y.name, title, legend=False)
        return Picture(f"{self.family}_ml_errors", f"RMSE against {word}, and the best fit by each error.", figure)


def of_polynomials(fits: FitsBySize, drawn: Sequence[int]) -> list[Item]:
    order = max(fits.compared)
    figure, axes = small_panel()
    axes.plot(host(GRID), host(PolynomialBasis(order)(GRID)), linewidth=1)
    axes.locator_params("x", nbins=4)
    name_axes(axes, "scaled x")
    errors = ", ".join(f"{fits.errors[size]['train_rmse']:.3g} at order {size}" for size in sorted(drawn))
    least = fits.errors[fits.best("train")]["train_rmse"]
    return [
        AnsweredHeading(
            "UBC 2.1",
            "What do the polynomial basis functions look like?",
            "x is first mapped to [-1, 1] by the training rows' range, and test rows go through the same map. A high "
            f"power is near 0 except at the ends, and so is much like the next but one. To order {order}, "
            f"{_conditioning(PolynomialBasis(order))}",
        ),
        Formula(r"\phi_j(x) = x^j, \qquad j = 0, \ldots, M"),
        Picture("polynomial_bases", f"The powers of x, to order {order}.", figure),
        AnsweredHeading(
            "UBC 2.2",
            "What are the maximum-likelihood fits of each order?",
            "With Gaussian noise, ML is least squares. Each order contains the lower ones, so it can follow the "
            f"training rows at least as closely. Their RMSE is {errors}.",
        ),
        Formula(r"\hat{w} = (\Phi^T \Phi)^{-1} \Phi^T y"),
        fits.curves(drawn),
        AnsweredHeading(
            "UBC 2.3",
            "How does the RMSE move with the order, and how is it related to the ML noise?",
            f"{fits.in_words()} The training RMSE squared is the ML estimate of the noise variance: {least**2:.4g} at "
            f"order {fits.best('train')}. A fit that follows the noise also takes the noise for less than it is.",
        ),
        Formula(r"\hat{\sigma}^2 = \dfrac{1}{N} \sum_t\, \left(y_t - \hat{w}^T \phi(x_t)\right)^2 = \mathrm{RMSE}^2"),
        fits.errors_by_size(),
    ]


def of_rbfs(fits: FitsBySize, drawn: Sequence[int], polynomials: FitsBySize) -> list[Item]:
    figure, grid = panels(len(drawn), height=2.4)
    for axes, size in zip(grid, drawn, strict=True):
        axes.plot(host(GRID), host(RBFBasis(size)(GRID)), linewidth=1)
        name_axes(axes, "scaled x", title=f"size {size}")
    better, worse = sorted((fits, polynomials), key=FitsBySize.least_test_error)
    is_clear = worse.least_test_error() > CLEARLY * better.least_test_error()
    verdict = (
        f"Each at its best, the {NAMES[better.family]} basis is {'' if is_clear else 'only slightly '}better under ML: "
        f"its test RMSE is {better.least_test_error():.4g}, against {worse.least_test_error():.4g} for the "
        f"{NAMES[worse.family]} basis at {WORDS[worse.family]} {worse.best('test')}."
    )
    return [
        AnsweredHeading(
            "UBC 2.4",
            "What do the RBF bases look like?",
            "A constant, and M bumps spread evenly over [-1, 1]. Each is three spacings wide, so more bumps are "
            f"narrower, and neighbours always overlap. At size {max(drawn)}, {_conditioning(RBFBasis(max(drawn)))}",
        ),
        Formula(r"\phi_j(x) = \exp\left(-\dfrac{(x - \mu_j)^2}{2 s^2}\right), \qquad s = 3\,(\mu_2 - \mu_1)"),
        Picture("rbf_bases", "The RBF bases.", figure),
        AnsweredHeading(
            "UBC 2.5", "What are their ML fits, and which basis is better?", f"{fits.in_words()} {verdict}"
        ),
        fits.curves(list(fits.models)),
        fits.errors_by_size(),
    ]


def _conditioning(basis: nn.Module) -> str:
    return f"their condition number on an even grid is {float(torch.linalg.cond(basis(GRID))):.2g}."
