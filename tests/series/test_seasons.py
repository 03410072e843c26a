"""`find_changepoints` on series with cycles, real times and known changes."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import torchbayes as tb
from tests.checks import assert_close


def wave(time, period):
    return np.sin(2 * np.pi * np.asarray(time) / period)


def noise(rows, seed=0):
    return np.random.default_rng(seed).normal(size=rows)


@pytest.mark.parametrize("period", [4, 7, 12, 17, 37.3, 52, 52.18])
def test_a_cycle_is_no_change_and_hides_none(find, period):
    rows = np.arange(520)
    quiet = 10 * wave(rows + 0.3, period) + noise(520)
    for y, changes in ((quiet, []), (quiet + 3 * (rows >= 301), [301])):
        found = find(y)
        assert found.changepoints == changes
        assert_close(found.periods, [period], atol=0.02)
    assert_close(found.adjusted[:, 0], y - quiet + noise(520), atol=0.7)


def test_a_day_and_a_week_are_found_together(find):
    hours = np.arange(24 * 7 * 8)
    y = 3 * wave(hours, 24) - 2 * (hours % 168 >= 120) + noise(len(hours)) + 4 * (hours >= 800)
    for time in (None, np.datetime64("2024-01-01T00") + hours):
        found = find(y, time)
        assert (found.periods, found.changepoints) == ([24, 168], [800])


def test_dates_offer_the_year_and_holidays_are_no_change(find):
    days = pd.date_range("2021", "2023-12-31")
    y = 100 + 20 * wave(days.day_of_year, 365.25) - 15 * (days.day_of_week > 4) + 2 * noise(len(days))
    y *= np.where((days.month == 12) & (days.day >= 24) & (days.day <= 27), 0.3, 1) * np.where(
        days >= "2022-08", 0.85, 1
    )
    found = find(y, days)
    assert (found.periods, list(days[found.changepoints])) == ([7, 365.2425], [pd.Timestamp("2022-08")])


def test_a_fall_in_the_last_week_is_no_holiday(find):
    y = 100 + 9 * wave(np.arange(200), 7) + noise(200) - 30 * (np.arange(200) >= 193)
    found = find(y)
    assert found.changepoints == [193]
    assert_close(found.sizes, [[-30]], atol=2)


def test_three_years_of_months_are_enough(find):
    y = 50 + np.tile(8 * noise(12, 1), 3) + noise(36) + 9 * (np.arange(36) >= 20)
    found = find(y, pd.date_range("2021", periods=36, freq="ME"))
    assert (found.periods, found.changepoints) == ([12], [20])


def test_a_season_that_scales_with_the_level_is_taken_in_logs(find):
    months = np.arange(144)
    y = np.exp(3 + 0.015 * months + 0.3 * wave(months, 12) + 0.03 * noise(144)) * np.where(months >= 90, 0.79, 1)
    found = find(y)
    assert (found.models, found.changepoints) == (["Gaussian in logs"], [90])
    assert found.percent_intervals[0, 0, 0] < -21 < found.percent_intervals[0, 0, 1] < -17
    assert find(50 + months + 20 * wave(months, 12) + noise(144)).models == ["Gaussian"]


def test_a_gentle_trend_under_two_years_of_days_is_no_sure_step():
    """The year's season can turn a step into a line."""
    days, draws = np.arange(730), map(np.random.default_rng, range(12))
    means = 200 * (1 + 0.15 * np.sin(2 * np.pi * days / 365.25)) * np.exp(1.2e-4 * days)
    dates = pd.date_range("2023", periods=730)
    found = [tb.find_changepoints(draw.poisson(means), time=dates).log_bayes_factors for draw in draws]
    assert not (torch.cat(found) > np.log(100)).any()


def test_a_season_may_drift(find):
    months = np.arange(480)
    y = (3 + months / 60) * wave(months + months / 200, 12) + noise(480) + 4 * (months >= 333)
    assert find(y, period=12).changepoints == [333]


def test_a_step_is_found_in_a_level_that_wanders(find):
    y = 5 * wave(np.arange(300), 12) + noise(300, 1).cumsum() + noise(300) / 2
    for size, steps in ((0, []), (10, [140])):
        found = find(y + size * (np.arange(300) >= 140))
        assert [row for row, kind in zip(found.changepoints, found.kinds, strict=True) if kind == "level"] == steps


def test_a_change_of_spread_is_found_under_a_season(find):
    y = 9 * wave(np.arange(400), 7) + noise(400) * np.repeat([1, 4], 200)
    assert_close(find(y).changepoints, [200], atol=4)


def test_a_few_even_changes_are_no_cycle(find):
    found = find(np.repeat([0, 4, 0, 4, 0, 4], 50) + noise(300) / 2)
    assert (found.periods, found.changepoints) == ([], [50, 100, 150, 200, 250])


def test_a_cycle_without_noise_leaves_no_change(find):
    assert find(np.tile([3.0, 1, 4, 1, 5, 9, 2], 30)).changepoints == find(wave(np.arange(400), 52)).changepoints == []


def test_period_overrules_the_evidence(find):
    days = pd.date_range("2024", periods=210)
    y = 5 * wave(np.arange(210), 7) + noise(210)
    assert find(y, period=None).periods == []
    assert find(y, period=[7, 30]).periods == [7, 30]
    assert find(y, days, period="week").periods == [7]
    assert_close(find(y, np.arange(210) / 10, period=0.7).periods, [0.7])


def test_cycles_and_slopes_follow_irregular_times(find):
    time = np.sort(np.random.default_rng(1).uniform(0, 300, 500))
    time = time[(time < 100) | (time > 160)]
    found = find(5 * wave(time, 17.3) + 0.2 * time + noise(len(time)), time)
    assert found.changepoints == []
    assert_close(found.periods, [17.3], atol=0.05)
    assert_close(found.slopes, [[0.2]], atol=0.005)


def test_working_days_have_a_week_of_seven_days(find):
    days = pd.bdate_range("2024", periods=200)
    found = find(10 * noise(5, 1)[days.day_of_week] + noise(200) + 4 * (np.arange(200) >= 77), days)
    assert (found.periods, found.changepoints) == ([7], [77])


def test_dates_may_be_of_any_kind(find):
    days = pd.date_range("2024-05-01", periods=70)
    y, zoned = 5 * wave(np.arange(70), 7) + noise(70), days.tz_localize("Europe/Paris")
    for time in (days.to_numpy(), list(days.date), days.strftime("%Y-%m-%d"), days.to_period(), zoned, list(zoned)):
        assert find(y, time, period="week").periods == [7]


def frames(y):
    months = pd.date_range("2000", periods=len(y), freq="MS")
    yield pd.DataFrame({"when": months, "y": y})
    yield pd.Series(y, months)
    yield pd.DataFrame({"Year": months.year, "Month": months.month, "y": y})
    yield pd.DataFrame({"ts": months.as_unit("s").astype("int64"), "y": y})
    yield pd.DataFrame({"y": y, "timestamp": months.as_unit("ms").astype("int64")})


def test_a_frames_time_is_no_channel_however_it_is_written():
    y = 4 * wave(np.arange(120), 12) + noise(120) + 5 * (np.arange(120) >= 70)
    for frame in frames(y):
        found = tb.find_changepoints(frame)
        assert (found.changepoints, found.periods, len(found.models)) == ([70], [12], 1)


def test_a_frames_dates_that_are_out_of_order_are_told_of_and_sorted():
    frame = next(frames(noise(60) + 9 * (np.arange(60) >= 20)))
    assert tb.find_changepoints(frame[::-1]).changepoints == [40]
    frame = frame.iloc[np.r_[0:7, 30, 7:30, 31:60]]
    with pytest.warns(tb.ModelWarning, match='column "when" is out of order at row 8'):
        assert tb.find_changepoints(frame).changepoints == [20]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"time": np.arange(59)}, "each of the 60 rows"),
        ({"time": np.r_[0:30, 0:30]}, "out of order at row 30"),
        ({"time": np.r_[0:59, np.nan]}, "missing in row 59"),
        ({"time": ["01/03/2024"] * 60}, "could be day first or month first"),
        ({"time": ["soon"] * 60}, 'not text such as "soon"'),
        ({"period": 1}, "at least two steps"),
        ({"period": 40}, "must be seen twice"),
        ({"period": "week"}, "needs dates"),
        ({"period": "weekly"}, '"auto", "hour", "day"'),
    ],
)
def test_mistakes_are_named(settings, cause):
    with pytest.raises(tb.InputError, match=cause):
        tb.find_changepoints(noise(60), **settings)


@given(seed=st.integers(0, 999), scale=st.sampled_from([1e-170, 1e-6, 1e9, 1e170]))
@settings(max_examples=8)
def test_units_move_nothing(seed, scale):
    y = 20 + 3 * wave(np.arange(150), 12) + noise(150, seed) + 4 * (np.arange(150) >= 80)
    plain, scaled = tb.find_changepoints(y), tb.find_changepoints(y * scale)
    assert (plain.changepoints, plain.periods) == (scaled.changepoints, scaled.periods)
    assert_close(scaled.size_intervals / scale, plain.size_intervals, 1e-6)


def test_a_step_at_the_very_start_of_a_long_series_is_weighed(find):
    found = find(noise(1_000_000) + 20 * (np.arange(1_000_000) >= 6))
    assert found.changepoints == [6]
    assert_close(found.sizes, [[20]], atol=1.5)


def test_a_holiday_in_counts_is_no_change(find):
    y = np.random.default_rng(0).poisson(3 + 2 * wave(np.arange(400), 7))
    y[[100, 250, 251]] = 60
    found = find(y)
    assert (found.changepoints, found.models, found.periods) == ([], ["Poisson"], [7])


def test_planted_steps_and_the_seat_belt_law(shared, find):
    found, others = [], []
    for name, _, row, factor in pd.read_csv(shared.path("seasonal/planted.csv")).itertuples(index=False):
        y = pd.read_csv(shared.path(f"seasonal/{name}.csv")).value
        changes = find(y.where(y.index < row, y * factor)).changepoints
        found.append(any(abs(change - row) <= 2 for change in changes))
        others.append(len(changes) - found[-1])
    assert np.mean(found) >= 0.9
    assert np.mean(others) <= 1
    assert 169 in find(pd.read_csv(shared.path("seasonal/uk_drivers.csv"))).changepoints


@pytest.mark.parametrize("correlation", [0, 0.5])
@pytest.mark.parametrize("amplitude", [0, 4])
def test_the_intervals_of_sizes_cover_the_truth(amplitude, correlation):
    covered, rows = [], np.arange(240)
    for seed in range(40):
        y = 30 + amplitude * wave(rows, 12) + lfilter([1], [1, -correlation], noise(240, seed)) + 6 * (rows >= 100)
        found = tb.find_changepoints(y, period=12 if amplitude else None)
        change = found.changepoints.index(100)
        spans = found.size_intervals[change, 0], found.percent_intervals[change, 0]
        covered.append([low <= true <= high for (low, high), true in zip(spans, (6, 20), strict=True)])
    assert (np.mean(covered, axis=0) >= 0.85).all()  # the lowest 1% of 40 draws at 95%
    assert spans[0][1] - spans[0][0] < 2.5


def test_a_seasonal_yes_or_no_is_scored_as_such(find):
    """Swapping yes and no changes nothing for Bernoulli's likelihood, and much for Poisson's."""
    days = np.arange(700)
    yes = np.random.default_rng(0).logistic(2 * (days % 7 > 4) + 1.5 * (days >= 400)) > 0
    found, swapped = find(yes), find(~yes)
    assert (found.models, found.periods, found.changepoints) == (["Bernoulli"], [7], swapped.changepoints)
    assert float(found.log_bayes_factors[0]) == pytest.approx(float(swapped.log_bayes_factors[0]), abs=0.1)
