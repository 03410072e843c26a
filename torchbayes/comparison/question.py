"""A user's table, candidates and settings -> the rows, the terms and the space of models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torchbayes.comparison.design import Design, Term, parsed, require_margins
from torchbayes.comparison.evidence import Evidence, Regression
from torchbayes.comparison.priors import GPrior, ModelPrior
from torchbayes.comparison.rows import Rows, complete_rows, gaps_by_column
from torchbayes.comparison.spaces import Candidates, Space, Subsets
from torchbayes.comparison.targets import LIKELIHOODS, Target, regression_of, target_of
from torchbayes.core.batches import Batch
from torchbayes.core.conversion import as_regressors, name_of
from torchbayes.core.errors import InputError
from torchbayes.core.leaks import leaking_columns
from torchbayes.core.levels import MOST_LEVELS, Coded
from torchbayes.core.notes import tell
from torchbayes.core.ranks import ALONE
from torchbayes.core.roles import left_out_notes, roles_of
from torchbayes.core.settings import listing, one_of, several
from torchbayes.core.structure import structured
from torchbayes.core.table import Table

LEAST_ROWS = 4
SPARE_ROWS = 3  # a model leaves one for the intercept and two for the noise
MOST_ROUNDS = 5
INTERCEPT, KEPT = "intercept alone", "kept columns alone"


@dataclass(frozen=True)
class Question:
    names: list[str]  # of the terms
    varies: Tensor  # (terms,) bool
    design: Design
    rows: Rows
    target: Target
    space: Space
    regression: Regression
    target_name: str
    leaks: list[str]

    def evidence(self, prior: GPrior, model_prior: ModelPrior) -> tuple[Evidence, Tensor]:
        """With a good model (terms,). The noise is studied at that model, which in turn depends on the noise."""
        typical = self.space.kept
        for _ in range(MOST_ROUNDS):
            evidence, before = self.regression(prior, typical), typical
            typical = self.space.good_model(evidence, model_prior, before)
            if torch.equal(typical, before):
                break
        return evidence, before


def question_of(
    X: Any,
    y: Any,
    candidates: Mapping[str, Any] | None,
    likelihood: str,
    keep: Any,
    sample_weight: Any,
    related: Mapping[str, Any],
    device: torch.device | None,
) -> Question:
    """`related` has the "groups" and the "exposure"."""
    one_of("likelihood", likelihood, LIKELIHOODS)
    if y is None:
        raise InputError("y is missing. Call compare_models(X, y).")
    X, structure = structured(X, y, ALONE, related)
    given = Batch.of(as_regressors(X).dense(), y, sample_weight)
    if given.y.width != 1:
        raise InputError("y must be one column of numbers or labels.")
    given.y.require_no_infinity()
    device = device or (given.table.cells.device if isinstance(given.table.cells, Tensor) else torch.device("cpu"))
    groups = None if structure.groups is None else structure.subjects(given.table)
    exposures = structure.exposures(given.table)

    names = given.table.names or [str(column) for column in range(given.table.width)]
    inputs = sorted(set(range(len(names))) - set(structure.aside(len(names))))
    table = replace(given.table, names=names).only(inputs)
    table, terms, kept, named = _terms(table, candidates, keep)
    names = table.names or []
    table.require_no_infinity()

    target_name = given.y.names[0] if given.y.names else name_of(y) or "y"
    used = complete_rows(table, replace(given.y, names=[target_name]))
    used &= True if given.weights is None else given.weights.cpu() > 0
    everything, positions = bool(used.all()), used.nonzero()[:, 0]

    def own(values: Tensor | None) -> Tensor | None:
        return None if values is None else values.to(device)[positions.to(device)]

    weights, groups = own(given.weights), own(groups)
    _require_rows(len(positions) if weights is None else min(len(positions), float(weights.sum())), "rows")
    table, targets = (table, given.y) if everything else (table.take(positions), given.y.take(positions))
    target = target_of(targets, target_name, likelihood, weights, exposures is not None)
    design = Design(table, names, terms, device)
    groups = None if groups is None else groups.unique(return_inverse=True)[1]
    leaks = leaking_columns(table, targets, groups, of_classes=target.event is not None)
    rows = Rows(design, design.owners, target.values.to(device), weights, groups, own(exposures))
    if groups is not None and not rows.varies_within_groups():
        _require_rows(rows.group_count, f'groups, within which "{target_name}" never varies,')
        if rows.group_count < len(rows.y):
            tell(f'"{target_name}" never varies within a group, so each group counts as one row, with its means.')
        rows = rows.one_for_each_group()

    term_names = [term.name(names) for term in terms]
    varies = _varying_terms(rows, term_names, target_name)
    is_kept = torch.tensor([term in kept for term in terms], dtype=torch.bool, device=device)
    space = _subsets(rows, is_kept, varies) if named is None else _candidates(named, terms, kept, device)
    regression = regression_of(rows, target.likelihood)
    return Question(term_names, varies, design, rows, target, space, regression, target_name, leaks)


def _require_rows(count: float, what: str) -> None:
    if count < LEAST_ROWS:
        raise InputError(f"There are {count:g} {what} to compare models on, and at least {LEAST_ROWS} are needed.")


def _terms(
    table: Table, candidates: Mapping[str, Any] | None, keep: Any
) -> tuple[Table, list[Term], set[Term], dict[str, set[Term]] | None]:
    """The columns that are used, and on those: all terms, the kept ones, and each candidate's."""
    names = table.names or []
    categories = {column for column in range(table.width) if isinstance(table.column(column), Coded)}

    def of(written: Any, place: str, beside: Sequence[Term] = ()) -> list[Term]:
        terms = [*beside, *(term for each in several(written) for term in parsed(each, names, place))]
        require_margins(terms, categories, names, place)
        return terms

    kept = of(keep, "keep")
    if candidates is not None and not (isinstance(candidates, Mapping) and candidates):
        raise InputError(
            f'candidates must give names to lists of columns, as in {{"small": ["a"]}}, not {candidates!r}.'
        )
    named = {str(name): of(own, f'Candidate "{name}"', kept) for name, own in (candidates or {}).items()}
    terms = [*kept, *(term for own in named.values() for term in own)]
    reasons = {at: why for at, role in enumerate(roles_of(table)) if (why := role.why_left_out(MOST_LEVELS))}
    named_columns = {column for term in terms for column in term.columns}
    if unusable := sorted(named_columns & set(reasons)):
        raise InputError(f'"{names[unusable[0]]}" cannot be in a model: {reasons[unusable[0]]}.')
    if candidates is None:
        gapped = (column for column, gaps in gaps_by_column(table).items() if 2 * gaps.sum() > table.rows)
        reasons = dict.fromkeys(set(gapped) - named_columns, "missing in most rows") | reasons
        terms = [*(Term((column,)) for column in range(table.width) if column not in reasons), *terms]
        for note in left_out_notes(names, reasons):
            tell(note)

    used = {column: at for at, column in enumerate(sorted({column for term in terms for column in term.columns}))}
    moved = {term: replace(term, columns=tuple(used[column] for column in term.columns)) for term in terms}
    if not used:
        table = replace(table, cells=torch.empty(table.rows, 0, device="cpu"), names=[], dates={})
    sets = None if candidates is None else {name: {moved[term] for term in own} for name, own in named.items()}
    return table.only(list(used)), list(moved.values()), {moved[term] for term in kept}, sets


def _varying_terms(rows: Rows, names: list[str], target: str) -> Tensor:
    """(terms,) bool. It tells of the constant ones, and of those that are collinear."""
    owners, products = rows.owners, rows.sums.products
    if not (finite := products.diagonal()[1:].isfinite()).all():
        culprit = [*(names[owner] for owner in owners.tolist()), target][int(finite.long().argmin())]
        raise InputError(f'"{culprit}" has numbers too large to square. Give it in a larger unit.')
    gram = rows.gram
    if not gram.norms[0, -1] > 0:
        raise InputError(f'"{target}" has numbers too small to square. Give it in a smaller unit.')
    varies = owners[gram.norms[0, :-1] > 0].bincount(minlength=len(names)) > 0
    if constant := [name for name, own in zip(names, varies.tolist(), strict=True) if not own]:
        tell(f"Left out {listing(constant)}: the same in every row.")
    if collinear := owners[gram.collinear_columns(len(rows.y))].unique().tolist():
        tell(
            f"{listing(names[term] for term in collinear)} are collinear, so the data cannot say which of them "
            "matters. A model pays only for what each adds, and shares the effect among them."
        )
    return varies


def _subsets(rows: Rows, kept: Tensor, varies: Tensor) -> Subsets:
    widths = rows.owners.bincount(minlength=len(kept))
    free = (varies & ~kept).nonzero()[:, 0]
    most = int(rows.count) - SPARE_ROWS - int(widths[kept].sum())
    if most < min(len(free), 1):
        raise InputError(f"The kept columns have {int(widths[kept].sum())} coefficients: too many for these rows.")
    if most < len(free):
        tell(f"There are {len(free):,} columns and {rows.count:,.0f} rows, so a model has at most {most:,} of them.")
    return Subsets(kept & varies, free[widths[free].argsort(descending=True, stable=True)], widths, most)


def _candidates(named: dict[str, set[Term]], terms: list[Term], kept: set[Term], device: torch.device) -> Candidates:
    if kept not in named.values():
        if (baseline := KEPT if kept else INTERCEPT) in named:
            raise InputError(f'The name "{baseline}" is that of the baseline. Give the candidate another.')
        named = named | {baseline: kept}
    for name, own in named.items():
        if len(same := [other for other in named if named[other] == own]) > 1:
            raise InputError(f'The candidates "{name}" and "{same[1]}" are the same model. Leave one out.')
    subsets = [[term in own for term in terms] for own in named.values()]
    return Candidates(list(named), torch.tensor(subsets, dtype=torch.bool, device=device))
