"""What follows from the counts and the settings: each column's likelihood and prior, and the joint probabilities."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from torchbayes.core.devices import is_tracing
from torchbayes.core.levels import Level
from torchbayes.core.notes import tell
from torchbayes.core.roles import names_rows
from torchbayes.core.table import Table
from torchbayes.evidence import bic, dirichlet_log_evidence
from torchbayes.naive_bayes.likelihoods.base import DirichletPrior, Features
from torchbayes.naive_bayes.likelihoods.bernoulli import BernoulliFeatures
from torchbayes.naive_bayes.likelihoods.categorical import BinnedFeatures, CategoricalFeatures, cut
from torchbayes.naive_bayes.likelihoods.gaussian import GaussianFeatures
from torchbayes.naive_bayes.likelihoods.tally import are_numbers
from torchbayes.naive_bayes.likelihoods.tree import TreeFeatures
from torchbayes.naive_bayes.statistics import Statistics

# Whole numbers are categories if they have at most FEW_LEVELS values, and span at most SMALL_CODES or repeat often.
FEW_LEVELS, SMALL_CODES = 32, 10
# With fewer rows, that all values differ says nothing.
IDENTIFIER_ROWS = 20
IDENTIFIER_NAME = re.compile(r"(?i:^id$|^id[ _]|[ _.]id$|^index$)|[a-z]I[Dd]$")


class GroupInUse(NamedTuple):
    """A group of columns, as prediction uses it."""

    group: Features
    prior: DirichletPrior
    used: Tensor  # (columns,) bool


@dataclass(frozen=True)
class Predictor:
    """It is never saved. It is made as soon as the counts change, since a traced `forward` could not make it."""

    kinds: list[str]  # of each column
    groups: dict[str, GroupInUse]  # by kind
    class_counts: Tensor  # (classes,)
    class_prior: DirichletPrior

    @classmethod
    def of(
        cls,
        statistics: Statistics,
        selected: Tensor,
        prior: DirichletPrior,
        class_prior: DirichletPrior,
        *,
        tune: bool,
        tree: bool,
    ) -> "Predictor":
        """With `tune`, each kind of column gets the concentration of greatest evidence."""

        def tuned(group: Features) -> DirichletPrior:
            vectors = group.count_vectors() if tune else None
            return prior if vectors is None else prior.tuned(*vectors)

        kinds, groups = choose(statistics, tree)
        in_use = {}
        for kind, group in groups.items():
            used = selected if len(group.columns) == len(kinds) else selected[group.columns]
            if isinstance(group, TreeFeatures):
                group.links = {}  # the prior is tuned as if the columns were independent
                group.grow(statistics.pairs, used.tolist(), tuned(group))
            in_use[kind] = GroupInUse(group, tuned(group), used)
        return cls(kinds, in_use, statistics.class_counts, class_prior)

    def never_zero(self) -> "Predictor":
        """The limit of a vanishing prior, under which nothing is impossible."""
        in_use = {
            kind: GroupInUse(group, replace(prior, never_zero=True), used)
            for kind, (group, prior, used) in self.groups.items()
        }
        return Predictor(self.kinds, in_use, self.class_counts, replace(self.class_prior, never_zero=True))

    def log_class_shares(self) -> Tensor:
        """(classes,)."""
        smoothed = self.class_counts + self.class_prior.pseudo_count()
        return (smoothed / smoothed.sum()).log()

    def log_joint(self, table: Table) -> Tensor:
        """log P(x, y): (n, classes)."""
        joint = self.log_class_shares()
        for group, prior, used in self.groups.values():
            if is_tracing():
                joint = group.traceable_log_likelihood(table, prior, used) + joint
            else:
                joint = group.log_likelihood(table, prior, used).add_(joint)
        return joint if joint.ndim == 2 else joint.repeat(table.rows, 1)

    def possible_joint(self, table: Table) -> Tensor:
        """The same, where a row that is impossible under every class gets the limit of a vanishing prior."""
        joint = self.log_joint(table)
        if is_tracing():
            if self.class_prior.estimate == "predictive":
                return joint
            return self.never_zero().log_joint(table).where(joint.amax(1, keepdim=True).isinf(), joint)
        if joint.sum().isfinite() or not (impossible := joint.amax(1).isinf()).any():
            return joint
        tell(
            f"{int(impossible.sum())} of {table.rows} rows (the first is row {int(impossible.nonzero()[0])}) are "
            f'impossible under every class with estimate="{self.class_prior.estimate}". They get the answer that a '
            'vanishing prior tends to; estimate="predictive" avoids this.'
        )
        return self.never_zero().log_joint(table).where(impossible[:, None], joint)


def choose(statistics: Statistics, tree: bool) -> tuple[list[str], dict[str, Features]]:
    """Each column's kind, and a group for each kind that is there."""
    statistics.require_ordinary_units()
    tally, kinds = statistics.tally, list(statistics.declared)
    counts = tally.counts.split([len(levels) for levels in tally.levels]) if tally.columns else ()
    moments = {column: index for index, column in enumerate(statistics.moments.columns)}
    members: dict[str, list[int]] = {}
    for index, column in enumerate(tally.columns):
        if kinds[column] == "auto":
            kinds[column] = _kind(statistics, index, counts[index], moments[column], tree)
        members.setdefault(kinds[column] if tally.levels[index] else "empty", []).append(index)

    declared = {kind: getattr(statistics, kind) for kind in ("bernoulli", "multinomial", "gaussian", "text")}
    groups: dict[str, Features] = {kind: group for kind, group in declared.items() if group.columns}
    for kind, indices in members.items():
        columns = [tally.columns[i] for i in indices]
        levels = [tally.levels[i] for i in indices]
        if kind == "categorical":
            build = TreeFeatures if tree else CategoricalFeatures
            groups[kind] = build.of_levels(torch.cat([counts[i] for i in indices]), columns, levels)
        elif kind == "binned":
            edges, binned = zip(*(cut(counts[i].new_tensor(tally.levels[i]), counts[i]) for i in indices), strict=True)
            padded = pad(pad_sequence(list(edges), batch_first=True, padding_value=torch.inf), (0, 1), value=torch.inf)
            groups[kind] = BinnedFeatures.holding(
                torch.cat(binned), columns=columns, edges=padded, levels=[list(range(len(b))) for b in binned]
            )
        elif kind == "bernoulli":
            states = torch.stack([_absent_and_present(tally.levels[i], counts[i]) for i in indices])
            groups["auto bernoulli"] = BernoulliFeatures.holding(states, columns=columns, strict=False)
        elif kind == "gaussian":
            groups["auto gaussian"] = statistics.moments.only([moments[column] for column in columns])
    return kinds, groups


def _absent_and_present(levels: list[Level], counts: Tensor) -> Tensor:
    """(levels, classes) -> (2, classes)."""
    is_present = counts.new_tensor([level == 1 for level in levels])
    return torch.stack([1 - is_present, is_present]) @ counts


def _kind(statistics: Statistics, index: int, counts: Tensor, moment: int, tree: bool) -> str:
    tally, rows = statistics.tally, statistics.rows
    levels = tally.levels[index]
    whole = not tally.fractions[index]
    exact = not tally.dropped[index]
    if not are_numbers(levels):
        return "ignored" if not levels or (rows >= IDENTIFIER_ROWS and names_rows(len(levels), rows)) else "categorical"
    if set(levels) <= {0, 1} or set(levels) <= {-1, 1}:
        return "categorical" if tree else "bernoulli"
    span = float(levels[-1]) - float(levels[0])
    if whole and len(levels) <= FEW_LEVELS and (span <= SMALL_CODES or 3 * len(levels) <= rows):
        return "categorical"
    values = counts.new_tensor(levels)
    gaussian = statistics.moments.only([moment])
    if whole and rows >= IDENTIFIER_ROWS and (names_rows(len(levels), rows) or not exact):
        named = statistics.names and IDENTIFIER_NAME.search(statistics.names[tally.columns[index]])
        shares = counts.sum(1) / counts.sum()
        variance = float((values - values @ shares).square() @ shares)
        even = abs(12 * variance - span * span) < 0.25 * span * span
        if named or (even and 0.98 * (rows - 1) <= span <= 2 * rows and (len(levels) == rows or not exact)):
            return "ignored"
    edges, binned = cut(values, counts)
    # Codes whose order means nothing tell more one by one than in bins.
    if whole and exact and 3 * len(levels) <= rows and _log_bayes_factor(counts) > max(_log_bayes_factor(binned), 0):
        return "categorical"
    if not gaussian.ml_variances().isfinite().all():  # a few huge numbers among ordinary ones
        return "binned"
    as_bins = dirichlet_log_evidence(binned.T, 1.0).sum()
    return "gaussian" if _gaussian_evidence(gaussian, edges, binned) >= as_bins else "binned"


def _log_bayes_factor(counts: Tensor) -> float:
    return float(dirichlet_log_evidence(counts.T, 1.0).sum() - dirichlet_log_evidence(counts.sum(1), 1.0))


def _gaussian_evidence(column: GaussianFeatures, edges: Tensor, binned: Tensor) -> Tensor:
    """BIC of the bins' counts (bins, classes) under the column's Gaussians, to set against their own evidence."""
    below = torch.special.ndtr((edges[:, None] - column.means) / column.ml_variances().sqrt())
    chances = pad(pad(below, (0, 0, 1, 0)), (0, 0, 0, 1), value=1.0).diff(dim=0).clamp_min(1e-16)
    return bic(binned.xlogy(chances).sum(0), 2, binned.sum(0).clamp_min(1)).sum()
