"""The ChangepointScorer module."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from torch import Tensor

from torchbayes.changepoint.costs import COSTS, Cost
from torchbayes.changepoint.exact import exact_search
from torchbayes.changepoint.hypotheses import hypothesis_score, split_scores
from torchbayes.changepoint.segmentation import Segmentation
from torchbayes.changepoint.series import as_channels, as_series
from torchbayes.changepoint.window import window_search
from torchbayes.core.errors import InputError
from torchbayes.core.settings import one_of, positive_number, whole_number
from torchbayes.core.state import Stateful


class ChangepointScorer(Stateful):
    """Scores hypotheses of where a Gaussian series changes, and searches for the best.

    Args:
        covariance: "full", "diagonal", or "shared" (the mean alone changes).
        criterion: "bic".
        penalty: multiplies BIC's penalty.
        min_size: the fewest rows in a segment. None is 3 d + 2 (full), 5 (diagonal) or 2 (shared).
    """

    def __init__(
        self,
        covariance: str = "full",
        criterion: str = "bic",
        penalty: float = 1.0,
        min_size: int | None = None,
    ) -> None:
        super().__init__()
        self.covariance = one_of("covariance", covariance, COSTS)
        self.criterion = one_of("criterion", criterion, ["bic"])
        self.penalty = positive_number("penalty", penalty, or_zero=True)
        self.min_size = None if min_size is None else whole_number("min_size", min_size, 1)

    def extra_repr(self) -> str:
        settings = ("covariance", "criterion", "penalty", "min_size")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in settings)

    def forward(self, X: Any) -> Tensor:
        """The score of one change at each row: (..., N, d) -> (..., N).

        [0] is the score of no change, and -inf marks where a segment would be too short.
        """
        cost, min_size = self._cost(as_series(X, self.device), segments=2)
        scores = split_scores(cost, cost.values, min_size) + cost.baseline[..., None]
        scores[..., 1:] -= cost.price[..., None]
        return scores

    def score(self, X: Any, changepoints: Iterable[int]) -> Tensor:
        """The score of one hypothesis: (..., N, d) -> (...); -inf if a segment is too short."""
        cost, min_size = self._cost(as_series(X, self.device), segments=1)
        listed = [whole_number("A changepoint", row, 1, cost.rows - 1) for row in changepoints]
        shortest = min(stop - start for start, stop in pairwise([0, *listed, cost.rows]))
        if shortest <= 0:
            raise InputError(f"changepoints must be in rising order, with none repeated, not {listed}.")
        score = hypothesis_score(cost, listed)
        return score if shortest >= min_size else score - float("inf")

    def segment(
        self, X: Any, method: str = "exact", n_changepoints: int | None = None, *, window: int | None = None
    ) -> Segmentation:
        """Search one series (N, d) or (N,) for its changes.

        Args:
            method: "exact" finds the best of all hypotheses; "window" slides a growing window.
            n_changepoints: the best hypothesis with exactly this many changes, for "exact".
            window: the window's first width in rows, for "window". None is four times `min_size`.
        """
        one_of("method", method, ["exact", "window"])
        if n_changepoints is not None and method != "exact":
            raise InputError(f'n_changepoints cannot be set for method="{method}". Use method="exact".')
        changes = None if n_changepoints is None else whole_number("n_changepoints", n_changepoints, 0)
        series = as_series(X, self.device)
        if series.ndim > 2:
            raise InputError(f"segment takes one series (N, d), but X has shape {tuple(series.shape)}.")
        cost, min_size = self._cost(series, segments=2 if changes is None else changes + 1)
        if method == "exact":
            found = exact_search(cost, min_size, changes)
        else:
            width = 4 * min_size if window is None else whole_number("window", window, 2 * min_size)
            found = window_search(cost, min_size, width)
        return Segmentation(found, hypothesis_score(cost, found), list(pairwise([0, *found, cost.rows])))

    def _cost(self, series: Tensor, segments: int) -> tuple[Cost, int]:
        """The cost of (..., N, d) and the least segment length, if there is room for so many segments."""
        channels = as_channels(series, drop_collinear=self.covariance != "diagonal")
        rows, width = series.shape[-2], max(int(channels.informative.sum(0).max()), 1)
        least, default = {"full": (width + 1, 3 * width + 2), "diagonal": (2, 5), "shared": (1, 2)}[self.covariance]
        min_size = self.min_size or default
        if rows < segments * min_size:
            raise InputError(
                f"X is too short: it has {rows} rows, and {segments} segment{'s' * (segments > 1)} of at least "
                f"min_size={min_size} need {segments * min_size}. Rows are times and columns are channels."
            )
        if min_size < least:
            raise InputError(
                f'min_size={min_size} is too small: covariance="{self.covariance}" needs at least {least} '
                f"rows in a segment of {width} channel{'s' * (width > 1)}."
            )
        return COSTS[self.covariance](channels, self.penalty), min_size
