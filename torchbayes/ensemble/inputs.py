"""Which columns each member of an ensemble gets: the user's, the parts of their dates, and scores."""

from collections.abc import Container, Mapping, Sequence
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbayes.boosting import TreeLearner
from torchbayes.core.calendar import PARTS, telling_parts
from torchbayes.core.encoder import levels_of
from torchbayes.core.errors import InputError
from torchbayes.core.levels import MOST_LEVELS, Coded
from torchbayes.core.notes import collected_notes, tell
from torchbayes.core.roles import left_out_notes, roles_of
from torchbayes.core.sampling import sample_rows
from torchbayes.core.settings import suggestion
from torchbayes.core.sparse import SparseRows
from torchbayes.core.structure import missing_cells, with_columns
from torchbayes.core.table import Table
from torchbayes.core.zones import to_local
from torchbayes.ensemble.scores import FOLDS, ColumnScore
from torchbayes.ensemble.training import Training
from torchbayes.evidence.tails import beyond_the_tail
from torchbayes.regression import AdditiveBasis, BasisRegression

DateParts = Sequence[Sequence[Any]]  # (column, zone, part)
MOST_SCORES = 20  # classes, for each of which a column gets a score
WILD_SHARE = 0.001
# Fewer rows cannot choose a metric. Of more, the kernel would see too small a share to earn a weight.
KERNEL_ROWS = (40, 150_000)
# Without text, naive Bayes earns a weight only while the rows are too few for the other members.
BAYES_ROWS = 500


def usable_columns(table: Table, aside: Sequence[int]) -> tuple[list[int], list[int]]:
    """The columns of numbers, dates and categories, and those of free text. It tells of the others."""
    if isinstance(table.cells, SparseRows):
        return [], list(range(table.width))
    plain, text, reasons = list[int](), list[int](), dict[int, str]()
    for column, role in enumerate(roles_of(table)):
        if column in aside:
            continue
        if role.is_free_text:
            text.append(column)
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


def monotone_columns(given: Mapping[str | int, int], training: Training) -> dict[int, int]:
    """The directions by position."""
    table, found = training.rows.table, dict[int, int]()
    places: dict[Any, int] = {key: at for at in range(table.width) for key in (at, table.names and table.names[at])}
    for name, direction in given.items():
        if name not in places:
            raise InputError(
                f'monotone names "{name}", and X has no such column.{suggestion(str(name), table.names or [])}'
            )
        if places[name] not in training.plain or isinstance(table.column(places[name]), Coded):
            raise InputError(f'monotone names "{name}", which is no input that holds numbers, and so has no order.')
        found |= {places[name]: direction} if direction else {}
    return found


def date_parts_of(table: Table, columns: Container[int]) -> DateParts:
    dates = ((column, zone) for column, zone in table.dates.items() if column in columns)
    return [(column, zone, part) for column, zone in dates for part in telling_parts(_local(table, column, zone))]


def with_date_parts(table: Table, calendar: DateParts, wanted: Container[int] | None = None) -> Table:
    """The parts go last. Those whose positions are not `wanted` are left as gaps."""
    names = [f"{table.names[column] if table.names else column} ({part})" for column, _, part in calendar]
    parts = [
        PARTS[part].of(_local(table, column, zone)) if wanted is None or at in wanted else missing_cells(table.rows)
        for at, (column, zone, part) in enumerate(calendar, table.width)
    ]
    return with_columns(table, names, parts)


def with_scores(table: Table, scores: Mapping[int, Tensor]) -> Table:
    """Each scored column's (n, outputs) go last."""
    names = [
        f"{table.names[column] if table.names else column} (score{f' {output + 1}' * (own.shape[1] > 1)})"
        for column, own in scores.items()
        for output in range(own.shape[1])
    ]
    return with_columns(table, names, [each for own in scores.values() for each in own.unbind(1)])


def wild_rows(training: Training) -> Tensor:
    """Marks the targets that neither the others' tail explains, nor the columns: (n,), on the CPU."""
    table, exposure = training.rows.table, training.structure.exposure
    exposures = training.structure.exposures(table)
    rates = training.targets.cpu() / (1 if exposures is None else exposures.cpu())
    distances = (rates - rates.median()).abs() * (not training.job.classes)
    is_wild = distances > beyond_the_tail(distances)
    if is_wild.any() and training.plain:
        rows = training.rows_of(training.plain + ([] if exposure is None else [exposure]))
        rows = rows.take(asked := torch.cat([is_wild.nonzero()[:, 0], sample_rows(table.rows, 10_000)]).unique())
        with collected_notes():
            pilot = rows.fit_model(BasisRegression(AdditiveBasis(None), likelihood="auto"))
            is_wild[asked] &= pilot.wild_probabilities(rows.batch.table, rows.batch.y) > 0.5
    return is_wild


def learn_scores(training: Training) -> dict[int, tuple[ColumnScore, Tensor]]:
    """A score for each column of free text or of many levels, with its held-out values (n, outputs)."""
    table, job, plain, text = training.rows.table, training.job, training.plain, training.text
    if isinstance(table.cells, SparseRows):
        return {}
    many = [at for at in plain if isinstance(cells := table.column(at), Coded) and len(cells.levels) > MOST_LEVELS]
    if not many + text:
        return {}
    targets, weights = training.targets.cpu().numpy(), training.rows.weights
    counts = np.ones(len(targets)) if weights is None else weights.cpu().numpy()
    strata = targets if job.classes else np.zeros(len(targets), np.int64)
    if (exposures := training.structure.exposures(table)) is not None:
        targets, counts = targets / exposures.cpu().numpy(), counts * exposures.cpu().numpy()
    commonest = np.sort(np.argsort(-np.bincount(strata, minlength=2), kind="stable")[:MOST_SCORES])
    if job.classes:
        targets = (strata[:, None] == (commonest if job.classes > 2 else 1)).astype(np.float64)
    else:  # or the words of the largest few would take over
        targets = targets.clip(*np.quantile(targets, [WILD_SHARE, 1 - WILD_SHARE], method="nearest"))[:, None]
    folds, found = training.structure.validation(table).folds(strata, FOLDS, job.seed), {}
    for column in sorted(many + text):
        score = ColumnScore(commonest.tolist())
        given = table.coded(column), column in text, targets, counts / counts.mean(), folds, job.seed
        found[column] = score, score.learn(*given)
    return found


def members_columns(training: Training, calendar: DateParts, scores: Mapping[int, ColumnScore]) -> dict[str, list[int]]:
    """Positions in a table that ends in the `calendar`'s parts and the `scores`.

    The trees and the additive model find a date's parts themselves.
    """
    table, structure, plain, text = training.rows.table, training.structure, training.plain, training.text
    counter = count(table.width - len(calendar) - sum(score.weights.shape[1] for score in scores.values()))
    parts = {next(counter): part for _, _, part in calendar}
    scored = {column: list(islice(counter, score.weights.shape[1])) for column, score in scores.items()}

    def inputs(*as_levels: int) -> list[int]:
        own = [column for column in plain if column not in scored or column in as_levels]
        return own + [at for column, places in scored.items() if column not in as_levels for at in places]

    exposure = [] if structure.exposure is None else [structure.exposure]
    columns = {"trees": inputs() + exposure} if inputs() else {}
    if structure.time in plain:
        timeless = [column for column in inputs() if column != structure.time and column not in table.dates]
        # Within a few years, the day of the year nearly tells the date.
        days = table.host_numbers(structure.time).numpy()
        has_years = np.nanmax(days) - np.nanmin(days) > 3 * 365
        if timeless := timeless + [column for column, part in parts.items() if has_years or part != "day of year"]:
            columns["timeless_trees"] = timeless + exposure
    if training.monotone:  # which only trees can promise
        return columns
    if inputs():
        # It has exact effects for one column of many levels, unless the subjects take that place.
        codes = [column for column, score in scores.items() if score.levels and not score.phrases]
        largest = sorted(codes, key=lambda column: len(scores[column].levels))[-1:] if structure.groups is None else []
        columns["additive"] = inputs(*largest) + exposure
    if training.job.classes and (text or table.rows <= BAYES_ROWS):
        columns["naive_bayes"] = text or [*plain, *parts]
    if inputs() and not structure and KERNEL_ROWS[0] <= table.rows <= KERNEL_ROWS[1]:
        columns["kernel"] = [*inputs(), *parts]
    return columns


def _local(table: Table, column: int, zone: str) -> Any:
    days = table.numbers([column])[:, 0].double()
    return to_local(days, zone) if zone else days
