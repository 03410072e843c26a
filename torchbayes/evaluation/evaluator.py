"""The one pass that predicts rows, scores them and checks them: whole, or a chunk at a time on any number of ranks."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchbayes.core.conversion import as_regressors, as_table, name_of
from torchbayes.core.errors import InputError
from torchbayes.core.leaks import leak_warnings, leaking_columns
from torchbayes.core.notes import Topic, collected_notes, topic_of
from torchbayes.core.ranks import ALONE, Ranks
from torchbayes.core.roles import Kind
from torchbayes.core.sampling import KEYS, shuffled
from torchbayes.core.settings import counted
from torchbayes.data.split import Examples
from torchbayes.evaluation.answer import Evaluation
from torchbayes.evaluation.checks import Checks
from torchbayes.evaluation.classes import ClassificationTask
from torchbayes.evaluation.decision import Decision
from torchbayes.evaluation.effects import effects_in, reasons, typical_cells
from torchbayes.evaluation.inputs import examples_of, index_of, model_inputs
from torchbayes.evaluation.numbers import RegressionTask
from torchbayes.evaluation.predictors import MODEL, TablePredictor, predictor_of
from torchbayes.evaluation.scoring import Arrays, Scored, Task, weak_spots

KEPT_CELLS = 4_000_000  # of the outputs, and of the inputs; of more, a random share is kept
KEPT_OUTPUTS, KEPT_INPUTS = 500_000, 40_000
MOST_SEARCHED = 40  # columns, for weak spots


class Sample:
    """The rows of the lowest keys, with their outputs. A row's key depends on its place alone."""

    def __init__(self, most: int) -> None:
        self.most, self.parts = most, list[tuple[Examples, Arrays]]()

    def add(self, rows: Examples, outputs: Arrays) -> None:
        self.parts.append((rows, outputs))
        if sum(len(rows) for rows, _ in self.parts) > 2 * self.most:
            self.parts = [self.gathered(ALONE)]

    def gathered(self, ranks: Ranks) -> tuple[Examples, Arrays]:
        parts, outputs = zip(*chain(*ranks.gather(self.parts)), strict=True)
        rows = Examples.joined(parts)
        places = rows.y.index.get_level_values(-1)
        keys = shuffled(places.to_numpy() if places.dtype.kind == "i" else np.arange(len(rows)), KEYS, seed=0)
        kept = np.sort(keys.argsort(kind="stable")[: self.most])
        return rows.take(kept), {name: np.concatenate([part[name] for part in outputs])[kept] for name in outputs[0]}


class Evaluator:
    """`source` is what the rows' index counts in."""

    def __init__(self, predictor: TablePredictor, decision: Decision, source: Path, ranks: Ranks = ALONE) -> None:
        self.predictor, self.decision, self.ranks = predictor, decision, ranks
        self.task: Task = ClassificationTask(predictor, decision) if predictor.classes else RegressionTask(predictor)
        self._checks, self._warnings = Checks(predictor, source), list[str]()
        self._scored, self._sums = 0, list[pd.DataFrame]()
        self._outputs = Sample(min(KEPT_OUTPUTS, KEPT_CELLS // self.task.width))
        self._inputs = Sample(min(KEPT_INPUTS, KEPT_CELLS // max(len(predictor.columns), self.task.width)))

    def steps(self, rows: int) -> list[slice]:
        """Runs of so many rows, each short enough to `add`."""
        step = max(1_000_000 // self.task.width, 1)  # so many cells of the output are in memory at once
        return [slice(start, start + step) for start in range(0, rows, step)]

    @torch.no_grad()
    def add(self, rows: Examples, inputs: Any = None) -> pd.DataFrame:
        """The predictions of some rows, in their order. `inputs` stands in for an X that no frame can hold."""
        is_usable = self._checks.usable(rows.X)
        usable = rows if is_usable.all() else rows.take(is_usable)
        has_target = usable.y.notna().to_numpy() & (usable.counts > 0)
        inputs = usable.inputs if inputs is None else inputs
        with collected_notes() as notes:
            outputs = self.task.outputs(inputs, usable.y)
            if len(usable):
                self._checks.add(usable.X, inputs, outputs[MODEL])
            if has_target.any():
                self._score(usable.take(has_target), {name: values[has_target] for name, values in outputs.items()})
        # The model counts from each chunk's start, and the checks tell of all.
        self._warnings += [str(note) for note in notes if topic_of(note) not in (Topic.EXTRAPOLATION, Topic.NEW_ROWS)]
        return pd.DataFrame(self.task.columns(outputs), np.flatnonzero(is_usable)).reindex(range(len(rows)))

    def finish(self, target: str, studied: Examples | None = None) -> Evaluation:
        """Effects and leaks are sought in the rows to be `studied`, or else in a sample of those that were scored."""
        counts, warnings, sums = zip(*self.ranks.gather((self._scored, self._warnings, self._sums)), strict=True)
        found, scored = dict[str, Any](), sum(counts)
        sample = self._inputs.gathered(self.ranks)[0] if scored else None
        with collected_notes() as told:
            if (studied := studied or sample) and studied.X.shape[1]:
                found |= effects_in(self.predictor, studied.X, target) | {"leaks": self._leaks(studied)}
            if sample:
                columns = list(found["importances"].index[:MOST_SEARCHED]) if found else []
                kept = Scored(*self._outputs.gathered(self.ranks), scored)
                found |= self._judged(pd.concat(chain(*sums)), kept, sample, columns)
            rows, drift, remarks = self._checks.findings(self.ranks, is_scored=bool(scored))
        return Evaluation(
            model=self.predictor.model,
            target=target,
            rows=rows,
            scored=scored,
            drift=drift,
            remarks=remarks,
            warnings=[*leak_warnings(found.get("leaks", []), target), *chain(*warnings), *map(str, told)],
            **vars(self.decision),
            **found,
        )

    def _score(self, rows: Examples, outputs: Arrays) -> None:
        self._scored += len(rows)
        self._sums.append(self.task.sums(rows, outputs))
        self._outputs.add(replace(rows, X=rows.X.iloc[:, :0]), outputs)
        self._inputs.add(rows, {})

    def _leaks(self, rows: Examples) -> list[str]:
        X = rows.X[rows.X.columns.intersection(self.predictor.named(Kind.NUMBER, Kind.CATEGORY, Kind.TEXT))]
        groups = None if rows.groups is None else torch.from_numpy(rows.groups.factorize()[0])
        return leaking_columns(
            as_regressors(X), as_table(rows.y.to_frame()), groups, of_classes=bool(self.predictor.classes)
        )

    def _judged(self, sums: pd.DataFrame, scored: Scored, sample: Examples, columns: list[str]) -> dict[str, Any]:
        verdict, y = self.task.verdict(sums, scored, self.predictor.memory), scored.rows.y
        table = pd.DataFrame({"actual": y.array, **self.task.columns(scored.outputs, in_full=False)}, y.index)
        worst = np.argsort(-verdict.blame, kind="stable")[:5]
        losses = pd.DataFrame(verdict.losses, ["loss", "standard_error", "plain"]).T
        if held_out := self.predictor.held_out_losses():
            losses = losses.reindex(list(held_out)).assign(held_out=pd.Series(held_out))
        return {
            "scores": verdict.scores,
            "caution": verdict.caution,
            "losses": losses,
            "sample": table.sample(min(4_000, len(table)), random_state=0),
            "worst_rows": table.iloc[worst[verdict.blame[worst] > 0]],
            "weak_spots": weak_spots(
                sample.X, verdict.misses[y.index.get_indexer(sample.y.index)], sample.X.columns.intersection(columns)
            ),
        }


def evaluated(
    model: Any, X: Any, y: Any, weights: Any, related: Mapping[str, Any], decided: tuple[Any, Any, Any]
) -> Evaluation:
    with collected_notes() as told:
        table = as_table(X)
        predictor = predictor_of(model, table.names or [name_of(X) or "0"])
        rows, inputs = examples_of(predictor, table, y, weights, related)
    decision = Decision.of(predictor).changed(predictor.classes, *decided)
    evaluator, index = Evaluator(predictor, decision, Path("X")), index_of(X, len(rows))
    predictions = evaluator.add(rows, inputs).set_axis(index)
    found = evaluator.finish(name_of(y) or model.memory.get("target") or "y")
    remarks = list(found.remarks)
    if y is not None:
        if not found.scored:
            raise InputError("No row has both a value of y and a prediction, so there is nothing to score.")
        if lacking := int(rows.y.isna().sum()):
            remarks.append(f'Left {counted(lacking, "row")} with no value of "{found.target}" out of the scores.')
        predictions.insert(0, "actual", rows.y.array)
        assert found.worst_rows is not None
        found = replace(found, worst_rows=found.worst_rows.set_axis(index[found.worst_rows.index]))
    warnings = [*told, *found.warnings]
    return replace(found, inputs=rows.X.set_axis(index), predictions=predictions, remarks=remarks, warnings=warnings)


def reasons_for(found: Evaluation, X: Any) -> pd.DataFrame:
    rows = found.inputs
    assert rows is not None
    predictor = predictor_of(found.model, list(rows.columns))
    typical = typical_cells(predictor, rows)
    if X is not None:
        rows = model_inputs(predictor, as_table(X))
        rows = rows.set_axis(index_of(X, len(rows)))
    return reasons(predictor, Decision(found.positive, found.threshold), rows, typical)
