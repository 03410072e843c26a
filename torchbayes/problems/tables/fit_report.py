"""The page of problem=fit: how good the model is, what matters and how, and where it goes wrong."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchbayes.core.bounds import Z_95
from torchbayes.data.split import Split
from torchbayes.ensemble import Ensemble
from torchbayes.problems.tables.assessment import Assessment
from torchbayes.problems.tables.class_report import for_acting, headline, mistakes, per_cent
from torchbayes.problems.tables.drivers import Drivers
from torchbayes.problems.tables.prediction_errors import Errors, checks_pictures, scatter_picture
from torchbayes.problems.tables.predictors import MODEL
from torchbayes.problems.tables.subgroups import cell_text, subgroups
from torchbayes.problems.tables.tested import Tested
from torchbayes.report.result import Grid, Heading, Item, Ranking, counted, rounded

NAMES = {
    "ensemble": "together",
    "additive": "additive model",
    "trees": "boosted trees",
    "timeless_trees": "trees without the date",
    "naive_bayes": "naive Bayes",
}
FIRST_SCREEN, WORST, MOST_SEARCHED = 3, 5, 40
CLEAR, WORSE = 4.0, 1.25

Score = tuple[float, float]  # and its standard error


@dataclass(frozen=True)
class Page:
    answer: str
    numbers: dict[str, Any]
    how_good: list[Item]
    # It is given the columns, the strongest first.
    where_wrong: Callable[[list[str]], list[Item]] = field(default=lambda columns: [])

    def body(self, drivers: Drivers) -> list[Item]:
        rows = drivers.ranking.rows
        wrong = self.where_wrong(list(drivers.numbers["importances"])[:MOST_SEARCHED])
        in_short: list[Item] = [Heading("What drives it, in short"), Ranking(rows[:FIRST_SCREEN])] if rows else []
        return [
            *in_short,
            Heading("How good it is"),
            *self.how_good,
            Heading("What matters, and how"),
            *([drivers.ranking, *drivers.details] if rows else ["No column moves the predictions."]),
            *([Heading("Where it goes wrong"), *wrong] if wrong else []),
        ]


def of_classes(fitted: Ensemble, found: Assessment, split: Split) -> Page:
    numbers, rows, arrays = found.numbers, split.counts.test, found.tested.arrays
    chances = {"ensemble": arrays[MODEL], **{name: arrays[name] for name in fitted.members}, "baseline": found.shares}
    losses = {name: found.losses(own) for name, own in chances.items()}
    scores = {name: (found.tested.mean(own), found.tested.standard_error(own)) for name, own in losses.items()}
    right = {name: 1 - found.tested.mean(found.are_wrong(name)) for name in fitted.members}
    right |= {"ensemble": numbers["test_accuracy"], "baseline": numbers["majority_accuracy"]}
    share, error = numbers["test_accuracy"], numbers["standard_errors"]["test_accuracy"]
    low, high = _wilson(share, min(share * (1 - share) / error**2, rows) if error else rows)
    how_good: list[Item] = [
        f"It answers right in {numbers['test_accuracy']:.1%} of {counted(rows, 'row')} that it had not seen; on other "
        f"such rows, expect {low:.1%} to {high:.1%}. Always answering the commonest class, the baseline, gets "
        f"{numbers['majority_accuracy']:.1%}.",
        _members(fitted, "log loss", scores, {name: f"{share:.1%}" for name, share in right.items()}),
        *for_acting(found),
    ]

    def where_wrong(columns: list[str]) -> list[Item]:
        answers = found.decision.answers(found.known, arrays[MODEL])
        sure = arrays[MODEL][np.arange(len(answers)), answers]
        worst = [row for row in np.argsort(-sure * found.are_wrong())[:WORST] if found.are_wrong()[row]]
        said = [f"{found.known[answers[row]]} ({per_cent(sure[row])})" for row in worst]
        return [
            _weak_spots(found.tested, split, columns, found.are_wrong(), "answers wrong", per_cent),
            *mistakes(found),
            *([_worst_rows("Its surest mistakes; check their labels", found.tested, worst, said)] if worst else []),
        ]

    members = {name: {"test_log_loss": scores[name][0], "test_accuracy": right[name]} for name in fitted.members}
    return Page(headline(found, split.train.y.name), {"members": members}, how_good, where_wrong)


def of_a_number(fitted: Ensemble, errors: Errors, split: Split) -> Page:
    rows = split.counts.test
    keys = {"ensemble": "mean"} | {name: name for name in (*fitted.members, "baseline")}
    misses = {name: errors.residuals(key) for name, key in keys.items()}
    scores = {name: errors.rmse(key) for name, key in keys.items()}
    sizes = {name: errors.tested.mean(np.abs(own)) for name, own in misses.items()}
    explained = errors.numbers.get("test_r2", 0.0)
    share = f"{np.floor(explained * 100):.0f}%" if explained > 0 else "none"
    answer = (
        f'{errors.warning()}The model misses "{split.train.y.name}" by {rounded(sizes["ensemble"])} on '
        f"average, where always guessing the mean misses by {rounded(sizes['baseline'])}. It accounts for "
        f"{share} of the variation in rows that it had not seen{f' (R² {explained:.2f})' if explained < 0 else ''}."
    )
    how_good: list[Item] = [
        f"Each prediction comes with a 95% interval. Those hold {errors.coverage[0.95]:.1%} of the "
        f"{counted(rows, 'test row')}.",
        _members(fitted, "RMSE", scores, {name: rounded(size) for name, size in sizes.items()}),
        scatter_picture(errors),
        checks_pictures(errors)[1],
    ]

    def where_wrong(columns: list[str]) -> list[Item]:
        worst = np.argsort(-np.abs(misses["ensemble"]))[:WORST].tolist()
        said = [rounded(value) for value in errors.tested.arrays["mean"][worst]]
        return [
            _weak_spots(errors.tested, split, columns, np.abs(misses["ensemble"]), "average miss", rounded),
            checks_pictures(errors)[0],
            _worst_rows("Its largest misses; check their values", errors.tested, worst, said),
        ]

    numbers = {
        "test_mean_absolute_error": sizes["ensemble"],
        "members": {name: {"test_rmse": scores[name][0]} for name in fitted.members},
    }
    return Page(answer, numbers, how_good, where_wrong)


def of_no_test(fitted: Ensemble, split: Split) -> Page:
    losses = fitted.held_out_losses
    measure = "log loss" if split.stratified else "RMSE"
    answer = (
        f'The model learnt "{split.train.y.name}" with no rows kept for a test. On those that its members held out, '
        f"its {measure} is {losses['ensemble']:.3g}, against {losses['baseline']:.3g} for a baseline that ignores "
        "the columns."
    )
    caution = "The weights were chosen on the same rows, so expect a little more error on new ones."
    return Page(answer, {}, [_members(fitted, measure, {}, {}), caution])


def _members(fitted: Ensemble, measure: str, scores: dict[str, Score], plain: dict[str, str]) -> Grid:
    """`plain` is a second measure, which needs no explaining."""
    rows = []
    for name, loss in fitted.held_out_losses.items():
        weight = per_cent(fitted.weights.get(name)) or ("" if name in ("ensemble", "baseline") else "dropped")
        score = _with_margin(*scores[name]) if name in scores else ""
        rows.append([NAMES.get(name, name), weight, *([plain.get(name, ""), score] if scores else []), rounded(loss)])
    tested = ["right" if measure == "log loss" else "average miss", f"test {measure}"] if scores else []
    caption = f"The model and its members. Lower {measure} is better" + (
        "; ± is the 95% margin for this many rows" if scores else ""
    )
    return Grid(caption, ["", "weight", *tested, f"held-out {measure}"], rows)


def _with_margin(score: float, error: float) -> str:
    margin = float(f"{Z_95 * error:.2g}")
    return f"{rounded(score)}\u00a0±{rounded(margin)}"


def _weak_spots(
    tested: Tested, split: Split, columns: list[str], misses: NDArray[Any], what: str, show: Callable[[float], str]
) -> Item:
    """For each column, the level or range whose rows are missed most, if that is clearly more than all rows are."""
    (X, positions), spots = tested.among(split.test), []
    for name in columns if len(X) else []:
        groups = subgroups(X[name], misses[positions, None].astype(float))
        excess = groups[0] - misses.mean()
        clear = groups[(excess * groups.rows**0.5 > CLEAR * misses.std()) & (groups[0] > WORSE * misses.mean())]
        spots += [(mean, name, level, rows) for level, mean, rows in clear.nlargest(1, 0).itertuples()]
    if not spots:
        return "No level or range of a column is clearly worse than the others."
    rows = [[name, level, size, show(mean)] for mean, name, level, size in sorted(spots, reverse=True)[:WORST]]
    return Grid(
        f"The rows on which it does worst. Over all, {what}: {show(misses.mean())}",
        ["column", "where", "rows", what],
        rows,
    )


def _worst_rows(caption: str, tested: Tested, rows: list[Any], said: list[str]) -> Grid:
    actual = tested.y.iloc[rows]
    places = actual.index.to_frame(index=False)
    cells = zip(places.astype(str).itertuples(index=False), actual, said, strict=True)
    return Grid(
        caption, [*places.columns, "actual", "predicted"], [[*place, cell_text(y), own] for place, y, own in cells]
    )


def _wilson(share: float, rows: float) -> tuple[float, float]:
    """A 95% interval for a share, which holds near 0 and 1 too."""
    shrinkage = Z_95**2 / rows
    reach = (shrinkage * share * (1 - share) + shrinkage**2 / 4) ** 0.5
    return (share + shrinkage / 2 - reach) / (1 + shrinkage), (share + shrinkage / 2 + reach) / (1 + shrinkage)
