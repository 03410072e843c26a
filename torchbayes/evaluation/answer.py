"""`evaluate` and its answer. The rest of the package needs pandas, and so is loaded when they are first used."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from torchbayes.core.answers import Answer

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Evaluation(Answer):
    """How good a model of a table is, and why. What needs a target is empty, or None, without one."""

    model: Any
    target: str
    rows: int  # that were given
    scored: int = 0  # of those, that had a target and a prediction
    threshold: float | None = None
    positive: Any = None
    scores: dict[str, Any] = field(default_factory=dict)
    caution: str = ""  # if the model is not clearly better than the baseline
    losses: "pd.DataFrame | None" = None  # of the model, any members and the baseline, with standard errors
    sample: "pd.DataFrame | None" = None  # of the targets and their predictions
    weak_spots: "pd.DataFrame | None" = None  # levels and ranges whose rows are missed clearly more than others
    worst_rows: "pd.DataFrame | None" = None
    importances: "pd.Series[float] | None" = None  # each column's share, the largest first
    strongest: dict[str, list[str]] = field(default_factory=dict)  # those columns, with any that say the same
    effects: "dict[str, pd.DataFrame]" = field(default_factory=dict)  # the mean output at some values of each of them
    words: dict[str, dict[Any, list[str]]] = field(default_factory=dict)  # of each text, that favour each outcome
    leaks: Sequence[str] = ()
    drift: "pd.DataFrame"  # for each column: the share of the rows that has `moved`, and the `limit` of that
    remarks: Sequence[str] = ()
    warnings: Sequence[str] = ()
    inputs: "pd.DataFrame | None" = None  # the rows, unless they were streamed
    predictions: "pd.DataFrame | None" = None

    _shown_by = "evaluation:view_of"

    def reasons(self, X: Any = None) -> "pd.DataFrame":
        """The three strongest of each row that was evaluated, or of X. It costs up to six predictions for each cell."""
        from torchbayes.evaluation.evaluator import reasons_for

        return reasons_for(self, X)


def evaluate(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
    positive: Any = None,
    threshold: float | None = None,
    costs: Any = None,
) -> Evaluation:
    """A fitted model of a table on rows X (n, d) that it has not learnt from. Without y (n,), only drift is judged.

    Args:
        sample_weight: how many rows each stands for.
        groups, time: a column of X, or (n,) values, by which rows err together. None takes that of the fit.
        positive: the class that you look for. None is the model's own, or else "yes" or the rarest.
        threshold: answer that class from this probability on.
        costs: of a false alarm and of a miss, from which the threshold follows.
    """
    from torchbayes.evaluation.evaluator import evaluated

    return evaluated(model, X, y, sample_weight, {"groups": groups, "time": time}, (positive, threshold, costs))
