"""Which columns each member of an ensemble gets: the user's, the parts of their dates, and scores."""

from collections.abc import Container, Mapping, Sequence
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.boosting import TreeLearner
from torchbayes.core.arrays import SparseRows
from torchbayes.core.batches import Batch
from torchbayes.core.bounds import TINY
from torchbayes.core.conversion import as_labels, known_labels, require_two_classes
from torchbayes.core.encoder import levels_of
from torchbayes.core.errors import InputError
from torchbayes.core.levels import MOST_LEVELS, Coded, Level, ordered
from torchbayes.core.notes import collected_notes, tell
from torchbayes.core.roles import left_out_notes, roles_of
from torchbayes.core.sampling import sample_rows
from torchbayes.core.settings import suggestion
from torchbayes.core.table import Table
from torchbayes.core.validation import missing_cells, with_columns
from torchbayes.core.zones import PARTS, telling_parts, to_local
from torchbayes.ensemble.scores import FOLDS, ColumnScore
from torchbayes.ensemble.training import Training
from torchbayes.evidence.tails import beyond_the_tail
from torchbayes.regression import AdditiveBasis, BasisRegression

FEW_VALUES, MOST_CODES, LEAST_FOR_A_SCALE = 20, 200, 5

DateParts = Sequence[Sequence[Any]]  # (column, zone, part)
MOST_SCORES = 20  # classes, for each of which a column gets a score
WILD_SHARE = 0.001
# Fewer rows cannot choose a metric. Of more, the kernel would see too small a share to earn a weight.
KERNEL_ROWS = (40, 150_000)
# Without text, naive Bayes earns a weight only while the rows are too few for the other members.
BAYES_ROWS = 500


class Target(NamedTuple):
    task: str  # "classify" or "regress"
    classes: list[Level]
    values: Tensor  # (n,) positions among the classes, or numbers
    notes: list[str]


def weighted_rows(rows: Batch, task: str) -> tuple[Batch, Tensor]:
    """The rows that have any weight, and their positions. All are checked first, so that errors name the right row."""
    rows.table.require_no_infinity()
    if rows.y.width != 1:
        raise InputError("y must be one column of labels or numbers.")
    if task == "regress":
        rows.y.finite_numbers()
    as_labels(rows.y, rows.table.rows)  # names a gap
    if rows.weights is None:
        return rows, torch.arange(rows.table.rows, device="cpu")
    positions = rows.weights.nonzero()[:, 0].cpu()
    return rows.take(positions), positions


def target_of(rows: Batch, task: str, is_rate: bool) -> Target:
    cells, notes = rows.y.column(0), []
    if is_rate and (task == "classify" or not isinstance(cells, Tensor)):
        raise InputError("exposure= is for a count or an amount, and not for classes.")
    if is_rate:
        task = "regress"
    if task == "auto" and isinstance(cells, Tensor):
        values, counts = np.unique(cells.cpu().double().numpy(), return_counts=True)
        task = "classify" if are_classes(values, counts) else "regress"
        taken, other = ("classes", "regress") if task == "classify" else ("a number", "classify")
        notes = [f'Took the target for {taken}; task="{other}" says otherwise.']
    if task == "regress":
        targets = rows.y.numbers()[:, 0].double()
        if is_rate and (targets < 0).any():
            raise InputError(f"y, row {int((targets < 0).nonzero()[0])}: with an exposure, y cannot be negative.")
        return Target(task, [], targets, notes)
    classes = ordered(rows.y.coded(0).levels)
    require_two_classes(classes)
    return Target("classify", classes, known_labels(rows.y, rows.table.rows, classes), notes)


def are_classes(values: NDArray[Any], counts: NDArray[Any]) -> bool:
    """Whether a numeric target holds classes, from its different values, rising, and how often each comes.

    Two values are classes. More are if they are whole and repeat, unless their counts rise to one peak and fall away
    to a rare end, as those of a rating or a count do.
    """
    if len(values) <= 2:
        return True
    if (values % 1 != 0).any() or counts.mean() < 3 or len(values) > MOST_CODES:
        return False
    if len(values) > FEW_VALUES:
        return bool(counts.min() >= max(counts.mean() / 5, 3) and counts.min() >= counts.max() / 3)
    # Depth of each valley in the histogram.
    dips = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1]) - counts
    has_one_peak = (dips <= 3 * np.sqrt(counts + dips)).all()
    return not (len(values) >= LEAST_FOR_A_SCALE and has_one_peak and min(counts[0], counts[-1]) < counts.max() / 5)


def loss_for(targets: Tensor, is_rate: bool) -> str:
    """The trees' loss for numbers (n,). Amounts, which are skewed and never negative, are modelled by their logs."""
    skewness = ((targets - targets.mean()) / targets.std().clamp_min(TINY)).pow(3).mean()
    if is_rate or not (targets.min() >= 0 and skewness > 1.7 and len(targets.unique()) > 2):
        return "poisson" if is_rate else "squared"
    # Across orders of magnitude, Poisson's loss would not heed the small ones.
    return "gamma" if targets.min() > 0 and targets.log().std() > 1.2 else "poisson"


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
        f"{table.names[column] if table.names else column} (score{f' {output + 1}' * (outputs.shape[1] > 1)})"
        for column, outputs in scores.items()
        for output in range(outputs.shape[1])
    ]
    return with_columns(table, names, [each for outputs in scores.values() for each in outputs.unbind(1)])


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
        kept = [column for column in plain if column not in scored or column in as_levels]
        return kept + [at for column, places in scored.items() if column not in as_levels for at in places]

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
