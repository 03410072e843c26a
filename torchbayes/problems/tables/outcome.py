"""The first and the last step of a problem that learns from a table."""

from typing import Any

from torchbayes.core.ranks import Ranks
from torchbayes.data.source import DataSource
from torchbayes.data.split import Split, Stratify
from torchbayes.data.stream import open_split
from torchbayes.problems.tables.decision import Decision
from torchbayes.problems.tables.leaks import warn_of_leaks
from torchbayes.problems.tables.reasons import typical_memory
from torchbayes.report.result import Item, Result, counted
from torchbayes.report.tables import LongCsv
from torchbayes.storage.readings import remember_reading
from torchbayes.storage.settings import Model


def load(data: DataSource, ranks: Ranks, stratify: Stratify = False) -> Split:
    split = open_split(data, ranks, stratify=stratify)
    warn_of_leaks(split.train, of_classes=split.stratified)
    return split


def outcome(
    title: str,
    answer: str,
    numbers: dict[str, Any],
    body: list[Item],
    model: Model,
    split: Split,
    predictions: LongCsv | None,
    decision: Decision | None = None,
) -> Result:
    """The model goes with all that `predict` will need to know."""
    remember_reading(
        model, {**split.memory, **typical_memory(split.train.X), **(decision.memory() if decision else {})}
    )
    notes = [*split.notes, *(decision.notes() if decision else [])]
    files: dict[str, Any] = {"predictions.csv": predictions.collect()} if predictions else {}
    return Result(title, answer, split.numbers() | numbers, body, notes, files, model=model)


def untested(title: str, model: Model, split: Split, decision: Decision | None = None) -> Result:
    rows = counted(split.counts.train, "row")
    answer = f'The model learnt "{split.train.y.name}" from all {rows}. None was held out, so there is no test score.'
    return outcome(title, answer, {}, [], model, split, None, decision)
