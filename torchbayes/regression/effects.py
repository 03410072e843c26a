"""A fitted model term by term and, if it is linear or polynomial, its weights in the user's own units."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypedDict

import torch
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.core.errors import InputError
from torchbayes.regression.bases import Design, PolynomialBasis
from torchbayes.regression.bases.fixed_designs import ScaledDesign
from torchbayes.regression.features import DesignRows, Term
from torchbayes.regression.posterior import Posterior

INTERCEPT = "intercept"


class Coefficients(NamedTuple):
    names: list[str]  # "1", "x", "x^2", "age*dose", "colour=red"
    values: Tensor  # (functions,), or (functions, targets)
    standard_errors: Tensor


def to_own_units(design: Design) -> tuple[list[str], Tensor]:
    """The terms' names, and the matrix (functions, functions) that takes weights to their coefficients."""
    if not (isinstance(design, ScaledDesign) and isinstance(design.basis, PolynomialBasis)):
        raise InputError(
            f"Only a linear or polynomial basis has coefficients in the inputs' units, not {design.basis}."
        )
    encoder, (low, high) = design.encoder, design.mapped
    slopes = (2 / (high - low)).where(high > low, 0.0)
    offsets = (-slopes * (high + low) / 2).tolist()
    terms = [tuple(factor - 1 for factor in row if factor) for row in design.basis.factors(len(low))]
    position = {term: index for index, term in enumerate(terms)}
    levels = encoder.level_names(design.skipped_levels)
    # Each function is an earlier one times (slope x + offset), so its expansion follows from that one's.
    expansions = torch.eye(len(terms) + len(levels), dtype=low.dtype, device=low.device)
    lower = [term for term in terms if len(term) < design.basis.order]
    raised = [[position[tuple(sorted((*term, column)))] for term in lower] for column in range(len(low))]
    for index, term in enumerate(terms[1:], 1):
        earlier = expansions[position[term[:-1]]]
        expansions[index] = offsets[term[-1]] * earlier
        expansions[index, raised[term[-1]]] += slopes[term[-1]] * earlier[: len(lower)]

    def name(term: tuple[int, ...]) -> str:
        powers = Counter(encoder.name(encoder.numeric[column]) for column in term)
        return "*".join(base if power == 1 else f"{base}^{power}" for base, power in powers.items()) or "1"

    return [*map(name, terms), *levels], expansions.T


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


class Summary(TypedDict):
    """What effects and shares need of a posterior, beside its weights. JSON can hold it."""

    means: list[list[float]]  # as `means_of` gives them
    terms: list[tuple[list[float], float, float]]  # each one's standard errors, size and log Bayes factor
    dense: int  # how many functions are not kept as codes


def summary_of(terms: list[Term], posterior: Posterior) -> Summary:
    curvature = posterior.curvature()
    root = posterior.root
    variances = posterior.variances()
    means = means_of(posterior)
    found = []
    for term in terms:
        term_weights, mean = posterior.weights[term.functions], means[term.functions]
        if term.functions[0] >= root.shape[1]:  # many levels, whose mean is known far better than any one
            errors = variances[term.functions].sqrt()
            squares = (term_weights.square() * mean).sum(0)
        else:
            block = curvature.dense[:, term.functions[:, None], term.functions]
            squares = torch.einsum("jt,tjk,kt->t", term_weights, block, term_weights) / curvature.dense[:, 0, 0]
            errors = torch.einsum("t...k,tkj->...tj", _centred(term, mean), _thin(root[:, term.functions])).norm(dim=-1)
        size = float((squares - (term_weights * mean).sum(0).square()).clamp_min(0).mean().sqrt())
        found.append((errors.flatten().tolist(), size, float(posterior.log_bayes_factor(term.functions))))
    return Summary(means=means.tolist(), terms=found, dense=root.shape[1])


def rounded(summary: Summary) -> Summary:
    """With standard errors of four digits, which are most of its length as text."""
    terms = [([float(f"{error:.4g}") for error in errors], *rest) for errors, *rest in summary["terms"]]
    return summary | {"terms": terms}  # type: ignore[return-value]


def effects_of(terms: list[Term], weights: Tensor, summary: Summary) -> dict[str, Effect]:
    """The largest first."""
    means, effects = weights.new_tensor(summary["means"]), {}
    for name, term, (errors, *numbers) in zip(_names(terms), terms, summary["terms"], strict=True):
        term_weights, mean = weights[term.functions], means[term.functions]
        if term.functions[0] >= summary["dense"]:
            values = (term_weights - (term_weights * mean).sum(0)).squeeze(-1)
        else:
            values = torch.einsum("t...k,kt->...t", _centred(term, mean), term_weights).squeeze(-1)
        effects[name] = Effect(term.inputs, term.at, values, values.new_tensor(errors).view(values.shape), *numbers)
    return dict(sorted(effects.items(), key=lambda item: -item[1].size))


def shares_of(terms: list[Term], weights: Tensor, means: Tensor, rows: Iterable[DesignRows]) -> dict[str, Tensor]:
    """The intercept's and each term's share of the linear predictor: (n,) or (n, T) each. An offset is the former's."""
    masked = weights.new_zeros(1 + len(terms), *weights.shape)
    for index, term in enumerate(terms, 1):
        masked[index, term.functions] = weights[term.functions]
    # Each term gives its mean to the intercept, through the constant function.
    masked[:, 0] = -(masked * means).sum(1)
    masked[0, 0] = (weights * means).sum(0)

    def of_rows(features: DesignRows) -> Tensor:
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


def means_of(posterior: Posterior) -> Tensor:
    """Of the functions over the training rows, each weighted by how much it tells: (functions, T)."""
    curvature = posterior.curvature()
    return (torch.cat([curvature.dense[:, 0], curvature.sparse], dim=1) / curvature.dense[:, 0, :1]).T


def _centred(term: Term, means: Tensor) -> Tensor:
    """Its functions where it is shown, less their means (k, T): (T, *at, k)."""
    shown = term.shown
    if shown is None:
        shown = torch.eye(len(means) if term.at else 0, len(means), dtype=means.dtype, device=means.device)
    return shown - means.T.reshape(means.shape[1], *[1] * max(len(term.at), 1), -1)


def _thin(root: Tensor) -> Tensor:
    """A root of the same covariance with no more columns than rows: (T, k, p) -> (T, k, k)."""
    return torch.linalg.qr(root.mT, mode="r").R.mT
