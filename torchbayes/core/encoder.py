"""A table's columns as numbers and as codes of categories, for the models that compute with them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate, chain
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor

from torchbayes.core.arrays import require_finite
from torchbayes.core.conforming import Zones, conformed
from torchbayes.core.devices import is_tracing
from torchbayes.core.errors import InputError
from torchbayes.core.levels import MOST_LEVELS, Coded, Level, as_keys, ordered
from torchbayes.core.pickling import Stateful
from torchbayes.core.roles import InputColumn, Kind
from torchbayes.core.table import Table
from torchbayes.core.validation import Structure
from torchbayes.core.zones import clock_changes, shifted

Levels = dict[int, list[Level]]  # of each column of categories, by its position


def levels_of(table: Table, most: int = MOST_LEVELS, aside: Collection[int] = ()) -> Levels:
    cells = table.cells if isinstance(table.cells, list) else []
    found = {index: ordered(column.levels) for index, column in enumerate(cells) if isinstance(column, Coded)}
    found = {index: levels for index, levels in found.items() if index not in aside}
    for index, levels in found.items():
        if levels and isinstance(levels[-1], str) and not isinstance(levels[0], str):
            table.numbers([index])  # text among numbers is a mistake, which this names
        _require_few_levels(table, index, len(levels), most)
    return found


def _require_few_levels(table: Table, column: int, levels: int, most: int) -> None:
    if levels > most:
        raise InputError(
            f"{table.place(column)} has {levels:,} different values, and a column of categories may have "
            f"{most:,}. If it names the rows, leave it out."
        )


class Encoder(Stateful):
    """Remembers which columns are categories, and their levels."""

    _described_by = ("names", "numeric", "categorical", "levels", "zones", "places", "aside", "subjects")
    zones: Zones = ()
    places: Mapping[str, int] = MappingProxyType({})  # of the `structure`
    aside: Sequence[int] = ()  # the columns that are neither numeric nor categorical inputs
    subjects: Sequence[Level] = ()  # the groups that the model knows

    def __init__(self, title: str) -> None:
        super().__init__()
        self.title = title
        self.names: list[str] | None = None
        self.numeric: list[int] = []
        self.categorical: list[int] = []
        self.levels: list[list[Level]] = []
        self.arrange(Structure(), 0)
        self._clocks: dict[int, Any] = {}  # of each numeric input that has a zone, its `clock_changes`
        self._places: list[dict[Level | None, int]] = []  # of each category's levels

    @property
    def structure(self) -> Structure:
        return Structure(**self.places)

    def arrange(self, structure: Structure, width: int, subjects: Sequence[Level] = ()) -> None:
        """Set which columns of a table of this width are groups, time or exposure. Call it before `learn`."""
        self.places, self.aside, self.subjects = structure.state(), structure.aside(width), subjects

    @property
    def width(self) -> int:
        return len(self.numeric) + len(self.categorical) + len(self.aside)

    def name(self, column: int) -> str:
        if self.names:
            return self.names[column]
        return f"x{column}" if self.width > 1 else "x"

    def columns(self) -> dict[str, InputColumn]:
        """What each column holds, by its name or else its position."""
        levels = dict(zip(self.categorical, self.levels, strict=True))
        found = [InputColumn.with_levels(levels.get(index)) for index in range(self.width)]
        if (groups := self.structure.groups) is not None:
            found[groups] = InputColumn(Kind.GROUP, self.subjects)
        given = self.width - self.structure.added
        return dict(zip((self.names or list(map(str, range(given))))[:given], found[:given], strict=True))

    def learn(self, head: Table, found: Iterable[Levels], most: int = MOST_LEVELS) -> None:
        """Take the columns of `head`, with the `levels_of` each part of the rows."""
        every: dict[int, set[Level]] = {}
        for part in found:
            for index, levels in part.items():
                every.setdefault(index, set()).update(levels)
                _require_few_levels(head, index, len(every[index]), most)
        self.names, self.categorical = head.names, sorted(every)
        self.numeric = [index for index in range(head.width) if index not in every and index not in self.aside]
        self.levels = [ordered(every[index]) for index in self.categorical]
        self.zones = sorted(head.dates.items())
        self._prepare()

    def set_extra_state(self, state: Tensor) -> None:
        super().set_extra_state(state)
        self.places = dict(self.places)
        self._prepare()

    def _prepare(self) -> None:
        self._places = [{level: place for place, level in enumerate(levels)} for levels in self.levels]
        zoned = ((column, zone) for column, zone in self.zones if zone not in ("", "UTC") and column in self.numeric)
        self._clocks = {self.numeric.index(column): clock_changes(zone) for column, zone in zoned}

    def checked(self, table: Table, *, or_nan: bool = False) -> Table:
        """The table with the columns that were learnt, after checking that its numbers are finite."""
        if table.is_checked:
            return self.structure.completed(table, self.names, self.width) if self.places else table
        levels: dict[int, Sequence[Level]] = dict(zip(self.categorical, self.levels, strict=True))
        if self.places:
            table = self.structure.completed(table, self.names, self.width)
            levels |= {self.places["groups"]: self.subjects} if "groups" in self.places else {}
        table = conformed(table.dense().like(self.names, self.width), levels, self.zones)
        if isinstance(table.cells, Tensor) and not self.aside:
            require_finite(table.cells, self.title, table.names, or_nan=or_nan)
        else:
            for index in self.numeric:
                column = table.column(index)
                values = column if isinstance(column, Tensor) else table.numbers([index])[:, 0]
                require_finite(values, table.place(index), or_nan=or_nan)
        return table

    def require_known_levels(self, table: Table) -> None:
        """For rows to train on, where a level that is not known would silently count as missing."""
        for column, levels in zip(self.categorical, self.levels, strict=True):
            if new := ordered(set(table.coded(column).levels) - set(levels)):
                raise InputError(
                    f'{table.place(column)}: the level "{new[0]}" is new. The first rows must hold every level, and '
                    "a column cannot be numbers in some rows and text in others."
                )

    def numbers(self, table: Table) -> Tensor:
        """(n, numeric columns) float64, on our device. Times are local."""
        if not self.numeric:
            return torch.empty(table.rows, 0, dtype=torch.float64, device=self.device)
        return self.in_local_time(table.numbers(self.numeric).to(self.device, torch.float64))

    def in_local_time(self, numbers: Tensor) -> Tensor:
        """(n, numeric columns) -> the same."""
        numbers = numbers.clone() if self._clocks else numbers
        for position, clock in self._clocks.items():
            numbers[:, position] = shifted(numbers[:, position], *clock)
        return numbers

    def subject_codes(self, table: Table) -> Tensor:
        """(n,), with -1 for a row of a new group, or of none."""
        return self._codes(table, self.places["groups"], list(self.subjects))

    def exposures(self, table: Table) -> Tensor | None:
        """(n,), on our device."""
        exposures = self.structure.exposures(table) if "exposure" in self.places else None
        return None if exposures is None else exposures.to(self.device)

    def codes(self, table: Table) -> Tensor:
        """(n, categorical columns), with -1 for a missing cell or a level that was never seen."""
        if not self.categorical:
            return torch.empty(table.rows, 0, dtype=torch.int64, device=self.device)
        if is_tracing():
            return torch.stack(
                [self._codes(table, *category) for category in zip(self.categorical, self.levels, strict=True)], 1
            )
        columns = list(map(table.coded, self.categorical))
        found = [
            [known.get(level, -1) for level in coded.levels] for coded, known in zip(columns, self._places, strict=True)
        ]
        starts, places = ([0, *accumulate(map(len, found))][:-1], list(chain.from_iterable(found)))
        codes = torch.stack([coded.codes.to(self.device) for coded in columns], dim=1)
        return codes.new_tensor(places)[codes.add_(codes.new_tensor(starts))]

    def level_names(self, skip: int = 0) -> list[str]:
        return [
            f"{self.name(i)}={level}"
            for i, levels in zip(self.categorical, self.levels, strict=True)
            for level in levels[skip:]
        ]

    def indicators(self, table: Table) -> Tensor:
        return self.indicators_of(self.codes(table))

    def indicators_of(self, codes: Tensor, skip: int = 0) -> Tensor:
        """A column of 0 and 1 for each level but the first `skip` of each column: (n, levels)."""
        sizes = [max(len(levels) - skip, 0) for levels in self.levels]
        owners = [column for column, size in enumerate(sizes) for _ in range(size)]
        wanted = [skip + level for size in sizes for level in range(size)]
        return (codes[:, codes.new_tensor(owners)] == codes.new_tensor(wanted)).double()

    def _codes(self, table: Table, column: int, levels: list[Level]) -> Tensor:
        if not is_tracing():
            return table.coded(column).positions_in(levels).to(self.device)
        cells = table.numbers([column]).to(self.device, torch.float64)
        keys = cells.new_tensor([torch.inf, *as_keys(levels)])
        return (cells == keys).long().argmax(1) - 1
