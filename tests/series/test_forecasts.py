"""What comes next, and what an action did."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import lfilter

import torchbayes as tb
from tests.checks import assert_close, host

ROWS = np.arange(240)
DAYS = pd.date_range("2023-06-01", periods=240)
SEASON = 10 * np.sin(ROWS * np.pi / 6)


def noise(seed=0, rows=240):
    return np.random.default_rng(seed).normal(size=rows)


def held(ahead, values):
    return (host(ahead.low) <= values) & (values <= host(ahead.high))


def test_a_trend_and_a_season_go_on(device):
    truth, covered = 100 + 0.5 * ROWS + SEASON, []
    for seed in range(6):
        y = truth + 2 * noise(seed)
        with torch.device("meta"):
            ahead = tb.forecast(torch.tensor(y[:216], device=device), 24)
        assert (ahead.mean.shape, ahead.mean.device.type, ahead.periods) == ((24,), device.type, [12])
        assert_close(ahead.mean, truth[216:], atol=2.5)
        assert float((ahead.high - ahead.low).mean()) < 1.4 * 2 * 1.96 * 2
        covered.append(held(ahead, y[216:]))
    assert np.mean(covered) >= 0.9
    assert ahead.time.tolist() == list(range(216, 240))


@pytest.mark.parametrize("truth", [30.0 * (ROWS >= 200), np.abs(ROWS - 160.0)], ids=["step", "bend"])
def test_it_continues_from_the_latest_regime(truth):
    assert_close(tb.forecast((truth + noise())[:230], 10).mean, truth[230:], atol=1.5)


def test_intervals_widen_for_a_walk_and_for_steps_to_come():
    def growth(y):
        ahead = tb.forecast(y, 25)
        return float((ahead.high - ahead.low)[-1] / (ahead.high - ahead.low)[0])

    assert growth(noise()) == pytest.approx(1, abs=0.2)
    assert growth(noise().cumsum()) == pytest.approx(6, abs=1.5)  # the root of 25, and a doubtful drift
    assert growth(noise() + np.repeat([0, 20, 5, 30], [50, 70, 40, 80])) > 5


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
    assert_close(
        tb.forecast(np.c_[y, -2 * y, 0 * y + 7], 3).mean, np.c_[50 + SEASON, -100 - 2 * SEASON, 0 * y + 7][:3], atol=1
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"horizon": 0}, "horizon must be"),
        ({"horizon": 2.5}, "horizon must be"),
        ({"level": 95}, "level must be"),
        ({"X": noise(0, 6)}, "too little past: 6 rows"),
        ({"covariates": noise()}, "covariates must cover the 240 rows of X and the 5 to come, but has 240"),
        ({"covariates": np.r_[noise(), 1, np.nan, 1, 1, 1]}, "covariates, row 241.*missing. A forecast needs it"),
        ({"exposure": np.ones(240)}, "exposure must cover"),
        ({"X": pd.DataFrame({"y": noise(), "x": noise(1)}), "covariates": "x"}, "future covariates are missing"),
    ],
)
def test_a_forecasts_mistakes_are_named(settings, cause):
    with pytest.raises(tb.InputError, match=cause):
        tb.forecast(**{"X": noise(), "horizon": 5} | settings)


@pytest.fixture(scope="module")
def stores():
    market = 100 + noise(1).cumsum() + SEASON
    controls = pd.DataFrame({"market": market, "idle": noise(2)})
    return 1.5 * market + noise(3), controls


def test_an_effect_is_found_given_the_control_that_the_evidence_keeps(stores):
    y, controls = stores
    lifted = np.where(ROWS >= 200, 1.04 * y, y)
    lifted[210] = np.nan
    effect = tb.estimate_effect(lifted, "2023-12-18", controls, DAYS)
    assert (effect.controls, effect.time[0], len(effect.placebos)) == (["market"], DAYS[200], 3)
    assert 3 < effect.percent_interval[0] < 4 < effect.percent_interval[1] < 5
    assert effect.total_interval[0] < np.nansum(lifted - y) < effect.total_interval[1]
    assert_close([effect.effects.nansum(), *effect.running_intervals[-1]], [effect.total, *effect.total_interval])
    assert_close(effect.counterfactual, 1.5 * controls.market[200:], atol=0.7)
    assert tb.estimate_effect(lifted[::-1], 39, controls[::-1], DAYS[::-1]).percent == pytest.approx(effect.percent)


def test_nothing_planted_shows_no_effect():
    ends = [
        tb.estimate_effect(SEASON[:100] + lfilter([1], [1, -0.5], noise(seed, 100)), 85, period=12) for seed in range(8)
    ]
    assert sum(each.total_interval[0] * each.total_interval[1] > 0 for each in ends) <= 1
    assert np.isnan(ends[0].percent)


def test_a_control_that_changed_too_and_placebos_with_effects_are_told_of(stores):
    y, controls = stores
    with pytest.warns(tb.ModelWarning, match='control "market" changed at the start too'):
        tb.estimate_effect(y, 200, controls.market + 20 * (ROWS >= 200))
    with pytest.warns(tb.ModelWarning, match="placebo dates before the start show an effect too"):
        tb.estimate_effect(noise() + 8 * (ROWS >= 200) + 8 * (ROWS >= 220), 220)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"start": 240}, "start must be"),
        ({"start": 4}, "too little past: 4 rows"),
        ({"start": "2025-01-01"}, "not within 2023-06-01"),
        ({"start": "spring"}, "no row and no date"),
        ({"start": "2023-12-01", "time": None}, "has no dates"),
        ({"X": noise(0, (240, 2))}, "X has 2 channels"),
        ({"covariates": np.where(ROWS == 230, np.nan, ROWS)}, "covariates, row 230"),
    ],
)
def test_an_effects_mistakes_are_named(settings, cause):
    with pytest.raises(tb.InputError, match=cause):
        tb.estimate_effect(**{"X": noise(), "start": 200, "time": DAYS} | settings)


def test_yes_or_no_that_has_switched_for_good_stays_so():
    ahead = tb.forecast(1.0 * (ROWS[:147] >= 145 - 120), 3)
    assert ahead.mean.min() > 0.9 and ahead.high.tolist() == [1, 1, 1]
