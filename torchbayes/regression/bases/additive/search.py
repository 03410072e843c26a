"""Growing an additive basis: propose terms, refit with them, and keep them if the evidence rises."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic

import torch
from torch import Tensor, nn

from torchbayes.regression.bases.additive.functions import Functions, Group
from torchbayes.regression.bases.additive.inputs import Readings
from torchbayes.regression.bases.additive.scores import gains_alone, gains_beside
from torchbayes.regression.bases.design import AnyTrial, Residuals


@dataclass(frozen=True)
class Proposal:
    part: str  # the attribute of `Functions` that `block` would replace
    block: nn.Module
    groups: list[Group]  # all dense groups, with the new ones last
    values: Tensor  # (k, n) of the last k dense functions, which are the new ones
    least_gain: float = 0.0  # in nats
    least_noise: float = 0.0  # as a share of the noise variance so far


@dataclass
class Search(Generic[AnyTrial]):
    functions: Functions
    readings: Readings
    trial: AnyTrial  # the best so far
    last_gain: float = 0.0

    def run(self, proposers: Sequence[Callable[["Search[AnyTrial]"], Iterator[Proposal]]]) -> AnyTrial:
        """Each proposer goes on until it has nothing more, or a proposal of its own is refused."""
        for proposer in proposers:
            for proposal in proposer(self):
                if not self._accepts(proposal):
                    break
        return self.trial

    def _accepts(self, proposal: Proposal) -> bool:
        functions = self.functions
        block, groups = getattr(functions, proposal.part), functions.dense_groups
        setattr(functions, proposal.part, proposal.block)
        functions.dense_groups = proposal.groups
        grown = self.trial.refitted(functions.size - len(proposal.values), proposal.values, proposal.least_noise)
        self.last_gain = grown.gain_over(self.trial)
        if self.last_gain < proposal.least_gain:
            setattr(functions, proposal.part, block)
            functions.dense_groups = groups
            return False
        self.trial = grown
        return True


def threshold(candidates: int) -> float:
    """In nats: what the best of so many useless candidates seldom gains."""
    return 1 + math.log(max(candidates, 1)) / 2


def strongest(functions: Functions, fit: Residuals, most: int) -> tuple[list[int], Tensor]:
    """The inputs that move the predictor most, by their own terms and their pairs, and how far: (most,)."""
    size = functions.size
    members = fit.gram.new_zeros(len(functions.dense_groups), len(functions.pair_functions))
    for group, (_, inputs, _) in enumerate(functions.dense_groups):
        members[group, inputs] = 1.0
    shares = members[functions.group_of_function()[:size]] * fit.weights[:size].T[..., None]
    means = fit.gram[0] / fit.gram[0, 0]
    variances = (shares * ((fit.gram / fit.gram[0, 0] - means.outer(means)) @ shares)).sum((0, 1))
    sizes = variances.clamp_min(0).sqrt()
    order = [each for each in sizes.argsort(descending=True, stable=True).tolist() if functions.pair_functions[each]]
    return order[:most], sizes[order[:most]]


def faint_inputs(functions: Functions, fit: Residuals) -> list[int]:
    """The inputs that tell nothing of the target, either alone or beside the others."""
    groups = functions.group_of_function()[: functions.size]
    owners = groups.new_tensor([inputs[0] if inputs else -1 for _, inputs, _ in functions.dense_groups])
    gains = torch.maximum(gains_alone(groups, len(owners), fit), gains_beside(groups, owners, fit))
    inputs = set(owners[1:].tolist())
    return sorted(inputs - set(owners[gains > threshold(len(inputs))].tolist()))
