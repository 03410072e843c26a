"""problem=motorcycle: maximum likelihood overfits, and the evidence finds the prior that cures it."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from torchbayes.core.arrays import as_vector
from torchbayes.core.errors import InputError, ModelWarning
from torchbayes.core.settings import positive_number, whole_number
from torchbayes.data.source import DataSource
from torchbayes.data.split import Split
from torchbayes.data.stream import read_split
from torchbayes.problems.encoding import complete, usable, with_numeric_target
from torchbayes.problems.scoring import rmse
from torchbayes.regression import BasisRegression, PolynomialBasis, RBFBasis, compare_bases
from torchbayes.report.plots.canvas import host, name_axes, panels
from torchbayes.report.plots.charts import lines, marks
from torchbayes.report.plots.fits import regression_fit
from torchbayes.report.result import Grid, Item, Picture, Result

Model = Callable[..., BasisRegression]
Body = list[Item]

FAMILIES: dict[str, Callable[[int], nn.Module]] = {"polynomial": PolynomialBasis, "rbf": RBFBasis}
NAMES = {"polynomial": "polynomial", "rbf": "RBF"}
CHOOSERS = {"evidence": "evidence", "loo": "leave-one-out", "test": "test error", "train": "training error"}


def run(
    data: DataSource,
    model: Model,
    max_order: int,
    drawn_orders: Sequence[int],
    rbf_sizes: Sequence[int],
    drawn_rbf_sizes: Sequence[int],
    size: int,
    log10_alphas: Sequence[float],
    alphas: int,
) -> Result:
    split = with_numeric_target(data, complete(data, usable(data, read_split(data))))
    if split.train.X.shape[1] != 1:
        raise InputError(
            f"This study takes one input column, but {data.file} has {split.train.X.shape[1]}. Use problem=regress."
        )
    ends = as_vector(log10_alphas, "problem.log10_alphas").tolist()
    grid = torch.logspace(min(ends), max(ends), whole_number("problem.alphas", alphas, 2), dtype=torch.float64)
    max_order = whole_number("problem.max_order", max_order, 0)
    sizes = {"polynomial": range(max_order + 1), "rbf": _sizes("rbf_sizes", rbf_sizes)}
    drawn = {
        "polynomial": _sizes("drawn_orders", drawn_orders),
        "rbf": _sizes("drawn_rbf_sizes", drawn_rbf_sizes),
    }

    numbers: dict[str, Any] = {family: {} for family in FAMILIES}
    body: Body = [_bases(max_order, drawn["rbf"])]
    for family in FAMILIES:
        numbers[family]["ml"] = _maximum_likelihood(model, split, family, sizes[family], drawn[family], body)
    fits = {family: model(basis=basis(size)).fit(split.train.X, split.train.y) for family, basis in FAMILIES.items()}
    titles = {}
    for family, fit in fits.items():
        numbers[family]["map"] = _errors(fit, split) | {"log_evidence": fit.log_evidence()}
        titles[f"{NAMES[family]}: test RMSE {numbers[family]['map']['test_rmse']:.4g}"] = fit
    fit = fits["rbf"]
    caption = f"MAP with M = {size}, a noise variance of {fit.noise_variance:g} and alpha = {fit.alpha:g}."
    body.append(_curves("map", caption, titles, split, band=True))
    for family, fit in fits.items():
        numbers[family] |= _sweep(model, fit, split, family, grid, body)

    numbers["varying_noise"] = _varying_noise(model, split, body)

    chosen = {family: numbers[family]["chosen_by"] for family in FAMILIES}
    winner = max(FAMILIES, key=lambda family: chosen[family]["evidence"]["log_evidence"])
    best = chosen[winner]
    return Result(
        "Motorcycle: regularisation chosen by the evidence",
        f"The evidence prefers the {NAMES[winner]} basis with alpha = "
        f"{best['evidence']['alpha']:.2g}. Without seeing a "
        f"test row it reaches a test RMSE of {best['evidence']['test_rmse']:.4g}; leave-one-out reaches "
        f"{best['loo']['test_rmse']:.4g}, and the best alpha in hindsight {best['test']['test_rmse']:.4g}.",
        split.numbers() | numbers | {"test_rmse": best["evidence"]["test_rmse"]},
        body,
        [*split.notes],
    )


def _varying_noise(model: Model, split: Split, body: Body) -> dict[str, float]:
    """The test rows' mean log density under constant and under varying noise."""
    basis, fits, densities = compare_bases(split.train.X, split.train.y)[0].model.basis, {}, {}
    for name, noise in (("constant", "evidence"), ("varying", "varying")):
        fit = model(basis=basis, alpha="evidence", noise_variance=noise).fit(split.train.X, split.train.y)
        densities[name] = float(
            fit.predictive(split.test.X).log_prob(fit.weights.new_tensor(split.test.y.to_numpy(float))).mean()
        )
        fits[f"{name} noise"] = fit
    body += [
        f"Left to choose everything, the evidence takes {basis}. Letting the noise "
        "vary with x takes the test rows' mean "
        f"log density from {densities['constant']:.2f} to {densities['varying']:.2f}.",
        _curves(
            "varying_noise", "The same basis with one noise variance, and with one that varies.", fits, split, band=True
        ),
    ]
    return densities


def _sizes(name: str, sizes: Sequence[int]) -> list[int]:
    if not isinstance(sizes, Sequence) or not sizes:
        raise InputError(f"problem.{name} must be a list of whole numbers, such as [5,10], not {sizes!r}.")
    return [whole_number(f"Each of problem.{name}", size, 0) for size in sizes]


def _errors(fit: BasisRegression, split: Split) -> dict[str, float]:
    return {
        f"{name}_rmse": float(rmse(fit(rows.X), rows)) for name, rows in (("train", split.train), ("test", split.test))
    }


def _bases(max_order: int, rbf_sizes: Sequence[int]) -> Picture:
    bases = {f"polynomial, to order {max_order}": PolynomialBasis(max_order)} | {
        f"RBF, size {n}": RBFBasis(n) for n in rbf_sizes
    }
    figure, grid = panels(len(bases), height=2.4)
    x = torch.linspace(-1, 1, 200, dtype=torch.float64)
    for axes, (title, basis) in zip(grid, bases.items(), strict=True):
        axes.plot(host(x), host(basis(x)), linewidth=1)
        name_axes(axes, "scaled x", title=title)
    return Picture(
        "bases",
        "The basis functions. Neighbours are nearly alike, so both bases are ill-conditioned.",
        figure,
    )


def _curves(name: str, caption: str, fits: Mapping[str, BasisRegression], split: Split, *, band: bool) -> Picture:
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


def _maximum_likelihood(
    model: Model, split: Split, family: str, sizes: Sequence[int], drawn: Sequence[int], body: Body
) -> dict[int, Any]:
    fits, unreliable = {}, []
    for size in sorted({*sizes, *drawn}):
        with warnings.catch_warnings(record=True, action="always", category=ModelWarning) as caught:
            fits[size] = model(basis=FAMILIES[family](size), alpha=0).fit(split.train.X, split.train.y)
        unreliable += [size] if caught else []
    errors = {size: _errors(fit, split) | {"unique": size not in unreliable} for size, fit in fits.items()}
    by_train, by_test = (min(sizes, key=lambda size: errors[size][key]) for key in ("train_rmse", "test_rmse"))
    word = "order" if family == "polynomial" else "size"

    words = (
        f"Maximum likelihood, {NAMES[family]} basis: the training RMSE is lowest at {word} {by_train} "
        f"({errors[by_train]['train_rmse']:.4g}, so the noise variance is estimated as "
        f"{errors[by_train]['train_rmse'] ** 2:.4g}), "
        f"where the test RMSE is {errors[by_train]['test_rmse']:.4g}. The test RMSE is lowest at {word} {by_test} "
        f"({errors[by_test]['test_rmse']:.4g})."
    )
    if unreliable:
        words += (
            f" At {word} {', '.join(map(str, unreliable))} the basis is too ill-conditioned for a unique answer in "
            "float64, so those errors depend on rounding."
        )
    figure, (curve, *best) = panels(3, height=3.0)
    named = {
        "training": [errors[size]["train_rmse"] for size in sizes],
        "test": [errors[size]["test_rmse"] for size in sizes],
    }
    lines(curve, sizes, named, log="y", marker="o")
    name_axes(curve, word, "RMSE")
    rows = {"training": (split.train.X, split.train.y), "test": (split.test.X, split.test.y)}
    for axes, which, size in zip(best, named, (by_train, by_test), strict=True):
        regression_fit(axes, fits[size], rows, band=False)
        name_axes(
            axes,
            split.train.X.columns[0],
            split.train.y.name,
            f"best on {which} rows: {word} {size}",
            legend=False,
        )
    shown = {f"{word} {size}": fits[size] for size in drawn}
    body += [
        words,
        _curves(
            f"{family}_ml_fits",
            f"Maximum-likelihood fits with the {NAMES[family]} basis.",
            shown,
            split,
            band=False,
        ),
        Picture(f"{family}_ml_errors", f"RMSE against {word}, and the best fit by each error.", figure),
    ]
    return errors


def _sweep(model: Model, fit: BasisRegression, split: Split, family: str, alphas: Tensor, body: Body) -> dict[str, Any]:
    """Every alpha of the grid, from the one factorisation that `fit` already holds."""
    train, test = split.train, split.test
    curves = {
        "alpha": alphas,
        "train_rmse": rmse(fit.predict_at(train.X, alphas), train),
        "test_rmse": rmse(fit.predict_at(test.X, alphas), test),
        "loo_rmse": fit.loo_rmse(train.X, train.y, alphas),
        "log_evidence": fit.log_evidence(alphas),
    }
    best = {
        name: curves[f"{name}_rmse"].argmin() if name != "evidence" else curves["log_evidence"].argmax()
        for name in CHOOSERS
    }
    chosen = {name: {key: float(curve[int(index)]) for key, curve in curves.items()} for name, index in best.items()}

    figure, (left, right) = panels(2)
    lines(
        left,
        alphas,
        {"training": curves["train_rmse"], "test": curves["test_rmse"], "leave-one-out": curves["loo_rmse"]},
        log="xy",
    )
    lines(right, alphas, {"": curves["log_evidence"]}, log="x")
    marks(right, {f"best by {CHOOSERS[name]}": chosen[name]["alpha"] for name in ("evidence", "loo", "test")})
    name_axes(left, "alpha", "RMSE")
    name_axes(right, "alpha", "log evidence")
    noise = positive_number("model.noise_variance", fit.noise_variance)
    refits = {
        f"best by {CHOOSERS[name]}": model(basis=fit.basis, alpha=chosen[name]["alpha"], noise_variance=noise).fit(
            train.X, train.y
        )
        for name in ("evidence", "test", "train")
    }
    ratio = chosen["evidence"]["test_rmse"] / chosen["test"]["test_rmse"]
    body += [
        f"MAP, {NAMES[family]} basis: the alpha that the evidence chooses has a test "
        f"RMSE {ratio:.3g} times the best on the grid.",
        Picture(f"{family}_alphas", f"Errors and log evidence against alpha, {NAMES[family]} basis.", figure),
        Grid(
            f"Alpha for the {NAMES[family]} basis, chosen four ways",
            ["chosen by", "alpha", "training RMSE", "test RMSE", "leave-one-out RMSE", "log evidence"],
            [[CHOOSERS[name], *values.values()] for name, values in chosen.items()],
        ),
        _curves(
            f"{family}_best_fits",
            f"The best MAP fits with the {NAMES[family]} basis.",
            refits,
            split,
            band=True,
        ),
    ]
    return {"grid": curves, "chosen_by": chosen}
