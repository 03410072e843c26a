"""A fitted model, term by term."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.regression.features import Features, Term
from torchbayes.regression.posterior import Posterior

INTERCEPT = "intercept"


@dataclass(frozen=True)
class Effect:
    """What one term adds to the linear predictor, about its mean over the training rows.

    With several targets, or more than two classes, `values` and `standard_errors` gain a last dimension.
    """

    inputs: tuple[str, ...]  # the columns, or the cycles of a date, that it depends on
    at: tuple[NDArray[Any], ...]  # for each input, numbers, dates or levels; none if there are more than two
    values: Tensor  # (len(at[0]),) or (len(at[0]), len(at[1])); empty without `at`
    standard_errors: Tensor
    size: float  # its standard deviation over the training rows
    log_bayes_factor: float  # of the model against the same without this term

    def __repr__(self) -> str:
        shown = f"{' x '.join(str(len(at)) for at in self.at)} values, " if self.at else ""
        return f"Effect({shown}size={self.size:.3g}, log_bayes_factor={self.log_bayes_factor:.1f})"


def effects_of(terms: list[Term], posterior: Posterior) -> dict[str, Effect]:
    """The largest first."""
    curvature = posterior.curvature()
    weights = posterior.weights
    root = posterior.root
    variances = posterior.variances()
    means = _means(posterior)
    effects = {}
    for name, term in zip(_names(terms), terms, strict=True):
        own, mean = weights[term.functions], means[term.functions]
        level = (own * mean).sum(0)
        if term.functions[0] >= root.shape[1]:  # many levels, whose mean is known far better than any one
            values = own - level
            errors = variances[term.functions].sqrt()
            squares = (own.square() * mean).sum(0)
        else:
            block = curvature.dense[:, term.functions[:, None], term.functions]
            squares = torch.einsum("jt,tjk,kt->t", own, block, own) / curvature.dense[:, 0, 0]
            centred = _shown(term, own) - mean.T.reshape(len(root), *[1] * max(len(term.at), 1), -1)
            values = torch.einsum("t...k,kt->...t", centred, own)
            errors = torch.einsum("t...k,tkj->...tj", centred, _thin(root[:, term.functions])).norm(dim=-1)
        size = float((squares - level.square()).clamp_min(0).mean().sqrt())
        log_bayes_factor = float(posterior.log_bayes_factor(term.functions))
        effects[name] = Effect(term.inputs, term.at, values.squeeze(-1), errors.squeeze(-1), size, log_bayes_factor)
    return dict(sorted(effects.items(), key=lambda item: -item[1].size))


def shares_of(terms: list[Term], posterior: Posterior, rows: Iterable[Features]) -> dict[str, Tensor]:
    """The intercept's and each term's share of the linear predictor: (n,) or (n, T) each. An offset is the former's."""
    weights, means = posterior.weights, _means(posterior)
    masked = weights.new_zeros(1 + len(terms), *weights.shape)
    for index, term in enumerate(terms, 1):
        masked[index, term.functions] = weights[term.functions]
    # Each term gives its mean to the intercept, through the constant function.
    masked[:, 0] = -(masked * means).sum(1)
    masked[0, 0] = (weights * means).sum(0)

    def of_rows(features: Features) -> Tensor:
        shares = replace(features, offsets=None) @ masked
        shares[0] += 0 if features.offsets is None else features.offsets[:, None]
        return shares

    shares = torch.cat(list(map(of_rows, rows)), dim=1).squeeze(-1)
    return dict(zip([INTERCEPT, *_names(terms)], shares, strict=True))


def _names(terms: list[Term]) -> list[str]:
    """All different, whatever the columns are called."""
    names = {INTERCEPT: None}
    for term in terms:
        name = term.name or ("*".join(term.inputs) if len(term.inputs) <= 3 else "basis")
        while name in names:
            name += "'"
        names[name] = None
    return list(names)[1:]


def _means(posterior: Posterior) -> Tensor:
    """Of the functions over the training rows, each weighted by how much it tells: (functions, T)."""
    curvature = posterior.curvature()
    return (torch.cat([curvature.dense[:, 0], curvature.sparse], dim=1) / curvature.dense[:, 0, :1]).T


def _shown(term: Term, weights: Tensor) -> Tensor:
    if term.shown is not None:
        return term.shown
    identity = torch.eye(len(weights), dtype=weights.dtype, device=weights.device)
    return identity if term.at else identity[:0]


def _thin(root: Tensor) -> Tensor:
    """A root of the same covariance with no more columns than rows: (T, k, p) -> (T, k, k)."""
    return torch.linalg.qr(root.mT, mode="r").R.mT
