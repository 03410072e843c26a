"""The result of a search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from torchbayes.changepoint.lines import Lines, fit_lines
from torchbayes.changepoint.scoring import Scoring
from torchbayes.changepoint.search.hypotheses import Splitter, hypothesis_score, with_ends
from torchbayes.changepoint.series import Observed, Series
from torchbayes.changepoint.sizes import Levels, Sizes
from torchbayes.core.answers import Answer, History
from torchbayes.core.pickling import OldPickles, State
from torchbayes.core.settings import fraction

LEVEL = 0.95
# Groups of changes (k,), with the positions (k, j) that each could take and their probabilities (k, j).
Conditionals = list[tuple[Tensor, Tensor, Tensor]]


class Candidate(NamedTuple):
    row: int
    log_bayes_factor: float


@dataclass(frozen=True)
class Findings:
    """What is known of the series beyond its scoring. Rows are those that the search saw."""

    levels: Levels
    models: list[str]
    periods: list[float] = field(default_factory=list)
    adjusted: Tensor | None = None
    # Only pickles of model format 2's release set these three.
    log_bayes_factors: Tensor | None = None  # (changes,)
    reach: Tensor | None = None  # (changes,) how many rows on either side tell of each one's position
    best_rejected: tuple[int, float] | None = None


class Segmentation(Answer):
    """Where a series changes. Rows are the user's own, whatever was missing. Sizes and slopes go forward in time.

    Attributes:
        changepoints: the first row of each new segment, from 0; neither 0 nor N is listed.
        segments: (start, stop) of each segment, as for a slice.
        rows_left_out: how many rows the search passed over for a missing value.
        periods: of the cycles that were taken out, rising.
        models: the name of each channel's.
        kinds: what each change is of: "level", "slope" or "spread". A scorer leaves this and the next four empty.
        pulses: short departures that did not last, each with its start, stop, channel, size and percent.
        holidays: the days that are odd every time, each with its name, channel, size, interval and percent.
        coefficients: of the covariates, each with its name, channel, link, coefficient and interval.
        parts: as a `SeriesModel` has them.
    """

    _shown_by = "changes:ChangesView"
    parts: Mapping[str, Tensor] = MappingProxyType({})
    kinds: Sequence[str] = ()
    pulses: Sequence[dict[str, Any]] = ()
    holidays: Sequence[dict[str, Any]] = ()
    coefficients: Sequence[dict[str, Any]] = ()

    def __init__(
        self,
        observed: Observed,
        scoring: Scoring,
        min_size: int,
        positions: Tensor | list[int],
        findings: Findings | None = None,
    ) -> None:
        findings = findings or Findings(Levels.plain(observed.every_channel, sloped=False), [])
        self._scoring, self._min_size = scoring, min_size
        self._cut(observed, torch.as_tensor(positions, dtype=torch.int64, device=scoring.values.device))
        self._findings, self.periods, self.models = findings, findings.periods, findings.models

    @classmethod
    def of_answers(cls, observed: Observed, positions: Tensor, conditionals: Conditionals, answers: State) -> Self:
        """From a model that has no scoring, and so gives the `answers` that would need one."""
        found = cls.__new__(cls)
        found._cut(observed, positions)
        vars(found).update(answers, _conditionals=conditionals)
        return found

    def _cut(self, observed: Observed, positions: Tensor) -> None:
        self._observed, self._positions = observed, positions
        self.changepoints: list[int] = observed.user_rows(positions).tolist()
        self.segments = list(pairwise([0, *self.changepoints, observed.length]))
        self.rows_left_out = observed.length - len(observed.ticks)

    def __getstate__(self) -> State:
        """Every answer, and not the means by which they were found."""
        answers = [name for name, member in vars(Segmentation).items() if isinstance(member, cached_property)]
        names = [name for name in (*vars(self), *answers) if not name.startswith("_")]
        state = {name: getattr(self, name) for name in (*names, "_positions", "_rows", "_conditionals")}
        return state | {"best_candidate": self.best_candidate and tuple(self.best_candidate)}

    def __setstate__(self, state: State) -> None:
        vars(self).update(OldPickles.upgrade(type(self), state) if "_observed" in state else state)
        self.best_candidate = self.best_candidate and Candidate(*self.best_candidate)
        vars(self).setdefault("history", Series(self.adjusted).history())  # model format 3 kept none

    @cached_property
    def history(self) -> History:
        return self._observed.series.history()

    @cached_property
    def score(self) -> Tensor:
        """Of this hypothesis; higher is better."""
        return hypothesis_score(self._scoring, self._positions)

    @cached_property
    def intervals(self) -> list[tuple[int, int]]:
        """The first and last row of each change's 95% credible interval."""
        return self.credible_intervals(LEVEL)

    def credible_intervals(self, level: float) -> list[tuple[int, int]]:
        """For each change, given its two neighbours: the span of the likeliest rows that hold this much probability."""
        level = fraction("level", level)
        ends = self._positions.repeat(2, 1)
        for which, rows, chances in self._conditionals:
            ranked, order = chances.sort(1, descending=True)
            needed = ranked.cumsum(1) - ranked < level
            own = self._positions[which, None]
            spanned = rows.gather(1, order).where(needed, own)
            ends[:, which] = torch.stack(torch.cat([spanned, own], dim=1).aminmax(dim=1))
        # A change may have come in any of the missing rows before a complete one.
        first = self._rows[ends[0] - 1] + 1
        last = self._rows[ends[1]]
        return list(zip(first.tolist(), last.tolist(), strict=True))

    @cached_property
    def probabilities(self) -> Tensor:
        """The probability of a change at each row, each change being placed given its two neighbours: (N,)."""
        total = torch.zeros_like(self._observed.ticks)
        for _, rows, chances in self._conditionals:
            total.index_add_(0, rows.flatten().clamp_max(len(total) - 1), chances.flatten())
        return self._observed.in_all_rows(total.clamp_max(1))

    @cached_property
    def log_bayes_factors(self) -> Tensor:
        """How much lower the score is without each change, its penalty included: (changes,)."""
        if self._findings.log_bayes_factors is not None:
            return self._findings.log_bayes_factors
        bounds = self._bounds
        return self._splitter.at(bounds[:-2], bounds[1:-1], bounds[2:]) - self._scoring.penalty

    @cached_property
    def best_candidate(self) -> Candidate | None:
        """If no change was found, the one that came nearest. Otherwise, or if there is no room for one, None."""
        if self.changepoints or self._scoring.rows < 2 * self._min_size:
            return None
        positions, gains = self._splitter.best(self._bounds[:1], self._bounds[1:])
        position, odds = self._findings.best_rejected or (int(positions), float(gains) - self._scoring.penalty)
        return Candidate(int(self._observed.user_rows(positions.new_tensor(position))), odds)

    @cached_property
    def sizes(self) -> Tensor:
        """The jump in each channel's level at each change, in its own units: (changes, d)."""
        return self._sizes.in_units(LEVEL)[..., 0]

    @cached_property
    def size_intervals(self) -> Tensor:
        """At 95%, given the changes' positions: (changes, d, 2)."""
        return self._sizes.in_units(LEVEL)[..., 1:]

    @cached_property
    def percents(self) -> Tensor:
        """The same jumps in per cent of the level before: (changes, d).

        NaN where a per cent has no meaning: that level is not clearly above 0, or the channel goes below 0.
        """
        return self._sizes.in_percent(LEVEL)[..., 0]

    @cached_property
    def percent_intervals(self) -> Tensor:
        """(changes, d, 2)."""
        return self._sizes.in_percent(LEVEL)[..., 1:]

    @cached_property
    def adjusted(self) -> Tensor:
        """The series without its season: (N, d)."""
        adjusted = self._findings.adjusted
        return self._observed.series.values if adjusted is None else self._observed.in_all_rows(adjusted, torch.nan)

    @cached_property
    def fitted(self) -> Tensor:
        """Each segment's level or line through that: (N, d)."""
        return self._observed.in_all_rows(self._sizes.fitted, torch.nan)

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
    def _rows(self) -> Tensor:
        """The user's number of each row that the search saw: (n,)."""
        return self._observed.user_rows(torch.arange(len(self._observed.ticks), device=self._positions.device))

    @cached_property
    def _lines(self) -> Lines:
        series = self._observed.series.values
        clock = self._observed.series.clock
        time = clock.ticks * (-clock.step if clock.is_falling else clock.step)
        return fit_lines(series, time, with_ends(self._observed.user_rows(self._positions), len(series)))

    @cached_property
    def _sizes(self) -> Sizes:
        return Sizes(self._findings.levels, self._observed.ticks, self._bounds, self._observed.series.clock.is_falling)

    @property
    def _bounds(self) -> Tensor:
        return with_ends(self._positions, self._scoring.rows)

    @property
    def _splitter(self) -> Splitter:
        return Splitter(self._scoring, self._min_size)

    @cached_property
    def _conditionals(self) -> Conditionals:
        starts = self._bounds[:-2]
        stops = self._bounds[2:]
        groups = []
        if (reach := self._findings.reach) is not None:
            starts = starts.maximum(self._positions - reach)
            stops = stops.minimum(self._positions + reach)
        for which, gains in self._splitter.gains(starts, stops):
            offsets = torch.arange(gains.shape[1], device=gains.device) + self._min_size
            groups.append((which, starts[which, None] + offsets, gains.softmax(1)))
        return groups
