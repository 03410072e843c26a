"""Changepoints in a stream, one row at a time."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchbayes.changepoint.models.gaussian import Gaussian
from torchbayes.changepoint.scoring import Scoring
from torchbayes.changepoint.series import Observed, Series, as_series
from torchbayes.core.arrays import as_numbers, require_finite
from torchbayes.core.errors import InputError
from torchbayes.core.settings import one_of, positive_number, whole_number
from torchbayes.core.state import Stateful

# Rows of the matrix of runs; its anchor and its sums follow.
START, BEFORE, COUNT = 0, 1, 2


class RunLengths(NamedTuple):
    """How many rows the current segment may have had so far, rising, and the probability of each."""

    lengths: Tensor  # (runs,) int64
    probabilities: Tensor  # (runs,)


class OnlineDetector(Stateful):
    """The posterior of the current segment's length (Adams and MacKay, 2007), by `criterion="evidence"`.

    Args:
        expected_length: of a segment; the prior odds of a change at any row are 1 in this many.
        covariance: "full" or "diagonal".
        reference: rows (n, d) like the stream's, to scale the prior from. None takes the stream's own first rows.
        warmup: how many rows that is. They are held, taken for one segment, and then worked through.
        max_runs: only this many of the likeliest run lengths are kept, which bounds time and memory.
    """

    _described_by = ("rows",)
    _reference: Tensor  # (n, d)
    _held: Tensor  # (n, 1 + d) during warm-up: each row's number and values
    _runs: Tensor  # (3 + d + terms, runs), the oldest first
    _log_posterior: Tensor  # (runs,)

    def __init__(
        self,
        expected_length: float = 250,
        covariance: str = "full",
        *,
        reference: Any = None,
        warmup: int = 20,
        max_runs: int = 256,
    ) -> None:
        super().__init__(**dict.fromkeys(("_reference", "_held", "_runs", "_log_posterior"), torch.float64))
        self.expected_length = positive_number("expected_length", expected_length)
        self.covariance = one_of("covariance", covariance, ["full", "diagonal"])
        self.warmup = whole_number("warmup", warmup, 2)
        self.max_runs = whole_number("max_runs", max_runs, 2)
        self.rows = 0
        self._prior: tuple[Tensor, Scoring] | None = None
        if reference is not None:
            series = as_series(reference, self.device)
            if series.values.ndim > 2:
                raise InputError(f"reference must be one series (n, d), not of shape {tuple(series.values.shape)}.")
            self._reference = Observed.of(series).values

    def extra_repr(self) -> str:
        return f"expected_length={self.expected_length:g}, covariance={self.covariance!r}, max_runs={self.max_runs}"

    @property
    def run_lengths(self) -> RunLengths:
        if not self._runs.numel():
            return RunLengths(torch.tensor([self.rows], device=self.device), self._runs.new_ones(1))
        return RunLengths((self.rows - self._runs[START]).long().flip(0), self._log_posterior.exp().flip(0))

    @property
    def last_change(self) -> int:
        """The row at which the current segment most probably began; 0 if nothing has changed."""
        lengths, probabilities = self.run_lengths
        return self.rows - int(lengths[probabilities.argmax()])

    def update(self, x: Any) -> RunLengths:
        """Take the next row, a number or (d,). One with a missing value only moves the clock."""
        row = as_numbers([x], "x").detach().to(self.device, torch.float64).flatten()
        require_finite(row[None], f"x (row {self.rows} of the stream)", or_nan=True)
        width = self._reference.shape[-1] or self._held.shape[-1] - 1
        if not len(row) or width not in (-1, len(row)):
            raise InputError(f"x has {len(row)} values, but update takes one row of {max(width, 1)} channels.")
        with self._all_or_nothing():
            if not row.isnan().any():
                self._take(row)
            self.rows += 1
        return self.run_lengths

    def _take(self, row: Tensor) -> None:
        if self._reference.numel():
            self._extend(self.rows, row)
            return
        self._held = torch.cat([self._held, torch.cat([row.new_tensor([self.rows]), row])[None]])
        if len(self._held) == self.warmup:
            held, self._reference, self._held = self._held, self._held[:, 1:], self._held.new_empty(0)
            for number, values in zip(held[:, 0].tolist(), self._reference, strict=True):
                self._extend(int(number), values)

    def _extend(self, number: int, row: Tensor) -> None:
        if self._prior is None or self._prior[0] is not self._reference:  # new, loaded or moved
            reference = Observed(Series(self._reference), self._reference, None, more_to_come=True)
            self._prior = self._reference, Gaussian(self.covariance)._evidence(reference, 1)
        scoring = self._prior[1]
        value = scoring.values_of(Observed.of(Series(row[None])))
        first = not self._runs.numel()
        fresh = row.new_tensor([[0], [0], [0]] if first else [[number], [-math.log(self.expected_length)], [0]])
        fresh = torch.cat([fresh, value, scoring.terms(value - value)])
        runs = fresh if first else torch.cat([self._runs, fresh], dim=1)
        anchors, sums = runs[3 : 3 + len(row)], runs[3 + len(row) :]
        runs[COUNT] += 1
        sums += scoring.terms(value - anchors)
        scores = runs[BEFORE] + scoring.score(runs[COUNT], sums.clone(), anchors)
        if len(scores) > self.max_runs:  # the newest run always stays: its evidence is yet to come
            kept = torch.arange(len(scores), device=self.device) != scores[:-1].argmin()
            runs, scores = runs[:, kept], scores[kept]
        runs[BEFORE] -= scores.logsumexp(0)
        self._runs, self._log_posterior = runs, scores.log_softmax(0)
