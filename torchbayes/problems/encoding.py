"""A user's table as numbers, for the models that take nothing else."""

from dataclasses import replace

import pandas as pd
from pandas.api.types import is_numeric_dtype

from torchbayes.core.errors import InputError
from torchbayes.data.source import DataSource, Examples, Split

MOST_LEVELS = 200


def as_numeric(data: DataSource, split: Split) -> Split:
    """Each text column becomes one column of 0 and 1 for each level that the training rows have."""
    X = split.train.X
    levels = {name: sorted(X[name].dropna().unique()) for name in X if not is_numeric_dtype(X[name])}
    for name, values in levels.items():
        if len(values) > MOST_LEVELS:
            raise InputError(
                f'{data.file}, column "{name}": {len(values):,} different texts, more than the {MOST_LEVELS} '
                "that a column of categories may have. If it names the rows, remove it."
            )

    def encoded(rows: Examples) -> Examples:
        numbers = rows.X.drop(columns=list(levels))
        data.require_numbers(numbers)
        marks = {f"{name}={v}": (rows.X[name] == v).astype(float) for name, values in levels.items() for v in values}
        return Examples(pd.concat([numbers, pd.DataFrame(marks, index=numbers.index)], axis=1), rows.y)

    return replace(split, train=encoded(split.train), test=encoded(split.test))
