"""SeriesModel: covariates, exposure, the calendar, several channels, long series, and what it keeps."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import torch
from scipy import stats
from scipy.signal import lfilter
from scipy.special import logsumexp

import torchbayes as tb
from tests.checks import assert_close, host
from torchbayes.core.clock import Clock
from torchbayes.series.structure import counts, windows
from torchbayes.series.structure.counts import CountLikelihood, ObservedCounts
from torchbayes.series.structure.events import Step
from torchbayes.series.structure.fit import Fit
from torchbayes.series.structure.likelihoods import LOG, LOGIT

ROWS = np.arange(365)
DAYS = pd.date_range("2022", periods=365)
WEEKEND = DAYS.day_of_week > 4


def noise(seed=0, rows=365):
    return np.random.default_rng(seed).normal(size=rows)


def holds(interval, value):
    return interval[0] < value < interval[1]


def test_a_change_in_a_control_is_none_in_the_series_given_it(find):
    control, idle = noise(1).cumsum() / 5 + 4 * (ROWS >= 100), noise(2)
    y = 2 * control + noise() / 2 + 1.5 * (ROWS >= 300)
    found = find(y, covariates=pd.DataFrame({"control": control, "idle": idle}))
    assert found.changepoints == [300]
    least_squares = sm.OLS(y, sm.add_constant(np.c_[control, idle, ROWS >= 300])).fit().conf_int()
    assert [each["name"] for each in found.coefficients] == ["control", "idle"]
    assert_close([each["interval"] for each in found.coefficients], least_squares[1:3], atol=0.01)
    assert_close(found.size_intervals[0, 0], least_squares[3], atol=0.03)


def test_a_positive_covariate_of_a_series_in_logs_has_an_elasticity(find):
    price = np.exp(noise(1) / 2)
    (effect,) = find(50 * price**-1.5 * np.exp(noise() / 10), covariates=pd.Series(price, name="price")).coefficients
    assert (effect["name"], effect["link"]) == ("log(price)", "log")
    assert holds(effect["interval"], -1.5)


@pytest.mark.parametrize(
    ("model", "scale", "observed"),
    [
        ("binomial", 1_000, lambda draw, visits, rate: draw.binomial(visits, rate)),
        ("binomial", 25, lambda draw, visits, rate: draw.binomial(visits, rate)),
        ("beta-binomial", 25, lambda draw, visits, rate: draw.binomial(visits, draw.beta(12 * rate, 12 * (1 - rate)))),
        ("Poisson", 2, lambda draw, visits, rate: draw.poisson(10 * visits * rate)),
        ("Gaussian", 100, lambda draw, visits, rate: draw.gamma(visits, rate)),
    ],
)
def test_a_rate_changes_only_when_the_rate_does(find, model, scale, observed):
    draw = np.random.default_rng(0)
    visits = 1 + draw.poisson(scale * (1 + (ROWS >= 120)) * (1 + WEEKEND))
    rate = 0.2 * np.where(WEEKEND, 1.6, 1)
    assert find(observed(draw, visits, rate), DAYS, exposure=visits).changepoints == []
    found = find(observed(draw, visits, rate * np.where(ROWS >= 250, 0.6, 1)), DAYS, exposure=visits)
    assert (found.changepoints, found.periods) == ([pytest.approx(250, abs=5)], [7])
    assert found.models[0].startswith(model)
    assert holds(found.percent_intervals[0, 0], -40)


def test_columns_of_a_frame_are_named_and_a_row_without_exposure_is_left_out():
    visits = np.where(ROWS % 50 == 7, 0, 500)
    frame = pd.DataFrame({"day": DAYS, "visits": visits, "rain": noise(), "orders": 0})
    frame["orders"] = np.random.default_rng(0).binomial(visits, np.where(ROWS < 200, 0.2, 0.1))
    found = tb.find_changepoints(frame, covariates=["rain"], exposure="visits")
    assert (found.changepoints, found.rows_left_out, found.models) == ([200], 8, ["binomial"])
    assert_close(found.means[:, 0], [0.2, 0.1], atol=0.003)


@pytest.mark.parametrize(
    ("link", "dispersion", "pmf"),
    [
        (LOG, 0.0, lambda y, rate, _: stats.poisson.logpmf(y, 9 * rate)),
        (LOG, 0.5, lambda y, rate, _: stats.nbinom.logpmf(y, 2, 2 / (2 + 9 * rate))),
        (LOGIT, 0.0, lambda y, rate, _: stats.binom.logpmf(y, 9, rate)),
        (LOGIT, 0.5, lambda y, rate, total: stats.betabinom.logpmf(y, 9, total * rate, total * (1 - rate))),
    ],
)
def test_laplaces_bayes_factor_for_a_step_in_counts_is_near_that_of_integration(link, dispersion, pmf, monkeypatch):
    monkeypatch.setattr(counts, "MOST_LATENT", 0.0)  # which leaves the white noise alone
    y = np.random.default_rng(0).binomial(9, np.repeat([0.15, 0.4], 40))
    ticks = torch.arange(80.0).double()
    outcomes = ObservedCounts(link, torch.tensor(y).double(), 9 + 0 * ticks, dispersion)
    none = Fit(Clock.of_rows(80, ticks.device), CountLikelihood.at(outcomes), 80, 5).settled()
    one = none.changed(new=[Step(40, 4.0)])
    grid = np.linspace(-4, 1, 500)
    total = 1 / (0.5 * float(outcomes.rate * (1 - outcomes.rate)))
    before, after = (pmf(part[:, None], host(link.mean(torch.tensor(grid))), total).sum(0) for part in (y[:40], y[40:]))
    prior = stats.norm.logpdf(grid[:, None] - grid, scale=2 * one.likelihood.unit) + np.log(grid[1] - grid[0])
    expected = logsumexp(before[:, None] + after + prior) - logsumexp(before + after)
    assert one.log_posterior - none.log_posterior - one.events[0].log_prior(80, 0) == pytest.approx(expected, abs=0.1)


def births(years=3):
    days = pd.date_range("2015", periods=365 * years)
    is_thanksgiving = (days.month == 11) & (days.day_of_week == 3) & (days.day >= 22) & (days.day <= 28)
    factors = np.where(is_thanksgiving, 0.7, 1) * np.where((days.month == 7) & (days.day == 4), 0.8, 1)
    return pd.Series(np.exp(noise(0, len(days)) / 50) * np.where(days.day_of_week > 4, 600, 1000) * factors, days)


@pytest.mark.parametrize(
    ("holidays", "names"),
    [
        (None, ["the fourth Thursday of November", "4 July"]),
        ("US", ["Thanksgiving Day", "Independence Day"]),
    ],
)
def test_holidays_are_learnt_or_named_and_are_no_change(holidays, names):
    found = tb.find_changepoints(births(), holidays=holidays)
    assert (found.changepoints, [each["name"] for each in found.holidays[:2]]) == ([], names)
    assert_close([each["percent"] for each in found.holidays[:2]], [-30, -20], atol=3)


def test_holidays_may_be_dates_and_a_day_of_the_month_is_learnt(find):
    is_closed, is_first = np.isin(ROWS, [20, 95, 96, 250]), DAYS.day == 1
    found = find(50 + noise() - 3 * is_closed + 5 * is_first, DAYS, holidays=DAYS[is_closed].date)
    assert ([each["name"] for each in found.holidays], found.pulses) == (["day 1 of the month", "holidays"], [])
    assert all(holds(each["interval"], size) for each, size in zip(found.holidays, (5, -3), strict=True))


@pytest.mark.parametrize("newest_first", [False, True])
def test_the_day_follows_local_time(newest_first):
    times = pd.date_range("2023-03-06", periods=24 * 42, freq="h", tz="Europe/Berlin")
    y = pd.Series(30 * ((times.hour >= 8) & (times.hour < 18)) + noise(0, len(times)), times)
    found = tb.find_changepoints(y[::-1] if newest_first else y)
    assert (found.changepoints, found.periods) == ([], [24])
    assert float(found.adjusted.std()) == pytest.approx(1, abs=0.1)


def test_each_size_is_the_step_in_the_figure(find):
    hours = np.arange(24 * 28)
    for seed in range(3):
        draw = np.random.default_rng(seed)
        levels = np.repeat(draw.permutation([0, 5, 10, 15]), [150, 170, 190, 162])
        found = find(100 + 20 * np.sin(hours * np.pi / 12) + lfilter([1], [1, -0.6], noise(seed, 672)) + levels)
        assert found.changepoints == [150, 320, 510]
        assert_close(found.sizes, found.fitted.diff(dim=0)[[149, 319, 509]], atol=0.5)


@pytest.mark.parametrize("channels", [5, 20])
def test_channels_that_share_their_noise_do_not_multiply_the_evidence(find, channels):
    def shared(seed):
        return lfilter([1], [1, -0.5], noise(seed, 150))[:, None] + noise(seed + 9, (150, channels)) / 3

    assert not any(find(shared(seed), period=None).changepoints for seed in range(20 // channels + 1))


def test_a_step_that_few_channels_show_alone_is_found_in_all(find):
    X = noise(0, (200, 16)) + 0.45 * np.outer(np.arange(200) >= 120, np.tile([1, -1], 8))
    assert sum(bool(find(column, period=None).changepoints) for column in X.T) <= 4
    found = find(X, period=None)
    assert found.changepoints == [pytest.approx(120, abs=3)]
    assert (host(found.sizes[0]) * np.tile([1, -1], 8) > 0).all()


@pytest.mark.parametrize("kept", [0.2, 0.6])
def test_noise_that_is_filled_forward_has_no_change_and_hides_none(find, kept):
    for seed in range(3):
        is_kept = (np.random.default_rng(seed).random(365) < kept) | (ROWS % 200 == 0)
        quiet, stepped = (pd.Series(y).where(is_kept).ffill() for y in (noise(seed), noise(seed) + 6 * (ROWS >= 200)))
        assert (find(quiet).changepoints, find(stepped).changepoints) == ([], [200])
    assert find(quiet).models == ["Gaussian, filled forward"]


def test_windows_give_what_one_fit_does(find, monkeypatch):
    rows = np.arange(3_000)
    y = 4 * np.sin(rows * np.pi / 12) + noise(0, 3_000) + np.repeat([0, 5, -2, 3, 9, 1], 500) + 15 * (rows == 1_111)
    whole = find(y)
    for name, value in (("MOST_ROWS", 1_200), ("SAMPLE_ROWS", 900), ("OVERLAP", 400)):
        monkeypatch.setattr(windows, name, value)
    found = find(y)
    assert (found.changepoints, found.periods) == (whole.changepoints, [24]) == (list(range(500, 3_000, 500)), [24])
    assert [pulse["start"] for pulse in found.pulses] == [1_111]
    assert_close(found.size_intervals, whole.size_intervals, atol=0.1)
    assert_close(found.fitted, whole.fitted, atol=0.3)


@pytest.fixture(scope="module")
def shop():
    rain = noise(1)
    y = 100 - 20 * WEEKEND + 3 * rain + noise() - 10 * (ROWS >= 200) - 30 * (ROWS == 184) + 25 * (ROWS == 75)
    y[30] = np.nan
    return y, rain, tb.SeriesModel(holidays="US").fit(y, DAYS, rain)


def test_the_parts_are_what_made_the_series_and_sum_to_it(shop):
    y, rain, model = shop
    parts = {name: np.delete(host(part[:, 0]), 30) for name, part in model.parts.items()}
    assert list(parts) == ["trend", "season 7", "covariates", "holidays", "pulses", "noise"]
    assert_close(sum(parts.values()), np.delete(y, 30))
    assert_close(parts["covariates"], np.delete(3 * (rain - rain.mean()), 30), atol=0.5)
    assert_close([parts["holidays"][183], parts["pulses"][74], parts["noise"].std()], [-30, 25, 1], 0.12)
    assert_close(model()[:30, 0], (y - host(model.parts["noise"][:, 0]))[:30])


def test_a_model_is_saved_and_pickled_whole(shop, tmp_path):
    model = shop[2]
    tb.save(model, tmp_path / "model")
    for twin in (tb.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert (repr(twin), list(twin.parts)) == ("SeriesModel(period='auto', holidays='US')", list(model.parts))
        assert_close(twin().nan_to_num(), model().nan_to_num())
        for found in (twin.changes, pickle.loads(pickle.dumps(twin.changes))):
            for name in ("changepoints", "segments", "kinds", "pulses", "holidays", "coefficients", "periods"):
                assert getattr(found, name) == getattr(model.changes, name) != []
            assert found.credible_intervals(0.5) == [(200, 200)]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"covariates": noise(0, 364)}, "365 rows but covariates has 364"),
        ({"covariates": np.where(ROWS == 9, np.nan, 1.0 * ROWS)}, "covariates, row 9.*missing"),
        ({"covariates": pd.DataFrame({"sky": DAYS.astype(str)})}, '"sky" must hold numbers or up to 100'),
        ({"covariates": "rain"}, 'no column "rain" .covariates'),
        ({"exposure": np.ones(3)}, "exposure has 3"),
        ({"exposure": np.where(ROWS == 9, np.nan, 1.0)}, "exposure, row 9.*missing"),
        ({"exposure": np.where(ROWS == 9, 0, 1.0)}, "exposure, row 9: 0 is not positive"),
        ({"exposure": np.ones((365, 2))}, "one value for each row"),
        ({"time": None}, "holidays needs dates"),
    ],
)
def test_a_mistake_is_named_and_leaves_the_model_as_it_was(shop, settings, cause):
    y, _, model = shop
    with pytest.raises(tb.InputError, match=cause):
        model.fit(y, **{"time": DAYS} | settings)
    assert model.changes.changepoints == [200]


@pytest.mark.parametrize(
    ("holidays", "cause"),
    [("Narnia", '"Narnia" is no known country'), ("DE-XX", "DE-XX"), (["2024-13-01"], "2024-13-01"), ([3], "a number")],
)
def test_unknown_holidays_are_named(holidays, cause):
    with pytest.raises(tb.InputError, match=cause):
        tb.SeriesModel(holidays=holidays)


def test_a_constant_covariate_is_told_of_and_use_before_fit_is_refused():
    with pytest.warns(tb.ModelWarning, match='"covariate 0" never changes'):
        assert tb.find_changepoints(noise(), covariates=np.ones(365)).coefficients == []
    with pytest.raises(tb.NotFittedError):
        tb.SeriesModel()()


def test_the_cases_of_real_series(shared):
    def case(name, **settings):
        table = pd.read_csv(shared.path(f"../cases/{name}.csv"), parse_dates=[0])
        return tb.find_changepoints(table, **settings)

    found = case("hourly_holidays")
    assert (found.changepoints, [pulse["start"] // 24 for pulse in found.pulses]) == ([], [35, 77])
    found = case("births")
    assert (found.changepoints, found.periods) == ([], [7, 365.2425])
    found = case("conv", exposure="visits")
    assert found.changepoints == [pytest.approx(247, abs=5)] and holds(found.percent_intervals[0, 0], -10)
    assert case("conv_weekly_null", exposure="visits").changepoints == []
    found = case("impact", covariates="control")
    assert found.changepoints == [250] and holds(found.percent_intervals[0, 0], 3)
