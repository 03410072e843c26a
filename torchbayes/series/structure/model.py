"""The structural model of a series, and changepoints with nothing to tune."""

import copy
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from torchbayes.changepoint import Segmentation
from torchbayes.core.pickling import PublicModel
from torchbayes.core.ranks import RankGroup
from torchbayes.core.series import Series
from torchbayes.core.settings import several
from torchbayes.series.holidays import checked_holidays
from torchbayes.series.inputs import SeriesTable
from torchbayes.series.many import asked
from torchbayes.series.structure.explanation import Explanation

# Of a Segmentation's state, these are buffers. The rest is JSON.
FLOATS = (
    *("score", "log_bayes_factors", "probabilities", "sizes", "size_intervals", "percents", "percent_intervals"),
    *("adjusted", "fitted", "means", "spreads", "slopes"),
)
WHOLES = ("_positions", "_rows")


class SeriesModel(PublicModel):
    """y = trend + seasons + holidays + covariates + sparse steps, bends and pulses + noise. The evidence chooses each.

    Args:
        period: "auto", None for no season, or one or several periods. A number is in the units of `time`,
            and for dates in steps of their spacing. With dates, "day", "week", "month" and "year" are periods too.
        holidays: a country's code such as "US" or "DE-BY", or dates.
    """

    _described_by = ("_answers", "_part_names", "_chance_counts")
    _parts: Tensor  # (parts, N, d)
    _values: Tensor  # (N, d) the series, for each unit of any exposure
    _times: Tensor  # (N,), or empty if the rows are only counted
    _chances: Tensor  # (2, rows) the rows that each change may take, one after another, and their probabilities

    def __init__(self, period: Any = "auto", holidays: Any = None) -> None:
        floats = {f"_{name}": torch.float64 for name in (*FLOATS, "parts", "chances", "values", "times")}
        super().__init__(**floats, **{f"_{name}": torch.int64 for name in WHOLES})
        self.period = period if period is None or isinstance(period, str) else tuple(several(period))
        self.holidays = checked_holidays(holidays)
        self._answers = dict[str, Any]()
        self._part_names = list[str]()
        self._chance_counts = list[int]()

    def extra_repr(self) -> str:
        return f"period={self.period!r}, holidays={self.holidays!r}"

    def fit(
        self, X: Any, time: Any = None, covariates: Any = None, exposure: Any = None, *, absent: str | None = None
    ) -> Self:
        """To a series (N,) or (N, d), with NaN where a value is missing.

        Args:
            time: dates or numbers (N,), in order, or the name of a column of X. None looks for one, or counts the rows.
            covariates: (N,) or (N, k), or names or patterns of columns of X. A change is then in the series given them.
            exposure: (N,), or the name of a column of X. The model is then of X for each unit of it.
            absent: whether a time without a row is "zero" or "unknown". None asks, if they look like zeros.
        """
        read = partial(
            SeriesTable, X, time, covariates, exposure, self.period, self.holidays, None, absent, 0, self.device
        )
        found = asked(changes_in, read, "")
        state = found.__reduce__()[2] | {"probabilities": found.probabilities}
        parts = state.pop("parts")
        places = [torch.cat([rows, chances]) for _, rows, chances in state.pop("_conditionals")]
        with self._all_or_nothing():
            for name in (*FLOATS, *WHOLES):
                setattr(self, f"_{name}", state.pop(name).clone())
            self._values, times = state["history"].pop("values"), state["history"].pop("times")
            self._times = self._values.new_empty(0) if times is None else times.clone()
            self._parts, self._part_names = torch.stack(list(parts.values())), list(parts)
            self._chances = torch.cat([self._parts.new_empty(2, 0), *places], dim=1)
            self._answers, self._chance_counts = state, [each.shape[1] for each in places]
        return self

    def forward(self) -> Tensor:
        """The mean of each row that was fitted: the sum of the `parts` but for pulses and noise: (N, d)."""
        self._require_fit(self._answers)
        return self._parts[:-2].sum(0)

    @property
    def parts(self) -> dict[str, Tensor]:
        """What each adds, in the series' units: (N, d) each, which sum to it.

        They are "trend", any such as "season 7", "covariates" and "holidays", then "pulses" and "noise".
        """
        self._require_fit(self._answers)
        return dict(zip(self._part_names, self._parts, strict=True))

    @property
    def changes(self) -> Segmentation:
        """What `find_changepoints` returns."""
        self._require_fit(self._answers)
        state = self._answers | {name: getattr(self, f"_{name}") for name in (*FLOATS, *WHOLES)}
        history = state["history"] | {"values": self._values, "times": self._times if len(self._times) else None}
        state |= {"history": history, "parts": self.parts}
        each = enumerate(self._chances.split(self._chance_counts, dim=1))
        state["_conditionals"] = [(state["_rows"].new_tensor([at]), pair[:1].long(), pair[1:]) for at, pair in each]
        found = Segmentation.__new__(Segmentation)
        found.__setstate__(state)
        return found


def changes_in(series: Series) -> Segmentation:
    with torch.inference_mode():  # a quarter off the cost of each small operation
        found = Explanation(series).segmentation()
    return copy.deepcopy(found)  # as ordinary tensors, which the user may change or differentiate


def find_changepoints(
    X: Any,
    time: Any = None,
    period: Any = "auto",
    covariates: Any = None,
    exposure: Any = None,
    holidays: Any = None,
    *,
    by: Any = None,
    absent: str | None = None,
    group: RankGroup = None,
) -> Any:
    """Where a real series (N,) or (N, d) changes in level, slope, spread or rate: a `Segmentation`.

    The data chooses each channel's model, its cycles, and whether to work in logs. It runs on the device of X.
    `SeriesModel` has the other arguments.

    Args:
        by: the columns that name the series, if X is a long frame of several. The result is then their `Answers`.
        group: of torch.distributed. Every rank passes the same frame, answers its share, and gets all the answers.
    """
    read = partial(SeriesTable, X, time, covariates, exposure, period, holidays, by, absent)
    return asked(changes_in, read, "many:ManyChangesView", group)
