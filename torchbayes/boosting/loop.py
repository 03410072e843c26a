"""The rounds of one fit: a chain for each output, in step, until they stop or the held-out loss does."""

import math
from dataclasses import dataclass

from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from torchbayes.boosting.chain import Chain
from torchbayes.boosting.early_stopping import EarlyStopping
from torchbayes.boosting.objectives import Objective
from torchbayes.core.notes import tell
from torchbayes.core.progress import tracked

# Of a margin, among many small steps. A member that reaches only a few rows may ask for a vast one.
LONGEST_STEP = 2.0


@dataclass(frozen=True)
class Rounds:
    alphas: Tensor  # (rounds, outputs, folds); 0 where a chain took no step
    thetas: Tensor  # (rounds, outputs, folds, k)
    stop_reason: str | None


@dataclass(frozen=True)
class Loop:
    objective: Objective
    targets: Tensor  # (outputs, n)
    scores: Tensor  # (outputs, folds, n), which the chains move
    chains: list[Chain]

    def run(
        self, rounds: int, shrinkage: float, stopping: EarlyStopping | None, label: str | None, *, until_stalled: bool
    ) -> Rounds:
        """The rounds to keep. With `until_stalled`, a round in which no chain takes a step is not the end."""
        alphas = list[list[list[float]]]()
        thetas = list[list[Tensor]]()
        stop_reason = None
        outputs, folds, _ = self.scores.shape
        idle = 0
        longest = LONGEST_STEP if until_stalled else math.inf
        for _ in tracked(range(rounds), label):
            views = self.objective.views(self.scores, self.targets)
            steps = [chain.step(view, shrinkage, longest) for chain, view in zip(self.chains, views, strict=True)]
            taken = [step for step in steps if step]
            idle = 0 if taken else idle + 1
            if idle > (stopping.patience if stopping and until_stalled else 0):
                break
            if not taken:
                continue
            alphas.append([step[0] if step else [0.0] * folds for step in steps])
            thetas.append([(step or taken[0])[1] for step in steps])
            if stopping and stopping.stalled(alphas[-1], thetas[-1]):
                stop_reason = f"the held-out loss has not fallen for {stopping.patience} rounds"
                break
        if all(chain.stop_reason for chain in self.chains):
            stop_reason = "; and ".join(dict.fromkeys(str(chain.stop_reason) for chain in self.chains))
            if not self.chains[0].persistent:
                tell(f"Boosting stopped after {len(alphas)} of {rounds} rounds: {stop_reason}.")
        elif until_stalled and not stop_reason:
            stop_reason = f"the held-out loss was still falling after {rounds:,} rounds, which is the most"
        kept = stopping.best_round if stopping else len(alphas)
        members = [theta.T for each in thetas[:kept] for theta in each]
        stacked = pad_sequence(members, batch_first=True).mT if members else self.scores.new_empty(0, folds, 0)
        shape = kept, outputs, folds
        return Rounds(
            self.scores.new_tensor(alphas[:kept]).reshape(shape), stacked.unflatten(0, shape[:2]), stop_reason
        )
