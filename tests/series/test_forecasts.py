"""What comes next."""

import pickle
import re
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import torchbayes as tb
from tests.checks import assert_close, host
from tests.series.mishaps import KINDS, MISHAPS, SPACINGS, faults, simulated

ROWS = np.arange(240)
DAYS = pd.date_range("2023-06-01", periods=240)
SEASON = 10 * np.sin(ROWS * np.pi / 6)


def noise(seed=0, rows=240):
    return np.random.default_rng(seed).normal(size=rows)


def held(ahead, values):
    return (host(ahead.low) <= values) & (values <= host(ahead.high))


def test_a_trend_and_a_season_go_on(device):
    truth, covered, widths = 100 + 0.5 * ROWS + SEASON, [], []
    for seed in range(6):
        y = truth + 2 * noise(seed)
        with torch.device("meta"):
            ahead = tb.forecast(torch.tensor(y[:216], device=device), 24)
        assert (ahead.mean.shape, ahead.mean.device.type, ahead.periods) == ((24,), device.type, [12])
        assert_close(ahead.mean, truth[216:], atol=2.5)
        widths.append(float((ahead.high - ahead.low).mean()))
        covered.append(held(ahead, y[216:]))
    assert np.mean(covered) >= 0.9 and np.mean(widths) < 1.4 * 2 * 1.96 * 2
    assert ahead.time.tolist() == list(range(216, 240))


def test_it_continues_from_the_latest_regime():
    assert_close(tb.forecast((30.0 * (ROWS >= 200) + noise())[:230], 10).mean, 30, atol=1.5)
    turned = tb.forecast((np.abs(ROWS - 160.0) + noise())[:230], 10)  # some members damp the slope
    assert 0.75 < turned.mean.diff().mean() <= 1 and held(turned, ROWS[230:] - 160).all()


def test_intervals_widen_for_a_walk_and_for_steps_to_come():
    def growth(y):
        ahead = tb.forecast(y, 25)
        return float((ahead.high - ahead.low)[-1] / (ahead.high - ahead.low)[0])

    assert growth(noise()) == pytest.approx(1, abs=0.2)
    assert growth(noise().cumsum()) == pytest.approx(6, abs=1.5)  # the root of 25, and a doubtful drift
    assert growth(noise() + np.repeat([0, 20, 5, 30], [50, 70, 40, 80])) > 3


@pytest.mark.parametrize(
    ("drawn", "mean"),
    [
        (lambda draw: draw.poisson(0.4, 700), 0.4),
        (lambda draw: draw.negative_binomial(1, 0.25, 700), 3),
        (lambda draw: draw.random(700) < 0.7, 0.7),
        (lambda draw: (draw.random(700) < 0.3) * draw.gamma(4, 5, 700), 6),
        (lambda draw: draw.lognormal(0, 0.7, 700), np.exp(0.245)),
    ],
)
def test_each_kind_of_value_gets_its_mean_and_never_goes_below_0(drawn, mean):
    """Of four pasts, since the mean of one has a standard error of up to 10%."""
    series = [1.0 * drawn(np.random.default_rng(seed)) for seed in range(4)]
    forecasts = [tb.forecast(y[:400], 300, level=0.9) for y in series]
    assert np.mean([float(ahead.mean[0]) for ahead in forecasts]) == pytest.approx(mean, rel=0.15)
    assert all(ahead.low.min() >= 0 for ahead in forecasts)
    assert np.mean([held(ahead, y[400:]).mean() for ahead, y in zip(forecasts, series, strict=True)]) >= 0.86


def test_large_counts_that_fall_stop_at_0():
    assert tb.forecast(np.round(310 - 5 * ROWS[:60] + 4 * noise(0, 60)), 20).low.min() == 0


def test_known_covariates_exposures_and_holidays_go_into_it():
    draw, promoted, visits = np.random.default_rng(0), noise(1) > 1, 1_000 + 500 * (ROWS % 3)
    is_off = DAYS.isin(
        pd.to_datetime(["2023-06-19", "2023-07-04", "2023-09-04", "2023-10-09", "2023-11-23", "2024-01-15"])
    )
    expected = visits * 0.3 * np.where(promoted, 1.5, 1) * np.where(is_off, 0.5, 1)
    frame = pd.DataFrame(
        {"day": DAYS, "orders": draw.binomial(visits, expected / visits), "promo": promoted, "visits": visits}
    )
    past = frame.orders[:220].to_numpy()
    ahead = tb.forecast(past, 20, time=DAYS[:220], covariates=promoted, exposure=visits, holidays=DAYS[is_off])
    assert_close(ahead.mean, expected[220:], 0.08)
    frame["orders"] = frame.orders.where(ROWS < 220)
    named = tb.forecast(frame, 20, covariates="promo", exposure="visits", holidays=DAYS[is_off])
    assert_close(named.mean[:, 0], ahead.mean)
    assert named.time.equals(ahead.time) and list(ahead.time) == list(DAYS[220:])


@pytest.mark.parametrize(
    "times",
    [
        *(
            pd.date_range("2019-01-31", periods=60, freq=freq)
            for freq in ("MS", "ME", "QE", "YS", "W", "B", "D", "5min")
        ),
        pd.date_range("2023-02-01", periods=60, freq="D", tz="Europe/Paris"),
        pd.date_range("2023-03-23 20:00", periods=60, freq="h", tz="Europe/Paris"),
        pd.date_range("2023-01-02 09:00", periods=250, freq="bh"),
        pd.Index(1950 + 0.5 * np.arange(60)),
    ],
    ids=lambda times: str(times[1]),
)
def test_the_times_to_come_follow_the_calendar(times):
    y = noise(0, len(times) - 14)
    ahead = tb.forecast(y, 14, None, time=times[:-14])
    assert list(ahead.time) == list(times[-14:])
    assert_close(tb.forecast(y[::-1], 14, None, time=times[:-14][::-1]).mean, ahead.mean)


def test_each_channel_is_forecast_even_if_it_is_constant_or_a_copy():
    y = 50 + SEASON + noise()
    ahead = tb.forecast(np.c_[y, -2 * y, 0 * y + 7], 3)
    assert_close(ahead.mean[:, 0], 50 + SEASON[:3], atol=1)
    assert_close(ahead.mean, np.c_[host(tb.forecast(y, 3).mean), host(tb.forecast(-2 * y, 3).mean), [7] * 3])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"horizon": 0}, "horizon must be"),
        ({"horizon": 2.5}, "horizon must be"),
        ({"level": 95}, "level must be"),
        ({"X": np.full(6, np.nan)}, "no value to forecast from"),
        ({"bounds": (3, 1)}, "bounds must be"),
        ({"bounds": 5}, "bounds must be"),
        ({"totals": True}, "totals needs by"),
        ({"covariates": noise()}, "covariates must cover the 240 rows of X and the 5 to come, but has 240"),
        ({"covariates": np.r_[noise(), 1, np.nan, 1, 1, 1]}, "covariates, row 241.*missing. A forecast needs it"),
        ({"exposure": np.ones(240)}, "exposure must cover"),
        ({"X": pd.DataFrame({"y": noise(), "x": noise(1)}), "covariates": "x"}, "future covariates are missing"),
    ],
)
def test_a_forecasts_mistakes_are_named(settings, cause):
    with pytest.raises(tb.InputError, match=cause):
        tb.forecast(**{"X": noise(), "horizon": 5} | settings)


def test_yes_or_no_that_has_switched_for_good_stays_so():
    ahead = tb.forecast(1.0 * (ROWS[:147] >= 145 - 120), 3)
    assert ahead.mean.min() > 0.9 and ahead.high.tolist() == [1, 1, 1]


@settings(max_examples=80)
@given(
    *(st.sampled_from(list(each)) for each in (SPACINGS, [1, 3, 9, 25, 60, 300], KINDS, MISHAPS, [1, 12, 40])),
    st.integers(0, 99),
)
def test_no_mishap_gives_an_absurd_forecast(spacing, rows, kind, mishap, horizon, seed):
    past = simulated(spacing, min(rows, 100) if spacing == "YS" else rows, kind, mishap, seed)
    assume(past.notna().any())
    assert faults(past, tb.forecast(past, horizon)) == []


def dated(values, frequency, start="2015-01-05"):
    return pd.Series(np.asarray(values, float), pd.date_range(start, periods=len(values), freq=frequency))


COUNTS = np.random.default_rng(0).poisson(60, 102)


@pytest.mark.parametrize("last", [[300, 310], [0, 0]])
def test_two_odd_last_rows_may_last_or_pass(last):
    ahead = tb.forecast(dated([*COUNTS, *last], "W"), 12)
    least, most = sorted([60, last[1]])
    assert least <= ahead.mean.min() <= ahead.mean.max() <= most
    assert ahead.low.max() <= least and ahead.high.min() >= most


def test_a_launch_is_forecast_from_its_start():
    ahead = tb.forecast(dated([0] * 46 + [200, 220], "MS"), 12)
    assert_close(ahead.mean, 210, atol=15)
    assert (ahead.high - ahead.low).min() > 150 and ahead.mark == "short" and "first 46 zeros" in ahead.notes[0]
    week = np.tile([100, 100, 100, 110, 130, 160, 50], 17)
    launched = dated(np.r_[[0] * 252, np.random.default_rng(0).poisson(week)], "D")
    assert_close(tb.forecast(launched, 7).mean, week[:7], 0.07)


@pytest.mark.parametrize("months", [3, 15])
def test_a_lockdown_that_is_over_leaves_the_season_as_it_was(months):
    year = 1_000 * np.array([7, 7, 9, 10, 11, 13, 15, 16, 11, 9, 7, 9])
    visitors = np.tile(year, 8) * (1 + 0.03 * noise(0, 96))
    visitors[63 : 63 + months] *= 0.05
    ahead = tb.forecast(dated(visitors, "MS", "2015"), 12)
    assert_close(ahead.mean, year, 0.06)
    assert ahead.high.max() < 19_000 and f"in rows 63 to {62 + months}." in ahead.summary()


def test_a_lockdown_that_goes_on_is_followed_and_one_low_day_is_not():
    week = 5_000 * (1 + 0.2 * np.sin(np.arange(427) * 2 * np.pi / 7))
    y = week * (1 + 0.05 * noise(0, 427))
    ahead = tb.forecast(dated((y * np.interp(range(427), [380, 392], [1, 0.1]))[:420], "D"), 7)
    assert_close(ahead.mean, 0.1 * week[420:], 0.3)
    assert_close(tb.forecast(dated(np.where(np.arange(427) == 360, 3, y)[:420], "D"), 7).mean, week[420:], 0.05)


def test_a_season_with_zeros_a_new_timetable_and_a_peak_in_one_week_are_kept():
    year = np.array([0] * 10 + [210, 500])
    assert_close(
        tb.forecast(dated(np.random.default_rng(0).poisson(np.tile(year, 4)), "MS", "2021"), 12).mean, year, 0.07, 2
    )
    flights = [6, 6, 6, 6, 1, 5, 6] * 20 + [5, 5, 5, 5, 1, 3, 5] * 4
    assert_close(tb.forecast(dated(flights, "D"), 7).mean, flights[-7:], atol=0.2)
    weeks = pd.date_range("2016-01-04", "2024-01-08", freq="7D")
    sales = np.where(weeks.isocalendar().week == 51, 2_000, 1_000)
    assert_close(tb.forecast(dated((sales + 40 * noise(0, len(weeks)))[:-8], "7D", weeks[0]), 8).mean, sales[-8:], 0.06)


def test_lumpy_demand_has_no_bias_and_no_season():
    draw = np.random.default_rng(0)
    units = (draw.random((60, 48)) < 0.25) * draw.poisson(12, (60, 48))
    frame = pd.DataFrame({"sku": np.arange(60).repeat(48), "month": np.tile(dated(range(48), "MS").index, 60)})
    many = tb.forecast(frame.assign(units=units.ravel()), 12, by="sku")
    assert np.mean([host(ahead.mean) for ahead in many.values()]) == pytest.approx(units.mean(), rel=0.1)
    assert np.median([host(ahead.high) for ahead in many.values()]) == pytest.approx(16, abs=3)
    assert not any(ahead.periods for ahead in many.values())


@pytest.mark.parametrize(
    ("values", "bounds", "expected"),
    [
        (1_000 - 26 * ROWS[:36] + 5 * noise(0, 36), None, (0, np.inf)),
        (100 / (1 + np.exp(2.3 - ROWS[:48] / 8)), None, (0, 100)),
        (0.3 + 0.019 * ROWS[:36], None, (0, 1)),
        (40 + 1.65 * ROWS[:36] + 0.3 * noise(0, 36), (None, 105.5), (0, 105.5)),
        (1_000 - 26 * ROWS[:36] + 5 * noise(0, 36), (-50, None), (-50, np.inf)),
    ],
)
def test_a_forecast_reaches_its_bounds_and_stays_within_them(values, bounds, expected):
    paths = host(tb.forecast(values, 12, bounds=bounds).paths)
    assert expected[0] <= paths.min() and paths.max() <= expected[1]
    assert paths.min() == expected[0] or paths.max() == expected[1]


def test_sales_that_grow_towards_100_are_no_share():
    assert tb.forecast(40 + 1.65 * ROWS[:36] + 0.3 * noise(0, 36), 12).mean[-1] > 110


def test_a_covariate_may_act_along_a_curve_or_be_a_category():
    heat, promo = 15 + 10 * noise(1), np.random.default_rng(2).choice(["none", "flyer", "tv"], 240)
    truth = 100 + 4 * np.abs(heat - 15) + np.select([promo == "flyer", promo == "tv"], [50, 150])
    frame = pd.DataFrame(
        {"day": DAYS, "heat": heat, "promo": promo, "y": np.where(ROWS < 220, truth + 3 * noise(), np.nan)}
    )
    ahead = tb.forecast(frame, 20, covariates=["heat", "promo"])
    assert_close(ahead.mean[:, 0], truth[220:], atol=7)
    assert ahead.added["covariates"] == [pytest.approx(truth[220:].sum() - 20 * truth[:220].mean(), abs=40)]
    assert re.search("The covariates (add|take away) [\\d,.]+ in all", ahead.summary())


def test_mean_quantiles_totals_and_paths_agree():
    ahead = tb.forecast(dated(COUNTS, "D", "2024"), 10, level=0.8)
    paths = host(ahead.paths)
    assert paths.shape == (1_000, 10) and (paths % 1 == 0).all()
    assert_close(ahead.mean, paths.mean(0))
    assert_close(ahead.quantile([0.1, 0.5, 0.9]), np.quantile(paths, [0.1, 0.5, 0.9], axis=0), atol=1)
    assert_close(ahead.quantile([0.1, 0.9]), torch.stack([ahead.low, ahead.high]))
    sums = paths[:, 2:5].sum(1)
    for rows in ({"start": 2, "stop": 5}, {"start": "2024-04-14", "stop": "2024-04-16"}):
        assert_close(torch.stack(ahead.total(**rows)), [sums.mean(), *np.quantile(sums, [0.1, 0.9])], atol=1)
    with pytest.raises(tb.InputError, match="There is no row from"):
        ahead.total("2030")


def test_a_total_is_surer_for_noise_than_for_a_walk():
    """With steps of deviation 1, 25 rows add up to a deviation of 5 or of 74."""
    noisy, walking = (float(tb.forecast(y, 25).paths.sum(1).std()) for y in (noise(), noise().cumsum()))
    assert 5 < noisy < 10 and 55 < walking < 110


@pytest.fixture(scope="module")
def cities():
    """Four that share all their noise, of which one has ended and one is new; and four that share none."""
    common, months = noise(9, 60), pd.date_range("2019", periods=60, freq="MS")
    each = [
        pd.DataFrame(
            {
                "state": state,
                "city": city,
                "month": months,
                "y": 100 + 5 * (common if state == "TX" else noise(city, 60)),
            }
        )
        for state in ("TX", "OK")
        for city in range(4)
    ]
    return pd.concat([*each, each[0][:40].assign(state="NM"), each[1][-1:].assign(state="NM")]).sample(
        frac=1, random_state=0
    )


def test_all_series_get_the_same_dates_and_totals_add_up(cities):
    many = pickle.loads(pickle.dumps(tb.forecast(cities, 6, by=["state", "city"], totals=True)))
    assert not many.failed and {tuple(ahead.time) for ahead in many.values()} == {
        tuple(pd.date_range("2024", periods=6, freq="MS"))
    }
    assert_close(many["TX"].paths, sum(many["TX", city].paths for city in range(4)))
    assert_close(many.total.mean, sum(many[state].mean for state in ("TX", "OK", "NM")))
    deviation = {name: float(ahead.paths[:, 0].std()) for name, ahead in many.items()}
    assert deviation["TX"] == pytest.approx(4 * deviation["TX", 0], rel=0.02)
    assert deviation["OK"] == pytest.approx(np.hypot.reduce([deviation["OK", city] for city in range(4)]), rel=0.25)
    marks = many.to_frame().groupby("series").mark.first()
    assert marks[marks != ""].to_dict() == {"NM, 0": "ended", "NM, 1": "short"} | dict.fromkeys(
        ["TX", "OK", "NM", "(total)"], "total"
    )
    alone = tb.forecast(cities[(cities.state == "OK") & (cities.city == 2)].sort_values("month")[["month", "y"]], 6)
    assert_close(many["OK", 2].paths, alone.paths)


def test_a_series_that_fails_in_its_batch_costs_the_others_nothing(cities):
    frame = cities[cities.state == "OK"].drop(columns="state")
    many = tb.forecast(frame.assign(y=frame.y * np.where(frame.city == 1, 1e306, 1)), 3, by="city")
    assert (sorted(many), list(many.failed)) == ([0, 2, 3], [1])


def test_a_backtest_has_the_forecasts_of_each_past_alone_and_the_usual_scores():
    y = dated(50 + SEASON[:72] + noise(0, 72), "MS")
    tried = tb.backtest(y, 6, origins=2)
    assert tried.starts == [60, 66]
    assert_close(tried.mean[..., 0], [host(tb.forecast(y[:start], 6).mean) for start in (60, 66)])
    rows, values = tried.to_frame(), y.to_numpy()
    assert rows.time.tolist() == y.index[60:].tolist()
    assert_close(rows[["actual", "naive"]].to_numpy().T, [values[60:], values[48:60]])
    errors = (rows["mean"] - rows.actual).to_numpy()
    scales = np.repeat([np.abs(values[12:start] - values[: start - 12]).mean() for start in (60, 66)], 6)
    expected = {"mase": np.mean(np.abs(errors) / scales), "wape": np.abs(errors).sum() / values[60:].sum()}
    expected |= {"bias": errors.sum() / values[60:].sum(), "coverage": rows.actual.between(rows.low, rows.high).mean()}
    assert {name: tried.scores[name] for name in expected} == pytest.approx(expected)


def test_many_backtests_have_scores_in_all(cities, tmp_path):
    many = tb.backtest(cities, 3, by=["state", "city"])
    rows = many.to_frame()
    assert list(many.failed) == [("NM", 1)] and len(rows) == 9 * 3 * 3
    assert many.scores["wape"] == pytest.approx((rows["mean"] - rows.actual).abs().sum() / rows.actual.sum())
    assert "seasonal naive" in many.report(tmp_path).read_text()


def test_a_forecaster_is_saved_and_pickled_whole_and_a_failed_fit_leaves_it(tmp_path, device):
    y = dated(COUNTS, "D").tz_localize("Asia/Tokyo").rename("visits")
    model = tb.Forecaster(5, holidays="JP", bounds=(0, np.inf)).to(device).fit(y)
    with pytest.raises(tb.InputError, match="holidays needs dates"):
        model.fit(COUNTS)
    tb.save(model, tmp_path / "model")
    expected = tb.forecast(y, 5, level=0.8, holidays="JP")
    for twin in (tb.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        ahead = twin.forecast(0.8)
        assert_close(twin(), expected.mean)
        assert_close(ahead.paths, expected.paths)
        pd.testing.assert_frame_equal(ahead.to_frame(), expected.to_frame())
    with pytest.raises(tb.NotFittedError):
        tb.Forecaster()()


def test_a_pretrained_model_is_averaged_in():
    chronos = pytest.importorskip("chronos", reason="needs the extra torchbayes[chronos]")
    try:
        peer = chronos.BaseChronosPipeline.from_pretrained(name := "amazon/chronos-bolt-small")
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")
    y = 50 + SEASON[:100] + noise(0, 100).cumsum()
    theirs = peer.predict_quantiles(torch.tensor(y).float()[None], prediction_length=6, quantile_levels=[0.5])[
        0
    ].flatten()
    ours, both = (tb.forecast(y, 6, pretrained=each).quantile(0.5) for each in (None, name))
    assert_close(both, 0.6 * ours + 0.4 * theirs, atol=0.03)
    assert (both - ours).abs().max() > 0.1


def test_a_missing_package_or_model_is_named(monkeypatch, tmp_path):
    with pytest.raises(tb.InputError, match=r"is no Chronos model|needs the package"):
        tb.forecast(noise(), 3, pretrained=tmp_path)
    monkeypatch.setitem(sys.modules, "chronos", None)
    with pytest.raises(tb.InputError, match="needs the package chronos-forecasting"):
        tb.forecast(noise(), 3, pretrained="amazon/chronos-2")


def test_a_wild_covariate_and_a_far_horizon_do_no_harm():
    price = noise(1, 242)
    y, price[50], price[-1] = 100 + 3 * price[:240] + noise(), 1e5, 1e6
    usual, wild = tb.forecast(y, 2, covariates=price).mean
    assert usual == pytest.approx(100 + 3 * price[-2], abs=1) and 100 < wild < 160
    assert_close(tb.forecast(100 + noise(), 5_000).mean, 100, atol=2)


def test_a_series_that_ended_needs_no_covariates_to_come():
    frame = pd.DataFrame({"shop": np.repeat(["open", "shut"], 120), "day": np.tile(DAYS[:120], 2), "price": noise(1)})
    frame["sales"] = (50 + noise()).round() * np.where(frame.day < DAYS[117], 1, np.nan)
    many = tb.forecast(frame[:200], 3, by="shop", covariates="price")
    assert [(ahead.mark, list(ahead.time)) for ahead in many.values()] == [
        (mark, list(DAYS[117:120])) for mark in ("", "ended")
    ]


def test_a_shop_that_closed_long_ago_stays_closed():
    assert tb.forecast(simulated("B", 800, "small counts", "closed", 77), 1).high == 0


def test_the_cases_of_real_series(shared):
    def case(name, horizon, **settings):
        return tb.forecast(pd.read_csv(shared.path(f"../cases/forecasts/{name}.csv")), horizon, **settings)

    pedestrians, taxi = case("pedestrians", 56), case("taxi_new_year", 168, holidays="US")
    assert 3_000 < pedestrians.mean[:7].mean() < 7_000 and pedestrians.low[-1] < 12_820 < pedestrians.high[-1]
    assert taxi.total()[0] == pytest.approx(4.58e6, rel=0.1)
    assert_close(case("timetable", 7).mean[:, 0], [5, 5, 5, 5, 1, 3, 5], atol=0.1)
    assert_close(case("few_flights", 28).mean, 3, atol=0.1)
    cities = case("texas_plan", 12, by="city")
    assert (len(cities), cities["Waco"].mark, len({ahead.time[0] for ahead in cities.values()})) == (46, "ended", 1)
