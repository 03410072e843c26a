"""The posterior over where the current segment began (Adams and MacKay, 2007)."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.changepoint.scoring import Scoring

# Rows of the table of runs; each one's anchor and sums follow.
START, BEFORE, COUNT, ANCHOR = 0, 1, 2, 3


class Runs(NamedTuple):
    table: Tensor  # (3 + d + terms, runs), the oldest first; empty before the first row
    log_posterior: Tensor  # (runs,)

    def with_new(self, scoring: Scoring, values: Tensor, start: float, log_odds: float) -> "Runs":
        """These runs and one that is about to start with this row (d, 1), at these prior odds."""
        head = values.new_tensor([[start], [log_odds], [0]])
        fresh = torch.cat([head, scoring.anchor(values), scoring.terms(values - values)])
        return self._replace(table=torch.cat([self.table, fresh], dim=1) if self.table.numel() else fresh)

    def extended(self, scoring: Scoring, values: Tensor, most: int) -> "Runs":
        """Every run with one more row (d, 1). Only the `most` likeliest stay."""
        table = self.table.clone()
        anchors = table[ANCHOR : ANCHOR + len(values)]
        sums = table[ANCHOR + len(values) :]
        table[COUNT] += 1
        sums += scoring.terms(values - anchors)
        scores = table[BEFORE] + scoring.score(table[COUNT], sums.clone(), anchors)
        if len(scores) > most:  # the newest run always stays: its evidence is yet to come
            kept = torch.arange(len(scores), device=scores.device) != scores[:-1].argmin()
            table, scores = table[:, kept], scores[kept]
        table[BEFORE] -= scores.logsumexp(0)
        return Runs(table, scores.log_softmax(0))
