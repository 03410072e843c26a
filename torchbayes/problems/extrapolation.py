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
        self.rows += len(X)
        if beyond := model.beyond_range(X):
            name = list(model.input_columns())[beyond.column]
            self.beyond += beyond.rows
            self.first = self.first or f'{place(self.file, X.index, beyond.row)}, column "{name}": {beyond.fault}'
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Extrapolating")
            yield

    def warn(self, ranks: Ranks) -> None:
        rows, beyond, firsts = zip(*ranks.gather((self.rows, self.beyond, self.first)), strict=True)
        if any(beyond):
            warn(extrapolating(sum(beyond), sum(rows), next(filter(None, firsts))))
