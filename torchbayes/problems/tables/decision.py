"""How probabilities become answers."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchbayes.core.errors import InputError
from torchbayes.core.levels import as_level, ordered
from torchbayes.core.settings import fraction, listing, suggestion
from torchbayes.data.split import Split

RARE = 0.2  # if all classes but the commonest have less than this share of the rows, accuracy says little
YES = ("1", "true", "yes", "y")


@dataclass(frozen=True)
class Decision:
    """Without a threshold, the likeliest class. With one, `positive` if it has that chance, or the likeliest other."""

    positive: Any = None  # the class that the user looks for
    threshold: float | None = None

    @classmethod
    def saved_in(cls, memory: Mapping[str, Any]) -> "Decision":
        return cls(**memory.get("decision", {}))

    def changed(self, classes: list[Any], positive: object, threshold: object) -> "Decision":
        named = {str(label): as_level(label) for label in classes}
        if positive is not None and str(positive) not in named:
            hint = suggestion(positive, named)
            raise InputError(f'problem.positive must be one of the classes {listing(named)}, not "{positive}".{hint}')
        label = self.positive if positive is None else named[str(positive)]
        if threshold is not None and label is None:
            raise InputError("problem.threshold needs problem.positive, the class whose probability it is of.")
        return Decision(label, self.threshold if threshold is None else fraction("problem.threshold", threshold))

    def memory(self) -> dict[str, Any]:
        return {"decision": asdict(self)}

    def notes(self) -> list[str]:
        if self.threshold is None:
            return []
        return [
            f'The answer is "{self.positive}" if its probability is at least {self.threshold:g} (problem.threshold).'
        ]

    def answers(self, classes: list[Any], chances: NDArray[np.float64]) -> NDArray[np.intp]:
        """Positions among the classes: (n, classes) -> (n,)."""
        if self.threshold is None:
            return chances.argmax(1)
        own = classes.index(self.positive)
        others = np.where(np.arange(len(classes)) == own, -1, chances).argmax(1)
        return np.where(chances[:, own] >= self.threshold, own, others)


def decision_for(split: Split, positive: object, threshold: object) -> Decision | None:
    """From the settings; None for a number. Unless they name it, the class looked for is "yes", or the rarest."""
    if not split.stratified:
        if positive is not None or threshold is not None:
            raise InputError(
                f'problem.threshold and problem.positive are for classes, and "{split.train.y.name}" is a number.'
            )
        return None
    counts = {as_level(label): count for label, count in split.train.y.value_counts().items()}
    rarest = min(reversed(ordered(counts)), key=counts.__getitem__)
    is_even = len(counts) == 2 and counts[rarest] >= RARE * sum(counts.values())
    yes = [label for label in counts if is_even and str(label).lower() in YES]
    return Decision(yes[0] if yes else rarest).changed(list(counts), positive, threshold)
