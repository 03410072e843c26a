"""Columns that are absent or present."""

import torch
from torch import Tensor

from torchbayes.core.arrays import SparseRows
from torchbayes.core.devices import can_peek, is_tracing, require_in_graph, row_chunks
from torchbayes.core.errors import InputError
from torchbayes.core.table import Table
from torchbayes.evidence.conjugate import dirichlet_log_evidence
from torchbayes.naive_bayes.likelihoods.base import DirichletPrior, Features, LabelledRows, log_shares
from torchbayes.naive_bayes.likelihoods.slots import sparse_counts, sparse_product


class BernoulliFeatures(Features):
    """`counts` is (columns, 2, classes): absent (0 or -1), then present (1, or any positive sparse entry)."""

    # Where the data and not the user made a column Bernoulli, any other value is just a level never seen.
    strict = True

    def count(self, rows: LabelledRows) -> None:
        if isinstance(rows.table.cells, SparseRows):
            present = sparse_counts(rows.table.cells, rows.labels, rows.weights, rows.classes, presence=True)
            totals = rows.labels.bincount(rows.weights, minlength=rows.classes)
            self.counts = torch.stack([(totals - present).clamp_min_(0), present], dim=1)
            return
        values = rows.table.numbers(self.columns)
        counts = self.counts.new_zeros(rows.classes, 2 * len(self.columns))
        for chunk in row_chunks(len(values), counts.shape[1], self.device):
            states = self._states(rows.table, values, chunk).flatten(1).double()
            if rows.weights is not None:
                states *= rows.weights[chunk, None]
            counts.index_add_(0, rows.labels[chunk], states)
        self.counts = counts.T.reshape(len(self.columns), 2, rows.classes)

    def shares(self, table: Table, prior: DirichletPrior, used: Tensor) -> Tensor:
        states = self._states(table, table.numbers(self.columns), slice(0, None))
        return self._by_state(prior, used).where(states[..., None], 0.0).sum(2)

    def linear_form(self, prior: DirichletPrior, used: Tensor) -> tuple[Tensor, Tensor]:
        """The log-likelihood of a row of absences (classes,), and what each presence adds (columns, classes)."""
        absent, present = self._by_state(prior, used).unbind(1)
        return absent.sum(0), present - absent

    def log_likelihood(self, table: Table, prior: DirichletPrior, used: Tensor) -> Tensor:
        by_state = self._by_state(prior, used)
        impossible = by_state.isinf()
        # 0 times -inf is NaN, so impossible states are counted apart from the sum.
        weights = torch.cat([by_state.masked_fill(impossible, 0), impossible], dim=2) if impossible.any() else by_state
        if isinstance(table.cells, SparseRows):
            sums = sparse_product(table.cells, weights[:, 1] - weights[:, 0], presence=True).add_(weights[:, 0].sum(0))
        else:
            values = table.numbers(self.columns)
            chunks = row_chunks(len(values), 2 * len(weights), self.device)
            sums = torch.cat(
                [self._states(table, values, chunk).flatten(1).double() @ weights.flatten(0, 1) for chunk in chunks]
            )
        if weights is by_state:
            return sums
        sums, misses = sums.chunk(2, 1)
        return sums.masked_fill(misses > 0, -torch.inf)

    def log_evidence(self, prior: DirichletPrior, *, pooled: bool = False) -> Tensor:
        return dirichlet_log_evidence(self._counts(pooled).mT, self.counts.new_tensor(_pair(prior))).sum(1)

    def count_vectors(self) -> tuple[Tensor, Tensor, Tensor]:
        totals = self.counts.sum(1).flatten()
        return self.counts.flatten(), totals, torch.full_like(totals, 2)

    def posterior(self, index: int, prior: DirichletPrior) -> Tensor:
        """Beta concentrations of our column `index`: (classes, 2)."""
        return self.counts[index].T + self.counts.new_tensor(_pair(prior))

    def _by_state(self, prior: DirichletPrior, used: Tensor) -> Tensor:
        """Log probabilities: (columns, 2, classes)."""
        counts = self.counts
        if not (can_peek(used) and used.all()):
            counts = counts.where(used[:, None, None], self._counts(pooled=True))
        smoothed = counts + counts.new_tensor([prior.pseudo_count(part) for part in _pair(prior)])[:, None]
        return log_shares(smoothed, smoothed[:, :1] + smoothed[:, 1:], 2)

    def _states(self, table: Table, values: Tensor, chunk: slice) -> Tensor:
        """(rows, columns, 2) bool; a missing cell is in neither state."""
        cells = values[chunk].to(self.device, torch.float64)
        absent, present = (cells == 0) | (cells == -1), cells == 1
        other = ~(absent | present | cells.isnan())
        if self.strict and is_tracing():
            require_in_graph(~other, "A Bernoulli feature must be 0, -1 or 1.")
        elif self.strict and other.any():
            row, index = other.nonzero()[0].tolist()
            raise InputError(
                f"{table.place(self.columns[index], chunk.start + row)}: {cells[row, index]:g} is not 0, -1 "
                'or 1, as a Bernoulli feature must be. Use likelihood="categorical" for this column.'
            )
        return torch.stack([absent, present], dim=2)


def _pair(prior: DirichletPrior) -> tuple[float, float]:
    return prior.pair or (prior.level, prior.level)
