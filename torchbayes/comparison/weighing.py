"""From a question to the evidence that answers it."""

from itertools import chain, compress

import torch
from torch import Tensor

from torchbayes.comparison.evidence import (
    MODEL_PRIORS,
    POSITIVE,
    Evidence,
    GPrior,
    ModelPrior,
    Regression,
    zellner_siow,
)
from torchbayes.comparison.expansion import Expansion
from torchbayes.comparison.gram import COLLINEAR
from torchbayes.comparison.modes import Fitter
from torchbayes.comparison.posterior import neighbours
from torchbayes.comparison.question import Question
from torchbayes.comparison.sandwich import Sandwich, pooled, spread_of_scores

MOST_ROUNDS = 5
# Limits, in independent units for each coefficient. With plenty, the errors are studied in the full model. With
# enough, in one that has every term that may matter. With fewer, that model would fit the noise.
PLENTY, ENOUGH = 100, 10


def robust_evidence(question: Question, prior: GPrior) -> tuple[Question, Evidence]:
    """With a sandwich, and with the groups' means of any term whose effects within and between groups differ."""
    regression, rows = question.target.regression(question.rows, is_exact=False), question.rows
    units = float(rows.copies.sum()) / max(len(rows.owners), 1)
    # With one line of totals for each arm, a smaller model would take an effect for dispersion.
    is_saturated = (rows.trials is not None or rows.has_exposure) and len(rows.y) <= len(rows.owners) + 1
    if is_saturated or (question.space.has_every_subset and units >= PLENTY):
        textbook = regression(zellner_siow, question.varies)
    else:
        model_prior = MODEL_PRIORS["uniform" if units >= ENOUGH else "beta-binomial"]
        textbook = _at_a_good_model(question, regression, zellner_siow, model_prior)
    typical = textbook.expansion.typical
    if rows.groups is not None and (terms := _differing(question, typical)).any():
        question, textbook = _with_group_means(question, typical, terms)
    return question, _sandwich(question, textbook, prior)


def exact_evidence(question: Question, prior: GPrior, model_prior: ModelPrior) -> tuple[Evidence, list[str]]:
    """Under the likelihood as it is named. With the terms on which a sandwich would disagree."""
    textbook = _at_a_good_model(question, question.target.regression(question.rows, is_exact=True), prior, model_prior)
    plain, robust = (_sandwich(question, textbook, prior, is_robust=each) for each in (False, True))
    ours, theirs = (_log_factors(each, textbook.expansion.typical) for each in (plain, robust))
    is_disputed = ((ours > POSITIVE) != (theirs > POSITIVE)) & ((ours - theirs).abs() > POSITIVE)
    is_disputed[question.rows.owners[(robust.widenings / plain.widenings).log2().abs() > 1]] = True
    disputed = list(compress(question.names, (is_disputed & question.varies).tolist()))
    return plain if len(question.imputed) > 1 else textbook, disputed


def _at_a_good_model(question: Question, regression: Regression, prior: GPrior, model_prior: ModelPrior) -> Evidence:
    """The noise is studied at that model, which in turn depends on the noise."""
    typical = question.space.kept
    for _ in range(MOST_ROUNDS):
        evidence, before = regression(prior, typical), typical
        typical = question.space.good_model(evidence, model_prior, before)
        if torch.equal(typical, before):
            break
    return evidence


def _sandwich(question: Question, textbook: Evidence, prior: GPrior, *, is_robust: bool = True) -> Sandwich:
    """Over all the imputations."""
    first = textbook.expansion
    later = (Expansion(Fitter(rows), first.noise, first.typical) for rows in question.imputed[1:])
    quadratics = [
        each.quadratic.widened(spread_of_scores(each)) if is_robust else each.quadratic
        for each in chain([first], later)
    ]
    return Sandwich(textbook.under(prior), first, pooled(quadratics, first.typical[first.rows.owners]), prior)


def _with_group_means(question: Question, typical: Tensor, terms: Tensor) -> tuple[Question, Evidence]:
    """With its textbook evidence, about the typical model with these terms and their means."""
    question, model = question.with_group_means(terms), torch.cat([typical | terms, terms[terms]])
    return question, question.target.regression(question.rows, is_exact=False)(zellner_siow, model)


def _differing(question: Question, typical: Tensor) -> Tensor:
    """The terms (terms,) whose groups' means add to the evidence beside the terms themselves (Mundlak, 1978)."""
    rows = question.rows
    sizes, means = rows.sums.by_group[:, 0], rows.group_means()
    between = sizes @ (means - sizes @ means / rows.count).square() / rows.gram.norms[0, :-1].square()
    # The groups can tell of only so many means: those that vary most are tried.
    shares, columns = between.where(between < 1 - COLLINEAR, 0).topk(min(len(between), rows.group_count // 3))
    terms = torch.zeros_like(typical).index_fill_(0, rows.owners[columns[shares > COLLINEAR]], True)
    if not terms.any():
        return terms
    wider, textbook = _with_group_means(question, typical, terms)
    factors = _log_factors(_sandwich(wider, textbook, zellner_siow), textbook.expansion.typical)
    return terms.masked_scatter(terms, factors[len(terms) :] > 0)


def _log_factors(evidence: Evidence, model: Tensor) -> Tensor:
    """For each term, beside the others of a model (terms,): (terms,)."""
    if not len(model):
        return model.double()
    gains = evidence.screen(neighbours(model, torch.arange(len(model), device=model.device))) - evidence.screen(
        model[None]
    )
    return gains.where(~model, -gains)
