"""problem=fit: the best model of a user's table."""

from dataclasses import replace
from typing import Any

import pandas as pd

from torchbayes.core.notes import collected_notes
from torchbayes.core.ranks import ALONE
from torchbayes.core.sampling import in_sample
from torchbayes.data.source import DataSource
from torchbayes.data.split import TRAIN, Examples, Split, Stratify
from torchbayes.ensemble import Ensemble
from torchbayes.ensemble.task import are_classes
from torchbayes.ensemble.training import most_rows
from torchbayes.problems.builder import Builder
from torchbayes.problems.tables import fit_report
from torchbayes.problems.tables.assessment import MODEL, assess
from torchbayes.problems.tables.decision import Decision, decision_for
from torchbayes.problems.tables.drivers import drivers_of
from torchbayes.problems.tables.encoding import with_numeric_target
from torchbayes.problems.tables.extrapolation import Extrapolation
from torchbayes.problems.tables.outcome import load, outcome
from torchbayes.problems.tables.prediction_errors import LEVELS, Forecast, measured
from torchbayes.problems.tables.tested import Arrays
from torchbayes.problems.workspace import Workspace
from torchbayes.report.result import Result
from torchbayes.report.tables import LongCsv

MOST_BYTES = 400_000_000  # of the rows that are learnt from, which matters where they hold text


def run(
    data: DataSource,
    model: Builder[Ensemble],
    workspace: Workspace,
    threshold: float | None = None,
    positive: object = None,
) -> Result:
    if workspace.ranks.index:  # an ensemble is not shared
        return Result("", "")
    task = model().task
    split = load(data, ALONE, _stratify(task))
    split = split if split.stratified else with_numeric_target(data, split)
    decision = decision_for(split, positive, threshold)
    make = "classify" if split.stratified else "regress"

    train = _gathered(split, data.seed, with_test=False)
    fitted = model(task=make).fit(train.X, train.y)
    notes = _sampled(len(train), split.counts.train) + fitted.notes
    if task == "auto" and train.y.dtype.kind in "iuf":
        taken, other = ("classes", "regress") if split.stratified else ("a number", "classify")
        notes.insert(0, f'Took "{train.y.name}" for {taken}; model.task={other} says otherwise.')

    predictions = replace(workspace, ranks=ALONE).long_csv() if split.counts.test else None
    extrapolation = Extrapolation(data.tested.file)
    page = _tested(fitted, decision, split, predictions, extrapolation)
    notes += extrapolation.notes(ALONE)  # no warning, since the scores already count those rows
    drivers = drivers_of(fitted, train.sample(5_000, data.seed), decision)
    numbers = page.numbers | drivers.numbers
    numbers |= {"task": fitted.task, "weights": fitted.weights, "held_out_losses": fitted.held_out_losses}

    # More rows would change nothing if those were already a random sample of all.
    if split.counts.test and not (len(train) < split.counts.train and data.split != "last"):
        del train
        every = _gathered(split, data.seed, with_test=True)
        with collected_notes():  # which the first fit gave
            fitted = model(task=make).fit(every.X, every.y)
        is_sampled = len(every) < split.counts.train + split.counts.test
        rows = f"{len(every):,} rows" if is_sampled else f"all {len(every):,} rows"
        notes.append(f"After the test, the saved model was fitted again on {rows}.")
    body = page.body(drivers)
    result = outcome(
        f"The best model of {data.file.name}", page.answer, numbers, body, fitted, split, predictions, decision
    )
    result.notes += notes
    return result


def _stratify(task: str) -> Stratify:
    def holds_classes(counts: "pd.Series[int]") -> bool:
        if counts.index.dtype.kind not in "iuf":
            return counts.index.dtype.kind != "M"
        return len(counts) > 0 and are_classes(counts.index.to_numpy(), counts.to_numpy())

    return holds_classes if task == "auto" else task == "classify"


def _gathered(split: Split, seed: int, *, with_test: bool) -> Examples:
    """In memory. Of more rows than any member takes, a random sample, and a few of each class that it would lack."""
    total = split.counts.train + (split.counts.test if with_test else 0)
    sample = split.train.X
    most = min(most_rows(sample.shape[1]), MOST_BYTES * len(sample) // int(sample.memory_usage(deep=True).sum()))
    parts, start, seen = [], 0, set[Any]()
    for rows in (rows for part, rows in split.parts("Reading") if with_test or part == TRAIN):
        chosen = in_sample(start, len(rows), total, most, seed)
        if split.stratified and total > most:
            chosen |= (~rows.y.duplicated() & ~rows.y.isin(seen)).to_numpy()
            seen.update(rows.y.unique())
        parts.append(rows if chosen.all() else rows.take(chosen))
        start += len(rows)
    X = pd.concat([rows.X for rows in parts])
    y = pd.concat([rows.y for rows in parts])
    return Examples(X, y).take(slice(None))


def _sampled(rows: int, total: int) -> list[str]:
    if rows >= total:
        return []
    return [f"Learnt from a random {rows:,} of the {total:,} training rows, the most that a member takes."]


def _tested(
    fitted: Ensemble, decision: Decision | None, split: Split, predictions: LongCsv | None, extrapolation: Extrapolation
) -> fit_report.Page:
    def chances(X: pd.DataFrame) -> Arrays:
        with extrapolation.counted(fitted, X):
            outputs = {name: logs.exp().cpu().numpy() for name, logs in fitted.by_member(X).items()}
        return {MODEL: outputs.pop("ensemble")} | outputs

    def forecast(part: str, X: pd.DataFrame, y: Any) -> Forecast:
        with extrapolation.counted(fitted, X):
            outputs = fitted.by_member(X)
        mean = outputs.pop("ensemble")
        return Forecast(mean, fitted.interval(X, LEVELS, around=mean), others=outputs)

    if predictions is None:
        return fit_report.of_no_test(fitted, split)
    if decision:
        found = assess(chances, fitted.classes.tolist(), decision, split, predictions, on_training=False)
        return fit_report.of_classes(fitted, found, split)
    return fit_report.of_a_number(fitted, measured(split, predictions, forecast, on_training=False), split)
