"""problem=compare: which columns matter, and with what odds."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd
import torch

from torchbayes.comparison import compare_models
from torchbayes.comparison.evidence import G_PRIORS, MODEL_PRIORS
from torchbayes.comparison.targets import LIKELIHOODS
from torchbayes.core.settings import counted, fraction, one_of
from torchbayes.data.formats.columnar import declared_orders
from torchbayes.data.series import FileTable
from torchbayes.data.source import DataSource
from torchbayes.data.stream import open_split
from torchbayes.problems.pipeline import leak_hints
from torchbayes.report.result import Result
from torchbayes.report.views.comparison import view_of


def run(
    data: DataSource,
    device: torch.device,
    candidates: Any,
    keep: Any,
    treatment: str | int | None,
    order: Any,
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
    split = open_split(data, stratify=_holds_labels if likelihood in ("auto", "bernoulli", "ordinal") else False)
    rows, counts = split.train, split.counts
    if not split.stratified:
        data.require_numbers(rows.y.to_frame(), advice="The target must be a number, a count, a grade, or a yes or no.")
    present = {name: set(column) for name, column in rows.X.join(rows.y).items() if column.dtype.kind == "O"}
    declared = ((name, levels) for name, levels in declared_orders(data.file).items() if name in present)
    orders = {name: [level for level in levels if level in present[name]] for name, levels in declared}
    given: dict[str, Any] = {
        "keep": keep,
        "treatment": treatment,
        "event": split.event,
        "order": orders | dict(order or {}) if isinstance(order, Mapping | None) else order,
        "sample_weight": rows.weights,
        "groups": rows.groups,
        "exposure": split.exposure,
    }
    X, y = (FileTable.of(frame, data.file) for frame in (rows.X, rows.y.to_frame()))
    found = compare_models(
        X, y, candidates, likelihood, prior, model_prior, **given, level=level, seed=data.seed, device=device
    )
    result = view_of(found).result()
    unlabelled = counts.read - counts.labelled
    left_out = f' Left out {unlabelled:,} with no value of "{rows.y.name}".' if unlabelled else ""
    is_guess = likelihood == "auto" and found.likelihood not in ("bernoulli", "cox")
    hints = ["problem.likelihood overrules what the target is taken for."] if is_guess else []
    notes = [
        f"Read {counted(counts.read, 'row')}.{left_out}",
        *split.notes[1:],
        *result.notes,
        *hints,
        *leak_hints(found.leaks),
    ]
    numbers = result.numbers | {"rows_read": counts.read}
    return replace(result, title=f"{result.title} in {data.file.name}", numbers=numbers, notes=notes)


def _holds_labels(counts: "pd.Series[int]") -> bool:
    """Text is taken for labels too, so that an error can list them."""
    return counts.index.dtype.kind not in "iufM" and 0 < len(counts) <= 20
