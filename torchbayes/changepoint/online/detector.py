"""The OnlineDetector module."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchbayes.changepoint import kinds
from torchbayes.changepoint.models.base import BaseSegmentModel, given_model
from torchbayes.changepoint.models.counts import NegativeBinomial, ZeroHeavy
from torchbayes.changepoint.models.gaussian import Gaussian
from torchbayes.changepoint.models.linear import Linear
from torchbayes.changepoint.online.season import FEWEST_TURNS, fit_waves, season_at
from torchbayes.changepoint.scoring import ModelScoring, Scoring
from torchbayes.core.arrays import as_numbers, require_finite
from torchbayes.core.clock import Clock
from torchbayes.core.errors import InputError
from torchbayes.core.notes import tell
from torchbayes.core.pickling import PublicModel
from torchbayes.core.series import Series, as_series
from torchbayes.core.settings import fraction, listing, one_of, positive_number, several, whole_number

# Each channel is regressed on all the others' last values, so their number is bounded.
MOST_LAGGED_CHANNELS = 8
# The dispersion is taken this many standard errors above its estimate.
CAUTION = 1.0
FEW_AMOUNTS = 5

# Rows of the table of runs; each one's anchor and sums follow.
START, BEFORE, COUNT, ANCHOR = 0, 1, 2, 3

# So many of the latest rows, or turns of the season, are remembered to learn from.
REMEMBERED_ROWS, REMEMBERED_TURNS = 500, 10
# A season and an automatic model are learnt again when those rows have grown, or moved on, by this share.
RELEARNING = 0.5
# A run raises an alarm only from this length, so that the two ends of a spike do not raise one each.
SHORTEST_ALARM = 3


def suited_model(values: Tensor, season: Tensor) -> BaseSegmentModel:
    """The model that suits rows (n, d), of which this much (n, d) is their season."""
    if all(kinds.is_small_counts(channel) for channel in values.T):
        means = values.mean(0)
        variances = (values - season).diff(dim=0).square().mean(0) / 2 * (1 + CAUTION * math.sqrt(3 / len(values)))
        dispersion = float(((variances - means) / means.square()).maximum(0.01 / means).max())
        return NegativeBinomial(2 ** (math.ceil(2 * math.log2(dispersion)) / 2))  # rounded, so that it seldom changes
    # The first few amounts cannot show more than one run of zeros.
    if all(kinds.is_zero_heavy(channel, 1 if channel.count_nonzero() < FEW_AMOUNTS else 2) for channel in values.T):
        return ZeroHeavy()
    return Linear(lags=1) if values.shape[1] <= MOST_LAGGED_CHANNELS else Gaussian("diagonal")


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


class RunLengths(NamedTuple):
    """How many rows the current segment may have had so far, rising, and the probability of each."""

    lengths: Tensor  # (runs,) int64
    probabilities: Tensor  # (runs,)


class Alarm(NamedTuple):
    row: int  # at which the change most probably came
    raised_at: int  # the row that made it probable enough
    probability: float  # then, of a change since the alarm before


class OnlineDetector(PublicModel):
    """The posterior of the current segment's length, by `criterion="evidence"`, and an alarm for each change.

    Args:
        expected_length: of a segment; the prior odds of a change at any row are 1 in this many.
        covariance: "full" or "diagonal"; short for `model=Gaussian(...)`.
        reference: rows (n, d) from just before the stream, to scale the prior from. None takes its own first rows.
        warmup: how many rows that is, or three turns of the season if that is more. They are then worked through.
        max_runs: only this many of the likeliest run lengths are kept, which bounds time and memory.
        model: of one segment. "auto" suits it to the stream: counts, zero-heavy amounts or correlated noise.
            None is "auto" if there are alarms, and else Gaussian.
        period: of the season in rows, or several.
        alarm_probability: how probable a change must be to raise an alarm. None raises none.
    """

    _described_by = ("rows", "_alarms", "_names", "_rows_to_learning", "_dead", "_unlike")
    _buffer_names = ("_reference", "_reference_rows", "_held", "_waves", "_runs", "_log_posterior")
    _reference: Tensor  # (n, d) what the prior is scaled from; empty during warm-up
    _reference_rows: Tensor  # (n,) their numbers
    _held: Tensor  # (n, 1 + d) the latest rows: each one's number and values
    _waves: Tensor
    _runs: Tensor
    _log_posterior: Tensor
    _dead: Sequence[int] = ()  # the channels that are passed over, and that the buffers lack
    # The latest rows, while the same other channels are missing in all of them: each one's number and values.
    _unlike: Sequence[list[float | None]] = ()

    def __init__(
        self,
        expected_length: float = 250,
        covariance: str = "full",
        *,
        reference: Any = None,
        warmup: int = 20,
        max_runs: int = 256,
        model: BaseSegmentModel | str | None = None,
        period: float | Sequence[float] | None = None,
        alarm_probability: float | None = None,
    ) -> None:
        super().__init__(**dict.fromkeys(self._buffer_names, torch.float64))
        self.expected_length = positive_number("expected_length", expected_length)
        self.covariance = one_of("covariance", covariance, ["full", "diagonal"])
        self.warmup = whole_number("warmup", warmup, 2)
        self.max_runs = whole_number("max_runs", max_runs, 2)
        if model is None and alarm_probability is not None and covariance == "full":
            model = "auto"
        self.model = one_of("model", model, ["auto"]) if isinstance(model, str) else given_model(model, covariance)
        self.period = sorted(positive_number("period", one) for one in several(period)) or None
        if self.period and self.period[0] < 2:
            raise InputError(f"A period must be at least 2 rows, not {self.period[0]:g}.")
        if self.period and isinstance(self.model, BaseSegmentModel) and not self.model._takes_a_season:
            raise InputError(
                f'{self.model!r} takes no period. Use Gaussian, Linear, a count model without exposure, or "auto".'
            )
        self.alarm_probability = None if alarm_probability is None else fraction("alarm_probability", alarm_probability)
        self.rows = 0
        self._alarms: list[list[Any]] = []
        self._names: list[str] | None = None
        self._rows_to_learning: int | None = self._first_rows
        self._prior: tuple[Tensor, BaseSegmentModel, ModelScoring] | None = None
        if reference is not None:
            self._start_from(as_series(reference, self.device))

    def extra_repr(self) -> str:
        model = f"covariance={self.covariance!r}" if self.model is None else f"model={self.model!r}"
        return f"expected_length={self.expected_length:g}, {model}, max_runs={self.max_runs}"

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

    @property
    def alarms(self) -> list[Alarm]:
        """All so far, one for each change."""
        self._require_alarms()
        return [Alarm(*alarm) for alarm in self._alarms]

    @property
    def alarm(self) -> Alarm | None:
        """The one that the latest row raised, if it did."""
        self._require_alarms()
        return Alarm(*self._alarms[-1]) if self._alarms and self._alarms[-1][1] == self.rows - 1 else None

    def update(self, x: Any) -> RunLengths:
        """Take the next row, a number or (d,). A missing value in a live channel makes it only move the clock."""
        row = as_numbers([x], "x").detach().to(self.device, torch.float64).flatten()
        require_finite(row[None], f"x (row {self.rows} of the stream)", or_nan=True)
        live = self._reference.shape[-1] or self._held.shape[-1] - 1
        width = live + len(self._dead) if live > 0 else len(self._unlike[0]) - 1 if self._unlike else -1
        if not len(row) or width not in (-1, len(row)):
            raise InputError(f"x has {len(row)} values, but update takes one row of {max(width, 1)} channels.")
        with self._all_or_nothing(), torch.inference_mode():  # a quarter off the cost of each small operation
            if self._changes_channels(row):
                self._raise_alarm()
            elif not (row := row[self._live(len(row))] if self._dead else row).isnan().any():
                self._take(row)
                self._raise_alarm()
            self.rows += 1
        return self.run_lengths

    @property
    def _longest_period(self) -> float:
        return max(self.period or [0])

    @property
    def _first_rows(self) -> int:
        return max(self.warmup, math.ceil(FEWEST_TURNS * self._longest_period))

    def _live(self, width: int) -> list[int]:
        return [channel for channel in range(width) if channel not in self._dead]

    def _changes_channels(self, row: Tensor) -> bool:
        """Once the same channels have been missing for as long as warm-up takes, go on with just the others."""
        cells = [None if math.isnan(cell) else cell for cell in row.tolist()]
        missing = [channel for channel, cell in enumerate(cells) if cell is None]
        if len(missing) == len(cells):
            return False
        is_alike = self._unlike and missing == [at for at, cell in enumerate(self._unlike[-1][1:]) if cell is None]
        earlier = self._unlike[-self._first_rows :] if is_alike else []
        self._unlike = [] if missing == list(self._dead) else [*earlier, [self.rows, *cells]]
        if len(self._unlike) != self._first_rows:
            return False
        absent = listing(self._names[channel] if self._names else channel for channel in missing)
        has = f"no value in channel {absent}" if missing else "all its channels"
        since = f"From row {self._unlike[0][0]} on, the stream has {has}"
        if isinstance(self.model, BaseSegmentModel) and self.model._names_columns:
            tell(f"{since}. {self.model!r} needs them all, so no row is taken and no alarm can come.")
            return False
        tell(f"{since}. The detector goes on with {'the others' if missing else 'them'}.")
        was_live, self._dead = self._live(len(cells)), missing
        live = self._live(len(cells))
        latest = row.new_tensor([[each[0], *(each[1 + channel] for channel in live)] for each in self._unlike])
        if self._held.numel() and set(live) < set(was_live):
            latest = torch.cat([self._held[:, [0, *(1 + was_live.index(channel) for channel in live)]], latest])
        self._held, self._unlike = latest, []
        self._learn()
        return True

    def _require_alarms(self) -> None:
        if self.alarm_probability is None:
            raise InputError("This detector raises no alarms. Make it with alarm_probability=0.95, for instance.")

    def _start_from(self, series: Series) -> None:
        if series.values.ndim > 2:
            raise InputError(f"reference must be one series (n, d), not of shape {tuple(series.values.shape)}.")
        complete = series.complete()
        if len(series) < FEWEST_TURNS * self._longest_period:
            raise InputError(f"reference has {len(series)} rows, and the season needs {FEWEST_TURNS} turns.")
        self._names = [series.names[channel] for channel in complete.channels] if series.names else None
        self._held = torch.cat([complete.clock.rows[:, None] - len(series), complete.values], dim=1)
        self._learn()

    def _take(self, row: Tensor) -> None:
        remembered = max(REMEMBERED_ROWS, self.warmup, math.ceil(REMEMBERED_TURNS * self._longest_period))
        self._held = torch.cat([self._held[1 - remembered :], torch.cat([row.new_tensor([self.rows]), row])[None]])
        if self._rows_to_learning is not None:
            self._rows_to_learning -= 1
        is_settled = len(self._reference) >= (remembered if self.period else 2 * self.warmup)
        if self._rows_to_learning == 0 and is_settled and self._still_suits():
            self._learn_season()
            self._extend_by_the_latest()
        elif self._rows_to_learning == 0:
            self._learn()
        elif self._reference.numel():
            self._extend_by_the_latest()
        elif isinstance(
            self.model, BaseSegmentModel
        ):  # a row that does not suit it must not be held until warm-up ends
            self.model._evidence(self._as_series(self._held[-1:]), 1)

    def _extend_by_the_latest(self) -> None:
        model, scoring = self._scoring()
        try:
            values = scoring.values_of(self._deseasoned(model, self._held[-1 - model._memory :]))[:, -1:]
        except InputError:
            if self.model != "auto":
                raise
            self._learn()  # such as a fraction after whole numbers
            return
        least, most = scoring.values.aminmax(dim=1, keepdim=True)
        if ((least == most) & (values != least)).any():
            # What had never moved gave the prior no scale. Its first step does, and its next rows do better.
            self._learn()
            self._rows_to_learning = min(self.warmup, self._rows_to_learning or self.warmup)
        else:
            self._extend(scoring, values, self.rows)

    def _learn(self) -> None:
        """Take the remembered rows for the reference, and work through them again."""
        numbers, earlier_change = self._held[:, 0], self.last_change
        self._reference_rows = numbers
        self._reference = self._held[:, 1:]
        self._learn_season()
        model, scoring = self._scoring()
        # An automatic model has much to learn of a segment, so for it the user's reference begins the first one.
        used = (numbers >= 0) | (self.model == "auto")
        values = scoring.values_of(self._deseasoned(model, self._held))[:, used]
        starts = numbers[used].tolist()
        self._runs = self._runs.new_empty(0)
        for index, (start, row) in enumerate(zip(starts, values.T, strict=True)):
            if index == 0:
                start = earlier_change if earlier_change <= start else 0
            self._extend(scoring, row[:, None], max(start, 0))

    def _learn_season(self) -> None:
        if self.period:
            self._waves = fit_waves(self._held[:, 1:], self._held[:, 0], self.period)
        goes_on = self.period or self.model == "auto"
        self._rows_to_learning = max(round(RELEARNING * len(self._held)), 1) if goes_on else None

    def _still_suits(self) -> bool:
        has_scale = (self._reference != self._reference[0]).sum(0).min() > 1
        return bool(has_scale) and self._model_for(self._held[:, 0], self._held[:, 1:]) == self._scoring()[0]

    def _model_for(self, numbers: Tensor, values: Tensor) -> BaseSegmentModel:
        if isinstance(self.model, str):
            return suited_model(values, season_at(self._waves, numbers)[0] if self.period else torch.zeros_like(values))
        return self.model or Gaussian(self.covariance)

    def _scoring(self) -> tuple[BaseSegmentModel, ModelScoring]:
        if self._prior is None or self._prior[0] is not self._reference:  # new, loaded or moved
            model = self._model_for(self._reference_rows, self._reference)
            reference = torch.cat([self._reference_rows[:, None], self._reference], dim=1)
            self._prior = self._reference, model, model._evidence(self._deseasoned(model, reference), 1)
        return self._prior[1:]

    def _deseasoned(self, model: BaseSegmentModel, held: Tensor) -> Series:
        series = self._as_series(held)
        return model._without_season(series, *season_at(self._waves, held[:, 0])) if self.period else series

    def _as_series(self, held: Tensor) -> Series:
        names = self._names and [self._names[channel] for channel in self._live(len(self._names))]
        return Series(held[:, 1:], names, Clock(held[:, 0], held[:, 0]), is_stream=True)

    def _extend(self, scoring: ModelScoring, values: Tensor, start: float) -> None:
        runs = Runs(self._runs, self._log_posterior)
        if not self._runs.numel():
            runs = runs.with_new(scoring, values, start, 0.0)
        elif start > 0:
            runs = runs.with_new(scoring, values, start, -math.log(self.expected_length))
        self._runs, self._log_posterior = runs.extended(scoring, values, self.max_runs)

    def _raise_alarm(self) -> None:
        if self.alarm_probability is None or not self._runs.numel():
            return
        since = self._alarms[-1][1] if self._alarms else 0
        chances = self._log_posterior.exp() * ((self._runs[START] > since) & (self._runs[COUNT] >= SHORTEST_ALARM))
        if (probability := float(chances.sum())) >= self.alarm_probability:
            self._alarms = [*self._alarms, [int(self._runs[START, chances.argmax()]), self.rows, min(probability, 1.0)]]
