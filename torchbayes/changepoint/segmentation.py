"""The result of a search."""

from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor

from torchbayes.changepoint.lines import Lines, fit_lines
from torchbayes.changepoint.scoring import Scoring
from torchbayes.changepoint.search.hypotheses import Splitter, hypothesis_score, with_ends
from torchbayes.changepoint.series import Observed
from torchbayes.core.settings import fraction


class Segmentation:
    """Where a series changes. Rows are the user's own, whatever was missing.

    Attributes:
        changepoints: the first row of each new segment, from 0; neither 0 nor N is listed.
        segments: (start, stop) of each segment, as for a slice.
        score: of this hypothesis; higher is better.
        rows_left_out: how many rows the search passed over for a missing value.
    """

    def __init__(self, observed: Observed, scoring: Scoring, min_size: int, positions: Tensor | list[int]) -> None:
        self._observed, self._scoring, self._min_size = observed, scoring, min_size
        self._positions = torch.as_tensor(positions, dtype=torch.int64, device=scoring.values.device)
        self.changepoints: list[int] = observed.user_rows(self._positions).tolist()
        self.segments = list(pairwise([0, *self.changepoints, observed.length]))
        self.score = hypothesis_score(scoring, self._positions)
        self.rows_left_out = observed.length - scoring.rows

    def __repr__(self) -> str:
        return f"Segmentation(changepoints={self.changepoints}, score={float(self.score):.6g})"

    @cached_property
    def intervals(self) -> list[tuple[int, int]]:
        """The first and last row of each change's 95% credible interval."""
        return self.credible_intervals(0.95)

    def credible_intervals(self, level: float) -> list[tuple[int, int]]:
        """For each change, given its two neighbours: the span of the likeliest rows that hold this much probability."""
        level = fraction("level", level)
        ends = self._positions.repeat(2, 1)
        for which, rows, chances in self._conditionals():
            ranked, order = chances.sort(1, descending=True)
            needed = ranked.cumsum(1) - ranked < level
            own = self._positions[which, None]
            spanned = rows.gather(1, order).where(needed, own)
            ends[:, which] = torch.stack(torch.cat([spanned, own], dim=1).aminmax(dim=1))
        # A change may have come in any of the missing rows before a complete one.
        first, last = self._observed.user_rows(ends[0] - 1) + 1, self._observed.user_rows(ends[1])
        return list(zip(first.tolist(), last.tolist(), strict=True))

    @cached_property
    def probabilities(self) -> Tensor:
        """The probability of a change at each row, each change being placed given its two neighbours: (N,)."""
        total = self._scoring.values.new_zeros(self._scoring.rows)
        for _, rows, chances in self._conditionals():
            total.index_add_(0, rows.flatten().clamp_max(len(total) - 1), chances.flatten())
        return self._observed.spread(total.clamp_max(1))

    @property
    def means(self) -> Tensor:
        """Of each segment and channel: (segments, d)."""
        return self._lines.means

    @property
    def spreads(self) -> Tensor:
        """Standard deviations about the means: (segments, d)."""
        return self._lines.spreads

    @property
    def slopes(self) -> Tensor:
        """Of each segment's least-squares line, per row: (segments, d)."""
        return self._lines.slopes

    @cached_property
    def _lines(self) -> Lines:
        series = self._observed.series.values
        time = torch.arange(len(series), dtype=series.dtype, device=series.device)
        return fit_lines(series, time, with_ends(self._observed.user_rows(self._positions), len(series)))

    def _conditionals(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Groups of changes (k,), with the positions (k, j) that each could take and their probabilities (k, j)."""
        bounds, groups = with_ends(self._positions, self._scoring.rows), []
        for which, gains in Splitter(self._scoring, self._min_size).gains(bounds[:-2], bounds[2:]):
            offsets = torch.arange(gains.shape[1], device=gains.device) + self._min_size
            groups.append((which, bounds[which, None] + offsets, gains.softmax(1)))
        return groups
