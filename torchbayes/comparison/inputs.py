"""What a user gave -> the columns by their roles, with their levels in order, in the rows that can be used."""

import math
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from torchbayes.core.arrays import require_same_rows
from torchbayes.core.batches import Batch
from torchbayes.core.conversion import as_regressors, as_table, name_of
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Coded, Level, lowered
from torchbayes.core.notes import tell
from torchbayes.core.ranks import ALONE
from torchbayes.core.settings import column_position, listing, several
from torchbayes.core.table import Column, Table
from torchbayes.core.validation import structured

MOST_ARMS = 50
CONTROL = r"\b(control|ctrl|placebo|sham|baseline|holdout|untreated|usual care|standard|original|current|old)\b"
EVENTS: dict[object, float] = {0: 0, "no": 0, "false": 0, "censored": 0, 1: 1, "yes": 1, "true": 1, None: math.nan}


@dataclass(frozen=True)
class Study:
    """All tensors are (n,). Those but the table's are on the `device`."""

    table: Table  # of the columns that may be in a model, with names
    y: Table  # whole, so that it can name a row
    name: str  # of y
    treatment: str | None
    device: torch.device
    positions: Tensor  # of the rows among those that were given
    weights: Tensor | None
    groups: Tensor | None
    exposures: Tensor | None
    events: Tensor | None

    @cached_property
    def targets(self) -> Table:
        return self.y if len(self.positions) == self.y.rows else self.y.take(self.positions)

    @property
    def cells(self) -> Column:
        return self.targets.column(0)

    def place(self, row: int) -> str:
        """Of a row's target, for a message."""
        return self.y.place(0, int(self.positions[row]))

    def only(self, rows: Tensor) -> "Study":
        """(n,) bool."""
        if rows.all():
            return self
        at = rows.to(self.device).nonzero()[:, 0]
        taken: dict[str, Any] = {name: each[at] for name, each in vars(self).items() if isinstance(each, Tensor)}
        return replace(self, table=self.table.take(at), **taken)

    def usable(self) -> "Study":
        """Without the rows that have no weight, or lack a target, an event or an arm. It tells of those that lack."""
        gaps = {self.name: self.y.is_missing(0)} | ({} if self.events is None else {"event": self.events.isnan()})
        gaps |= {name: self.table.is_missing(self._position(name)) for name in several(self.treatment)}
        lacks = torch.stack([cells.to(self.device) for cells in gaps.values()]).any(0)
        where = ", ".join(f'{int(cells.sum()):,} in "{name}"' for name, cells in gaps.items() if cells.any())
        if lacks.all():
            raise InputError(f"Every row has a gap where a value is needed: {where}.")
        if where:
            tell(f"Left out {int(lacks.sum()):,} of {len(lacks):,} rows for gaps where a value is needed ({where}).")
        return self.only(~lacks if self.weights is None else ~lacks & (self.weights > 0))

    def arms(self) -> list[Level]:
        """The control first."""
        if self.treatment is None:
            return []
        arms = self.table.coded(self._position(self.treatment)).in_order()
        if len(arms) < 2:
            raise InputError(f'The treatment "{self.treatment}" has only one arm, {listing(arms)}, and needs two.')
        return [int(arm) if isinstance(arm, float) and arm.is_integer() else arm for arm in arms]

    def _position(self, name: str) -> int:
        return (self.table.names or []).index(name)


def study_of(X: Any, y: Any, sample_weight: Any, roles: Mapping[str, Any], device: torch.device | None) -> Study:
    """`roles` has the "groups", "exposure", "event", "treatment" and "order" of `compare_models`."""
    if y is None:
        raise InputError("y is missing. Call compare_models(X, y).")
    X, structure = structured(X, y, ALONE, {role: roles[role] for role in ("groups", "exposure")})
    given = Batch.of(as_regressors(X).dense(), _one_column(y, "y"), sample_weight)
    table, targets, name = given.table, given.y, (given.y.names or ["y"])[0]
    targets.require_no_infinity()
    device = device or (table.cells.device if isinstance(table.cells, Tensor) else torch.device("cpu"))
    groups = None if structure.groups is None else structure.subjects(table)
    events, of_events = _events(table, roles["event"])
    related = [given.weights, groups, structure.exposures(table), events]

    if not isinstance(order := roles["order"] or {}, Mapping):
        raise InputError(f"{table.argument('order')} must give some columns' levels, as in {{'arm': ['old']}}.")
    for column, first in order.items():
        if column == name:
            targets = _in_order(targets, 0, several(first))
        else:
            table = _in_order(table, _position(table, column, "order"), several(first))
    aside, treatment = {*structure.aside(table.width), of_events}, None
    names = table.names or [str(column) for column in range(table.width)]
    if roles["treatment"] is not None:
        if (at := _position(table, roles["treatment"], "treatment")) in aside:
            raise InputError(f'"{names[at]}" is the treatment, and cannot have another role too.')
        table, treatment = _with_arms(table, at), names[at]
    table = replace(table, names=names).only(sorted(set(range(table.width)) - aside))
    positions = torch.arange(table.rows, device=device)
    moved = (None if each is None else each.to(device) for each in related)
    return Study(table, targets, name, treatment, device, positions, *moved)


def _position(table: Table, column: object, argument: str) -> int:
    return column_position(column, table.names, table.width, table.argument(argument))


def _one_column(values: Any, title: str) -> Table:
    """A series goes as a frame, which keeps its name and any order of its levels."""
    if hasattr(values, "categories") and not hasattr(values, "to_frame"):
        values = sys.modules["pandas"].Series(values)
    name = name_of(values) or title
    table = as_table(values.to_frame(name=name) if hasattr(values, "to_frame") else values, title)
    if table.width != 1:
        raise InputError(f"{title} must be one column of numbers or labels.")
    return table


def _events(table: Table, event: Any) -> tuple[Tensor | None, int | None]:
    """1 for an event, 0 for a censored time and NaN for a gap: (n,). With the column of X, if one holds them."""
    if event is None:
        return None, None
    at = _position(table, event, "event") if isinstance(event, str | int) else None
    source = _one_column(event, "event") if at is None else table
    require_same_rows(table.rows, source.rows, (table.title, "event"))
    column = source.coded(at or 0)
    meanings = [EVENTS.get(lowered(level) if isinstance(level, str) else level, -1) for level in column.levels]
    events = torch.tensor(meanings, dtype=torch.float64, device=column.codes.device)[column.codes]
    if (events < 0).any():
        row = int((events < 0).long().argmax())
        raise InputError(
            f'{source.place(at or 0, row)}: "{column.levels[int(column.codes[row])]}" is neither 1, for an event, '
            "nor 0, for a time that is censored."
        )
    return events, at


def _in_order(table: Table, at: int, first: list[Level]) -> Table:
    """The column as a category whose levels begin with these, which may be given as text."""
    column = table.coded(at)
    levels = {key: level for level in column.in_order() for key in (str(level).removesuffix(".0"), level)}
    if absent := [level for level in first if level not in levels and str(level) not in levels]:
        raise InputError(f"{table.place(at)} has no level {listing(absent)}. It has {listing(column.in_order())}.")
    order = [levels[level if level in levels else str(level)] for level in first]
    return table.with_cells({at: replace(column, order=order)})


def _with_arms(table: Table, at: int) -> Table:
    """The treatment as a category, unless it is 0 or 1. Without an order, a name may tell the control."""
    column = table.coded(at)
    arms = column.in_order()
    if len(arms) > MOST_ARMS:
        raise InputError(f"{table.place(at)} has {len(arms):,} values, and a treatment may have {MOST_ARMS} arms.")
    if arms == [0, 1] and not isinstance(table.column(at), Coded):
        return table
    controls = [arm for arm in arms if re.search(CONTROL, lowered(str(arm)).replace("_", " "))]
    return _in_order(table, at, controls if len(controls) == 1 and not column.order else arms)
