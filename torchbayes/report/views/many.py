"""The views of the answers for many series, with those that need attention first."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from torchbayes.core.jobs import shared_out
from torchbayes.core.ranks import ALONE
from torchbayes.core.settings import counted, listing, several
from torchbayes.report.result import Item, Picture, Result, listed
from torchbayes.report.views.base import View
from torchbayes.report.views.changes import COLUMNS, ChangesView, changes_grid
from torchbayes.report.views.forecasts import (
    CAUTION,
    BacktestView,
    EffectView,
    ForecastView,
    backtest_rows,
    forecast_rows,
    in_words,
    known_scores,
    scores_grid,
)
from torchbayes.series import Answers
from torchbayes.series.forecasting.backtests import scores_of
from torchbayes.series.forecasting.forecasts import backtests_of
from torchbayes.series.many import Outcomes, text_of


def _without_tables(view_of: Any, answer: Any) -> Result:
    return replace((view := view_of(answer)).words(), numbers=view.numbers())


class ManyView(View):
    view_of: ClassVar[Any]  # one answer: a kind of View
    verb: ClassVar[str]
    label, most_drawn = "series", 3

    def __init__(self, many: Answers) -> None:
        self.many, self.failed = many, dict(many.failed)

    @cached_property
    def briefs(self) -> dict[Hashable, Result]:
        """Each answer's result, without its body."""
        briefs, failed = self.in_brief()
        self.failed |= failed
        return briefs

    def in_brief(self) -> Outcomes:
        view_of = type(self).view_of
        return shared_out(lambda answer: view_of(answer).brief(), self.many, ALONE)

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
        tables: dict[Hashable, Any] = {name: self.briefs[name].csv_files.get(file) for name in names}
        tables = {name: table for name, table in tables.items() if table is not None}
        if not tables:
            return pd.DataFrame(columns=[self.label, *COLUMNS])
        return self._named(
            pd.concat(tables.values(), ignore_index=True), {name: len(each) for name, each in tables.items()}
        )

    def _named(self, table: pd.DataFrame, sizes: dict[Hashable, int]) -> pd.DataFrame:
        """A row begins with its series' name, and ends with the columns that make up that name."""
        by = self.many.by
        rows = [[text_of(name), *[*several(name), *[None] * len(by)][: len(by)]] for name in sizes]
        keys = pd.DataFrame(rows, columns=[self.label, *by])
        keys = keys.take(keys.index.repeat([*sizes.values()]).to_numpy()).reset_index(drop=True)
        joined = pd.concat([keys.iloc[:, :1], table, keys.iloc[:, 1:]], axis=1)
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


class ManyBacktestsView(ManyView):
    """There may be very many, so their tables are made all at once."""

    title, file, verb = BacktestView.title, BacktestView.file, "backtest"
    view_of: ClassVar[Any] = BacktestView

    @cached_property
    def tried(self) -> dict[Hashable, Any]:
        return self.many

    def in_brief(self) -> Outcomes:
        return shared_out(partial(_without_tables, type(self).view_of), self.many, ALONE, on_cpu=bool(self.tried))

    def attention(self, name: Hashable) -> tuple[float, ...]:
        """By how much its errors passed those of the naive forecast."""
        tried = self.many[name]
        return (float(((tried.mean - tried.actual).abs() - (tried.naive - tried.actual).abs()).nansum()),)

    def headline(self) -> str:
        return in_words(self.many.scores, f"Over {len(self.many):,} series")

    def numbers(self) -> dict[str, Any]:
        return super().numbers() | {"backtest": known_scores(scores_of(self.tried.values())) if self.tried else None}

    def frame(self) -> pd.DataFrame:
        return self._backtest_tables[BacktestView.file]

    def tables(self) -> dict[str, Any]:
        return {self.file: self.frame()} | self._backtest_tables

    def body(self) -> Iterator[Item]:
        yield from super().body()
        if self.tried:
            yield scores_grid(scores_of(self.tried.values()))
            yield listed("The backtest of each series", self._backtest_tables["scores.csv"].iloc[:, :8])

    @cached_property
    def _backtest_tables(self) -> dict[str, pd.DataFrame]:
        every, sizes = [*self.tried.values()], {name: tried.mean.numel() for name, tried in self.tried.items()}
        if not every:
            return {}
        scores = self._named(pd.DataFrame([tried.scores for tried in every]), dict.fromkeys(sizes, 1))
        return {BacktestView.file: self._named(backtest_rows(every), sizes), "scores.csv": scores}


class ManyForecastsView(ManyBacktestsView):
    title, file, view_of, verb = ForecastView.title, ForecastView.file, ForecastView, "forecast"

    def __init__(self, many: Answers, quantiles: Sequence[float] = ()) -> None:
        super().__init__(many)
        self.quantiles, self.every = quantiles, dict[Any, Any](many) | ({(): many.total} if many.total else {})
        self.parts = [ahead for ahead in many.values() if ahead.mark != "total"]

    @cached_property
    def tried(self) -> dict[Hashable, Any]:
        found = backtests_of(self.many)
        for name, ahead in self.many.items():
            vars(ahead)["backtest"] = found.get(name)
        return found

    def attention(self, name: Hashable) -> tuple[float, ...]:
        """How far its mean lies from that of as many of the latest rows."""
        ahead = self.many[name]
        latest = ahead.history["values"][-len(ahead.mean) :].nanmean(0)
        return () if ahead.mark == "total" else (float((ahead.mean.mean(0) - latest).abs().nan_to_num(0).max()),)

    def headline(self) -> str:
        in_all = f" In all, {ForecastView(self.many.total).sentence(0)}" if self.many.total else ""
        return f"Forecast {counted(len(self.parts[0].mean), 'row')} of {len(self.parts):,} series.{in_all}"

    def words(self) -> Result:
        result = super().words()
        for mark, what in (("ended", "ended before the others"), ("short", "are short")):
            if names := [text_of(name) for name, ahead in self.many.items() if ahead.mark == mark]:
                result.notes.append(f"These {what}, and are marked so: {listing(names)}.")
        result.notes += [in_words(scores_of(self.tried.values()), "On their own past")] if self.tried else []
        return result

    def numbers(self) -> dict[str, Any]:
        rows = sum(len(ahead.history["values"]) for ahead in self.parts)
        return super().numbers() | {
            "rows_read": rows,
            "total": self.many.total and ForecastView(self.many.total).numbers(),
        }

    def frame(self) -> pd.DataFrame:
        sizes = {name: ahead.mean.numel() for name, ahead in self.every.items()}
        marks = np.repeat([ahead.mark for ahead in self.every.values()], [*sizes.values()])
        return self._named(forecast_rows([*self.every.values()], self.quantiles).assign(mark=marks), sizes)

    def body(self) -> Iterator[Item]:
        if self.many.total:
            yield replace(ForecastView(self.many.total).picture(), name="total", caption="The total of all the series.")
        yield from super().body()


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
