"""problem=monitor: is anything new in a series that grows."""

from dataclasses import replace
from functools import partial
from typing import Any

from torchbayes.core.errors import InputError
from torchbayes.core.settings import positive_number, whole_number
from torchbayes.data.source import DataSource
from torchbayes.problems.series import answered, of_file
from torchbayes.problems.workspace import Workspace
from torchbayes.report.result import Result
from torchbayes.report.views.news import ManyNewsView, NewsView
from torchbayes.series.monitoring.memory import remembered
from torchbayes.series.monitoring.news import news_in


def run(
    data: DataSource, workspace: Workspace, state: str | None, odds: float, news_status: int, period: Any
) -> Result:
    if state is None:
        raise InputError(
            "Name the file that keeps what has been told: problem.state=seen.json. The first run makes it."
        )
    if whole_number("problem.news_status", news_status, 0, 125) in (1, 2):
        raise InputError("problem.news_status cannot be 1 or 2, which mean errors. Try 3.")
    odds = positive_number("problem.odds", odds)
    memories = workspace.until_told.enter_context(remembered(str(state), workspace.ranks))
    question = partial(news_in, memories=memories, state=str(state), odds=odds, period=period)
    news, notes = answered(question, data, workspace)
    result = of_file((ManyNewsView if data.by else NewsView)(news).result(), f"News in {data.file.name}", notes)
    return replace(result, exit_status=news_status if result.numbers["news"] else 0)
