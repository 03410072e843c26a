"""Columns that count the words of a document."""

import torch
from torch import Tensor

from torchbayes.core.devices import can_peek, require_in_graph
from torchbayes.core.errors import InputError
from torchbayes.core.sparse import SparseRows
from torchbayes.core.table import Table
from torchbayes.evidence.conjugate import dirichlet_log_evidence
from torchbayes.naive_bayes.likelihoods.base import Features, Rows, log_shares
from torchbayes.naive_bayes.likelihoods.sums import sparse_counts, sparse_product
from torchbayes.naive_bayes.prior import Prior


class MultinomialFeatures(Features):
    """`counts` is (columns, classes). Together the columns are one distribution, of each word in a row's sequence."""

    def count(self, rows: Rows) -> None:
        self.counts = sparse_counts(self._sparse(rows.table), rows.labels, rows.weights, rows.classes)

    def shares(self, table: Table, prior: Prior, used: Tensor) -> Tensor:
        counts = self._sparse(table).dense().to(self.counts)[..., None]
        return (counts * self.linear_form(prior, used)[1]).where(counts > 0, 0.0)

    def linear_form(self, prior: Prior, used: Tensor) -> tuple[Tensor, Tensor]:
        """The log-likelihood of an empty row (classes,), and what each word adds (columns, classes)."""
        smoothed = self.counts + prior.pseudo_count()
        if can_peek(used) and used.all():
            return torch.zeros_like(smoothed[0]), log_shares(smoothed, smoothed.sum(0), len(used))
        # The words that are used share out, class by class, what the others leave.
        pooled = self._counts(pooled=True) + prior.pseudo_count()
        pooled = log_shares(pooled, pooled.sum(), len(used))
        left = pooled.masked_fill(~used[:, None], -torch.inf).logsumexp(0)
        own = log_shares(smoothed, (smoothed * used[:, None]).sum(0), used.sum()) + left
        return torch.zeros_like(smoothed[0]), own.where(used[:, None], pooled)

    def log_likelihood(self, table: Table, prior: Prior, used: Tensor) -> Tensor:
        return sparse_product(self._sparse(table), self.linear_form(prior, used)[1])

    def traceable_log_likelihood(self, table: Table, prior: Prior, used: Tensor) -> Tensor:
        counts = table.numbers(self.columns).to(self.counts).nan_to_num(0)
        weights = self.linear_form(prior, used)[1]
        require_in_graph(counts >= 0, "A count cannot be negative.")
        impossible = weights.isinf()
        return (counts @ weights.masked_fill(impossible, 0)).masked_fill(counts @ impossible.double() > 0, -torch.inf)

    def log_evidence(self, prior: Prior, *, pooled: bool = False) -> Tensor:
        """Of each word against all the others together."""
        counts = self._counts(pooled)
        others = max(len(counts) - 1, 1) * prior.level
        both = torch.stack([counts, (counts.sum(0) - counts).clamp_min(0)], dim=-1)
        return dirichlet_log_evidence(both, counts.new_tensor([prior.level, others])).sum(1)

    def total_log_evidence(self, prior: Prior) -> Tensor:
        return dirichlet_log_evidence(self.counts.T, prior.level).sum()

    def count_vectors(self) -> tuple[Tensor, Tensor, Tensor]:
        totals = self.counts.sum(0)
        return self.counts.flatten(), totals, torch.full_like(totals, len(self.counts))

    def _sparse(self, table: Table) -> SparseRows:
        whole = isinstance(table.cells, SparseRows) and table.width == len(self.columns)
        rows = table.cells if whole else SparseRows.of(table.numbers(self.columns).double().nan_to_num(0))
        assert isinstance(rows, SparseRows)
        if len(rows.values) and rows.values.min() < 0:
            row, index = rows.locate(int(rows.values.argmin()))
            raise InputError(f"{table.place(self.columns[index], row)}: a count cannot be negative.")
        return rows
