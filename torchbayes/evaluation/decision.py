"""How probabilities become answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchbayes.core.errors import InputError
from torchbayes.core.levels import as_level, ordered
from torchbayes.core.settings import fraction, listing, suggestion
from torchbayes.evaluation.predictors import TablePredictor

RARE = 0.2  # if all classes but the commonest have less than this share of the rows, accuracy says little
YES = ("1", "true", "yes", "y")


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

    def changed(self, classes: list[Any], positive: object, threshold: object) -> "Decision":
        """Without `classes`, the target is a number."""
        if not classes and (positive is not None or threshold is not None):
            raise InputError("threshold and positive are for classes, and the target is a number.")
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
        positive = classes.index(self.positive)
        others = np.where(np.arange(len(classes)) == positive, -1, chances).argmax(1)
        return np.where(chances[:, positive] >= self.threshold, positive, others)


def usual_positive(counts: Mapping[Any, float]) -> Any:
    """The class that is called "yes", of two that are both common; or else the rarest. None if there is none."""
    is_even = len(counts) == 2 and min(counts.values()) >= RARE * sum(counts.values())
    yes = (label for label in counts if is_even and str(label).lower() in YES)
    return next(yes, min(reversed(ordered(counts)), key=counts.__getitem__, default=None))
