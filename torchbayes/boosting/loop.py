"""The rounds of one fit, until they stop or the held-out loss does."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from torchbayes.boosting.early_stopping import EarlyStopping
from torchbayes.core.notes import tell
from torchbayes.core.progress import tracked

# The most that one automatic round may move a margin. A member that reaches only a few rows may ask for far more.
LONGEST_STEP = 2.0


class Round(NamedTuple):
    alphas: list[list[float]]  # of each output and fold; 0 where it took no step
    thetas: list[Tensor]  # of each output: (folds, k)


class Stepper(Protocol):
    @property
    def scores(self) -> Tensor:
        """(outputs, folds, n), which each step moves."""

    @property
    def stop_reason(self) -> str | None:
        """Why no output could go on after the last step, if none could."""

    def step(self, shrinkage: float, longest: float) -> Round | None:
        """None if no score has moved. No margin moves past `longest`."""


@dataclass(frozen=True)
class Rounds:
    alphas: Tensor  # (rounds, outputs, kept folds)
    thetas: Tensor  # (rounds, outputs, kept folds, k)
    stop_reason: str | None


@dataclass(frozen=True)
class Loop:
    stepper: Stepper
    kept: slice  # the folds whose members are wanted
    persistent: bool  # whether stopping is expected, and so no news

    def run(
        self, rounds: int, shrinkage: float, stopping: EarlyStopping | None, label: str | None, *, until_stalled: bool
    ) -> Rounds:
        """The rounds to keep. With `until_stalled`, a round without a step is not the end."""
        alphas = list[list[list[float]]]()
        thetas = list[list[Tensor]]()
        stop_reason = None
        idle = 0
        longest = LONGEST_STEP if until_stalled else math.inf
        for _ in tracked(range(rounds), label):
            taken = self.stepper.step(shrinkage, longest)
            idle = 0 if taken else idle + 1
            if idle > (stopping.patience if stopping and until_stalled else 0):
                break
            if not taken:
                continue
            alphas.append([own[self.kept] for own in taken.alphas])
            thetas.append([own[self.kept].clone() for own in taken.thetas])
            if stopping and stopping.stalled(*taken):
                stop_reason = f"the held-out loss has not fallen for {stopping.patience} rounds"
                break
        if self.stepper.stop_reason:
            stop_reason = self.stepper.stop_reason
            if not self.persistent:
                tell(f"Boosting stopped after {len(alphas)} of {rounds} rounds: {stop_reason}.")
        elif until_stalled and not stop_reason:
            stop_reason = f"the held-out loss was still falling after {rounds:,} rounds, which is the most"
        scores = self.stepper.scores
        shape = (stopping.best_round if stopping else len(alphas), *scores[:, self.kept].shape[:2])
        members = [theta.T for each in thetas[: shape[0]] for theta in each]
        stacked = pad_sequence(members, batch_first=True).mT if members else scores.new_empty(0, shape[2], 0)
        return Rounds(
            scores.new_tensor(alphas[: shape[0]]).reshape(shape), stacked.unflatten(0, shape[:2]), stop_reason
        )
