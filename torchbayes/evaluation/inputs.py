"""Whatever a user passes as a table -> a frame with a model's own columns, as a file's rows are."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from torchbayes.core.arrays import SparseRows, as_row_weights, require_same_rows
from torchbayes.core.conforming import as_in_training, conformed
from torchbayes.core.conversion import as_table
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Coded
from torchbayes.core.notes import collected_notes
from torchbayes.core.ranks import ALONE
from torchbayes.core.roles import Kind
from torchbayes.core.table import Table
from torchbayes.core.validation import structured
from torchbayes.core.zones import as_datetimes
from torchbayes.data.model_inputs import sources_of
from torchbayes.data.split import Examples
from torchbayes.evaluation.predictors import TablePredictor


def examples_of(
    predictor: TablePredictor, table: Table, y: Any, weights: Any, related: Mapping[str, Any]
) -> tuple[Examples, Table | None]:
    """The rows, numbered from 0; and the table too if it is sparse, since then they have no columns."""
    frame = model_inputs(predictor, table)
    rows = with_relations(predictor, Examples(frame, _targets(predictor, y, len(frame)).set_axis(frame.index)))
    given, structure = structured(table, True, ALONE, related)
    related_cells: dict[str, Any] = {
        field: pd.Series(_cells(given, column), frame.index, name=f"(given {field})")
        for field, column in {"groups": structure.groups, "times": structure.time}.items()
        if column is not None
    }
    rows = replace(rows, **related_cells)
    if (counts := as_row_weights(weights, len(frame))) is not None:
        rows = replace(rows, weights=pd.Series(counts.cpu().numpy(), frame.index))
    return rows.take(slice(None)), table if isinstance(table.cells, SparseRows) else None


def with_relations(predictor: TablePredictor, rows: Examples) -> Examples:
    """With the groups and the times of the columns that had them in training, where these are filled."""
    named = predictor.memory.get("related", {})
    columns = (rows.X.get(named.get(role, "")) for role in ("groups", "time"))
    groups, times = (None if column is None or column.isna().any() else column for column in columns)
    return replace(rows, groups=groups, times=times if times is not None and times.dtype.kind in "iufM" else None)


def model_inputs(predictor: TablePredictor, table: Table) -> pd.DataFrame:
    """Spelt as in training. A column that the model can do without is all gaps."""
    known, index = predictor.columns, pd.RangeIndex(table.rows, name="row")
    if isinstance(table.cells, SparseRows):
        return pd.DataFrame(index=index)
    names = table.names or list(known)[: table.like(None, len(known)).width]
    sources = sources_of("X", names, known)
    table = replace(table.only([names.index(source) for source in sources.values()]), names=list(sources))
    table = conformed(
        table, {at: known[name].levels for at, name in enumerate(sources) if known[name].kind is not Kind.NUMBER}
    )
    with collected_notes():  # the checks tell of these
        table = as_in_training(table, [known[name] for name in sources])
    return pd.DataFrame({name: _cells(table, at) for at, name in enumerate(sources)}, index).reindex(
        columns=list(known)
    )


def index_of(X: Any, rows: int) -> "pd.Index[Any]":
    return X.index if isinstance(X, pd.DataFrame | pd.Series) else pd.RangeIndex(rows)


def _targets(predictor: TablePredictor, y: Any, rows: int) -> "pd.Series[Any]":
    if y is None:
        return pd.Series(np.full(rows, np.nan))
    table = as_table(y, "y")
    require_same_rows(rows, table.rows)
    if table.width != 1 or table.dates:
        raise InputError("y must be one column of labels or numbers.")
    table.require_no_infinity()
    return pd.Series(
        _cells(conformed(table, {0: predictor.classes}), 0) if predictor.classes else table.host_numbers(0)
    )


def _cells(table: Table, column: int) -> Any:
    cells = table.column(column)
    if isinstance(cells, Coded):
        return np.array(cells.levels, object)[cells.codes.cpu().numpy()]
    if column not in table.dates:
        return (cells.double() if cells.is_floating_point() else cells).numpy(force=True)
    dates, zone = pd.DatetimeIndex(as_datetimes(cells)), table.dates[column]
    return (dates.tz_localize("UTC").tz_convert(zone) if zone else dates).array
