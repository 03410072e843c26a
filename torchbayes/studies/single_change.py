"""problem=single_change: BIC against the position of one change."""

from collections.abc import Callable

from torchbayes.changepoint import ChangepointScorer
from torchbayes.data.series import read_series
from torchbayes.data.source import DataSource
from torchbayes.report.plots.canvas import BLUE, GREY, PALETTE, name_axes, panels
from torchbayes.report.plots.series import changes, label_rows, trace
from torchbayes.report.result import Picture, Result, shown


def run(data: DataSource, model: Callable[..., ChangepointScorer]) -> Result:
    series = read_series(data)
    scores = model()(series.channels)
    best = int(scores[1:].argmax()) + 1
    gain = float(scores[best] - scores[0])
    better = int((scores[1:] > scores[0]).sum())

    figure, (above, below) = panels(1, 2, 2.5, sharex=True)
    for (_, channel), colour in zip(series.channels.items(), [GREY, *PALETTE], strict=False):
        trace(above, channel, colour=colour)
    name_axes(above, y=", ".join(series.channels.columns))
    curve = scores.clone()
    curve[0] = float("nan")
    trace(below, curve, colour=BLUE)
    below.axhline(float(scores[0]), color=GREY, linestyle="--", label="no change")
    changes(above, [best])
    changes(below, [best], "best single change")
    name_axes(below, y="BIC of one change")
    label_rows(below, series.times, series.time_name)

    verdict = "prefers one change" if gain > 0 else "prefers no change; the best one would be"
    return Result(
        "One change: where, and is it worth its price?",
        f"BIC {verdict} at {series.label(best)}: it scores {shown(scores[best])}, against {shown(scores[0])} "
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
            f"The best position {'leads' if gain > 0 else 'trails'} no change by {abs(gain):.1f} nats, after paying "
            f"for a second segment and for the position itself. {better:,} of the "
            f"{int(scores[1:].isfinite().sum()):,} positions that leave both segments long enough beat no change.",
            Picture("curve", "The series, and below it the BIC of a single change at each row.", figure),
        ],
        [f"Read {len(scores):,} rows of {data.file.name}.", *series.notes],
    )
