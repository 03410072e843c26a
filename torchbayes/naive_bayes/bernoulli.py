"""Columns that are absent or present."""

import torch
from torch import Tensor

from torchbayes.core.chunks import row_chunks
from torchbayes.core.errors import InputError
from torchbayes.core.table import Table
from torchbayes.evidence.conjugate import dirichlet_log_evidence
from torchbayes.naive_bayes.features import Features, Rows
from torchbayes.naive_bayes.prior import Prior


class BernoulliFeatures(Features):
    """`counts` is (columns, 2, classes): absent (0 or -1), then present (1)."""

    def count(self, rows: Rows) -> None:
        values = rows.table.numbers(self.columns)
        counts = self.counts.new_zeros(rows.classes, 2 * len(self.columns))
        for chunk in row_chunks(len(values), counts.shape[1], self.device):
            states = self._states(rows.table, values, chunk)
            if rows.weights is not None:
                states *= rows.weights[chunk, None]
            counts.index_add_(0, rows.labels[chunk], states)
        self.counts = counts.T.reshape(len(self.columns), 2, rows.classes)

    def log_likelihood(self, table: Table, pseudo: Prior, used: Tensor) -> Tensor:
        by_state = (
            self._log_probabilities(self.counts, pseudo)
            .where(used[:, None, None], self._log_probabilities(self._counts(pooled=True), pseudo))
            .flatten(0, 1)
        )
        # 0 times -inf is NaN, so impossible states are counted apart from the sum.
        impossible = by_state.isinf()
        weights = torch.cat([by_state.masked_fill(impossible, 0), impossible], dim=1)
        values = table.numbers(self.columns)
        chunks = row_chunks(len(values), len(weights), self.device)
        sums, misses = torch.cat([self._states(table, values, chunk) @ weights for chunk in chunks]).chunk(2, 1)
        return sums.masked_fill(misses > 0, -torch.inf)

    def log_evidence(self, prior: Prior, *, pooled: bool = False) -> Tensor:
        return dirichlet_log_evidence(self._counts(pooled).mT, self._pair(prior)).sum(1)

    def maximum_log_likelihood(self) -> Tensor:
        totals = self.counts.sum(1)
        return self.counts.xlogy(self.counts).sum() - totals.xlogy(totals).sum()

    def parameters_per_class(self) -> int:
        return len(self.columns)

    def posterior(self, index: int, prior: Prior) -> Tensor:
        """Beta concentrations of our column `index`: (classes, 2)."""
        return self.counts[index].T + self._pair(prior)

    def _pair(self, prior: Prior) -> Tensor:
        return self.counts.new_tensor([prior.absent, prior.present])

    def _log_probabilities(self, counts: Tensor, pseudo: Prior) -> Tensor:
        smoothed = counts + self._pair(pseudo)[:, None]
        totals = smoothed.sum(1, keepdim=True)
        return (smoothed / totals).where(totals > 0, 0.5).log()

    def _states(self, table: Table, values: Tensor, chunk: slice) -> Tensor:
        """One-hot (rows, columns * 2); a missing cell is in neither state."""
        cells = values[chunk].to(self.device, torch.float64)
        absent, present = (cells == 0) | (cells == -1), cells == 1
        other = ~(absent | present | cells.isnan())
        if other.any():
            row, index = other.nonzero()[0].tolist()
            raise InputError(
                f"{table.place(self.columns[index], chunk.start + row)}: {cells[row, index]:g} is not 0, -1 "
                'or 1, as a Bernoulli feature must be. Use likelihood="categorical" for this column.'
            )
        return torch.stack([absent, present], dim=2).flatten(1).double()
