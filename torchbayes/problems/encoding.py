"""Checking a user's table for the models that compute with its columns."""

from dataclasses import replace

from pandas.api.types import is_numeric_dtype

from torchbayes.core.encoder import MOST_LEVELS
from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing
from torchbayes.data.dates import require_clear_dates
from torchbayes.data.source import DataSource, Examples, Split


def usable(data: DataSource, split: Split, *, or_missing: bool = False) -> Split:
    """Without the columns that are empty or name the rows. A fault in the numbers is named by its place in the file."""
    X = split.train.X
    texts = [name for name in X.columns if not is_numeric_dtype(X[name]) and X[name].dtype.kind != "M"]
    for name in texts:
        require_clear_dates(X[name], data.file)
    dropped = [name for name in texts if X[name].nunique() > min(MOST_LEVELS, max(0.9 * len(X), 10))]
    dropped += [name for name in X.columns if X[name].isna().all()]
    if len(dropped) == X.shape[1]:
        raise InputError(
            f"{data.file} has no numbers or categories to predict from: {listing(dropped)} is free text or empty."
        )
    for rows in (split.train, split.test):
        data.require_numbers(rows.X.drop(columns=[*texts, *dropped]), or_missing=or_missing)
    train, test = (Examples(rows.X.drop(columns=dropped), rows.y) for rows in (split.train, split.test))
    note = f" Left out {listing(dropped)}: empty, or texts that hardly repeat." if dropped else ""
    return replace(split, train=train, test=test, account=split.account + note)
