"""problem=single_change: BIC against the position of one change."""

from collections.abc import Callable

from torch import Tensor

from torchbayes.changepoint import ChangepointScorer
from torchbayes.core.settings import counted
from torchbayes.data.source import DataSource
from torchbayes.problems.series import one_series
from torchbayes.report.plots.canvas import BLUE, GREY, PALETTE, name_axes, panels
from torchbayes.report.plots.series import TimeAxis, changes, trace
from torchbayes.report.result import AnsweredHeading, Formula, Grid, Item, Picture, Result, shown

MOST_CHANGES, MOST_ROWS = 4, 5_000  # for the best score with each number of changes, which costs rows^2


def run(data: DataSource, model: Callable[..., ChangepointScorer]) -> Result:
    series = one_series(data)
    scorer = model()
    scores = scorer(series.values)
    name = "BIC" if scorer.criterion == "bic" else "The evidence"
    best = int(scores[1:].argmax()) + 1
    gain = float(scores[best] - scores[0])
    better = int((scores[1:] > scores[0]).sum())

    figure, (above, below) = panels(1, 2, 2.5, sharex=True)
    for channel, colour in zip(series.values.T, [GREY, *PALETTE], strict=False):
        trace(above, channel, colour=colour)
    name_axes(above, y=", ".join(series.names or []))
    curve = scores.clone()
    curve[0] = float("nan")
    trace(below, curve, colour=BLUE)
    below.axhline(float(scores[0]), color=GREY, linestyle="--", label="no change")
    changes(above, [best])
    changes(below, [best], "best single change")
    name_axes(below, y="score of one change")
    axis = TimeAxis(series.history() | {"times": None, "labels": TimeAxis(series.history()).labels})  # by row
    axis.label(below)

    verdict = "prefers one change" if gain > 0 else "prefers no change; the best one would be"
    return Result(
        "One change: where, and is it worth its price?",
        f"{name} {verdict} at {axis.row(best)}: it scores {shown(scores[best])}, against {shown(scores[0])} "
        "for no change.",
        {
            "rows_read": len(scores),
            "changepoints": [best] if gain > 0 else [],
            "best_position": best,
            "best_score": scores[best],
            "no_change": scores[0],
            "scores": scores,
        },
        [
            *_for_many_changes(scorer, series.values, scores),
            AnsweredHeading(
                "MIT 2b",
                "How can every position of one change be scored in linear time?",
                "Keep running sums of x and of its products. A segment's covariance then comes from two rows of "
                "them, whatever its length. So one pass scores all "
                f"{int(scores[1:].isfinite().sum()):,} positions that leave both segments long enough, of which "
                f"{better:,} beat no change. The best, {axis.row(best)}, {'leads' if gain > 0 else 'trails'} no "
                f"change by {abs(gain):.1f} nats.",
            ),
            Formula(r"u_t = \sum_{i < t}\, x_i, \qquad V_t = \sum_{i < t}\, x_i x_i^T"),
            Formula(r"S_{a:b} = \dfrac{V_b - V_a}{b - a} - \dfrac{(u_b - u_a)(u_b - u_a)^T}{(b - a)^2}"),
            Picture("curve", "The series, and below it the score of a single change at each row.", figure),
        ],
        [f"Read {len(scores):,} rows of {data.file.name}.", *series.notes],
    )


def _for_many_changes(scorer: ChangepointScorer, X: Tensor, scores: Tensor) -> list[Item]:
    by_count = [float(scores[0]), float(scores[1:].max())]
    if len(X) <= MOST_ROWS:
        by_count = scorer.scores_by_count(X, MOST_CHANGES).tolist()
    is_plain = (scorer.criterion, scorer.covariance, scorer.penalty, scorer.model) == ("bic", "full", 1, None)
    channels = X.shape[1]
    answer = (
        "Segment k has n_k rows, and its ML covariance S_k gives its greatest log-likelihood. Each of the m + 1 "
        f"segments pays for a mean and a covariance, p = {channels * (channels + 3) // 2} parameters with "
        f"{counted(channels, 'channel')}, and each change for its position. "
        + ("" if is_plain else f"This run's scores are instead those of {scorer}. ")
        + f"Of up to {counted(len(by_count) - 1, 'change')}, the best score is with {by_count.index(max(by_count))}."
    )
    return [
        AnsweredHeading("MIT 2a", "What is BIC for a series with m changes?", answer),
        Formula(r"\log L = -\sum_{k=0}^{m}\, \dfrac{n_k}{2} \left( \log \det S_k + d\,\log 2\pi + d \right)"),
        Formula(r"\mathrm{BIC} = \log L - \dfrac{(m + 1)\,p + m}{2} \log N"),
        Formula(r"p = d + d\,(d + 1) / 2"),
        Grid("The best score with each number of changes", ["changes", "score"], list(enumerate(by_count))),
    ]
