"""What a report needs to know of the inside of a fitted ensemble."""

from typing import Any

from torchbayes.core.notes import collected_notes
from torchbayes.core.table import Table
from torchbayes.ensemble.model import Ensemble
from torchbayes.ensemble.scores import WordEffects


def word_effects(model: Ensemble) -> dict[str, WordEffects]:
    """Of each column that has words."""
    labels, names = model._classes or ["lower", "higher"], list(model.input_columns())
    return {names[at]: score.word_effects(labels) for at, score in model._column_scores.items() if score.phrases}


def members_rows(model: Ensemble, X: Any) -> dict[str, Table]:
    """The rows as each member gets them."""
    with collected_notes():  # which a prediction gives
        return model._members_tables(model._table(X))
