"""How probabilities become answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torchbayes.core.errors import InputError
from torchbayes.core.levels import as_level, ordered
from torchbayes.core.settings import fraction, listing, positive_number, suggestion
from torchbayes.core.table_model import by_threshold
from torchbayes.evaluation.predictors import TablePredictor

RARE = 0.2  # if all classes but the commonest have less than this share of the rows, accuracy says little
MISTAKES = ("false_positive", "false_negative")


@dataclass(frozen=True)
class Decision:
    """Without a threshold, the likeliest class. With one, `positive` if it has that chance, or the likeliest other."""

    positive: Any = None  # the class that the user looks for
    threshold: float | None = None

    @classmethod
    def of(cls, predictor: TablePredictor) -> "Decision":
        """The one that was saved with a model, or else the usual one."""
        memory = predictor.memory
        counts = dict(zip(predictor.classes, memory.get("target_sums", ()), strict=False))
        return cls(**memory.get("decision", {"positive": usual_positive(counts)}))

    def changed(self, classes: list[Any], positive: object, threshold: object, costs: Any) -> "Decision":
        """Without `classes`, the target is a number."""
        if costs is not None and threshold is not None:
            raise InputError("Give either costs or a threshold: the costs set the threshold.")
        threshold = threshold if costs is None else _cheapest_threshold(costs)
        if not classes and (positive is not None or threshold is not None):
            raise InputError("threshold, costs and positive are for classes, and the target is a number.")
        named = {str(label): as_level(label) for label in classes}
        if positive is not None and str(positive) not in named:
            hint = suggestion(positive, named)
            raise InputError(f'positive must be one of the classes {listing(named)}, not "{positive}".{hint}')
        label = self.positive if positive is None else named[str(positive)]
        if threshold is not None and label is None:
            raise InputError("threshold needs positive, the class whose probability it is of.")
        return Decision(label, self.threshold if threshold is None else fraction("threshold", threshold))

    def answers(self, classes: list[Any], chances: NDArray[np.float64]) -> NDArray[np.intp]:
        """Positions among the classes: (n, classes) -> (n,)."""
        if self.threshold is None:
            return chances.argmax(1)
        return by_threshold(torch.tensor(chances, device="cpu"), classes.index(self.positive), self.threshold).numpy()


def _cheapest_threshold(costs: Any) -> float:
    """From that probability on, a false alarm is expected to cost less than a miss."""
    pair: Any = [costs.get(name) for name in MISTAKES] if isinstance(costs, Mapping) and len(costs) == 2 else costs
    if isinstance(pair, str | Mapping) or np.shape(pair) != (2,) or None in pair:
        raise InputError(
            "costs must be those of a false alarm and of a miss, as in [1,20] or {false_positive:1,false_negative:20}, "
            f"not {costs!r}."
        )
    alarm, miss = (positive_number(f"In costs, {name}", cost) for name, cost in zip(MISTAKES, pair, strict=True))
    return alarm / (alarm + miss)


def usual_positive(counts: Mapping[Any, float]) -> Any:
    """The class that is called "yes", of two that are both common; or else the rarest. None if there is none."""
    is_even = len(counts) == 2 and min(counts.values()) >= RARE * sum(counts.values())
    yes = (label for label in counts if is_even and str(label).lower() in ("1", "true", "yes", "y"))
    return next(yes, min(reversed(ordered(counts)), key=counts.__getitem__, default=None))
