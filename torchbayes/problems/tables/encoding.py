"""Checking a user's table for the models that compute with its columns."""

from dataclasses import replace

from torchbayes.core.encoder import MOST_LEVELS
from torchbayes.core.errors import InputError
from torchbayes.core.roles import left_out_notes
from torchbayes.data.source import DataSource
from torchbayes.data.split import TEST, Examples, Split
from torchbayes.data.tables import text_columns


def usable(data: DataSource, split: Split, most_levels: int = MOST_LEVELS) -> Split:
    """Without the columns that are empty, name the rows, or have too many levels."""
    X = split.train.X
    reasons = {column: why for column, role in enumerate(split.roles()) if (why := role.why_left_out(most_levels))}
    dropped, notes = X.columns[list(reasons)], left_out_notes(list(X.columns), reasons)
    if 0 < len(dropped) == X.shape[1]:
        raise InputError(f"{data.file} has no numbers or categories to predict from. {' '.join(notes)}")
    return split.changed(lambda _, rows: replace(rows, X=rows.X.drop(columns=dropped)), notes)


def with_numeric_target(data: DataSource, split: Split) -> Split:
    """Text in the target is an error, which names its place in the file."""
    if split.train.y.dtype.kind == "M":
        raise InputError(
            f'{data.file}: "{split.train.y.name}" holds dates, and the target must be a number. Set data.target, or '
            "give the number of days from some start."
        )

    def checked(part: str, rows: Examples) -> Examples:
        (data.tested if part == TEST else data).require_numbers(rows.y.to_frame())
        return rows

    return split.changed(checked)


def complete(data: DataSource, split: Split, *, advice: str = "") -> Split:
    """A missing number is an error, which names its place in the file."""
    texts = text_columns(split.train.X)

    def checked(part: str, rows: Examples) -> Examples:
        source = data.tested if part == TEST else data
        source.require_numbers(rows.X.drop(columns=texts), advice="Correct it or drop the row." + advice)
        return rows

    return split.changed(checked)


def columns_with_gaps(split: Split) -> list[str]:
    """Of numbers or dates."""
    gaps = split.train.X.isna().any() | split.test.X.isna().any()
    texts = text_columns(split.train.X)
    return [name for name in gaps.index[gaps] if name not in texts]
