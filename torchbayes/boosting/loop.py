"""The rounds of one fit: a chain for each class, in step, until they stop or the held-out loss does."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchbayes.boosting.chain import Chain
from torchbayes.boosting.early_stopping import EarlyStopping
from torchbayes.core.errors import warn
from torchbayes.core.progress import tracked


@dataclass(frozen=True)
class Rounds:
    alphas: list[list[float]]  # (rounds, chains); 0 once a chain has stopped
    thetas: list[Tensor]  # (chains, k) for each round
    stop_reason: str | None


def boost(chains: list[Chain], watch: EarlyStopping | None, rounds: int, shrinkage: float, label: str | None) -> Rounds:
    """The rounds to keep."""
    alphas, thetas, stop_reason = list[list[float]](), list[Tensor](), None
    learner, X = chains[0].learner, chains[0].rows.X
    for _ in tracked(range(rounds), label):
        steps = [chain.step(shrinkage) for chain in chains]
        if not (taken := [step for step in steps if step]):
            break
        alphas.append([step[0] if step else 0.0 for step in steps])
        thetas.append(torch.stack([(step or taken[0])[1] for step in steps]).to(X))
        if watch and watch.stalled(X.new_tensor(alphas[-1])[:, None] * learner.votes(watch.rows.X, thetas[-1])):
            stop_reason = f"the held-out loss has not fallen for {watch.patience} rounds"
            break
    if all(chain.stop_reason for chain in chains):
        stop_reason = "; and ".join(dict.fromkeys(str(chain.stop_reason) for chain in chains))
        warn(f"Boosting stopped after {len(alphas)} of {rounds} rounds: {stop_reason}.")
    kept = watch.best_round if watch else len(alphas)
    return Rounds(alphas[:kept], thetas[:kept], stop_reason)
