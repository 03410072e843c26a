"""Which columns each member of an ensemble gets: the user's, and after those the parts of their dates."""

from collections.abc import Sequence
from typing import Any

from torchbayes.boosting import TreeLearner
from torchbayes.core.calendar import PARTS, telling_parts
from torchbayes.core.encoder import levels_of
from torchbayes.core.errors import InputError
from torchbayes.core.notes import tell
from torchbayes.core.roles import left_out_notes, roles_of
from torchbayes.core.sparse import SparseRows
from torchbayes.core.structure import Structure, with_columns
from torchbayes.core.table import Table
from torchbayes.core.zones import to_local

Calendar = Sequence[Sequence[Any]]  # (column, zone, part)


def usable_columns(table: Table, aside: Sequence[int], of_classes: bool) -> tuple[list[int], list[int]]:
    """Those of numbers, dates and categories, and those of free text."""
    if isinstance(table.cells, SparseRows):
        return [], list(range(table.width))
    plain, text, reasons = list[int](), list[int](), dict[int, str]()
    for column, role in enumerate(roles_of(table)):
        if column in aside:
            continue
        if role.is_free_text and of_classes:
            text.append(column)
        elif role.is_free_text:
            reasons[column] = "free text, which is read only for classes"
        elif reason := role.why_left_out(TreeLearner.takes_levels):
            reasons[column] = reason
        else:
            plain.append(column)
    notes = left_out_notes(table.names or range(table.width), reasons)
    if not (plain or text):
        raise InputError(f"X has no numbers or categories to predict from. {' '.join(notes)}")
    if plain:
        levels_of(table.only(plain), TreeLearner.takes_levels)  # names text among numbers
    for note in notes:
        tell(note)
    return plain, text


def calendar_of(table: Table, columns: Sequence[int]) -> Calendar:
    dates = ((column, zone) for column, zone in table.dates.items() if column in columns)
    return [(column, zone, part) for column, zone in dates for part in telling_parts(_local(table, column, zone))]


def with_calendar(table: Table, calendar: Calendar) -> Table:
    names = [f"{table.names[column] if table.names else column} ({part})" for column, _, part in calendar]
    return with_columns(table, names, [PARTS[part].of(_local(table, column, zone)) for column, zone, part in calendar])


def members_columns(
    table: Table, structure: Structure, plain: list[int], text: list[int], calendar: Calendar, of_classes: bool
) -> dict[str, list[int]]:
    """Positions in the table `with_calendar`. The trees and the additive model find a date's parts themselves."""
    parts = {table.width + at: part for at, (_, _, part) in enumerate(calendar)}
    exposure = [] if structure.exposure is None else [structure.exposure]
    columns = {"trees": plain + exposure} if plain else {}
    if structure.time in plain:
        timeless = [column for column in plain if column != structure.time and column not in table.dates]
        if timeless := timeless + [column for column, part in parts.items() if part != "day of year"]:
            columns["timeless_trees"] = timeless + exposure
    if plain:
        columns["additive"] = plain + exposure
    if of_classes:  # it reads only the text, if there is any, so that its evidence adds to the others'
        columns["naive_bayes"] = text or [*plain, *parts]
    return columns


def _local(table: Table, column: int, zone: str) -> Any:
    days = table.numbers([column])[:, 0].double()
    return to_local(days, zone) if zone else days
