"""problem=effect: did an action on a date work."""

from functools import partial
from typing import Any

from torchbayes.core.errors import InputError
from torchbayes.core.settings import fraction
from torchbayes.data.source import DataSource
from torchbayes.problems.series import answered, of_file
from torchbayes.problems.workspace import Workspace
from torchbayes.report.result import Result
from torchbayes.report.views.forecasts import EffectView
from torchbayes.report.views.many import ManyEffectsView
from torchbayes.series import Answers, estimate_effect


def run(
    data: DataSource, workspace: Workspace, start: Any, stop: Any, treated: Any, level: float, period: Any
) -> Result:
    if start is None:
        raise InputError("Say when the action began: problem.start=2024-03-01, or a row counted from 0.")
    question = partial(
        estimate_effect, start=start, stop=stop, treated=treated, level=fraction("problem.level", level), period=period
    )
    effect, notes = answered(question, data, workspace)
    view = ManyEffectsView(effect) if isinstance(effect, Answers) else EffectView(effect)
    return of_file(view.result(), f"The effect in {data.file.name}", notes)
