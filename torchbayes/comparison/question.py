"""A user's table, candidates and settings -> the rows, the terms and the space of models."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from torchbayes.comparison.design import FormulaTerm, TermDesign, parsed, require_margins
from torchbayes.comparison.diagnostics import wild_rows
from torchbayes.comparison.inputs import Study
from torchbayes.comparison.rows import ComparedRows, imputations
from torchbayes.comparison.spaces import NamedModels, Space, Subsets
from torchbayes.comparison.targets import ComparedTarget, target_of
from torchbayes.core.errors import InputError
from torchbayes.core.leaks import leaking_columns
from torchbayes.core.levels import MOST_LEVELS, Coded, Level
from torchbayes.core.notes import tell
from torchbayes.core.roles import left_out_notes, roles_of
from torchbayes.core.settings import listing, several
from torchbayes.core.table import Table

INTERCEPT = "intercept alone"
LEAST_ROWS = 4
SPARE_ROWS = 3  # a model leaves one for the intercept and two for the noise


@dataclass(frozen=True)
class Question:
    names: list[str]  # of the terms
    coefficients: list[str]  # the names of the columns
    varies: Tensor  # (terms,) bool
    design: TermDesign
    imputed: list[ComparedRows]  # only one, unless there are gaps
    target: ComparedTarget
    space: Space
    target_name: str
    leaks: list[str]
    treatment: int | None  # its term
    arms: Sequence[Level]  # the control first
    sources: Sequence[int] = ()  # the columns whose groups' means are the last ones

    @property
    def rows(self) -> ComparedRows:
        return self.imputed[0]

    def with_group_means(self, terms: Tensor) -> "Question":
        """Every model has the groups' means of these terms (terms,), whose own effects are then those within groups."""
        owners, widths = self.rows.owners, self.rows.owners.bincount(minlength=len(terms))[terms]

        def with_means(names: list[str], chosen: Tensor) -> list[str]:
            return names + [name and f"mean({name})" for name in compress(names, chosen.tolist())]

        return replace(
            self,
            names=with_means(self.names, terms),
            coefficients=with_means(self.coefficients, terms[owners]),
            varies=torch.cat([self.varies, terms[terms]]),
            imputed=[rows.with_group_means(terms) for rows in self.imputed],
            space=self.space.keeping(widths),
            sources=terms[owners].nonzero()[:, 0].tolist(),
        )


def question_of(study: Study, candidates: Mapping[str, Any] | None, keep: Any, likelihood: str, seed: int) -> Question:
    table, terms, kept, named = _terms(study.table, candidates, [*several(study.treatment), *several(keep)])
    table.require_no_infinity()
    study = replace(study, table=table).usable()
    target, design, rows = _rows(study, terms, likelihood)
    if likelihood == "auto" and target.likelihood in ("gaussian", "auto") and (is_wild := wild_rows(rows)).any():
        wild = [f"{study.place(row)}: {float(rows.y[row]):g}" for row in is_wild.nonzero()[:, 0].tolist()]
        tell(f"Left out targets that lie far from all that the other rows suggest. Check {'; '.join(wild)}.")
        study = study.only(~is_wild)
        target, design, rows = _rows(study, terms, likelihood)

    arms, has_classes = study.arms(), target.likelihood in ("bernoulli", "ordinal")
    leaks = leaking_columns(study.table, study.targets, rows.groups, of_classes=has_classes)
    imputed = list(imputations(rows, seed)) if _tell_of_gaps(study.table) else [rows]
    if rows.groups is not None and rows.trials is None and not rows.varies_within_groups():
        _require_rows(rows.group_count, f'groups, within which "{study.name}" never varies,')
        if rows.group_count < len(rows.y):
            tell(f'"{study.name}" never varies within a group, so each group counts as one row, with its means.')
        imputed = [each.one_for_each_group() for each in imputed]

    names = [term.name(table.names or []) for term in terms]
    varies = _varying_terms(imputed[0], names, study.name)
    is_kept = torch.tensor([term in kept for term in terms], dtype=torch.bool, device=study.device)
    space = _subsets(imputed[0], is_kept, varies) if named is None else _candidates(named, terms, kept, study.device)
    treatment = None if study.treatment is None else names.index(study.treatment)
    return Question(names, design.names, varies, design, imputed, target, space, study.name, leaks, treatment, arms)


def _rows(study: Study, terms: list[FormulaTerm], likelihood: str) -> tuple[ComparedTarget, TermDesign, ComparedRows]:
    """Their columns may still have gaps."""
    count = study.table.rows if study.weights is None else min(study.table.rows, float(study.weights.sum()))
    # Two lines of totals are a whole experiment.
    _require_rows(math.inf if study.exposures is not None and count > 1 else count, "rows")
    target, design = target_of(study, likelihood), TermDesign(study.table, terms, study.device)
    y = target.values.detach().to(study.device)
    groups = None if study.groups is None else study.groups.unique(return_inverse=True)[1]
    trials = study.exposures if target.likelihood == "binomial" else None
    offsets = study.exposures.log() if study.exposures is not None and trials is None else y.new_zeros(())
    return target, design, ComparedRows(design, design.owners, y, study.weights, groups, offsets, trials, study.events)


def _tell_of_gaps(table: Table) -> bool:
    counts = sorted(((count, (table.names or [])[at]) for at, count in _gap_counts(table).items()), reverse=True)
    if counts:
        where = ", ".join(f'{count:,} in "{name}"' for count, name in counts[:5]) + (", ..." if counts[5:] else "")
        tell(f"Imputed the gaps ({where}) several times, assuming that the known cells explain why they are missing.")
    return bool(counts)


def _gap_counts(table: Table) -> dict[int, int]:
    """Of the columns that have any, by position."""
    if isinstance(table.cells, Tensor) and not table.cells.detach().sum().isnan():
        return {}
    return {column: count for column in range(table.width) if (count := int(table.is_missing(column).sum()))}


def _require_rows(count: float, what: str) -> None:
    if count < LEAST_ROWS:
        raise InputError(f"There are {count:g} {what} to compare models on, and at least {LEAST_ROWS} are needed.")


def _terms(
    table: Table, candidates: Mapping[str, Any] | None, keep: Any
) -> tuple[Table, list[FormulaTerm], set[FormulaTerm], dict[str, set[FormulaTerm]] | None]:
    """The columns that are used, and on those: all terms, the kept ones, and each candidate's."""
    names = table.names or []
    categories = {column for column in range(table.width) if isinstance(table.column(column), Coded)}

    def of(written: Any, place: str, beside: Sequence[FormulaTerm] = ()) -> list[FormulaTerm]:
        terms = [*beside, *(term for each in several(written) for term in parsed(each, names, place))]
        require_margins(terms, categories, names, place)
        return terms

    kept = of(keep, "keep")
    if candidates is not None and not (isinstance(candidates, Mapping) and candidates):
        raise InputError(
            f'candidates must give names to lists of columns, as in {{"small": ["a"]}}, not {candidates!r}.'
        )
    named = {
        str(name): of(written_terms, f'Candidate "{name}"', kept) for name, written_terms in (candidates or {}).items()
    }
    terms = [*kept, *(term for candidate in named.values() for term in candidate)]
    reasons = {at: why for at, role in enumerate(roles_of(table)) if (why := role.why_left_out(MOST_LEVELS))}
    named_columns = {column for term in terms for column in term.columns}
    if unusable := sorted(named_columns & set(reasons)):
        raise InputError(f'"{names[unusable[0]]}" cannot be in a model: {reasons[unusable[0]]}.')
    if candidates is None:
        gapped = (column for column, count in _gap_counts(table).items() if 2 * count > table.rows)
        reasons = dict.fromkeys(set(gapped) - named_columns, "missing in most rows") | reasons
        terms = [*(FormulaTerm((column,)) for column in range(table.width) if column not in reasons), *terms]
        for note in left_out_notes(names, reasons):
            tell(note)

    used = {column: at for at, column in enumerate(sorted({column for term in terms for column in term.columns}))}
    moved = {term: replace(term, columns=tuple(used[column] for column in term.columns)) for term in terms}
    if not used:
        table = replace(table, cells=torch.empty(table.rows, 0, device="cpu"), names=[], dates={})
    sets = (
        None if candidates is None else {name: {moved[term] for term in candidate} for name, candidate in named.items()}
    )
    return table.only(list(used)), list(moved.values()), {moved[term] for term in kept}, sets


def _varying_terms(rows: ComparedRows, names: list[str], target: str) -> Tensor:
    """(terms,) bool. It tells of the constant ones, and of those that are collinear."""
    owners, products = rows.owners, rows.sums.products
    if not (finite := products.diagonal()[1:].isfinite()).all():
        culprit = [*(names[owner] for owner in owners.tolist()), target][int(finite.long().argmin())]
        raise InputError(f'"{culprit}" has numbers too large to square. Give it in a larger unit.')
    gram = rows.gram
    if rows.trials is None and not rows.has_exposure and not gram.norms[0, -1] > 0:
        raise InputError(f'"{target}" has numbers too small to square. Give it in a smaller unit.')
    varies = owners[gram.norms[0, :-1] > 0].bincount(minlength=len(names)) > 0
    if constant := [name for name, does_vary in zip(names, varies.tolist(), strict=True) if not does_vary]:
        tell(f"Left out {listing(constant)}: the same in every row.")
    if collinear := owners[gram.collinear_columns(len(rows.y))].unique().tolist():
        tell(
            f"{listing(names[term] for term in collinear)} are collinear, so the data cannot say which of them "
            "matters. A model pays only for what each adds, and shares the effect among them."
        )
    return varies


def _subsets(rows: ComparedRows, kept: Tensor, varies: Tensor) -> Subsets:
    widths = rows.owners.bincount(minlength=len(kept))
    free = (varies & ~kept).nonzero()[:, 0]
    # Counts among exposures need no rows to tell their noise.
    most = int(rows.count) - (1 if rows.has_exposure else SPARE_ROWS) - int(widths[kept].sum())
    if most < min(len(free), 1):
        raise InputError(f"The kept columns have {int(widths[kept].sum())} coefficients: too many for these rows.")
    if most < len(free):
        tell(f"There are {len(free):,} columns and {rows.count:,.0f} rows, so a model has at most {most:,} of them.")
    return Subsets(kept & varies, free[widths[free].argsort(descending=True, stable=True)], widths, most)


def _candidates(
    named: dict[str, set[FormulaTerm]], terms: list[FormulaTerm], kept: set[FormulaTerm], device: torch.device
) -> NamedModels:
    if kept not in named.values():
        if (baseline := "kept columns alone" if kept else INTERCEPT) in named:
            raise InputError(f'The name "{baseline}" is that of the baseline. Give the candidate another.')
        named = named | {baseline: kept}
    for name, candidate in named.items():
        if len(same := [other for other in named if named[other] == candidate]) > 1:
            raise InputError(f'The candidates "{name}" and "{same[1]}" are the same model. Leave one out.')
    subsets = [[term in candidate for term in terms] for candidate in named.values()]
    return NamedModels(list(named), torch.tensor(subsets, dtype=torch.bool, device=device))
