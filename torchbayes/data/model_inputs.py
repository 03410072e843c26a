"""A new file's cells as the columns that a saved model learnt."""

from dataclasses import replace
from typing import Any

import pandas as pd

from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing, suggestion
from torchbayes.data.columns import TEXT, respelled
from torchbayes.data.dates import require_clear_dates
from torchbayes.data.options import as_names, folded
from torchbayes.data.schema import Schema
from torchbayes.data.source import DataSource


class ModelInputs:
    """`columns` has each column's levels: None for numbers, [] for free text, [None] if it is ignored.

    `head` is the file's first rows, or all of them.
    """

    def __init__(self, data: DataSource, head: pd.DataFrame, columns: dict[str, list[Any] | None]) -> None:
        self.data, self.columns = data, columns
        self.numeric = [name for name, levels in columns.items() if levels is None]
        needed = [name for name, levels in columns.items() if levels != [None]]
        present = {folded(name): name for name in head.columns}
        found = {name: name if name in head.columns else present.get(folded(name)) for name in needed}
        if list(columns) == [str(position) for position in range(head.shape[1])]:  # fitted on columns without names
            found = {name: head.columns[int(name)] for name in needed}
        if absent := [name for name, source in found.items() if source is None]:
            raise InputError(
                f"{data.file} lacks columns that the model needs: "
                f"{listing(absent)}.{suggestion(absent[0], head.columns)}"
            )
        self.sources = found
        texts = [name for name in needed if (own := columns[name]) is not None and all(isinstance(v, str) for v in own)]
        reading = replace(data, categories=[*texts, *as_names(data.categories)])
        schema = Schema.of(self._renamed(head), data.file, reading)
        self.schema = replace(schema, kinds=schema.kinds | dict.fromkeys(texts, TEXT))
        self.labelled = [name for name in texts if columns[name]]

    def of(self, cells: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, list[str]]]:
        """Typed and spelled as the model learnt them, with the labels that it never saw."""
        X, unseen = self.schema.typed(self._renamed(cells)).reindex(columns=list(self.columns)), {}
        for name in self.numeric:
            require_clear_dates(X[name], self.data.file)
        self.data.require_numbers(X[self.numeric], or_missing=True)
        for name in self.labelled:
            spelled = respelled(X[name], self.columns[name] or [])
            if new := [label for label in X[name][spelled.isna()].dropna().unique() if folded(label) != "na"]:
                unseen[name] = new
            X[name] = spelled.fillna(X[name].where(X[name].isin(new)))
        return X, unseen

    def _renamed(self, cells: pd.DataFrame) -> pd.DataFrame:
        return cells[list(self.sources.values())].set_axis(list(self.sources), axis=1)
