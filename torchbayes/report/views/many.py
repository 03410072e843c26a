"""The views of the answers for many series, with those that need attention first."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from torchbayes.core.jobs import shared_out
from torchbayes.core.ranks import ALONE
from torchbayes.core.settings import counted, listing, several
from torchbayes.report.result import Item, Picture, Result, listed
from torchbayes.report.views.base import View
from torchbayes.report.views.changes import COLUMNS, ChangesView, changes_grid
from torchbayes.report.views.forecasts import CAUTION, EffectView, ForecastView
from torchbayes.series import Answers


def text_of(name: Hashable) -> str:
    return ", ".join(map(str, several(name)))


class ManyView(View):
    view_of: ClassVar[Any]  # one answer: a kind of View
    verb: ClassVar[str]
    label, most_drawn = "series", 3

    def __init__(self, many: Answers, briefs: tuple[dict[Hashable, Result], dict[Hashable, str]] | None = None) -> None:
        """`briefs` has each answer's result without its body, and the cause for any that has none."""
        self.many, view_of = many, type(self).view_of
        briefs = briefs or shared_out(lambda answer: view_of(answer).brief(), many, ALONE)
        self.briefs, self.failed = briefs[0], many.failed | briefs[1]

    @abstractmethod
    def attention(self, name: Hashable) -> tuple[float, ...]:
        """Higher for a series that needs more, and empty for one that needs none."""

    @abstractmethod
    def headline(self) -> str: ...

    @cached_property
    def ranking(self) -> list[Hashable]:
        needs = {name: self.attention(name) for name in self.briefs}
        return sorted(filter(needs.__getitem__, needs), key=needs.__getitem__, reverse=True)

    def words(self) -> Result:
        first = "".join(f" First, {text_of(name)}: {self.briefs[name].answer}" for name in self.ranking[:1])
        notes = list(self.many.assumed)
        for name, cause in list(self.failed.items())[:1]:
            others = listing(map(text_of, list(self.failed)[1:]))
            notes.append(f'Could not {self.verb} "{text_of(name)}": {cause}' + (f" Nor {others}." if others else ""))
        return Result(self.title, self.headline() + first, notes=notes, warnings=list(self.many.warnings))

    def numbers(self) -> dict[str, Any]:
        return {
            "rows_read": sum(brief.numbers["rows_read"] for brief in self.briefs.values()),
            "series": {text_of(name): brief.numbers for name, brief in self.briefs.items()},
            "ranking": list(map(text_of, self.ranking)),
            "failed": {text_of(name): cause for name, cause in self.failed.items()},
        }

    def frame(self) -> pd.DataFrame:
        return self._stacked(self.file, list(self.briefs))

    def tables(self) -> dict[str, Any]:
        files = {file for brief in self.briefs.values() for file in brief.csv_files} - {self.file}
        return super().tables() | {file: self._stacked(file, list(self.briefs)) for file in sorted(files)}

    def body(self) -> Iterator[Item]:
        for place, name in enumerate(self.ranking[: self.most_drawn], 1):
            figure = type(self).view_of(self.many[name]).picture().figure
            yield Picture(f"series_{place}", f"{text_of(name)}: {self.briefs[name].answer}", figure)
        failed = [[text_of(name), cause] for name, cause in self.failed.items()]
        yield from [listed("Without an answer", pd.DataFrame(failed, columns=[self.label, "cause"]))] if failed else []
        briefs = {name: self.briefs[name] for name in [*self.ranking, *self.briefs]}
        rows = [[text_of(name), brief.answer, " ".join(brief.all_notes)] for name, brief in briefs.items()]
        yield listed(
            "Each series, by its need of attention", pd.DataFrame(rows, columns=[self.label, "result", "notes"])
        )

    def _stacked(self, file: str, names: list[Hashable]) -> pd.DataFrame:
        """A row begins with its series' name, and ends with the columns that make up that name."""
        tables: dict[Hashable, Any] = {name: self.briefs[name].csv_files.get(file) for name in names}
        tables = {name: table for name, table in tables.items() if table is not None}
        if not tables:
            return pd.DataFrame(columns=[self.label, *COLUMNS])
        keys = pd.DataFrame([[text_of(name), *several(name)[: len(self.many.by)]] for name in tables])
        keys = keys.set_axis([self.label, *self.many.by], axis=1).take(
            np.arange(len(keys)).repeat([*map(len, tables.values())])
        )
        keys = keys.reset_index(drop=True)
        joined = pd.concat([keys.iloc[:, :1], pd.concat(tables.values(), ignore_index=True), keys.iloc[:, 1:]], axis=1)
        return joined.loc[:, ~joined.columns.duplicated()]


class ManyChangesView(ManyView):
    title, file, view_of, verb = ChangesView.title, ChangesView.file, ChangesView, "search"

    def attention(self, name: Hashable) -> tuple[float, ...]:
        """The per cent that a change surely exceeds, which is the near end of its interval; then its Bayes factor."""
        numbers = self.briefs[name].numbers
        ends = np.array(numbers.get("percent_intervals", []), float).reshape(-1, 2)
        sure = np.abs(ends[ends.prod(1) > 0]).min(1).max(initial=0)
        return (sure, max(numbers.get("log_bayes_factors", [0]))) if numbers["changepoints"] else ()

    def headline(self) -> str:
        count = sum(len(brief.numbers["changepoints"]) for brief in self.briefs.values())
        return f"Found {counted(count, 'change')} in {len(self.ranking):,} of {len(self.briefs):,} series."

    def numbers(self) -> dict[str, Any]:
        found = {text_of(name): brief.numbers["changepoints"] for name, brief in self.briefs.items()}
        return super().numbers() | {"changepoints": found}

    def frame(self) -> pd.DataFrame:
        return self._stacked(self.file, self.ranking or list(self.briefs)[:1])

    def body(self) -> Iterator[Item]:
        changes = self.frame()
        largest = changes.iloc[changes[["per cent from", "per cent to"]].abs().min(axis=1).fillna(0).argsort()[::-1]]
        if len(largest := largest.drop_duplicates(self.label).sort_index()):
            yield changes_grid("The series by their largest sure change", largest, [self.label, "at"])
        yield from super().body()


class ManyForecastsView(ManyView):
    title, file, view_of, verb = ForecastView.title, ForecastView.file, ForecastView, "forecast"

    def attention(self, name: Hashable) -> tuple[float, ...]:
        """Any warning; then how far the forecast lies from as many of the latest rows."""
        ahead = self.many[name]
        latest = ahead.history["values"][-len(ahead.mean) :].nanmean(0)
        return bool(self.briefs[name].warnings), float((ahead.mean.mean(0) - latest).abs().nan_to_num(0).max())

    def headline(self) -> str:
        return f"Forecast {len(next(iter(self.many.values())).mean):,} rows of {len(self.briefs):,} series."


class ManyEffectsView(ManyView):
    title, file, view_of, verb = EffectView.title, EffectView.file, EffectView, "weigh"

    def attention(self, name: Hashable) -> tuple[float, ...]:
        """The effect, in half widths of its interval."""
        low, high = self.many[name].total_interval
        return (abs(low + high) / max(high - low, 1e-300),)

    def headline(self) -> str:
        ends, level = np.array([each.total_interval for each in self.many.values()]), self.many[self.ranking[0]].level
        return (
            f"Of {len(ends):,} series, {(ends[:, 0] > 0).sum():,} rose clearly and {(ends[:, 1] < 0).sum():,} fell. "
            f"By chance, {(1 - level) * len(ends):.2g} would do either. {CAUTION}"
        )
