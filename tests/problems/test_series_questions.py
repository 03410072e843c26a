"""problem=forecast, effect and monitor."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import torchbayes as tb
from tests.checks import assert_close
from tests.problems.test_segment import printed

DAYS = pd.date_range("2023-01-01", periods=200)


def sales(seed=0):
    return 100 - 20 * (DAYS.day_of_week > 4) + np.random.default_rng(seed).normal(0, 2, 200)


def test_a_forecast_has_dates_and_a_backtest_beside_the_naive_one(command):
    pd.DataFrame({"day": DAYS, "sales": sales()}).to_csv("s.csv", index=False)
    results = command.results("problem=forecast", "data.path=s.csv", "problem.horizon=7", "problem.quantiles=[0.1,0.9]")
    table = pd.read_csv("out/forecast.csv")
    assert table.time.tolist() == results["times"] == [f"2023-07-{day}" for day in range(20, 27)]
    assert_close(table["mean"], tb.forecast(sales(), 7, time=DAYS).mean)
    assert results["backtest"]["naive_wape"] == pytest.approx(
        np.abs(sales()[-21:] - sales()[-28:-7]).sum() / sales()[-21:].sum()
    )
    assert len(pd.read_csv("out/backtest.csv")) == 21
    assert_close(table[["q0.1", "q0.9"]].to_numpy().T, tb.forecast(sales(), 7, time=DAYS).quantile([0.1, 0.9]))
    assert re.search(
        r"expected to be (99|100).* on 20 July 2023.* its error was \d\d% below that of repeating", printed(command)
    )


def test_a_forecast_that_loses_says_so(command):
    """The line turns back at each origin."""
    pd.DataFrame({"v": 100 + np.r_[0:60, 59:47:-1, 47:59, 59:47:-1]}).to_csv("s.csv", index=False)
    command.results("problem=forecast", "data.path=s.csv", "problem.period=null")
    assert re.search(r"Warning: On the series' own past, its error was \d+% above that of repeating", printed(command))


def test_future_covariates_are_rows_without_a_value(command):
    price = np.random.default_rng(1).uniform(4, 6, 200)
    table = pd.DataFrame(
        {"day": DAYS, "price": price, "sales": np.where(DAYS[195] > DAYS, sales() - 10 * price, np.nan)}
    )
    table.to_csv("s.csv", index=False)
    given = "problem=forecast", "data.path=s.csv", "data.covariates=price", "problem.backtest=false"
    expected = 100 - 20 * (DAYS.day_of_week > 4) - 10 * price
    assert_close(np.ravel(command.results(*given, "problem.horizon=5")["mean"]), expected[195:], atol=1.5)
    assert "5 rows follow the last value, and the horizon is 6" in command.error(*given, "problem.horizon=6")
    assert "problem.horizon must be" in command.error(*given, "problem.horizon=0")


def test_the_seat_belt_law_had_an_effect(command):
    results = command.results("problem=effect", "data.bundled=drivers", "problem.start=1983-02")
    assert results["percent_interval"][0] < -21 < results["percent_interval"][1] < 0  # Harvey and Durbin, 1986
    assert "Starting in February 1983 (row 169), drivers was lower than" in printed(command)
    assert pd.read_csv("out/effect.csv").total.iloc[-1] == pytest.approx(results["total"])
    assert command.results("problem=effect", "data.bundled=nile", "problem.start=1899")["start"] == 28


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("seed=0", "problem.start=2024"),
        ("problem.start=1990-01", "not within 1969"),
        ("problem.start=3", "too little past"),
    ],
)
def test_an_effects_date_must_be_in_the_series(command, setting, cause):
    assert cause in command.error("problem=effect", "data.bundled=drivers", setting)


@pytest.fixture
def shops():
    lift = {"east": 1.2, "=west": 1.0, "new": 1.0}
    return pd.concat(
        pd.DataFrame({"day": DAYS, "shop": shop, "sales": sales(seed) * np.where(DAYS[180] <= DAYS, factor, 1)}).tail(
            4 if shop == "new" else 200
        )
        for seed, (shop, factor) in enumerate(lift.items())
    )


def test_each_question_takes_many_series(command, shops):
    shops.to_csv("s.csv", index=False)
    given = "data.path=s.csv", "data.by=shop"
    results = command.results(
        "problem=forecast", *given, "problem.horizon=1", "problem.totals=true", "problem.bounds=[0,115]"
    )
    assert_close([series["mean"][0][0] for series in results["series"].values()], [115, 100, 95], atol=6)
    assert pd.read_csv("out/forecast.csv").series.tolist() == ["east", "'=west", "new", "(total)"]
    assert 'These are short, and are marked so: "new"' in printed(command)
    assert results["total"]["mean"] == [
        [pytest.approx(sum(series["mean"][0][0] for series in results["series"].values()))]
    ]
    results = command.results("problem=effect", *given, "problem.start=2023-06-30")
    assert_close([series["percent"] for series in results["series"].values()], [20, 0], atol=1.5)
    assert "Of 2 series, 1 rose clearly and 0 fell" in printed(command)
    results = command.results(
        "problem=effect", *given, "problem.start=2023-06-30", "problem.stop=2023-07-09", "problem.treated=east"
    )
    assert results["percent"] == pytest.approx(20, abs=2.5) and len(pd.read_csv("out/effect.csv")) == 10
    for news in (1, 0):
        assert command.results("problem=monitor", *given, "problem.state=seen.json")["news"] == news
    assert "seen.json is of many series" in command.error(
        "problem=monitor", "data.bundled=nile", "problem.state=seen.json"
    )


MONITOR = "problem=monitor", "data.path=s.csv", "problem.state=seen.json"


@pytest.fixture
def night(command):
    def night(values, rows, *settings):
        pd.DataFrame({"day": DAYS, "sales": values})[rows].to_csv("s.csv", index=False)
        results = command.results(*MONITOR, *settings)
        return [each["at"] for each in results["changes"]], [each["at"] for each in results["odd_values"]]

    return night


def test_news_has_its_exit_status_and_a_failed_run_forgets_nothing(command, night, monkeypatch):
    y = sales() + 30 * (DAYS >= "2023-06-20")
    night(y, slice(100), "problem.news_status=3")
    state = Path("seen.json").read_bytes()
    pd.DataFrame({"day": DAYS, "sales": y}).to_csv("s.csv", index=False)
    assert "error" in command.error(*MONITOR, "out=s.csv")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(OSError(28, "No space left")))
        assert "No space left" in command.error(*MONITOR)
    assert Path("seen.json").read_bytes() == state
    with pytest.raises(SystemExit) as stopped:
        command.run(*MONITOR, "problem.news_status=3")
    assert stopped.value.code == 3
    assert night(y, slice(200), "problem.news_status=3") == ([], [])


def test_a_series_that_goes_silent_is_in_the_headline_and_the_status(command, shops):
    given = "problem=monitor", "data.path=s.csv", "data.by=shop", "problem.state=seen.json"
    shops = shops[shops.shop != "new"]
    shops[shops.day < DAYS[100]].to_csv("s.csv", index=False)
    command.results(*given)
    shops[shops.day < np.where(shops.shop == "east", DAYS[100], DAYS[105])].to_csv("s.csv", index=False)
    with pytest.raises(SystemExit) as stopped:
        command.run(*given, "problem.news_status=3")
    assert stopped.value.code == 3 and 'News in 1 of 2 series. Gone silent: "east".' in printed(command)


@pytest.mark.parametrize(
    ("written", "as_stored"),
    [
        (DAYS.strftime("%Y%m%d").astype(int), lambda written: written),
        ((DAYS - pd.Timestamp("1899-12-30")).days, lambda written: written),
        (DAYS.strftime("%y-%m-%d"), lambda written: np.arange(200)),
    ],
)
def test_a_state_from_when_the_dates_were_numbers_or_labels_still_holds(command, written, as_stored):
    pd.DataFrame({"day": written, "sales": sales() + 30 * (np.arange(200) >= 100)}).to_csv("s.csv", index=False)
    change, latest = (float(as_stored(written)[row]) for row in (100, 190))
    series = {"": {"columns": ["day", "sales"], "latest": latest, "told": [[change, change, 1]]}}
    Path("seen.json").write_text(json.dumps({"format": "torchbayes monitor", "version": 1, "series": series}))
    assert command.results(*MONITOR)["news"] == 0
    assert json.loads(Path("seen.json").read_text())["series"][""]["told"] == [[19_458, 19_458, 1]]  # 11 April 2023
