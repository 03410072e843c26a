"""The figures and tables of problem=regress."""

import numpy as np
import torch
from pandas.api.types import is_numeric_dtype

from torchbayes.core.notes import collected_notes
from torchbayes.data.split import Split
from torchbayes.regression import BasisRegression
from torchbayes.regression.effects import Effect
from torchbayes.report.plots.canvas import date_ticks, name_axes, panels
from torchbayes.report.plots.charts import lines, vertical_lines
from torchbayes.report.plots.effects import Scale, effects_figure, pairs_figure
from torchbayes.report.plots.fits import regression_fit
from torchbayes.report.result import Grid, Picture

MOST_DRAWN, MOST_PAIRS, MOST_LISTED = 9, 4, 60
# A term is drawn if its log Bayes factor is above this.
STRONG = 1.0


def curve_picture(fitted: BasisRegression, split: Split) -> Picture | None:
    """If there is just one input, and that is a number or a date."""
    if split.train.X.shape[1] != 1:
        return None
    first = split.train.X.iloc[:, 0]
    parts = {"training": split.train, "test": split.test}
    if not (is_numeric_dtype(first) or first.dtype.kind == "M"):
        return None
    figure, (axes,) = panels(height=4.2)
    with collected_notes():  # of extrapolation, which has been told
        regression_fit(axes, fitted, {name: (rows.X, rows.y) for name, rows in parts.items() if len(rows)}, band=True)
    if first.dtype.kind == "M":
        date_ticks(axes.xaxis)
    name_axes(axes, first.name, split.train.y.name)
    caption = "The fitted curve. The dark band is for the curve itself, and the light one for new values; both are 95%."
    return Picture("fit", caption, figure)


def effects_shown(effects: dict[str, Effect], likelihood: str, target: object) -> list[Picture | Grid]:
    """The strong terms of one input and of two, and a table of all."""
    adds = likelihood == "gaussian"
    scale = Scale(f"added to {target}", np.asarray) if adds else Scale(f"factor on {target}", np.exp)
    strong = [(name, effect) for name, effect in effects.items() if effect.log_bayes_factor > STRONG]
    shown: list[Picture | Grid] = []
    if singles := dict([pair for pair in strong if len(pair[1].at) == 1][:MOST_DRAWN]):
        caption = "What each strong column does, beside the others, with 95% bands; the largest first."
        shown.append(Picture("effects", caption, effects_figure(singles, scale)))
    if pairs := dict([pair for pair in strong if len(pair[1].at) == 2][:MOST_PAIRS]):
        caption = "The strongest pairs: what two columns do together, beyond their own effects."
        shown.append(Picture("pairs", caption, pairs_figure(pairs, scale)))
    rows = [[name, effect.size, round(effect.log_bayes_factor, 1) + 0.0] for name, effect in effects.items()]
    caption = f"The {f'{MOST_LISTED} largest of {len(rows):,} ' if len(rows) > MOST_LISTED else ''}terms"
    size = f"standard deviation{'' if adds else ', in log units'}"
    return [*shown, Grid(caption, ["term", size, "log Bayes factor"], rows[:MOST_LISTED])]


def evidence_picture(fitted: BasisRegression) -> Picture:
    alphas = fitted.alpha * torch.logspace(-4, 4, 81, dtype=torch.float64, device=fitted.device)
    evidence = fitted.log_evidence(alphas) - fitted.log_evidence()
    figure, (axes,) = panels(height=2.8)
    lines(axes, alphas, {"": evidence}, log="x")
    axes.set_ylim(
        float(evidence.quantile(0.25)) - 1,
        float(evidence.max() + 0.05 * (evidence.max() - evidence.quantile(0.25))) + 1,
    )
    vertical_lines(axes, {f"alpha = {fitted.alpha:.3g}": float(fitted.alpha)})
    name_axes(axes, "alpha", "change in log evidence")
    return Picture("evidence", "The evidence against the prior's precision, at the fitted noise variance.", figure)
