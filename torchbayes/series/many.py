"""A question of one series, or of each series in a long table."""

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property, partial
from typing import Any

from torchbayes.core.answers import Answer
from torchbayes.core.errors import InputError
from torchbayes.core.jobs import shared_out
from torchbayes.core.notes import collected_notes, tell, told_notes
from torchbayes.core.ranks import ALONE, Ranks
from torchbayes.core.series import Series
from torchbayes.core.settings import listing, several
from torchbayes.series.holidays import tell_of_unknown_years
from torchbayes.series.inputs import SeriesTable

Outcomes = tuple[dict[Any, Any], dict[Any, str]]  # the answers, and the causes of failure


class Answers(Answer, dict[Any, Any]):
    """An answer for each series, by its value of `by`, or by a tuple if that is several columns.

    Attributes:
        failed: the cause, for each series that could not be answered.
        assumed: the notes on the whole table.
        total: of forecasts with `totals`, that of all the series.
        scores: of backtests, those of all the series.
    """

    total: Any = None
    scores: Any = None

    def __init__(
        self, answers: Mapping[Hashable, Any], failed: dict[Any, str], by: list[str], assumed: list[str], view: str
    ) -> None:
        for name, cause in [] if answers else failed.items():
            raise InputError(f'No series could be answered. The first is "{name}": {cause}')
        super().__init__(answers)
        self.failed, self.by, self.assumed, vars(self)["_shown_by"] = failed, by, assumed, view

    def __missing__(self, name: Hashable) -> Any:
        raise KeyError(f"{name} has no answer: {self.failed[name]}" if name in self.failed else name)

    @cached_property
    def _view(self) -> Any:
        """Kept, since it goes through every answer."""
        return super()._view

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_view"}


def text_of(name: Hashable) -> str:
    return ", ".join(map(str, several(name))) or "(total)"


def asked(question: Callable[[Series], Any], read: Callable[[], SeriesTable], view: str, group: Any = None) -> Any:
    """The one series' answer, or the `Answers` of all, which this `view` shows. `group` has the ranks to share them."""

    def one_by_one(each: dict[Any, Series], ranks: Ranks) -> Outcomes:
        for series in each.values():
            tell_of_unknown_years(series)
        if None in each:
            return {None: question(each[None])}, {}
        on_cpu = all(series.values.is_cpu for series in each.values())
        return shared_out(partial(_with_warnings, question), each, ranks, on_cpu=on_cpu)

    return asked_together(one_by_one, read, view, group)


def asked_together(
    question: Callable[[dict[Any, Series], Ranks], Outcomes],
    read: Callable[[], SeriesTable],
    view: str,
    group: Any,
) -> Any:
    """As `asked`, for a question that takes all the series at once."""
    with told_notes() as warnings:
        table = read()
        each, unread = (
            shared_out(table.series, table.rows, ALONE, on_cpu=False)
            if table.by
            else ({None: table.series(table.rows[None])}, {})
        )
        found, failed = question(each, Ranks(group) if table.by else ALONE) if each else ({}, {})
        if warned := [name for name, answer in found.items() if answer.warnings]:
            tell(f"The answers for {listing(warned)} have warnings of their own.")
        warnings[:] = dict.fromkeys(warnings)
    if None in failed:
        raise InputError(failed[None])
    answer = Answers(found, unread | failed, table.by, table.notes, view) if table.by else found[None]
    vars(answer)["warnings"] = warnings
    return answer


def _with_warnings(question: Callable[[Series], Any], series: Series) -> Any:
    with collected_notes() as warnings:
        answer = question(series)
    vars(answer)["warnings"] = warnings
    return answer
