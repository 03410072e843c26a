"""The sliding-window search."""

from torchbayes.changepoint.scoring import Scoring
from torchbayes.changepoint.search.hypotheses import split_scores

# Widening by a factor, not by a step, keeps the search linear where nothing changes.
GROWTH = 1.25


def window_search(scoring: Scoring, min_size: int, window: int) -> list[int]:
    """Test a window for one change; restart there if it pays, else widen the window."""
    changepoints: list[int] = []
    start, width, penalty = 0, window, scoring.penalty
    while scoring.rows - start >= 2 * min_size:
        stop = min(start + width, scoring.rows)
        scores = split_scores(scoring, scoring.values[:, start:stop], min_size)
        scores[1:] -= penalty
        best = int(scores.argmax())
        # A change that has only just entered the window is placed badly: look further before recording it.
        if best and (stop == scoring.rows or start + best + 2 * min_size <= stop):
            start, width = start + best, window
            changepoints.append(start)
        elif stop == scoring.rows:
            break
        else:
            width = max(width + min_size, int(width * GROWTH))
    return changepoints
