"""The result of a search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchbayes.changepoint.scoring import Scoring
from torchbayes.changepoint.search.hypotheses import Splitter, hypothesis_score, with_ends
from torchbayes.changepoint.sizes import Lines, SegmentValues, fit_lines
from torchbayes.core.answers import Answer, History
from torchbayes.core.pickling import State, from_old_pickle
from torchbayes.core.series import Series
from torchbayes.core.settings import fraction

# Groups of changes (k,), with the positions (k, j) that each could take and their probabilities (k, j).
Conditionals = list[tuple[Tensor, Tensor, Tensor]]
UNSET: Any = None  # a default puts a field among the class's attributes, where help and editors find it


class Candidate(NamedTuple):
    row: int
    log_bayes_factor: float


@dataclass(eq=False, repr=False)
class Segmentation(Answer):
    """Where a series changes. Rows are the user's own, whatever was missing. Sizes and slopes go forward in time.

    Attributes:
        changepoints: the first row of each new segment, from 0; neither 0 nor N is listed.
        segments: (start, stop) of each segment, as for a slice.
        rows_left_out: how many rows the search passed over for a missing value.
        score: of this hypothesis; higher is better.
        log_bayes_factors: how much lower the score is without each change, its penalty included: (changes,).
        best_candidate: if no change was found, the one that came nearest. Otherwise, or without room for one, None.
        sizes: the jump in each channel's level at each change, in its own units: (changes, d).
        percents: the same jumps in per cent of the level before. NaN where a per cent has no meaning: that level is
            not clearly above 0, or the channel goes below 0.
        size_intervals, percent_intervals: at 95%: (changes, d, 2).
        adjusted: the series without its season: (N, d).
        fitted: each segment's level or line through that: (N, d).
        periods: of the cycles that were taken out, rising.
        models: the name of each channel's.
        kinds: what each change is of: "level", a step; "gradual", a rise or fall over several rows; "slope", a turn; or
            "spread". A scorer leaves this and the next five empty.
        ends: the row at which each change is complete. The size of a gradual one or a turn is the move up to there.
        pulses: short departures that did not last, each with its start, stop, channel, size and percent.
        holidays: the days that are odd every time, each with its name, channel, size, interval and percent.
        coefficients: of the covariates, each with its name, channel, link, coefficient and interval.
        parts: as a `SeriesModel` has them.
    """

    history: History
    _rows: Tensor  # (n,) those that the search saw
    _positions: Tensor  # (changes,) among them
    _conditionals: Conditionals
    models: list[str]
    score: Tensor = UNSET
    log_bayes_factors: Tensor = UNSET
    best_candidate: Candidate | None = None
    sizes: Tensor = UNSET
    size_intervals: Tensor = UNSET
    percents: Tensor = UNSET
    percent_intervals: Tensor = UNSET
    adjusted: Tensor = UNSET
    fitted: Tensor = UNSET
    periods: list[float] = field(default_factory=list)
    kinds: Sequence[str] = ()
    ends: Sequence[int] = ()
    pulses: Sequence[dict[str, Any]] = ()
    holidays: Sequence[dict[str, Any]] = ()
    coefficients: Sequence[dict[str, Any]] = ()
    parts: Mapping[str, Tensor] = field(default_factory=dict)
    warnings: Sequence[str] = ()

    _shown_by = "changes:ChangesView"

    def __reduce__(self) -> tuple[Any, ...]:
        """Every answer, and not the means by which they were found."""
        names = [*(each.name for each in fields(self)), "means", "spreads", "slopes"]
        state = {name: getattr(self, name) for name in names}
        return (
            object.__new__,
            (Segmentation,),
            state | {"best_candidate": self.best_candidate and (*self.best_candidate,)},
        )

    def __setstate__(self, state: State) -> None:
        state = from_old_pickle(type(self), state) if "_observed" in state else state
        vars(self).update({"parts": {}, "history": Series(state["adjusted"]).history()} | state)  # format 3 had neither
        self.best_candidate = self.best_candidate and Candidate(*self.best_candidate)

    @cached_property
    def changepoints(self) -> list[int]:
        return self._rows[self._positions].tolist()

    @cached_property
    def segments(self) -> list[tuple[int, int]]:
        return list(pairwise([0, *self.changepoints, len(self.history["values"])]))

    @property
    def rows_left_out(self) -> int:
        return len(self.history["values"]) - len(self._rows)

    @cached_property
    def intervals(self) -> list[tuple[int, int]]:
        """The first and last row of each change's 95% credible interval."""
        return self.credible_intervals(0.95)

    def credible_intervals(self, level: float) -> list[tuple[int, int]]:
        """For each change, given its two neighbours: the span of the likeliest rows that hold this much probability."""
        level = fraction("level", level)
        ends = self._positions.repeat(2, 1)
        for which, rows, chances in self._conditionals:
            ranked, order = chances.sort(1, descending=True)
            needed = ranked.cumsum(1) - ranked < level
            found = self._positions[which, None]
            spanned = rows.gather(1, order).where(needed, found)
            ends[:, which] = torch.stack(torch.cat([spanned, found], dim=1).aminmax(dim=1))
        # A change may have come in any of the missing rows before a complete one.
        first = self._rows[ends[0] - 1] + 1
        last = self._rows[ends[1]]
        return list(zip(first.tolist(), last.tolist(), strict=True))

    @cached_property
    def probabilities(self) -> Tensor:
        """The probability of a change at each row, each change being placed given its two neighbours: (N,)."""
        total = torch.zeros_like(self.history["values"][:, 0])
        for _, positions, chances in self._conditionals:
            total.index_add_(0, self._rows[positions.flatten().clamp_max(len(self._rows) - 1)], chances.flatten())
        return total.clamp_max(1)

    @cached_property
    def means(self) -> Tensor:
        """Of each segment and channel: (segments, d)."""
        return self._lines.means

    @cached_property
    def spreads(self) -> Tensor:
        """Standard deviations about the means: (segments, d)."""
        return self._lines.spreads

    @cached_property
    def slopes(self) -> Tensor:
        """Of each segment's least-squares line, per row or, if there are times, per unit of them: (segments, d)."""
        return self._lines.slopes

    @cached_property
    def _lines(self) -> Lines:
        series = Series.of(self.history, self._rows.device)
        bounds = with_ends(self._rows[self._positions], len(series))
        return fit_lines(series.values, series.clock.ticks * series.clock.step, bounds)


class ScoredSegmentation(Segmentation):
    """A scorer's. Most of its answers take longer than the search did, so each waits until it is asked for."""

    def __init__(
        self, series: Series, scoring: Scoring, min_size: int, positions: Any, levels: SegmentValues, model: str
    ) -> None:
        """`series` has the rows that the search saw."""
        self._series, self._scoring, self._levels = series, scoring, levels
        self._splitter, self._min_size = Splitter(scoring, min_size), min_size
        self._rows, self._positions = series.clock.rows, series.clock.rows.new_tensor(positions)
        self._bounds, self.history = with_ends(self._positions, scoring.rows), series.whole.history()
        self.adjusted, self.models = series.whole.values, [model] * series.whole.values.shape[1]
        self.periods, self.parts = [], {}

    @cached_property
    def score(self) -> Tensor:  # type: ignore[override]
        return hypothesis_score(self._scoring, self._positions)

    @cached_property
    def log_bayes_factors(self) -> Tensor:  # type: ignore[override]
        return self._splitter.at(self._bounds[:-2], self._positions, self._bounds[2:]) - self._scoring.penalty

    @cached_property
    def best_candidate(self) -> Candidate | None:  # type: ignore[override]
        if self.changepoints or self._scoring.rows < 2 * self._min_size:
            return None
        position, gain = self._splitter.best(self._bounds[:1], self._bounds[1:])
        return Candidate(int(self._rows[position]), float(gain) - self._scoring.penalty)

    @cached_property
    def _conditionals(self) -> Conditionals:  # type: ignore[override]
        return self.placed_between(self._bounds[:-2], self._bounds[2:])

    def placed_between(self, starts: Tensor, stops: Tensor) -> Conditionals:
        return [
            (
                which,
                starts[which, None] + self._min_size + torch.arange(gains.shape[1], device=gains.device),
                gains.softmax(1),
            )
            for which, gains in self._splitter.gains(starts, stops)
        ]

    @cached_property
    def _measures(self) -> dict[str, Tensor]:
        fitted, sides = self._levels.fitted(self._series.clock.ticks, self._bounds)
        return named_sizes(sides.sizes_and_percents((self._levels.values < 0).any(0))) | {
            "fitted": self._series.in_all_rows(fitted)
        }

    sizes = cached_property(lambda self: self._measures["sizes"])
    size_intervals = cached_property(lambda self: self._measures["size_intervals"])
    percents = cached_property(lambda self: self._measures["percents"])
    percent_intervals = cached_property(lambda self: self._measures["percent_intervals"])
    fitted = cached_property(lambda self: self._measures["fitted"])


def named_sizes(table: Tensor) -> dict[str, Any]:
    """Fields of a `Segmentation`, from sizes and per cents with their intervals: (2, changes, d, 3)."""
    return dict(
        zip(
            ("sizes", "size_intervals", "percents", "percent_intervals"),
            [table[0, ..., 0], table[0, ..., 1:], table[1, ..., 0], table[1, ..., 1:]],
            strict=True,
        )
    )
