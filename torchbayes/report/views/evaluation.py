"""The view of an Evaluation: how good the model is, what matters and how, and where it goes wrong."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from torchbayes.core.bounds import Z_95
from torchbayes.core.settings import counted, rounded
from torchbayes.evaluation import Evaluation
from torchbayes.evaluation.decision import RARE
from torchbayes.evaluation.predictors import MODEL
from torchbayes.evaluation.scoring import BASELINE, cell_text
from torchbayes.report.plots import evaluation as plots
from torchbayes.report.result import Grid, Heading, Item, Picture, Ranking, Result, listed, per_cent
from torchbayes.report.views.base import View
from torchbayes.report.views.models import Section, section_of

NAMES = {
    MODEL: "the model",
    "additive": "additive model",
    "trees": "boosted trees",
    "timeless_trees": "trees without the date",
    "naive_bayes": "naive Bayes",
}
# In results.json, these scores say that they are of the test rows.
OF_THE_TEST = ("accuracy", "log_loss", "auc", "rmse", "r2", "mean_absolute_error", "bias", "log_density")
IDLE = "Warning: the model's answers are no better than the baseline, though its probabilities are. "
MOST_COLUMNS, MOST_DRIFTED = 40, 15


def view_of(found: Evaluation) -> "EvaluationView":
    return (ClassesView if found.model.classifies else NumberView)(found)


class EvaluationView(View):
    title, file = "How good the model is", "predictions.csv"
    loss: str  # a score
    plain: tuple[str, str]  # one that needs no explaining, and its heading
    miss: str  # what the weak spots have more of
    show: Callable[[float], str]  # a prediction, or a miss

    def __init__(self, found: Evaluation) -> None:
        self.found, self.scores = found, found.scores

    @abstractmethod
    def headline(self) -> str: ...

    @abstractmethod
    def how_good(self) -> Iterator[Item]: ...

    @abstractmethod
    def effect(self, means: pd.DataFrame) -> tuple[str, pd.DataFrame]:
        """The outputs to show, and what the first of them is."""

    def mistakes(self) -> Iterator[Item]:
        return iter(())

    def words(self) -> Result:
        found, notes = self.found, list(self.found.remarks)
        if found.threshold is not None:
            notes.append(f'The answer is "{found.positive}" if its probability is at least {found.threshold:g}.')
        if found.scores:
            answer = (f"Warning: {found.caution}. " if found.caution else "") + self.headline()
        elif found.drift.empty:
            answer = "The model keeps no histogram of these columns, so drift cannot be judged."
        else:
            drifted = int((found.drift.moved > found.drift.limit).sum())
            answer = (
                f"In {counted(found.rows, 'row')}, {drifted or 'none'} of the {counted(len(found.drift), 'column')} "
                f"checked {'have' if drifted > 1 else 'has'} drifted far from training."
            )
        return Result(
            self.title if found.scores else "Drift since training", answer, notes=notes, warnings=list(found.warnings)
        )

    def numbers(self) -> dict[str, Any]:
        found = self.found
        numbers = _of_the_test(self.scores) | {"rows_scored": found.scored, "drift": found.drift.moved.to_dict()}
        if found.losses is not None:
            members = (
                found.losses.drop([MODEL, BASELINE])
                .dropna()
                .rename(columns={"loss": self.loss, "plain": self.plain[0]})
            )
            numbers["standard_errors"] = _of_the_test(self.scores["standard_errors"])
            numbers["members"] = {
                name: _of_the_test(row[[self.loss, self.plain[0]]].to_dict()) for name, row in members.iterrows()
            }
        if found.importances is None:
            return numbers
        effects = {
            name: {"at": list(map(cell_text, means.index)), "means": means.to_dict("list")}
            for name, (_, means) in self._effects.items()
        }
        numbers |= {"importances": found.importances.to_dict(), "effects": effects, "strongest_words": found.words}
        return numbers | {"leaks": found.leaks} | self._section.numbers

    def frame(self) -> pd.DataFrame:
        assert self.found.predictions is not None
        return self.found.predictions

    def tables(self) -> dict[str, Any]:
        if (table := self.found.predictions) is None:  # a stream's are written as they come
            return {}
        return {self.file: _with_places(table)}

    def body(self) -> Iterator[Item]:
        found = self.found
        ranking = [] if found.importances is None else self._ranking(found.importances)
        if ranking and found.scores:
            yield from (Heading("What drives it, in short"), Ranking(ranking[:3]))
        if found.scores:
            yield from (Heading("How good it is"), self._losses())
            yield from self.how_good()
        if found.importances is not None:
            yield Heading("What matters, and how")
            yield from (
                self._what_matters(ranking, found.importances) if ranking else ["No column moves the predictions."]
            )
        if found.weak_spots is not None and found.worst_rows is not None:
            yield from self._where_wrong(found.weak_spots, found.worst_rows)
        if len(drift := found.drift) and (not found.scores or (drift.moved > drift.limit).any()):
            caption = "How far each column's histogram is from that of training. Past its mark, it has drifted."
            yield from (Heading("Drift"), Picture("drift", caption, plots.drift_figure(drift[:MOST_DRIFTED])))
        if found.importances is not None:
            yield from (Heading("The model"), found.model.choice(), *self._section.items)

    def _losses(self) -> Grid:
        assert self.found.losses is not None
        losses, measure = self.found.losses, "RMSE" if self.loss == "rmse" else "log loss"
        margins = (rounded(float(f"{Z_95 * error:.2g}")) for error in losses.standard_error)
        columns = {
            "": [NAMES.get(name, name) for name in losses.index],
            self.plain[1]: losses.plain.map(self.show if self.loss == "rmse" else "{:.1%}".format),
            f"test {measure}": [
                f"{rounded(loss)}\u00a0±{margin}" for loss, margin in zip(losses.loss, margins, strict=True)
            ],
        }
        table = pd.DataFrame(columns)
        table.loc[losses.loss.isna(), table.columns[1:]] = ""  # a member that earned no weight
        if "held_out" in losses:
            weights = pd.Series(self.found.model.weights).map(per_cent).reindex(losses.index, fill_value="")
            table = table.assign(**{f"held-out {measure}": losses.held_out.map(rounded), "weight": weights})
        return listed(f"Lower {measure} is better; ± is the 95% margin for this many rows", table)

    @cached_property
    def _section(self) -> Section:
        """Its items can be read once, and a view draws one page."""
        return section_of(self.found.model, self.found.target)

    @cached_property
    def _effects(self) -> dict[str, tuple[str, pd.DataFrame]]:
        """Levels come in the order of their first output."""
        effects = {name: self.effect(means) for name, means in self.found.effects.items()}
        return effects | {
            name: (what, means.sort_values(means.columns[0], ascending=False))
            for name, (what, means) in effects.items()
            if means.index.dtype.kind not in "iufM"
        }

    def _sentence(self, name: str) -> str:
        if name not in self._effects:
            words = list(self.found.words.get(name, {}).items())[:3]
            return " ".join(f'For "{outcome}": {", ".join(strongest[:4])}.' for outcome, strongest in words)
        what, table = self._effects[name]
        at, means = list(map(cell_text, table.index)), table.iloc[:, 0].to_numpy()
        high, low, shown = means.argmax(), means.argmin(), list(map(self.show, means))
        if table.index.dtype.kind not in "iufM":
            return f'With "{at[high]}", {what} comes to {shown[high]}; with "{at[low]}", to {shown[low]}.'
        if len(means) > 2 and abs(means[-1] - means[0]) > 0.7 * np.abs(np.diff(means)).sum():
            verb = "rises" if means[-1] > means[0] else "falls"
            return f"From {at[0]} to {at[-1]}, {what} {verb} from {shown[0]} to {shown[-1]}."
        return f"T{what[1:]} is highest at {at[high]} ({shown[high]}), and lowest at {at[low]} ({shown[low]})."

    def _ranking(self, importances: "pd.Series[float]") -> list[tuple[str, float, str]]:
        shares = {name: importances[[name, *twins]].sum() for name, twins in self.found.strongest.items()}
        names = {name: f"{name} (with {', '.join(twins)})" for name, twins in self.found.strongest.items() if twins}
        return [(names.get(name, name), shares[name] / max(shares.values()), self._sentence(name)) for name in shares]

    def _what_matters(self, ranking: list[tuple[str, float, str]], importances: "pd.Series[float]") -> Iterator[Item]:
        yield from (
            Ranking(ranking),
            "Each figure shows how the average prediction follows one column while the others stay as they are. It "
            "shows what the model uses, and not what causes what. Columns that say the same thing move together.",
        )
        columns = self.found.model.input_columns()
        for number, (name, (what, means)) in enumerate(self._effects.items(), 1):
            label = what.removeprefix("the ") if means.shape[1] == 1 else "chance"
            figure = plots.effect_figure(means, label, of_classes=self.found.model.classifies)
            left_out = len(columns[name].levels) - len(means.index.dropna()) if name in columns else 0
            more = f" These levels matter most; {left_out:,} more are left out." * bool(left_out > 0)
            yield Picture(f"effect_{number}", f"{name}: {self._sentence(name)}{more}", figure)
        for name, by_outcome in self.found.words.items():
            rows = [[str(outcome), ", ".join(words)] for outcome, words in by_outcome.items()]
            yield Grid(f'The words in "{name}" that favour each outcome', ["outcome", "words"], rows)
        yield Grid(
            "How far the predictions move when a column is shuffled, as a share of the moves of all that were tried",
            ["column", "share"],
            [[name, per_cent(round(share, 3))] for name, share in importances[:MOST_COLUMNS].items()],
        )

    def _where_wrong(self, spots: pd.DataFrame, worst: pd.DataFrame) -> Iterator[Item]:
        spots = spots.assign(miss=spots.miss.map(self.show)).rename(columns={"miss": self.miss})
        none = "No level or range of a column is clearly worse than the others."
        yield from (
            Heading("Where it goes wrong"),
            listed("The rows on which it does worst", spots) if len(spots) else none,
        )
        yield from self.mistakes()
        if len(worst):
            table = _with_places(worst.assign(actual=worst.actual.map(cell_text)).rename(index=str))
            yield listed("Its worst misses; check their targets", table)


class ClassesView(EvaluationView):
    loss, plain, miss, show = "log_loss", ("accuracy", "right"), "answers wrong", staticmethod(per_cent)

    def headline(self) -> str:
        scores, target, positive = self.scores, self.found.target, self.scores["positive"]
        rows, precision, recall = scores["by_class"][positive].values()
        if 1 - max(scores["baseline_shares"]) < RARE and rows and scores["lift"]:
            top = next(row for row in scores["lift"] if row["top"] == 0.1)
            share = rows / sum(counts["rows"] for counts in scores["by_class"].values())
            answers = f'The model never answers that "{target}" is "{positive}"; a threshold would make it.'
            if precision is not None:
                answers = (
                    f'The model finds {per_cent(recall)} of the test rows in which "{target}" is "{positive}", and is '
                    f"right {per_cent(precision)} of the times that it says so."
                )
            return (
                f"{answers} Such rows are {per_cent(share)} of all, and {per_cent(top['precision'])} of the tenth that "
                "it ranks highest."
            )
        is_idle = scores["accuracy"] <= scores["majority_accuracy"] and scores["threshold"] is None
        return (IDLE if is_idle and not self.found.caution else "") + (
            f'The model gets "{target}" right in {scores["accuracy"]:.1%} of the test rows; always answering the '
            f"commonest class gets {scores['majority_accuracy']:.1%}."
        )

    def how_good(self) -> Iterator[Item]:
        scores, rows, positive = self.scores, self.found.scored, self.scores["positive"]
        share, error = scores["accuracy"], scores["standard_errors"]["accuracy"]
        low, high = _wilson(share, min(share * (1 - share) / error**2, rows) if error else rows)
        yield (
            f"It answers right in {share:.1%} of {counted(rows, 'test row')}; on other such rows, expect {low:.1%} to "
            f"{high:.1%}."
        )
        if (area := scores["auc_by_class"][positive]) is not None:
            yield (
                f'Given one row that is "{positive}" and one that is not, the model picks the right one '
                f"{per_cent(area)} of the time (AUC {area:.3f}), and a coin 50%."
            )
            figure = plots.thresholds_figure(pd.DataFrame(scores["by_threshold"]), positive)
            yield Picture("thresholds", "A lower threshold finds more, with more false alarms.", figure)
        caption = "Whether the probabilities come true. The bars show what chance allows."
        yield Picture("calibration", caption, plots.calibration_figure(scores["calibration_by_class"]))
        if area is not None:
            yield Grid(
                f'Flagging a row as "{positive}" from each probability on',
                ["threshold", "rows flagged", "precision", "recall"],
                [list(map(per_cent, row.values())) for row in scores["by_threshold"]],
            )
            yield Grid(
                f'The test rows ranked likeliest to be "{positive}"',
                ["top", "share that is", "share of all found", "lift"],
                [[*map(per_cent, list(row.values())[:3]), f"{row['lift']:.1f}x"] for row in scores["lift"]],
            )

    def mistakes(self) -> Iterator[Item]:
        scores = self.scores
        if scores["confusion_matrix"] is not None:
            some = (
                f", for the {plots.MOST_CLASSES} commonest classes" if scores["classes"][plots.MOST_CLASSES :] else ""
            )
            figure = plots.confusion_figure(scores["confusion_matrix"], scores["classes"])
            yield Picture("assessment", f"The test rows' confusion matrix{some}.", figure)
        rows = [
            [str(label), *row.values(), scores["auc_by_class"].get(label)] for label, row in scores["by_class"].items()
        ]
        yield listed("By class", pd.DataFrame(rows, columns=["class", "test rows", "precision", "recall", "AUC"]))

    def effect(self, means: pd.DataFrame) -> tuple[str, pd.DataFrame]:
        """Of two classes, the one that is looked for; of more, the four that move most."""
        if means.shape[1] > 2:
            shown = means.iloc[:, np.argsort(-np.ptp(means.to_numpy(), 0))[:4]]
        else:
            shown = means.loc[:, means.columns == self.scores.get("positive", self.found.positive)]
        return f'the chance that {self.found.target} is "{shown.columns[0]}"', shown


class NumberView(EvaluationView):
    loss, plain, miss, show = "rmse", ("mean_absolute_error", "average miss"), "average miss", staticmethod(rounded)

    def headline(self) -> str:
        assert self.found.losses is not None
        scores, explained = self.scores, self.scores.get("r2", 0.0)
        share = f"{np.floor(explained * 100):.0f}%" if explained > 0 else "none"
        aside = f", R² {explained:.2f}" if explained < 0 else ""
        return (
            f'The model misses "{self.found.target}" by {rounded(scores["mean_absolute_error"])} on average, where '
            f"always guessing the mean misses by {rounded(self.found.losses.plain[BASELINE])}. It accounts for {share} "
            f"of the variation in the test rows (RMSE {rounded(scores['rmse'])}{aside})."
        ) + (f" Its 95% intervals hold {scores['coverage'][0.95]:.0%} of them." if scores["coverage"] else "")

    def how_good(self) -> Iterator[Item]:
        assert self.found.sample is not None
        coverage, rows = self.scores["coverage"], counted(self.found.scored, "test row")
        yield (
            f"Each prediction comes with a 95% interval. Those hold {coverage[0.95]:.1%} of the {rows}."
            if coverage
            else 'The model has no intervals. They need held-out rows: rounds="auto", or a patience.'
        )
        yield Picture(
            "fit",
            "The test rows against their predictions.",
            plots.scatter_figure(self.found.sample, self.found.target),
        )
        if coverage:
            yield Picture(
                "coverage", "Whether the intervals hold as many rows as they claim.", plots.coverage_figure(coverage)
            )

    def effect(self, means: pd.DataFrame) -> tuple[str, pd.DataFrame]:
        return f"the predicted {self.found.target}", means


def _of_the_test(scores: dict[Any, Any]) -> dict[str, Any]:
    return {f"test_{name}" if name in OF_THE_TEST else name: score for name, score in scores.items()}


def _with_places(table: pd.DataFrame) -> pd.DataFrame:
    """With the index as its first columns."""
    names = ["row" if name is None else name for name in table.index.names]
    return table.rename_axis(names).reset_index(allow_duplicates=True)


def _wilson(share: float, rows: float) -> tuple[float, float]:
    """A 95% interval for a share, which holds near 0 and 1 too."""
    shrinkage = Z_95**2 / max(rows, 1)
    reach = (shrinkage * share * (1 - share) + shrinkage**2 / 4) ** 0.5
    return (share + shrinkage / 2 - reach) / (1 + shrinkage), (share + shrinkage / 2 + reach) / (1 + shrinkage)
