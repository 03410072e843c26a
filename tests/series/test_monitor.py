import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import torchbayes as tb
from torchbayes.series.monitoring import news as monitoring

DAYS = pd.date_range("2023-01-01", periods=200)


def sales(factors=1.0, seed=0):
    values = 100 - 20 * (DAYS.day_of_week > 4) + np.random.default_rng(seed).normal(0, 2, 200)
    return pd.DataFrame({"day": DAYS, "sales": values * factors})


def shops(rows, count=2):
    return pd.concat([sales(seed=seed)[:rows].assign(shop=f"s{seed}") for seed in range(count)], ignore_index=True)


@pytest.fixture
def state(tmp_path):
    return tmp_path / "seen.json"


@pytest.fixture
def night(state):
    """The kind and the row of each piece of news."""
    return lambda table, **given: tb.monitor(table, state, **given).to_frame()[["kind", "row"]].to_numpy().tolist()


def test_a_change_is_told_once_and_an_odd_value_apart(night, state):
    table = sales(np.where(DAYS[170] <= DAYS, 0.85, 1) * np.where(DAYS[150] == DAYS, 1.5, 1))
    assert night(table[:145]) == []
    assert night(table[:153]) == [["odd value", 150]]
    assert night(table[:171]) == [["odd value", 170]]
    assert night(table[:173]) == [["change", 170]]
    before = json.loads(state.read_text())
    assert night(table[:173]) == []
    after = json.loads(state.read_text())
    # Each search spends some of the surprise.
    assert after["series"][""].pop("surprise") < before["series"][""].pop("surprise")
    assert after == before
    table.loc[170, "sales"] = table.sales[163]  # a revision moves the date, and the oldest rows are dropped
    assert night(table[30:]) == []


def test_old_spikes_and_a_change_that_is_over_are_no_news(night):
    table = sales(np.where(np.isin(np.arange(200), np.r_[20, 50, 90:140]), 0.5, 1))
    assert night(table[:190]) == night(table) == []


def test_a_dip_like_earlier_ones_must_outlast_them(night):
    table = sales(np.where(np.isin(np.arange(200), np.r_[40:45, 100:105, 180:200]), 0.85, 1))
    assert "change" not in [kind for kind, _ in night(table[:184])]
    assert night(table[:187]) == [["change", 180]]


def test_a_rough_stretch_like_an_earlier_one_is_not_yet_a_change(tmp_path):
    errors = np.random.default_rng(0).normal(size=400)
    errors[365:] *= 6
    assert [each["kind"] for each in tb.monitor(errors, tmp_path / "one").changes] == ["spread"]
    errors[30:70] *= 6
    assert not tb.monitor(errors, tmp_path / "other").changes


def test_a_dip_of_ten_hours_is_told_once_while_it_lasts(state):
    hours = np.arange(400)
    load = 100 + 30 * np.sin(hours * np.pi / 12) + np.random.default_rng(0).normal(0, 2, 400)
    table = pd.DataFrame({"at": pd.date_range("2024", periods=400, freq="h"), "load": load - 40 * (hours // 10 == 34)})
    told = [tb.monitor(table[:rows], state).summary() for rows in (338, 342, 348, 400)]
    assert ["Nothing new" in each for each in told] == [True, False, True, True] and "a dip" in told[1]


def test_a_late_value_is_judged_when_it_comes(night):
    table = sales().assign(other=sales(seed=1).sales)
    table.loc[180, "other"] = np.nan
    assert night(table[:182]) == []
    table.loc[180, "other"] = 900
    assert night(table[:182]) == [["odd value", 180]]


def test_silence_is_told_once_and_then_recalled(state):
    assert tb.monitor(shops(100), state, by="shop").summary().startswith("Nothing new.")
    table = shops(105).query("shop == 's0' or day < @DAYS[100]")
    assert tb.monitor(table, state, by="shop").silent == {"s1": "sales has had no value since 2023-04-10."}
    assert tb.monitor(table, state, by="shop").summary().startswith('Nothing new. Still silent: "s1".')
    assert list(tb.monitor(shops(106, count=1), state, by="shop").silent) == ["s1"]  # its rows have gone too


def test_a_file_that_no_longer_grows_is_silent(state, monkeypatch):
    tb.monitor(sales(), state)
    assert not tb.monitor(sales(), state).silent
    later = time.time() + 5 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    assert list(tb.monitor(sales(), state).silent) == ["sales"]


@pytest.mark.parametrize("typed", [pd.Timestamp("2042-04-11"), pd.NaT])
def test_a_mistyped_date_is_news_and_blinds_nothing(state, typed):
    tb.monitor(shops(100), state, by="shop")
    table = shops(101)
    table.loc[100, "day"] = typed
    with pytest.warns(tb.ModelWarning, match="row 100"):
        assert list(tb.monitor(table, state, by="shop").failed) == ["s0"]
    table = shops(102)
    table.loc[101, "sales"] = 900
    news = tb.monitor(table, state, by="shop")
    assert not news.failed and [(each["series"], each["row"]) for each in news.odd_values] == [("s0", 101)]


def test_among_many_series_only_the_surprising_are_searched_and_no_change_is_lost(state, monkeypatch):
    monkeypatch.setattr(monitoring, "FEW_SERIES", 2)
    tb.monitor(shops(100, 4), state, by="shop")
    searched, search = [], monitoring.changes_in
    monkeypatch.setattr(monitoring, "changes_in", lambda series: searched.append(series) or search(series))
    table = shops(103, 4)
    table.loc[100:102, "sales"] *= 0.8
    assert [(each["series"], each["row"]) for each in tb.monitor(table, state, by="shop").changes] == [("s0", 100)]
    assert 1 <= len(searched) < 4


def test_a_great_surprise_is_searched_for_again_though_the_forecast_has_followed_it(state, monkeypatch):
    monkeypatch.setattr(monitoring, "FEW_SERIES", 0)
    table = sales(np.where(DAYS[100] <= DAYS, 0.5, 1))
    tb.monitor(table[:100], state)
    searched, search = [], monitoring.changes_in
    monkeypatch.setattr(monitoring, "changes_in", lambda series: searched.append(len(series)) or search(series))
    for rows in range(101, 106):
        tb.monitor(table[:rows], state)
    assert searched == [101, 102, 103, 104, 105]


def test_runs_on_one_state_take_turns_and_a_link_stays(state):
    (link := state.with_name("link")).symlink_to(state)
    table = sales(np.where(DAYS[170] <= DAYS, 0.8, 1))
    with ThreadPoolExecutor(2) as pool:
        told = pool.map(lambda file: len(tb.monitor(table, file).changes), [link, state])
    assert sorted(told) == [0, 1] and link.is_symlink()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text[:40], "is damaged"),
        (lambda text: json.dumps({"name": "a package"}), "is no monitor's state"),
        (lambda text: text.replace('"version": 2', '"version": 9'), "version 9"),
        (lambda text: text.replace("sales", "flow"), 'a series with the columns "day", "flow"'),
        (lambda text: text.replace(", 193", ", 293"), "has seen later rows"),
    ],
)
def test_a_damaged_or_foreign_state_is_named_and_kept(state, spoil, cause):
    tb.monitor(sales()[:30], state)
    state.write_text(spoilt := spoil(state.read_text()))
    with pytest.raises(tb.InputError, match=f"seen.json .*{cause}"):
        tb.monitor(sales()[:30], state)
    assert state.read_text() == spoilt


@pytest.mark.parametrize("day", ["2009-07-03", "2011-01-01"])
def test_a_usual_holiday_in_real_births_is_no_news(shared, night, day):
    table = pd.read_csv(shared.path("../cases/births.csv"), parse_dates=["date"])
    night(table[table.date < day])
    assert night(table[table.date <= day]) == []
