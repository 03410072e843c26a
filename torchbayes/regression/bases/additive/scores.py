"""What a group of new functions would add to the log evidence, judged from the residuals alone."""

import torch
from torch import Tensor

from torchbayes.core.bounds import TINY
from torchbayes.regression.bases.design import Residuals

# The prior variances to try, as multiples of one over the group's summed curvature.
LOG_RATIOS = (-0.5, 5.0, 12)


def group_gains(gradients: Tensor, curvatures: Tensor, groups: Tensor, count: int) -> Tensor:
    """Each group's gain at its best variance, as if its functions were orthogonal: (T, k), (T, k), (k,) -> (count,)."""
    ratios = torch.logspace(*LOG_RATIOS, dtype=gradients.dtype, device=gradients.device)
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
