"""Checking a user's table for the models that compute with its columns."""

import math

from torchbayes.core.encoder import MOST_LEVELS
from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing
from torchbayes.data.columns import text_columns
from torchbayes.data.dates import require_clear_dates
from torchbayes.data.source import DataSource
from torchbayes.data.split import TEST, Examples, Split


def usable(data: DataSource, split: Split) -> Split:
    """Without the columns that are empty or name the rows."""
    X = split.train.X
    for name in X.columns:
        require_clear_dates(X[name], data.file)
    most = {name: min(MOST_LEVELS, max(0.9 * split.counts.train, 10)) for name in text_columns(X)}
    dropped = [name for name in X.columns if not 0 < split.distinct_values(name) <= most.get(name, math.inf)]
    if len(dropped) == X.shape[1]:
        raise InputError(
            f"{data.file} has no numbers or categories to predict from: {listing(dropped)} is free text or empty."
        )
    note = f" Left out {listing(dropped)}: empty, or texts that hardly repeat." if dropped else ""
    return split.changed(lambda _, rows: Examples(rows.X.drop(columns=dropped), rows.y), note)


def complete(data: DataSource, split: Split, *, numeric_target: bool = False, advice: str = "") -> Split:
    """A missing number is an error, which names its place in the file."""
    texts = text_columns(split.train.X)

    def checked(part: str, rows: Examples) -> Examples:
        source = data.tested if part == TEST else data
        source.require_numbers(rows.X.drop(columns=texts), advice="Correct it or drop the row." + advice)
        if numeric_target:
            source.require_numbers(rows.y.to_frame())
        return rows

    return split.changed(checked)
