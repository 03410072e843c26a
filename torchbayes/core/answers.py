"""What every question returns: an answer that can say, tabulate and draw itself."""

import os
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, TypedDict

from torch import Tensor

from torchbayes.core.pickling import State, from_old_pickle

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Answer:
    """Its view is in `torchbayes.report.views`, and is loaded, with pandas and matplotlib, when it is first shown."""

    _shown_by: ClassVar[str]  # as "module:name"
    warnings: Sequence[str] = ()  # that were told while it was found

    @property
    def _view(self) -> Any:
        return resolve_name(f"torchbayes.report.views.{self._shown_by}")(self)

    @property
    def notes(self) -> list[str]:
        """What was assumed or left out, and any warnings."""
        return self._view.notes()

    def summary(self) -> str:
        """The answer in a sentence, and below it the notes."""
        return self._view.summary()

    def to_frame(self) -> "pd.DataFrame":
        """The main table, which a command writes as a CSV."""
        return self._view.frame().copy()

    def plot(self, name: str | None = None) -> "Figure":
        """The main figure or, by its name, another of the report's."""
        return self._view.figure(name)

    def report(self, folder: str | os.PathLike[str]) -> Path:
        """Write the page, the figures, the tables and results.json, as a command does. Returns the page's path."""
        return self._view.write(Path(folder).expanduser())

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self._view.html()


class RecordOfSeries(Answer):
    def __setstate__(self, state: State) -> None:
        vars(self).update(state if "history" in state else from_old_pickle(type(self), state))


class History(TypedDict):
    """A series in the user's own terms, which an answer keeps to show itself. As a dict, it names no class of ours."""

    values: Tensor  # (N, d)
    names: list[str]  # of the channels
    time_name: str  # empty if the rows are only counted
    times: Tensor | None  # (N,) numbers, or days since 1970
    zone: str | None  # of dates, where it may be ""
    labels: list[Any] | None  # of rows that have no times
    notes: list[str]  # what was assumed or left out as it was read
