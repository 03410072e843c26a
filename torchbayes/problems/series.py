"""What the problems on series share: read the file, ask the library, and say what was read."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from torchbayes.core.notes import collected_notes
from torchbayes.core.series import Series
from torchbayes.data.series import read_series
from torchbayes.data.source import DataSource
from torchbayes.problems.workspace import Workspace
from torchbayes.report.result import Result
from torchbayes.series import Answers
from torchbayes.series.inputs import SeriesTable


def answered(question: Callable[..., Any], data: DataSource, workspace: Workspace) -> tuple[Any, list[str]]:
    """The answer, and notes on the file."""
    arguments, notes = read_series(data, workspace.device)
    with collected_notes():  # the answer has them
        answer = question(**arguments, group=workspace.ranks.group)
    if isinstance(answer, Answers):
        return answer, [f"Read {arguments['X'].rows:,} rows.", *notes]
    (rows, width), time = answer.history["values"].shape, answer.history["time_name"]
    read = f"Read {rows:,} rows" + (f" of {width:,} channels" if width > 1 else "")
    return answer, [f'{read}, with "{time}" as the time.' if time else f"{read}.", *notes]


def of_file(result: Result, title: str, notes: list[str]) -> Result:
    overrule = (
        ["problem.period overrules the season, and null allows for none."] if result.numbers.get("periods") else []
    )
    return replace(result, title=title, notes=[*notes, *result.notes, *overrule])


def one_series(data: DataSource) -> Series:
    arguments, notes = read_series(data, torch.device("cpu"))
    table = SeriesTable(**arguments)
    return replace(table.series(table.rows[None]), notes=notes + table.notes)
