"""One warning for all the rows of a file that lie beyond a regression's training range."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from torchbayes.core.notes import Topic, told_notes
from torchbayes.core.ranks import Ranks
from torchbayes.data.files import place
from torchbayes.problems.tables.predictors import Predictor
from torchbayes.regression.bases.design import extrapolating


class Extrapolation:
    """The model itself would warn of each chunk, and count rows from the chunk's start."""

    def __init__(self, file: Path) -> None:
        self.file, self.rows, self.beyond, self.first = file, 0, 0, ""

    @contextmanager
    def counted(self, predictor: Predictor, X: pd.DataFrame) -> Iterator[None]:
        """Take note of these rows, and keep the model from warning of them."""
        self.rows += len(X)
        if found := predictor.beyond_range(X):
            name, beyond = found
            self.beyond += beyond.rows
            self.first = self.first or f'{place(self.file, X.index, beyond.row)}, column "{name}": {beyond.fault}'
        with told_notes(Topic.EXTRAPOLATION):
            yield

    def notes(self, ranks: Ranks) -> list[str]:
        rows, beyond, firsts = zip(*ranks.gather((self.rows, self.beyond, self.first)), strict=True)
        return [extrapolating(sum(beyond), sum(rows), next(filter(None, firsts)))] if any(beyond) else []
