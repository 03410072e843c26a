"""A question of one series, or of each series in a long table."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from torchbayes.core.answers import Answer
from torchbayes.core.errors import InputError
from torchbayes.core.jobs import shared_out
from torchbayes.core.notes import tell, told_notes
from torchbayes.core.ranks import ALONE, Ranks
from torchbayes.core.series import Series
from torchbayes.core.settings import listing
from torchbayes.series.holidays import tell_of_unknown_years
from torchbayes.series.inputs import SeriesTable


class Answers(Answer, dict[Hashable, Any]):
    """An answer for each series, by its value of `by`, or by a tuple if that is several columns.

    Attributes:
        failed: the cause, for each series that could not be answered.
        assumed: the notes on the whole table.
    """

    def __init__(
        self, answers: Mapping[Hashable, Any], failed: dict[Hashable, str], by: list[str], assumed: list[str], view: str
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


def asked(question: Callable[[Series], Any], read: Callable[[], SeriesTable], view: str, group: Any = None) -> Any:
    """The one series' answer, or the `Answers` of all, which this `view` shows. `group` has the ranks to share them."""
    with told_notes() as warnings:
        table = read()
    if not table.by:
        return _with_warnings(question, table.series(table.rows[None]), warnings)
    each, unread = shared_out(table.series, table.rows, ALONE, on_cpu=False)
    found, failed = shared_out(partial(_with_warnings, question), each, Ranks(group), on_cpu=table.device.type == "cpu")
    many = Answers(found, unread | failed, table.by, table.notes, view)
    if warned := [name for name, answer in found.items() if answer.warnings]:
        warnings.append(f"The answers for {listing(warned)} have warnings of their own.")
        tell(warnings[-1])
    many.warnings = warnings
    return many


def _with_warnings(question: Callable[[Series], Any], series: Series, earlier: Sequence[str] = ()) -> Any:
    with told_notes() as warnings:
        series.clock.warn_of_doubt()
        tell_of_unknown_years(series)
        answer = question(series)
    vars(answer)["warnings"] = [*earlier, *dict.fromkeys(warnings)]
    return answer
