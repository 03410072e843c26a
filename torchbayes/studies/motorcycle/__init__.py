"""problem=motorcycle: maximum likelihood overfits, and the evidence finds the prior that cures it."""

from collections.abc import Sequence

import torch

from torchbayes.core.arrays import as_vector
from torchbayes.core.errors import InputError
from torchbayes.core.settings import whole_number
from torchbayes.data.source import DataSource
from torchbayes.data.split import Split
from torchbayes.data.stream import read_split
from torchbayes.problems.pipeline import complete, usable, with_numeric_target
from torchbayes.regression import compare_bases
from torchbayes.report.result import Heading, Item, Result
from torchbayes.studies.motorcycle import likelihood, prior
from torchbayes.studies.motorcycle.likelihood import FAMILIES, NAMES, Model, errors_of, fitted_curves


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
    drawn_orders = _sizes("drawn_orders", drawn_orders)
    drawn_rbf_sizes = _sizes("drawn_rbf_sizes", drawn_rbf_sizes)
    by_ml = {
        "polynomial": likelihood.FitsBySize.of(model, split, "polynomial", range(max_order + 1), drawn_orders),
        "rbf": likelihood.FitsBySize.of(model, split, "rbf", _sizes("rbf_sizes", rbf_sizes), drawn_rbf_sizes),
    }
    sweeps = {
        family: prior.AlphaSweep.of(model(basis=basis(size)).fit(split.train.X, split.train.y), split, grid)
        for family, basis in FAMILIES.items()
    }
    numbers = {
        family: {
            "ml": by_ml[family].errors,
            "map": errors_of(sweep.fit, split) | {"log_evidence": sweep.fit.log_evidence()},
            "grid": sweep.curves,
            "chosen_by": sweep.chosen,
        }
        for family, sweep in sweeps.items()
    }
    densities, beyond = _varying_noise(model, split)
    winner = max(sweeps, key=lambda family: sweeps[family].chosen["evidence"]["log_evidence"])
    best = sweeps[winner].chosen
    return Result(
        "Motorcycle: regularisation chosen by the evidence",
        f"The evidence prefers the {NAMES[winner]} basis with alpha = {best['evidence']['alpha']:.2g}. Without seeing "
        f"a test row it reaches a test RMSE of {best['evidence']['test_rmse']:.4g}; leave-one-out reaches "
        f"{best['loo']['test_rmse']:.4g}, and the best alpha in hindsight {best['test']['test_rmse']:.4g}.",
        split.numbers() | numbers | {"varying_noise": densities, "test_rmse": best["evidence"]["test_rmse"]},
        [
            *likelihood.of_polynomials(by_ml["polynomial"], drawn_orders),
            *likelihood.of_rbfs(by_ml["rbf"], drawn_rbf_sizes, by_ml["polynomial"]),
            *prior.at_one_alpha(sweeps, split, size),
            *prior.errors_by_alpha(sweeps, model, split),
            *prior.evidence_by_alpha(sweeps),
            *prior.against_hindsight(sweeps, model, split),
            *beyond,
        ],
        [*split.notes],
    )


def _varying_noise(model: Model, split: Split) -> tuple[dict[str, float], list[Item]]:
    """The test rows' mean log density under constant and under varying noise."""
    basis = compare_bases(split.train.X, split.train.y)[0].model.basis
    fits, logs = {}, {}
    for name, noise in (("constant", "evidence"), ("varying", "varying")):
        fit = model(basis=basis, alpha="evidence", noise_variance=noise).fit(split.train.X, split.train.y)
        logs[name] = fit.predictive(split.test.X).log_prob(fit.weights.new_tensor(split.test.y.to_numpy(float)))
        fits[f"{name} noise"] = fit
    densities = {name: float(of_rows.mean()) for name, of_rows in logs.items()}
    gains = logs["varying"] - logs["constant"]
    margin = 1.96 * float(gains.std(correction=0)) / len(gains) ** 0.5
    verdict = "better" if gains.mean() > 0 else "worse"
    return densities, [
        Heading("Beyond the assignment: noise that varies"),
        f"Left to choose everything, the evidence takes {basis}. Noise that varies with x scores {verdict} on the test "
        f"rows: a mean log density of {densities['varying']:.2f}, against {densities['constant']:.2f} for constant "
        f"noise. That is {'more' if gains.mean().abs() > margin else 'no more'} than chance explains ({margin:.2f}). "
        f"It does better on {int((gains > 0).sum())} of the {len(gains)} rows. On its worst row the difference is "
        f"{float(gains.min()):.1f} nats, and on all the others together {float(gains.sum() - gains.min()):+.1f}.",
        fitted_curves(
            "varying_noise", "The same basis with one noise variance, and with one that varies.", fits, split, band=True
        ),
    ]


def _sizes(name: str, sizes: Sequence[int]) -> list[int]:
    if not isinstance(sizes, Sequence) or not sizes:
        raise InputError(f"problem.{name} must be a list of whole numbers, such as [5,10], not {sizes!r}.")
    return [whole_number(f"Each of problem.{name}", size, 0) for size in sizes]
