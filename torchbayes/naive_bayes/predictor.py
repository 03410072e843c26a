"""What follows from the counts and the settings: each column's likelihood and prior, and so log P(x, y)."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from torch import Tensor

from torchbayes.core.devices import is_tracing
from torchbayes.core.notes import tell
from torchbayes.core.table import Table
from torchbayes.naive_bayes.choice import choose
from torchbayes.naive_bayes.likelihoods.base import Features
from torchbayes.naive_bayes.likelihoods.tree import TreeFeatures
from torchbayes.naive_bayes.prior import Prior
from torchbayes.naive_bayes.statistics import Statistics


class GroupInUse(NamedTuple):
    """A group of columns, as prediction uses it."""

    group: Features
    prior: Prior
    used: Tensor  # (columns,) bool


@dataclass(frozen=True)
class Predictor:
    """It is never saved. It is made as soon as the counts change, since a traced `forward` could not make it."""

    kinds: list[str]  # of each column
    groups: dict[str, GroupInUse]  # by kind
    class_counts: Tensor  # (classes,)
    class_prior: Prior

    @classmethod
    def of(
        cls, statistics: Statistics, selected: Tensor, prior: Prior, class_prior: Prior, *, tune: bool, tree: bool
    ) -> "Predictor":
        """With `tune`, each kind of column gets the concentration of greatest evidence."""

        def tuned(group: Features) -> Prior:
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
