"""Growing an additive basis: score what is proposed, refit with it, and keep it if the evidence rises."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic

import torch
from torch import Tensor, nn

from torchbayes.core.bounds import TINY
from torchbayes.regression.bases.additive.functions import Functions, Group
from torchbayes.regression.bases.additive.inputs import Readings
from torchbayes.regression.bases.design import AnyTrial, Residuals


def group_gains(gradients: Tensor, curvatures: Tensor, groups: Tensor, count: int) -> Tensor:
    """What new functions would add to the log evidence, judged from the residuals alone.

    Each group's gain at its best variance, as if its functions were orthogonal: (T, k), (T, k), (k,) -> (count,).
    """
    # The prior variances to try, as multiples of one over the group's summed curvature.
    ratios = torch.logspace(-0.5, 5.0, 12, dtype=gradients.dtype, device=gradients.device)
    traces = gradients.new_zeros(count).index_add_(0, groups, curvatures.mean(0)).clamp_min(TINY)
    variances = ratios[:, None, None] / traces[groups]
    each = gradients.square() * variances / (1 + variances * curvatures) - (variances * curvatures).log1p()
    return gradients.new_zeros(len(ratios), count).index_add_(1, groups, each.sum(1) / 2).amax(0)


def gains_alone(groups: Tensor, count: int, fit: Residuals) -> Tensor:
    """Of each group of the fit's dense functions, `groups` (p,), in a Gaussian model that has no other: (count,)."""
    centred = fit.targets - fit.counts @ fit.targets / fit.counts.sum()
    dense = fit.features.dense
    variances = (fit.counts @ centred.square() / fit.counts.sum()).clamp_min(TINY)[:, None]
    gradients = (centred.T * fit.counts) @ dense / variances
    curvatures = fit.counts @ dense.square() / variances
    return group_gains(gradients, curvatures, groups, count)


def gains_beside(groups: Tensor, owners: Tensor, fit: Residuals) -> Tensor:
    """The same with the other inputs' weights as they are. `owners` (count,) is the input of each group."""
    size, owner = len(groups), owners[groups]
    weights = fit.weights[:size]
    gradients = (fit.gram * (owner[:, None] == owner)) @ weights + fit.features.dense.T @ fit.gradients
    return group_gains(gradients.T, fit.gram.diagonal().expand_as(gradients.T), groups, len(owners))


def pair_gains(functions: Tensor, owners: Tensor, count: int, fit: Residuals) -> Tensor:
    """Roughly, of the products of two inputs' functions (k, n), for `owners` (k,) below `count`: (count, count)."""
    squares = functions.square()
    gradients = torch.stack([(functions * each) @ functions.T for each in fit.gradients.T])
    curvatures = ((squares * fit.curvatures.mean(1)) @ squares.T).expand_as(gradients)
    pairs = (owners[:, None] * count + owners).flatten()
    return group_gains(gradients.flatten(1), curvatures.flatten(1), pairs, count**2).reshape(count, count)


def exact_gains(functions: Tensor, fit: Residuals) -> Tensor:
    """The gains of groups whose functions need not be orthogonal: (groups, k, n) -> (groups,)."""
    curvature = fit.curvatures.mean(1)
    scaled = (functions - (functions @ curvature / curvature.sum())[..., None]).mul_(curvature.sqrt())
    curvatures, axes = torch.linalg.eigh(scaled @ scaled.mT)
    gradients = (axes.mT @ (functions @ fit.gradients)).permute(2, 0, 1)
    # Where a group's rows are noisier than the rest, its gradients are larger by chance.
    observed = (fit.gradients.square() / fit.counts[:, None]).mean(1) / curvature.clamp_min(TINY)
    squares = scaled.square_().sum(1)
    gradients = gradients / (squares @ observed / squares.sum(1).clamp_min(TINY)).clamp_min(1).sqrt()[:, None]
    curvatures = curvatures.clamp_min(0).expand_as(gradients)
    groups = torch.arange(len(functions), device=functions.device).repeat_interleave(functions.shape[1])
    return group_gains(gradients.flatten(1), curvatures.flatten(1), groups, len(functions))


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


def strongest(functions: Functions, fit: Residuals, most: int) -> list[int]:
    """The inputs that move the predictor most, by their own terms and their pairs."""
    size = functions.size
    members = fit.gram.new_zeros(len(functions.dense_groups), len(functions.pair_functions))
    for group, (_, inputs, _) in enumerate(functions.dense_groups):
        members[group, inputs] = 1.0
    shares = members[functions.group_of_function()[:size]] * fit.weights[:size].T[..., None]
    means = fit.gram[0] / fit.gram[0, 0]
    variances = (shares * ((fit.gram / fit.gram[0, 0] - means.outer(means)) @ shares)).sum((0, 1))
    order = variances.clamp_min(0).argsort(descending=True, stable=True).tolist()
    return [source for source in order if functions.pair_functions[source]][:most]


def faint_inputs(functions: Functions, fit: Residuals) -> list[int]:
    """The inputs that tell nothing of the target, either alone or beside the others."""
    groups = functions.group_of_function()[: functions.size]
    owners = groups.new_tensor([inputs[0] if inputs else -1 for _, inputs, _ in functions.dense_groups])
    gains = torch.maximum(gains_alone(groups, len(owners), fit), gains_beside(groups, owners, fit))
    inputs = set(owners[1:].tolist())
    return sorted(inputs - set(owners[gains > threshold(len(inputs))].tolist()))
