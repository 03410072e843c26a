"""The ChangepointScorer module."""

import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain, pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.changepoint.models.base import BaseSegmentModel, given_model, scoring_of
from torchbayes.changepoint.models.channels import UnevenBatchError
from torchbayes.changepoint.models.gaussian import COVARIANCES, Gaussian
from torchbayes.changepoint.scoring import Scoring
from torchbayes.changepoint.search.approximate import binary_search, window_search, with_count
from torchbayes.changepoint.search.exact import by_count, change_probabilities, exact_search
from torchbayes.changepoint.search.hypotheses import Splitter, hypothesis_score, split_scores, with_ends
from torchbayes.changepoint.segmentation import ScoredSegmentation
from torchbayes.changepoint.sizes import SegmentValues
from torchbayes.core.errors import InputError
from torchbayes.core.pickling import PublicModel
from torchbayes.core.ranks import RankGroup, Ranks
from torchbayes.core.series import Series, as_series
from torchbayes.core.settings import one_of, positive_number, whole_number

METHODS = ("exact", "binary", "window")


class ChangepointScorer(PublicModel):
    """Scores hypotheses of where a series changes, and searches for the best.

    A series is (N,) or (N, d), and a batch of them (..., N, d). Rows with a missing value are passed over.

    Args:
        covariance: "full", "diagonal", or "shared" (the mean alone changes); short for `model=Gaussian(...)`.
        criterion: "bic", or "evidence" under a conjugate prior that is scaled from the series.
        penalty: multiplies BIC's penalty or, for the evidence, the log N that a change costs a priori.
        min_size: the fewest rows in a segment. None leaves it to the model.
        progress: show a bar on a terminal when a search takes more than two seconds.
        model: of one segment, from `torchbayes.changepoint`. None is Gaussian.
    """

    def __init__(
        self,
        covariance: str = "full",
        criterion: str = "bic",
        penalty: float = 1.0,
        min_size: int | None = None,
        *,
        progress: bool = True,
        model: BaseSegmentModel | None = None,
    ) -> None:
        super().__init__()
        self.covariance = one_of("covariance", covariance, COVARIANCES)
        self.model = given_model(model, covariance)
        self.criterion = one_of("criterion", criterion, ["bic", "evidence"])
        self.penalty = positive_number("penalty", penalty, or_zero=True)
        self.min_size = None if min_size is None else whole_number("min_size", min_size, 1)
        self.progress = progress

    def extra_repr(self) -> str:
        settings = ("covariance" if self.model is None else "model", "criterion", "penalty", "min_size")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in settings)

    def forward(self, X: Any) -> Tensor:
        """The score of one change at each row: (..., N, d) -> (..., N).

        [0] is the score of no change, and -inf marks where a segment would be too short.
        """

        def curve(series: Series) -> Tensor:
            scoring, min_size = self._scoring(series, segments=2)
            scores = split_scores(scoring, scoring.values, min_size) + scoring.baseline[..., None]
            scores[..., 1:] -= scoring.penalty
            if series.part_of is None:
                return scores
            positions = torch.searchsorted(series.clock.rows, series.whole.clock.rows)
            positions[1:].masked_fill_(positions[1:] == 0, scoring.rows)
            return pad(scores, (0, 1), value=-torch.inf)[positions]

        return self._batched(curve, X)

    def score(self, X: Any, changepoints: Iterable[int]) -> Tensor:
        """The score of one hypothesis: (..., N, d) -> (...); -inf if a segment is too short."""
        given = list(changepoints)

        def score(series: Series) -> Tensor:
            scoring, min_size = self._scoring(series, segments=1)
            rows = [whole_number("A changepoint", row, 1, len(series.whole) - 1) for row in given]
            if any(later <= earlier for earlier, later in pairwise(rows)):
                raise InputError(f"changepoints must be in rising order, with none repeated, not {rows}.")
            positions = torch.searchsorted(series.clock.rows, torch.tensor(rows, dtype=torch.int64, device=self.device))
            if with_ends(positions, scoring.rows).diff().min() < min_size:
                return torch.full_like(scoring.baseline, -torch.inf)
            return hypothesis_score(scoring, positions)

        return self._batched(score, X)

    def segment(
        self,
        X: Any,
        method: str = "exact",
        n_changepoints: int | None = None,
        *,
        window: int | None = None,
        group: RankGroup = None,
    ) -> Any:
        """A series' `Segmentation`; for a batch (B, N, d), a list of them.

        Args:
            method: "exact" finds the best of all hypotheses; "binary" is for millions of rows; "window"
                slides a growing window.
            n_changepoints: find exactly this many changes.
            window: the window's first width in rows, for "window". None is four times `min_size`.
            group: of torch.distributed. Every rank passes the same batch, searches its share, and gets all results.
        """
        one_of("method", method, METHODS)
        changes = None if n_changepoints is None else whole_number("n_changepoints", n_changepoints, 0)

        def search(scoring: Scoring, min_size: int) -> list[int]:
            if method == "exact":
                return exact_search(scoring, min_size, changes, self._label("Searching"))
            if method == "binary":
                found = binary_search(scoring, min_size)
            else:
                width = 4 * min_size if window is None else whole_number("window", window, 2 * min_size)
                found = torch.tensor(window_search(scoring, min_size, width), dtype=torch.int64, device=self.device)
            return (found if changes is None else with_count(Splitter(scoring, min_size), found, changes)).tolist()

        ranks = Ranks(group)
        with ranks.in_step():
            series = as_series(X, self.device)
            batch = series.values
            if not ranks.alone:
                checksum = zlib.crc32(batch.nan_to_num(0).contiguous().cpu().numpy().data)
                ranks.require_same(
                    (repr(self), method, changes, window, batch.shape, checksum), "the batch or the settings"
                )
            each = [one.complete() for one in series.each()]
            scorings = [self._scoring(one, segments=2 if changes is None else changes + 1) for one in each]
            by_rank = ranks.gather([search(*scoring) for scoring in scorings[ranks.share(len(scorings))]])
        results: list[Any] = [
            ScoredSegmentation(one, *scoring, found, self._levels(one), type(self._model).__name__)
            for one, scoring, found in zip(each, scorings, chain(*by_rank), strict=True)
        ]
        for size in reversed(batch.shape[:-2]):
            results = [results[start : start + size] for start in range(0, len(results), size)]
        return results[0]

    def scores_by_count(self, X: Any, most: int) -> Tensor:
        """The best score with 0, 1, ... `most` changes: (..., N, d) -> (..., most + 1). It costs `most` N^2."""
        most = whole_number("most", most, 0)

        def scores(series: Series) -> Tensor:
            scoring, min_size = self._scoring(series, segments=1)
            possible = min(most, scoring.rows // min_size - 1)
            best = by_count(scoring, min_size, possible, self._label("Scoring each number of changes"))[0][:, -1]
            changes = torch.arange(possible + 1, dtype=best.dtype, device=self.device)
            best = best + scoring.baseline - scoring.penalty * changes
            return pad(best, (0, most - possible), value=-torch.inf)

        return self._one_by_one(scores, as_series(X, self.device))

    def posterior(self, X: Any, tolerance: float = 1e-9) -> Tensor:
        """The probability of a change at each row, every hypothesis weighing exp(score): (..., N, d) -> (..., N).

        Each is within `tolerance` of the exact sum. The time grows with the squares of the segments' lengths.
        """
        tolerance = positive_number("tolerance", tolerance)

        def probabilities(series: Series) -> Tensor:
            scoring, min_size = self._scoring(series, segments=2)
            return series.in_all_rows(
                change_probabilities(scoring, min_size, tolerance, self._label("Summing hypotheses")), 0.0
            )

        return self._one_by_one(probabilities, as_series(X, self.device))

    @property
    def _model(self) -> BaseSegmentModel:
        return self.model or Gaussian(self.covariance)

    def _levels(self, series: Series) -> SegmentValues:
        return self._model._levels(series if series.part_of is None else series.whole.take(series.clock.rows))

    def _label(self, text: str) -> str | None:
        return text if self.progress else None

    def _batched(self, function: Callable[[Series], Tensor], X: Any) -> Tensor:
        """All series in one call, unless they differ in their gaps or in their usable channels."""
        series = as_series(X, self.device)
        if not series.has_gaps:
            with suppress(UnevenBatchError):
                return function(series.complete())
        return self._one_by_one(function, series)

    def _one_by_one(self, function: Callable[[Series], Tensor], series: Series) -> Tensor:
        answers = torch.stack([function(one.complete()) for one in series.each()])
        return answers.reshape((*series.values.shape[:-2], *answers.shape[1:]))

    def _scoring(self, series: Series, segments: int) -> tuple[Scoring, int]:
        """The scoring and the least segment length, if there is room for so many segments."""
        scoring = scoring_of(self._model, series, self.criterion, self.penalty)
        rows = scoring.rows
        min_size = self.min_size or scoring.min_size
        if rows < segments * min_size:
            raise InputError(
                f"X is too short: it has {rows} {'' if series.part_of is None else 'complete '}rows, and {segments} "
                f"segment{'s' if segments > 1 else ''} of at least min_size={min_size} need {segments * min_size}. "
                "Rows are times and columns are channels."
            )
        if min_size < scoring.fewest_rows:
            raise InputError(
                f"min_size={min_size} is too small: {self._model!r} needs at least {scoring.fewest_rows} rows "
                "in a segment of this series."
            )
        return scoring, min_size
