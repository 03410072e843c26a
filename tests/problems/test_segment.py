"""problem=segment on tables as people have them."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from torchbayes.data.source import DataSource
from torchbayes.problems.series import one_series

MONTHS = pd.date_range("1975", periods=120, freq="MS")


def sales(factor=1.0, at=97, seed=0):
    logs = np.random.default_rng(seed).normal(5 + 0.2 * np.sin(np.arange(120) * np.pi / 6), 0.03)
    return np.exp(logs) * np.where(np.arange(120) >= at, factor, 1)


def printed(command):
    return " ".join(command.capsys.readouterr().out.split())


def test_the_headline_says_how_much_and_when(command):
    pd.DataFrame({"month": MONTHS, "sales": sales(0.79)}).to_csv("s.csv", index=False)
    results = command.results("problem=segment", "data.path=s.csv")
    told = printed(command)
    size, low, high = map(int, re.search(r"sales fell (\d+)% \((\d+)% to (\d+)%\) in February 1983", told).groups())
    assert 17 < low <= 21 <= high <= 25
    assert "season of 12 months" in told
    assert (results["periods"], round(-results["percents"][0][0])) == ([12], size)
    (change,) = pd.read_csv("out/changes.csv").to_dict("records")
    assert (change["at"], change["log Bayes factor"]) == ("1983-02-01", pytest.approx(results["log_bayes_factors"][0]))
    assert command.results("problem=segment", "data.path=s.csv", "problem.period=null")["periods"] == []
    assert command.results("problem=segment", "data.path=s.csv", "problem.period=[quarter,year]")["periods"] == [12]


@pytest.mark.parametrize(
    ("values", "headline"),
    [
        (lambda noise: noise, r"Found no change. The best candidate, at row \d+, has odds of 1 to \d"),
        (lambda noise: noise + 9 * (np.arange(300) >= 150), r"x rose by [89].\d+ \([\d.]+ to [\d.]+\) at row 150"),
        (lambda noise: noise * np.repeat([1, 9], 150), r"the spread of x went from (0.9|1.0)\d* to [89].\d+ at row 15"),
        (
            lambda noise: noise + np.abs(np.arange(300) - 150),
            r"x turned at row 150, and then rose by 1(4[6-9]|5[01]) ",
        ),
    ],
)
def test_the_headline_names_what_changed(command, values, headline):
    pd.DataFrame({"x": values(np.random.default_rng(0).normal(size=300))}).to_csv("s.csv", index=False)
    command.results("problem=segment", "data.path=s.csv")
    assert re.search(headline, printed(command))


HOURS = pd.date_range("2021-03-01 20:00", periods=120, freq="h")


@pytest.mark.parametrize(
    ("columns", "times"),
    [
        ({"year": MONTHS.year, "month": MONTHS.month}, MONTHS),
        ({"Month": MONTHS.month_name(), "Year": MONTHS.year}, MONTHS),
        (
            {"year": 1975 + np.arange(120) // 4, "quarter": 1 + np.arange(120) % 4},
            pd.date_range("1975", periods=120, freq="QS"),
        ),
        (
            dict(
                pd.date_range("2020-01-06", periods=120, freq="7D")
                .isocalendar()[["year", "week"]]
                .reset_index(drop=True)
                .items()
            ),
            pd.date_range("2020-01-06", periods=120, freq="7D"),
        ),
        ({"ts": HOURS.as_unit("s").astype("int64")}, HOURS),
        ({"logged": HOURS.as_unit("ms").astype("int64")}, HOURS),
        ({"date": HOURS.date, "time": HOURS.strftime("%H:%M")}, HOURS),
        ({"date": HOURS.date, "clock": HOURS.strftime("%I:%M:%S %p")}, HOURS),
        ({"date": HOURS.date, "hour": HOURS.hour}, HOURS),
        ({"year": HOURS.year, "month": HOURS.month, "day": HOURS.day, "hour": HOURS.hour}, HOURS),
    ],
)
def test_columns_that_tell_the_time_are_never_channels(tmp_path, columns, times):
    pd.DataFrame(columns | {"sales": sales()})[::-1].to_csv(tmp_path / "s.csv", index=False)
    series = one_series(DataSource(path=str(tmp_path / "s.csv")))
    assert (series.names, series.clock.shown(series.clock.times).tolist()) == (["sales"], times.tolist())
    assert series.values[:, 0].tolist() == pytest.approx(sales())
    assert "for the time" in series.notes[0]


def test_slopes_follow_the_dates_across_a_gap(command):
    days = np.r_[0:100, 400:500]
    values = np.random.default_rng(0).normal(0.1 * days)
    pd.DataFrame({"date": np.datetime64("2020-01-01") + days, "v": values}).to_csv("s.csv", index=False)
    assert command.results("problem=segment", "data.path=s.csv")["changepoints"] == []
    assert pd.read_csv("out/segments.csv")["slope of v"][0] == pytest.approx(np.polyfit(days, values, 1)[0])


@pytest.fixture
def shops():
    factors = {"007": 1.0, "east": 0.85, "=west": 1.5, "new": 1.0}
    table = pd.concat(
        pd.DataFrame({"month": MONTHS, "shop": shop, "sales": sales(factor, 80, seed)}).tail(
            4 if shop == "new" else 120
        )
        for seed, (shop, factor) in enumerate(factors.items())
    )
    return table.sort_values("month", kind="stable")


def test_a_long_table_is_searched_by_series_and_ranked(command, shops):
    shops.to_csv("s.csv", index=False)
    results = command.results("problem=segment", "data.path=s.csv", "data.by=shop")
    assert results["changepoints"] == {"007": [], "east": [80], "=west": [80]}
    assert results["ranking"] == ["=west", "east"]
    assert results["series"]["east"]["times"] == ["1981-09-01"]
    assert 'Could not search "new": X is too short' in printed(command)
    assert pd.read_csv("out/changes.csv").series.tolist() == ["'=west", "east"]
    assert Path("out/report.html").read_text().count("<img") == 2


@pytest.mark.parametrize("by", ["shop", "shop,item", "code"])
def test_repeated_times_suggest_the_column(command, shops, by):
    if by == "shop,item":
        shops = pd.concat([shops.assign(item=item) for item in "abcde"])
    if by == "code":  # numbers for the series and for the time, one series after another
        shops = pd.DataFrame(
            {"code": np.repeat([3, 1, 2], 40), "year": np.tile(np.arange(1980, 2020), 3), "v": sales()}
        )
    shops.to_csv("s.csv", index=False)
    assert f"data.by={by}," in command.error("problem=segment", "data.path=s.csv")
    found = command.results("problem=segment", "data.path=s.csv", f"data.by={by}")
    assert len(found["series"]) == (15 if by == "shop,item" else 3)
    assert {len(one["models"]) for one in found["series"].values()} == {1}


def test_repeated_times_that_no_column_explains_are_kept_with_a_note(command):
    pd.DataFrame({"month": MONTHS.repeat(2), "v": np.random.default_rng(0).normal(size=240)}).to_csv(
        "s.csv", index=False
    )
    assert command.results("problem=segment", "data.path=s.csv")["rows_read"] == 240
    assert "in 120 rows. All were kept" in printed(command)


def test_the_scorer_takes_a_segment_model_and_its_columns(command):
    visits = np.repeat([100, 400, 400], 40)
    orders = np.random.default_rng(0).poisson(visits * np.repeat([0.1, 0.1, 0.2], 40))
    pd.DataFrame({"month": MONTHS, "orders": orders, "visits": visits}).to_csv("s.csv", index=False)
    settings = "problem=segment", "data.path=s.csv", "model.model=poisson", "model.model.exposure=visits"
    assert command.results(*settings, "model.criterion=evidence")["changepoints"] == [80]
    assert "has no season" in command.error(*settings, "problem.period=12")


@pytest.fixture
def log():
    """About 40 orders a day, and 80 from 1 April. 10 February has none."""
    draw, days = np.random.default_rng(0), pd.date_range("2023-01-01", "2023-06-30")
    starts = days.repeat(draw.poisson(np.where(days >= "2023-04-01", 80, 40)))
    when = (starts + pd.to_timedelta(draw.integers(3 * 3600, 86_400, len(starts)), "s")).tz_localize("Europe/Paris")
    table = pd.DataFrame({"when": when, "customer_id": draw.integers(999, size=len(when)), "shop": "north"})
    table = table.assign(amount=draw.gamma(4, 5, len(when)).round(2))
    return table[table.when.dt.strftime("%m-%d") != "02-10"].sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    ("every", "label"), [("hour", "%Y-%m-%d %H %z"), ("day", "%F"), ("week", "%G %V"), ("month", "%m")]
)
def test_a_log_is_counted_and_summed_by_local_period(tmp_path, log, every, label):
    log.to_parquet(tmp_path / "log.parquet")
    series = one_series(DataSource(path=str(tmp_path / "log.parquet"), every=every))
    expected = log.groupby(log.when.dt.strftime(label)).amount.agg(["size", "sum"])
    expected = expected.reindex(series.clock.shown(series.clock.times).strftime(label), fill_value=0)
    assert series.names == ["events", "amount"]
    assert series.values.numpy() == pytest.approx(expected.to_numpy())
    # The first week has only its Sunday, and the last lacks its weekend.
    assert len(series) == {"hour": 181 * 24 - 1 - log.when.min().hour, "day": 181, "week": 25, "month": 6}[every]
    assert any("first and the last week" in note for note in series.notes) == (every == "week")


def test_a_log_is_searched_by_day(command, log):
    log[["when", "shop"]].to_csv("log.csv", index=False)
    assert "data.every=day" in command.error("problem=segment", "data.path=log.csv")
    assert command.results("problem=segment", "data.path=log.csv", "data.every=day")["changepoints"] == [90]
    assert re.search(r"events rose \d+% .* on 1 April 2023", printed(command))
    pd.concat([log, log[log.when < "2023-03"].assign(shop="south")]).to_csv("log.csv", index=False)
    results = command.results(
        "problem=segment", "data.path=log.csv", "data.every=day", "data.by=shop", "data.target=amount"
    )
    assert results["changepoints"] == {"north": [90], "south": [59]}


@pytest.mark.parametrize(
    ("rows", "settings", "cause"),
    [
        ("x,y\n1,2\n3,5", ["data.every=day"], "needs a column of dates"),
        ("t\n2024-01-01\n2024-03-01", ["data.every=hour"], "no times of day"),
        ("t\n2024-01-01\n2024-03-01", ["data.every=daily"], '"hour", "day"'),
        ("t\n2024-01-01 10:00\n9999-03-01 10:00", ["data.every=hour"], "more than 5,000,000 hours"),
        ("t\n2024-01-10\n2024-01-11", ["data.every=month"], "no whole month"),
        ("t,x\n2024-01-10,1\n2024-01-11,2", ["data.target=t"], "cannot be data.target"),
    ],
)
def test_a_log_that_cannot_be_counted_says_why(command, rows, settings, cause):
    Path("log.csv").write_text(rows)
    assert cause in command.error("problem=segment", "data.path=log.csv", *settings)


@pytest.mark.parametrize("blank", [False, True])
def test_a_missing_stretch_is_told_and_weekends_are_not(command, blank):
    table = pd.DataFrame({"day": pd.date_range("2022", periods=365), "v": np.random.default_rng(0).normal(size=365)})
    is_lost = table.day.dt.month == 6
    (table.assign(v=table.v.mask(is_lost)) if blank else table[~is_lost]).to_csv("s.csv", index=False)
    results = command.results("problem=segment", "data.path=s.csv")
    assert results["missing"] == [{"after": "2022-05-31", "before": "2022-07-01", "steps": 30}]
    assert "30 days are missing, between 2022-05-31 and 2022-07-01." in printed(command)
    table[table.day.dt.day_of_week < 5].to_csv("s.csv", index=False)
    assert command.results("problem=segment", "data.path=s.csv")["missing"] == []


def test_the_largest_changes_come_first_and_a_weak_one_is_called_doubtful(command):
    y = np.repeat([0, 3, 23, 15, 15.1], 40) + np.random.default_rng(0).normal(size=200)
    pd.DataFrame({"x": y}).to_csv("s.csv", index=False)
    results = command.results("problem=segment", "data.path=s.csv", "problem.n_changepoints=4")
    factors, told = results["log_bayes_factors"], printed(command)
    assert min(factors) < 3 < sorted(factors)[1]
    assert re.search("4 changes, 1 of them doubtful. The largest: .*row 80.*row 120.*row 4[01]", told)
    pd.DataFrame({"x": y[120:]}).to_csv("s.csv", index=False)
    command.results("problem=segment", "data.path=s.csv", "problem.n_changepoints=1")
    assert "(doubtful: the odds are 1 to" in printed(command)
    assert "doubtful" in Path("out/report.html").read_text().partition("<table")[2]


def test_the_true_changes_may_be_dates(command):
    pd.DataFrame({"month": MONTHS, "sales": sales(0.79)}).to_csv("s.csv", index=False)
    given = "problem=segment", "data.path=s.csv", "problem.margin=0"
    assert command.results(*given, "problem.truth=[1983-02]")["f1"] == 1
    assert command.results(*given, "problem.truth=[1983-03-01]")["f1"] == 0.5
    assert "not within 1975-01-01" in command.error(*given, "problem.truth=[1999-01-01]")
    assert "no row and no date" in command.error(*given, "problem.truth=[spring]")


@pytest.fixture
def shop():
    """Visits double in May, and from September a fifth fewer of them order. July has an outage."""
    draw, days = np.random.default_rng(0), pd.date_range("2022", periods=365)
    visits, rain = draw.poisson(np.where(days >= "2022-05", 4000, 2000)), draw.normal(size=365)
    odds = 0.1 * np.exp(0.1 * rain - 0.6 * (days == "2022-11-24")) * np.where(days >= "2022-09", 0.78, 1)
    orders = draw.binomial(visits, odds / (1 + odds)) * ((days < "2022-07-11") | (days > "2022-07-20"))
    return pd.DataFrame({"day": days, "visits": visits, "rain": rain, "orders": orders})


GIVEN = "problem=segment", "data.path=s.csv", "data.exposure=visits", "data.covariates=[rain]", "data.holidays=US"


def test_a_rate_is_searched_given_covariates_and_holidays(command, shop):
    shop.to_csv("s.csv", index=False)
    results, told = command.results(*GIVEN), printed(command)
    assert re.search(r"orders / visits fell (19|20|21)% .* on 1 September 2022", told)
    assert "An outage, which did not last: orders / visits was 0 for 10 days, starting on 11 July 2022" in told
    assert (results["kinds"], results["holidays"][0]["name"]) == (["level"], "Thanksgiving Day")
    assert results["coefficients"][0]["coefficient"] == pytest.approx(0.1, abs=0.01)
    assert pd.read_csv("out/pulses.csv")[["from", "to"]].values.tolist() == [["2022-07-11", "2022-07-20"]]
    assert pd.read_csv("out/parts.csv").iloc[:, 2:].sum(axis=1).tolist() == pytest.approx(shop.orders / shop.visits)
    command.results("problem=segment", "data.path=s.csv", "data.ignore=[rain]")
    assert "set data.exposure=visits" in printed(command)


@pytest.mark.parametrize(
    ("column", "value", "setting", "cause"),
    [
        ("rain", np.nan, "data.target=orders", 'line 7, column "rain": the value is missing'),
        ("visits", 0, "data.target=orders", 'line 7, column "visits": the exposure 0 is not positive'),
        ("rain", 0, "data.holidays=Narnia", '"Narnia" is no known country'),
        ("rain", 0, "data.covariates=[rian]", "rain"),
        ("rain", 0, "data.covariates=[day]", '"day" must hold numbers'),
        ("rain", 0, "problem.method=exact", "are for the automatic search"),
    ],
)
def test_a_fault_in_what_is_given_is_placed(command, shop, column, value, setting, cause):
    shop.loc[5, column] = value
    shop.to_csv("s.csv", index=False)
    assert cause in command.error(*GIVEN, setting)


def test_offsets_in_a_file_give_its_local_time(command):
    times = pd.date_range("2023-03-06", periods=24 * 42, freq="h", tz="Europe/Berlin")
    load = 30 * ((times.hour >= 8) & (times.hour < 18)) + np.random.default_rng(0).normal(size=len(times))
    pd.DataFrame({"time": times, "load": load}).to_csv("s.csv", index=False)
    results = command.results("problem=segment", "data.path=s.csv")
    assert (results["changepoints"], results["periods"], results["pulses"]) == ([], [24], [])
