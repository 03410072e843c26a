"""problem=compare: which columns matter, and with what odds."""

from dataclasses import replace
from itertools import product
from typing import Any

import pandas as pd
import torch

from torchbayes.comparison.compare import answered
from torchbayes.comparison.posterior import SETTLED
from torchbayes.comparison.priors import G_PRIORS, MODEL_PRIORS
from torchbayes.comparison.question import Question, question_of
from torchbayes.comparison.spaces import EFFORT
from torchbayes.comparison.targets import LIKELIHOODS
from torchbayes.core.settings import fraction, one_of
from torchbayes.data.source import DataSource
from torchbayes.data.split import Split
from torchbayes.data.stream import open_split
from torchbayes.problems.tables.comparison_report import OtherPrior, Report
from torchbayes.problems.tables.leaks import warn_of_leaks
from torchbayes.report.result import Result, counted


def run(
    data: DataSource,
    device: torch.device,
    candidates: Any,
    keep: Any,
    likelihood: str,
    prior: str,
    model_prior: str,
    level: float,
) -> Result:
    one_of("problem.likelihood", likelihood, LIKELIHOODS)
    one_of("problem.prior", prior, G_PRIORS)
    one_of("problem.model_prior", model_prior, MODEL_PRIORS)
    level = fraction("problem.level", level)
    data = replace(data, stream=False, test_fraction=0)
    split = open_split(data, stratify=_is_yes_or_no if likelihood in ("auto", "bernoulli") else False)
    rows = split.train
    if not split.stratified:
        data.require_numbers(rows.y.to_frame(), advice="The target must be a number, a count, or a yes or no.")
    related = {"groups": rows.groups, "exposure": split.exposure}
    question = question_of(rows.X, rows.y, candidates, likelihood, keep, rows.weights, related, device)
    used = rows.X[[name for name in rows.X.columns if name in question.names]]
    warn_of_leaks(replace(rows, X=used).take(rows.firsts), of_classes=split.stratified)

    evidence, typical = question.evidence(G_PRIORS[prior], MODEL_PRIORS[model_prior])
    found = answered(question, evidence, model_prior, level, data.seed)
    others = []
    for other in product(G_PRIORS, MODEL_PRIORS if candidates is None else [model_prior]):
        if other != (prior, model_prior):
            others.append(_under(question, *other, typical, data.seed))
    report = Report(found, question, str(rows.y.name), prior, model_prior, level, others)
    result = report.result(f"Which columns matter in {data.file.name}")
    result.numbers["rows_read"] = split.counts.read
    result.notes[:0] = [_account(split), *split.notes[1:]]
    return result


def _is_yes_or_no(counts: "pd.Series[int]") -> bool:
    """Text is taken for labels too, so that an error can list them."""
    return counts.index.dtype.kind not in "iufM" and 0 < len(counts) <= 20


def _under(question: Question, prior: str, model_prior: str, typical: torch.Tensor, seed: int) -> OtherPrior:
    evidence = question.regression(G_PRIORS[prior], typical)
    posterior = question.space.posterior(evidence, MODEL_PRIORS[model_prior], seed, EFFORT / 4)
    inclusion = dict(zip(question.names, posterior.log_odds.sigmoid().tolist(), strict=True))
    names = question.space.names_of(posterior.subsets)
    of_candidates = {
        name: own for name, own in zip(names, posterior.log_probabilities.exp().tolist(), strict=True) if name
    }
    return OtherPrior(prior, model_prior, inclusion, of_candidates, posterior.error <= 2 * SETTLED)


def _account(split: Split) -> str:
    unlabelled = split.counts.read - split.counts.labelled
    left_out = f' Left out {unlabelled:,} with no value of "{split.train.y.name}".' if unlabelled else ""
    return f"Read {counted(split.counts.read, 'row')}.{left_out}"
