"""One warning for all the rows of a file that lie beyond a regression's training range."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
from torch import nn

from torchbayes.core.columns import Kind
from torchbayes.core.notes import collected_notes, tell
from torchbayes.core.ranks import Ranks
from torchbayes.data.files import place
from torchbayes.regression import BasisRegression
from torchbayes.regression.bases.design import extrapolating


class Extrapolation:
    """The model itself would warn of each chunk, and count rows from the chunk's start."""

    def __init__(self, file: Path) -> None:
        self.file, self.rows, self.beyond, self.first = file, 0, 0, ""

    @contextmanager
    def counted(self, model: nn.Module, X: pd.DataFrame) -> Iterator[None]:
        """Take note of these rows, and keep the model from warning of them. Only a regression extrapolates."""
        self.rows += len(X)
        curve = next((part for part in model.modules() if isinstance(part, BasisRegression)), None)
        names = [name for name, own in curve.input_columns().items() if own.kind is not Kind.GROUP] if curve else []
        if curve and (beyond := curve.beyond_range(X[names] if set(names) <= set(X.columns) else X)):
            name = list(curve.input_columns())[beyond.column]
            self.beyond += beyond.rows
            self.first = self.first or f'{place(self.file, X.index, beyond.row)}, column "{name}": {beyond.fault}'
        with collected_notes() as notes:
            yield
        for note in notes:
            if not note.startswith("Extrapolating"):
                tell(note)

    def notes(self, ranks: Ranks) -> list[str]:
        rows, beyond, firsts = zip(*ranks.gather((self.rows, self.beyond, self.first)), strict=True)
        return [extrapolating(sum(beyond), sum(rows), next(filter(None, firsts)))] if any(beyond) else []
