"""One warning for all the rows of a file that lie beyond a regression's training range."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from torchbayes.core.errors import warn
from torchbayes.core.ranks import Ranks
from torchbayes.data.files import place
from torchbayes.regression import BasisRegression
from torchbayes.regression.bases.design import extrapolating


class Extrapolation:
    """The model itself would warn of each chunk, and count rows from the chunk's start."""

    def __init__(self, file: Path) -> None:
        self.file, self.rows, self.beyond, self.first = file, 0, 0, ""

    @contextmanager
    def counted(self, model: BasisRegression, X: pd.DataFrame) -> Iterator[None]:
        """Take note of these rows, and keep the model from warning of them."""
        table = model._design.table(X)
        outside = model._design.outside(table)
        self.rows, self.beyond = self.rows + len(X), self.beyond + int(outside.any(1).sum())
        if self.beyond and not self.first:
            row, column, fault = model._design.first_outside(table, outside)
            self.first = f'{place(self.file, X.index, row)}, column "{model._design.encoder.name(column)}": {fault}'
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Extrapolating")
            yield

    def warn(self, ranks: Ranks) -> None:
        rows, beyond, firsts = zip(*ranks.gather((self.rows, self.beyond, self.first)), strict=True)
        if any(beyond):
            warn(extrapolating(sum(beyond), sum(rows), next(filter(None, firsts))))
