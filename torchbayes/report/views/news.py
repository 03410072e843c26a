"""The views of the monitor's News, of one series and of many."""

from collections import Counter
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Any

import pandas as pd

from torchbayes.core.settings import listing, rounded
from torchbayes.report.plots.series import TimeAxis, changes
from torchbayes.report.result import Item, Picture, Result, listed
from torchbayes.report.views.base import View
from torchbayes.report.views.changes import ChangesView
from torchbayes.report.views.forecasts import beside_the_past
from torchbayes.report.views.many import ManyView
from torchbayes.series import News
from torchbayes.series.many import text_of

MOST_TOLD = 5
COLUMNS = ["kind", "row", "at", "news"]


class NewsView(View):
    title, file = "News", "news.csv"

    def __init__(self, news: News) -> None:
        self.news, self.axis = news, TimeAxis(news.history)

    @cached_property
    def items(self) -> list[dict[str, Any]]:
        news, labels, rows = self.news, self.axis.labels, list[tuple[str, int | None, str]]()
        for change in news.changes:
            assert news.found
            sentence = ChangesView(news.found).sentence(news.found.changepoints.index(change["row"]))
            rows.append(("change", change["row"], f"A change that still holds: {sentence}."))
        rows += [("odd value", odd["row"], self._odd_in_words(odd)) for odd in news.odd_values]
        rows += [("silent", None, f"Gone silent: {sentence}") for sentence in news.silent.values()]
        rows += [("failed", None, cause) for cause in news.failed.values()]
        return [dict(zip(COLUMNS, (kind, row, row and labels[row], text), strict=True)) for kind, row, text in rows]

    def words(self) -> Result:
        more = f" There are {len(self.items) - MOST_TOLD:,} more in {self.file}." * (len(self.items) > MOST_TOLD)
        answer = " ".join(each["news"] for each in self.items[-MOST_TOLD:]) + more or "Nothing new."
        notes = self.axis.notes([])
        notes += ["This is its first run, so any past change that still holds is news."] if self.news.is_first else []
        return Result(self.title, answer + _still(self.news), notes=notes, warnings=list(self.news.warnings))

    def numbers(self) -> dict[str, Any]:
        return {
            "rows_read": len(self.axis.times),
            "news": len(self.items),
            **{
                key: [{name: each[name] for name in COLUMNS[1:]} for each in self.items if each["kind"] == kind]
                for key, kind in (("changes", "change"), ("odd_values", "odd value"))
            },
            "silent": self.news.silent,
            "failed": self.news.failed,
        }

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.items, columns=COLUMNS).astype({"row": "Int64"})

    def body(self) -> Iterator[Item]:
        news, places = self.news, self.axis.places
        rows = (~news.expected[0].isnan().all(1)).nonzero()[:, 0].tolist()
        since = min((2 * each["row"] - len(places) for each in news.changes), default=len(places))
        figure = beside_the_past(
            news.history, self.axis, [(places[rows], list(news.expected[:, rows]))] if rows else [], len(places) - since
        )
        for axes, name in zip(figure.axes, news.history["names"], strict=False):
            changes(axes, [places[each["row"] - 1 : each["row"] + 1].mean() for each in news.changes])
            odd = [each for each in news.odd_values if each["channel"] == name]
            axes.plot([places[each["row"]] for each in odd], [each["value"] for each in odd], "o", color="black")
        caption = "The latest rows, with the 99% interval that was forecast for the new ones."
        yield Picture("news", f"{caption} A line is a change, and a dot an odd value.", figure)
        yield from [listed("The news", self.frame())] if self.items else []

    def _odd_in_words(self, odd: dict[str, Any]) -> str:
        what, length = "dip" if odd["value"] < odd["expected"] else "spike", odd["stop"] - odd["start"]
        run = f" It is in a {what} of {length:,} rows{' so far' * (odd['stop'] == self.news.expected.shape[1])}."
        return (
            f"An odd value, a {what}: {odd['channel']} was {rounded(odd['value'])} {self.axis.when(odd['row'])}, "
            f"where {rounded(odd['expected'])} was expected.{run * (length > 1)}"
        )


class ManyNewsView(ManyView):
    title, file, view_of, verb = NewsView.title, NewsView.file, NewsView, "check"
    many: Any

    def attention(self, name: Hashable) -> tuple[float, ...]:
        return (count,) if (count := self.briefs[name].numbers["news"]) else ()

    def headline(self) -> str:
        many, with_news = self.many, {*self.ranking, *self.many.silent, *self.failed}
        if not with_news:
            return "Nothing new." + _still(many)
        troubles = {"Gone silent": many.silent, "Not wholly checked": self.failed}
        named = "".join(f" {what}: {listing(map(text_of, names))}." for what, names in troubles.items() if names)
        return f"News in {len(with_news):,} of {len({*many, *with_news}):,} series.{named}{_still(many)}"

    def numbers(self) -> dict[str, Any]:
        silent = {text_of(name): sentence for name, sentence in self.many.silent.items()}
        return super().numbers() | {"news": len(self.frame()), "silent": silent}

    def frame(self) -> pd.DataFrame:
        """Also of the series that have no answer."""
        troubles = {"silent": self.many.silent, "failed": self.failed}
        rows = [(name, each) for name in self.ranking for each in NewsView(self.many[name]).items]
        for kind, sentences in troubles.items():
            rows += [(name, {"kind": kind, "news": text}) for name, text in sentences.items() if name not in self.many]
        table = pd.DataFrame([each for _, each in rows], columns=COLUMNS).astype({"row": "Int64"})
        return self._named(table, Counter(name for name, _ in rows))


def _still(news: Any) -> str:
    return f" Still silent: {listing(map(text_of, news.still_silent))}." if news.still_silent else ""
