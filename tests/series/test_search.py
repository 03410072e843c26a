"""What the search takes each feature of a series for."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import torchbayes as tb
from tests.checks import assert_close

ROWS = np.arange(420)
WEEK = 3 * np.sin(2 * np.pi * ROWS / 7)


def noise(seed=0, rows=420):
    return np.random.default_rng(seed).normal(size=rows)


def stretches(found):
    return [(pulse["start"], pulse["stop"]) for pulse in found.pulses]


@pytest.mark.parametrize(("height", "length"), [(30, 60), (5, 35), (1e4, 100)])
def test_a_staircase_under_a_weekly_cycle_keeps_every_step(find, height, length):
    found = find(WEEK + noise() / 2 + height * (ROWS // length))
    assert (found.changepoints, found.periods) == (list(range(length, 420, length)), [7])
    assert_close(found.sizes / height, np.ones_like(found.sizes.cpu()), atol=0.1)


@pytest.mark.parametrize(
    ("y", "kind", "row"),
    [(0.2 * np.abs(ROWS - 180) + noise(), "slope", 180), (WEEK + noise() * np.where(ROWS < 200, 1, 4), "spread", 200)],
)
def test_a_bend_and_a_change_of_spread_are_told_from_a_step(find, y, kind, row):
    found = find(y)
    assert found.kinds == [kind]
    assert found.intervals[0][0] <= row <= found.intervals[0][1] < found.intervals[0][0] + 15


def test_an_outage_and_a_spike_are_pulses_and_no_changes(find):
    found = find((100 + 4 * WEEK + noise(1)) * ((ROWS < 200) | (ROWS >= 210)) + 20 * (ROWS == 300))
    assert (found.changepoints, stretches(found)) == ([], [(200, 210), (300, 301)])
    assert_close([pulse["percent"] for pulse in found.pulses], [-100, 22], atol=3)


def test_a_series_that_stops_has_one_change(find):
    found = find((800 + 130 * noise()) * (ROWS < 59))
    assert found.changepoints == [59]
    assert_close(found.percents, [[-100]], atol=1)


def test_a_quiet_weekday_among_hours_is_one_pulse(find):
    hours = np.arange(24 * 7 * 6)
    is_off = (hours % 168 >= 120) | (hours // 24 == 16)
    found = find(85 + 25 * (1 - np.cos(hours * np.pi / 12)) * np.where(is_off, 0.4, 1) + noise(0, len(hours)))
    ((start, stop),) = stretches(found)
    assert (found.changepoints, found.periods) == ([], [24, 168])
    assert_close([start, stop], [16 * 24, 17 * 24], atol=2)


def test_noise_that_is_larger_at_weekends_is_neither_pulses_nor_a_change(find):
    found = find(WEEK + noise() * np.where(ROWS % 7 > 4, 5, 1) + 2 * (ROWS >= 250))
    assert (found.changepoints, found.pulses) == ([pytest.approx(250, abs=2)], [])


@pytest.mark.parametrize("seed", range(3))
def test_a_large_rise_is_a_gradual_change_though_the_series_wanders(find, seed):
    walk = np.random.default_rng(seed).normal(0, 0.03, 40).cumsum()
    y = np.exp(np.interp(np.arange(40), [15, 23], np.log([50, 200])) + walk)
    found = find(y)
    assert found.kinds == ["gradual"] and abs(found.changepoints[0] - 16) <= 2 and abs(found.ends[0] - 23) <= 2
    assert float(found.sizes[0, 0]) == pytest.approx(y[23] - y[15], rel=0.25)


def test_a_wiggle_that_is_certain_but_trifling_is_not_listed(find):
    y = np.random.default_rng(0).normal(np.repeat([100, 101, 100.5], 100), 0.05)
    assert find(y).changepoints == [100, 200]
    assert find(y + np.interp(np.arange(300), [230, 260], [0, 80])).kinds == ["gradual"]


def test_a_gentle_curve_is_no_change(find):
    assert sum(bool(find((ROWS / 150) ** 2 + noise(seed)).changepoints) for seed in range(6)) <= 1


def test_sizes_and_rows_lie_within_their_intervals_under_any_noise(find):
    errors, chances = [], []
    for seed, rho, walk in product(range(7), (0, 0.5), (0, 0.2)):
        wandering = lfilter([1], [1, -rho], noise(seed, 210)) + walk * noise(seed + 100, 210).cumsum()
        found = find(WEEK[:210] + wandering + 8 * (ROWS[:210] >= 90))
        ((low, high),) = found.size_intervals[:, 0].tolist()
        errors.append(abs(low + high - 16) / (high - low) * 1.96)
        chances.append(float(found.probabilities[90]))
    assert np.mean(np.less(errors, 1.96)) >= 0.85  # the lowest 1% of 28 draws at 95%
    assert np.median(errors) > 0.35  # or they would be twice too wide
    assert min(chances) > 0.05


def test_the_seat_belt_law(shared, find):
    found = find(pd.read_csv(shared.path("seasonal/uk_drivers.csv")).value)
    assert (found.changepoints, float(found.percents)) == ([169], pytest.approx(-21, abs=3))  # Harvey and Durbin, 1986


@pytest.mark.parametrize("days", [4, 7, 11])
def test_a_fall_that_is_not_over_is_a_change_however_many_pulses_came_before(find, days):
    spikes = -9 * np.isin(ROWS, np.random.default_rng(1).choice(390, 30))
    found = find(WEEK + noise() + spikes - 7 * (420 - days <= ROWS))
    assert found.changepoints == [420 - days]


def test_counts_whose_rate_comes_and_goes_with_the_weather_do_not_wander_off(find):
    draw = np.random.default_rng(0)
    y = draw.poisson(12 * np.exp(lfilter([0.3], [1, -0.9], draw.normal(size=1_000))))
    assert find(y).changepoints == []
    assert tb.forecast(y, 100).high[-1] < 2 * np.quantile(y, 0.975)
