"""How rows are related, by group, time and exposure, and which to hold out so that they are like those to come."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.core.arrays import SparseRows, require_same_rows
from torchbayes.core.bounds import TINY
from torchbayes.core.conversion import as_table
from torchbayes.core.devices import is_tracing, require_in_graph
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Coded, ordered
from torchbayes.core.ranks import ALONE, Ranks
from torchbayes.core.sampling import Whole, dealt, folds_of, held_out, places_in_class, shuffled
from torchbayes.core.settings import column_position
from torchbayes.core.table import Column, Table

# Forward folds learn from these shares of the rows, and are judged on the rows up to the next share.
PASTS = (0.5, 0.75)
PERIODS = 6  # into which later rows are cut, to see how their score varies
ROWS_OF_A_PERIOD = 5  # a period is worth so many independent rows, since its own share most of their error

Marks = NDArray[np.bool_]


@dataclass(frozen=True)
class Folds:
    """Of n rows, on the CPU."""

    held: Tensor  # (n,) the fold that is judged on each row, or -1
    trained: Tensor  # (folds, n) bool: whether each fold learns from it

    @classmethod
    def complementary(cls, held: Whole, count: int) -> "Folds":
        """Each fold learns from all the rows that it is not judged on."""
        return cls(torch.from_numpy(held), torch.from_numpy(held != np.arange(count)[:, None]))

    def first(self, count: int) -> "Folds":
        return Folds(self.held.where(self.held < count, -1), self.trained[:count])


class Validation(ABC):
    """How to hold out some of n rows. Every part gets its share of each of the `strata` (n,), codes from 0."""

    # Whether one row can be left out alone, as the evidence and leave-one-out errors assume.
    is_exchangeable: ClassVar[bool] = False
    # Whether the folds' models, averaged, can stand for a model of all the rows.
    folds_suffice: ClassVar[bool] = True

    @abstractmethod
    def folds(self, strata: Whole, count: int, seed: int) -> Folds:
        """At most `count` folds."""

    @abstractmethod
    def test_rows(self, strata: Whole, share: float, seed: int) -> Marks:
        """About this share of the rows, or none if they are too few."""

    @abstractmethod
    def take(self, rows: Whole | Marks) -> "Validation":
        """The same validation for some of the rows."""

    @abstractmethod
    def clusters(self, rows: int) -> Whole:
        """Codes (n,) such that rows with different ones err independently."""

    def one_fold(self, strata: Whole, share: float, seed: int) -> Folds:
        """A single held-out part, for tables so large that it is enough to judge on."""
        return Folds.complementary(self.test_rows(strata, share, seed) - 1, 1)

    def design_effect(self, values: NDArray[np.float64]) -> float:
        """How many rows tell as much of these values' (n,) mean, in some part of the table, as one independent row."""
        return 1.0

    def score_variance(self, among_clusters: float, among_rows: float) -> float:
        """The variance of a test score about the score on fresh rows, from its estimates by cluster and by row."""
        return among_clusters

    def effective_rows(self, rows: int) -> int:
        """How many independent rows would tell as much of which model is better."""
        return len(np.unique(self.clusters(rows)))

    def horizons(self) -> NDArray[np.float64] | None:
        """How long after its fold's last training row each row comes (n,), if that is known."""
        return None


@dataclass(frozen=True)
class IndependentRows(Validation):
    ranks: Ranks = ALONE
    is_exchangeable = True

    def folds(self, strata: Whole, count: int, seed: int) -> Folds:
        places, totals = self._places(strata)
        return Folds.complementary(dealt(strata, places, totals, count, seed), count)

    def test_rows(self, strata: Whole, share: float, seed: int) -> Marks:
        places, totals = self._places(strata)
        return held_out(places, totals[strata], share, seed)

    def take(self, rows: Whole | Marks) -> "IndependentRows":
        return self

    def clusters(self, rows: int) -> Whole:
        return np.arange(rows)

    def _places(self, strata: Whole) -> tuple[Whole, Whole]:
        """How many earlier rows of all ranks are in each row's stratum, and the strata's sizes."""
        count = 1 + max(self.ranks.gather(int(strata.max(initial=0))))
        by_rank = np.array(self.ranks.gather(np.bincount(strata, minlength=count)))
        return places_in_class(strata) + by_rank[: self.ranks.index].sum(0)[strata], by_rank.sum(0)


class WholeGroups(Validation):
    """The model will meet new subjects."""

    def __init__(self, labels: Whole) -> None:
        _, self._firsts, self.codes = np.unique(labels, return_index=True, return_inverse=True)

    def folds(self, strata: Whole, count: int, seed: int) -> Folds:
        count = min(count, len(self._firsts))
        if count < 2:
            raise InputError("The rows are all of one group, so none can be held out. At least two are needed.")
        return Folds.complementary(folds_of(strata[self._firsts], count, seed)[self.codes], count)

    def test_rows(self, strata: Whole, share: float, seed: int) -> Marks:
        """Groups are stratified by their first rows."""
        groups = len(self._firsts)
        order = np.lexsort((shuffled(np.arange(groups), groups, seed), strata[self._firsts]))
        wanted = min(max(round(share * groups), 1), groups - 1)
        chosen = order[((np.arange(wanted) + 0.5) * groups / max(wanted, 1)).astype(np.int64)]
        return np.isin(self.codes, chosen)

    def take(self, rows: Whole | Marks) -> "WholeGroups":
        return WholeGroups(self.codes[rows])

    def clusters(self, rows: int) -> Whole:
        return self.codes

    def design_effect(self, values: NDArray[np.float64]) -> float:
        centred = (values - values.mean()) / max(np.abs(values).max(), TINY)
        return max(float(np.square(np.bincount(self.codes, centred)).sum() / (np.square(centred).sum() + TINY)), 1.0)


@dataclass(frozen=True)
class LaterRows(Validation):
    """The model will meet rows that come after all of these. Rows of one time stay together."""

    times: NDArray[np.float64]  # (n,); a row whose time is NaN is always learnt from
    folds_suffice = False

    def folds(self, strata: Whole, count: int, seed: int) -> Folds:
        cuts = self._cuts()
        trained = ~(self.times >= cuts[:, None])
        return Folds(torch.from_numpy((~trained).sum(0) - 1), torch.from_numpy(trained))

    def one_fold(self, strata: Whole, share: float, seed: int) -> Folds:
        return self.folds(strata, len(PASTS), seed)

    def test_rows(self, strata: Whole, share: float, seed: int) -> Marks:
        return self.times >= self.first_of_the_last(share)

    def take(self, rows: Whole | Marks) -> "LaterRows":
        return LaterRows(self.times[rows])

    def clusters(self, rows: int) -> Whole:
        known = np.sort(self.times[~np.isnan(self.times)])
        return np.searchsorted(known, self.times) * PERIODS // (len(known) + 1)

    def score_variance(self, among_clusters: float, among_rows: float) -> float:
        """The next stretch has chance errors of its own, and may have drifted as far as one of these periods has."""
        return 2 * max(among_clusters, among_rows) + PERIODS * max(among_clusters - among_rows, 0)

    def effective_rows(self, rows: int) -> int:
        return min(rows, ROWS_OF_A_PERIOD * PERIODS)

    def horizons(self) -> NDArray[np.float64]:
        cuts, known = self._cuts(), np.unique(self.times)
        lasts = known[np.searchsorted(known, cuts) - 1]
        return np.nan_to_num(self.times - lasts[(np.searchsorted(cuts, self.times, "right") - 1).clip(0)]).clip(0)

    def first_of_the_last(self, share: float) -> float:
        """The time at which the last so many rows begin, or inf if all rows have one time."""
        times = np.sort(self.times[~np.isnan(self.times)])
        later = times[times > times[0]] if len(times) else times
        return float(later[-min(max(int(len(times) * share), 1), len(later))]) if len(later) else np.inf

    def _cuts(self) -> NDArray[np.float64]:
        cuts = np.unique([self.first_of_the_last(1 - past) for past in PASTS])
        if np.isinf(cuts).any():
            raise InputError("The rows all have the same time, so no later ones can be held out.")
        return cuts


@dataclass(frozen=True)
class Structure:
    """Positions among a table's columns. Those that were given as values are its last `added` ones."""

    groups: int | None = None
    time: int | None = None
    exposure: int | None = None
    added: int = 0

    def state(self) -> dict[str, int]:
        """What `Structure(**state)` takes."""
        return {name: value for name, value in vars(self).items() if value is not None} if self else {}

    def __bool__(self) -> bool:
        return (self.groups, self.time, self.exposure) != (None, None, None)

    def aside(self, width: int) -> list[int]:
        """The columns that are no inputs. A column of times is one, unless new rows will not have it."""
        return sorted({*range(width - self.added, width), *(c for c in (self.groups, self.exposure) if c is not None)})

    def completed(self, table: Table, names: Sequence[str] | None, width: int) -> Table:
        """The table with a column of missing cells for each that new rows may lack: the groups, and added ones."""
        optional = sorted({*range(width - self.added, width), *([] if self.groups is None else [self.groups])})
        if not optional:
            return table
        if names and table.names:
            absent = [names[column] for column in optional if names[column] not in table.names]
        else:
            absent = ["(added)"] * self.added if table.width == width - self.added else []
        return with_columns(table, absent, [missing_cells(table.rows)] * len(absent))

    def validation(self, table: Table, ranks: Ranks = ALONE) -> Validation:
        """With both a time and groups, the later rows are held out, whoever they belong to."""
        if self.time is not None:
            return LaterRows(table.host_numbers(self.time).numpy())
        return IndependentRows(ranks) if self.groups is None else WholeGroups(self.subjects(table).numpy())

    def subjects(self, table: Table) -> Tensor:
        """Each row's position among the sorted groups: (n,), on the CPU."""
        assert self.groups is not None
        column = table.coded(self.groups)
        codes = column.positions_in(ordered(column.levels)).cpu()
        if (codes < 0).any():
            place = table.place(self.groups, int(codes.argmin()))
            raise InputError(f"{place}: the group is missing. Give the row a group, of its own if need be.")
        return codes

    def exposures(self, table: Table) -> Tensor | None:
        """(n,) float64."""
        if self.exposure is None:
            return None
        values = table.numbers([self.exposure])[:, 0].double()
        if is_tracing():
            require_in_graph(values > 0, "An exposure is not positive.")
        elif (wrong := ~((values > 0) & values.isfinite())).any():
            row = int(wrong.nonzero()[0])
            what = "is missing" if values[row].isnan() else f"{float(values[row]):g} is not a positive number"
            raise InputError(f"{table.place(self.exposure, row)}: the exposure {what}. Correct it or drop the row.")
        return values


def structured(
    X: Any, y: Any, ranks: Ranks, given: Mapping[str, Any], convert: Any = as_table
) -> tuple[Any, Structure]:
    """X with any values among the `given` "groups", "time" and "exposure" as its last columns, and their places."""
    given = {name: value for name, value in given.items() if value is not None and value is not False}
    if not given:
        return X, Structure()
    if y is None or not ranks.alone:
        raise InputError(
            f"{' and '.join(given)}= needs all the rows in one table, in one process: call fit(X, y), with no batches "
            "and no process group."
        )
    table, places, width = convert(X), {}, 0
    if isinstance(table.cells, SparseRows):
        raise InputError(f"{' and '.join(given)}= needs a dense table, and this one is sparse.")
    for name, value in given.items():
        width = width or table.width
        if isinstance(value, str | int | np.integer):
            places[name] = column_position(value, table.names and table.names[:width], width, f"{name}=")
        else:
            places[name], table = table.width, _with_values(table, name, value)
    structure = Structure(**places, added=table.width - width)
    _check(table, structure, places)
    return table, structure


def with_columns(table: Table, names: Sequence[str], columns: Sequence[Column]) -> Table:
    if not columns:
        return table
    table = table.dense()
    cells = [*map(table.column, range(table.width)), *columns]
    return replace(table, cells=cells, names=table.names and [*table.names, *names])


def missing_cells(rows: int) -> Tensor:
    return torch.full((rows,), torch.nan, dtype=torch.float64, device="cpu")


def _with_values(table: Table, setting: str, values: Any) -> Table:
    if isinstance(values, torch.distributed.ProcessGroup):
        raise InputError(f"{setting}= is about the rows, and this is a process group. That goes to group=.")
    if setting == "exposure":
        raise InputError("exposure= must name a column of X, since new rows need theirs too.")
    added = as_table(values.to_frame() if hasattr(values, "to_frame") else values, setting)
    require_same_rows(table.rows, added.rows, (table.title, setting))
    if added.width != 1:
        raise InputError(f"{setting}= must be a column's name, or one value for each row, not {added.width}.")
    return with_columns(table, [f"({setting})"], [added.column(0)])


def _check(table: Table, structure: Structure, places: Mapping[str, int]) -> None:
    if len(set(places.values())) < len(places):
        raise InputError(f"{' and '.join(f'{name}=' for name in places)} must be different columns.")
    if len(structure.aside(table.width)) == table.width:
        raise InputError(f"{table.title} has no column to predict from, apart from the {' and the '.join(places)}.")
    if structure.groups is not None and not structure.subjects(table).any():
        raise InputError(f"{table.place(structure.groups)} has only one group, and at least two are needed.")
    if structure.time is not None:
        if isinstance(table.column(structure.time), Coded):
            raise InputError(f"{table.place(structure.time)}: time= must be dates or numbers, and this is text.")
        times = table.numbers([structure.time]).double()
        if len(times[times.isfinite()].unique()) < 2:
            raise InputError(f"{table.place(structure.time)} has only one time, and at least two are needed.")
    structure.exposures(table)
