"""problem=predict: a saved model on a new file."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from torchbayes.core.attribution import TYPICAL_FROM
from torchbayes.core.errors import InputError, NotFittedError
from torchbayes.core.notes import tell
from torchbayes.core.settings import counted
from torchbayes.core.table_model import TableModel
from torchbayes.data.cells import Cells
from torchbayes.data.guesses import CLASSES, MEASUREMENT, as_labels_among
from torchbayes.data.model_inputs import schema_like
from torchbayes.data.options import folded
from torchbayes.data.source import DataSource
from torchbayes.data.split import Examples
from torchbayes.data.survey import Schema, Survey
from torchbayes.evaluation.decision import Decision
from torchbayes.evaluation.effects import reasons as reasons_of
from torchbayes.evaluation.effects import typical_cells
from torchbayes.evaluation.evaluator import Evaluator
from torchbayes.evaluation.inputs import with_relations
from torchbayes.evaluation.predictors import TablePredictor, predictor_of
from torchbayes.problems.workspace import Workspace
from torchbayes.report.result import Result, listed
from torchbayes.report.views.evaluation import view_of
from torchbayes.storage import load

SHOWN_ROWS = 15


def run(
    data: DataSource,
    workspace: Workspace,
    model_path: str | None,
    reasons: bool = False,
    threshold: float | None = None,
    positive: object = None,
    costs: object = None,
) -> Result:
    predictor, ranks = _opened(model_path, workspace), workspace.ranks
    memory, decision = predictor.memory, Decision.of(predictor).changed(predictor.classes, positive, threshold, costs)
    schema = schema_like(data, ranks, predictor.columns, memory)
    targets = _targets_in(schema.survey, memory, predictor.classes)
    typical, told = _typical(predictor, schema, decision.positive) if reasons else (None, [])
    evaluator, predictions = Evaluator(predictor, decision, data.file, ranks), workspace.long_csv()
    answers, shown = Counter[Any](), list[pd.DataFrame]()
    for chunk in schema.survey.reader.chunks("Predicting"):
        for cells in map(chunk.take, evaluator.steps(len(chunk))):
            X, written = schema.table([cells]).reindex(columns=list(predictor.columns)), cells.as_written()
            y = _read(targets, cells, predictor.classes).set_axis(X.index)
            added = evaluator.add(with_relations(predictor, Examples(X, y))).set_axis(written.index)
            answers.update(
                added.predicted.value_counts().to_dict() if predictor.classes else {None: added.iloc[:, 0].count()}
            )
            if typical is not None:
                added = added.join(reasons_of(predictor, decision, X, typical).set_axis(written.index))
            while not written.columns.intersection(added.columns).empty:
                added = added.add_suffix("_new")
            predictions.add(pd.concat([written, added], axis=1))
            if sum(map(len, shown)) < SHOWN_ROWS:
                shown.append(pd.concat([part.iloc[:SHOWN_ROWS, :5] for part in (written, added)], axis=1))
    answers, found = Counter(ranks.total(answers)), evaluator.finish(memory.get("target", ""))
    if not (predicted := int(answers.total())):
        raise InputError(f"Every row of {data.file} lacks a number that the model needs.")
    result = view_of(found).result()
    result.numbers |= {"rows_read": found.rows, "rows_predicted": predicted}
    result.numbers |= {"predicted_counts": dict(answers.most_common())} if predictor.classes else {}
    first = pd.concat(table for tables in ranks.gather(shown) for table in tables).head(SHOWN_ROWS)
    where = f"Predicted {predicted:,} of {counted(found.rows, 'row')} with the saved {type(predictor.model).__name__}"
    return replace(
        result,
        title=f"Predictions for {data.file.name}",
        body=[listed("The first rows and columns", first.astype(object).where(first.notna(), None)), *result.body],
        answer=f"{where}; they are in predictions.csv. {result.answer}",
        notes=[f"Read {counted(found.rows, 'row')}.", *schema.lines(), *told, *result.notes],
        csv_files={"predictions.csv": predictions.collect()},
    )


def _opened(path: str | None, workspace: Workspace) -> TablePredictor:
    if path is None:
        raise InputError("problem=predict needs a saved model. Name it with model_path=FILE.")
    if not isinstance(model := load(str(path)), TableModel):
        raise InputError(f"{path} finds changepoints, and has nothing to predict. Use problem=segment.")
    try:
        return predictor_of(model.to(workspace.device))
    except NotFittedError as error:
        raise InputError(f"{path} was saved before it was fitted.") from error


def _targets_in(survey: Survey, memory: Mapping[str, Any], classes: list[Any]) -> Schema | None:
    """How to read the target, if the file has it."""
    target = memory.get("target", "")
    source = next((name for name in survey.names if target and folded(name) == folded(target)), None)
    are_labels = classes and all(isinstance(label, str) for label in classes)
    guesses = [as_labels_among(set(classes))] if are_labels else CLASSES if classes else MEASUREMENT
    return survey.schema({target: guesses}, memory.get("columns"), {target: source}) if source else None


def _read(targets: Schema | None, cells: Cells, classes: list[Any]) -> "pd.Series[Any]":
    """Rows whose target is missing, or is no number where one is wanted, are not scored."""
    try:
        if targets and ((y := targets.table([cells]).iloc[:, 0]).dtype.kind in "iuf" or classes):
            return y
    except InputError as error:
        tell(f"Some rows were not scored: {error}")
    return pd.Series(np.full(len(cells), np.nan))


def _typical(predictor: TablePredictor, schema: Schema, positive: object) -> tuple[Mapping[str, Any], list[str]]:
    """The cells that reasons are measured from, and notes that say how to read those."""
    of = f'"{positive}"' if len(predictor.classes) == 2 and positive is not None else "the answer"
    effect = f"does to the odds of {of}" if predictor.classes else "adds to the prediction"
    notes = [f"A reason says what a cell {effect}, beside a typical cell."]
    if "typical" in predictor.memory or predictor.has_term_for_each_column:
        return predictor.memory.get("typical", {}), notes
    first = next((cells.take(slice(TYPICAL_FROM)) for cells in schema.survey.chunks("Reading") if len(cells)), None)
    tables = schema.survey.reader.ranks.gather(schema.table([first]) if first else None)
    X = next(table for table in tables if table is not None).reindex(columns=list(predictor.columns))
    borrowed = "The model keeps no typical cells, so they are those of this file's first rows."
    return typical_cells(predictor, X), [*notes, borrowed]
