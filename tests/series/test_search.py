from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import lfilter

from torchbayes.changepoint.seasons.calendar import Calendar
from torchbayes.core.clock import Clock
from torchbayes.series.estimates import step_estimates
from torchbayes.series.events import Bend, Pulse, Spread, Step
from torchbayes.series.search import search
from torchbayes.series.terms import Term

ROWS = np.arange(420)
WEEK = 3 * np.sin(2 * np.pi * ROWS / 7)


@pytest.fixture
def fit(device):
    def fit(y, *given):
        values, clock = torch.tensor(np.asarray(y, float), device=device), Clock.of_rows(len(y), device)
        with torch.inference_mode(), torch.device("meta"):
            return search(values, clock.ticks, Calendar.of(clock, "auto"), 14, given)

    return fit


def noise(seed=0, rows=420):
    return np.random.default_rng(seed).normal(size=rows)


def changes(found):
    return [(type(each), each.row) for each in found.events if each.row and not isinstance(each, Pulse)]


@pytest.mark.parametrize(("height", "length"), [(30, 60), (5, 35), (1e4, 100)])
def test_a_staircase_under_a_weekly_cycle_keeps_every_step(fit, height, length):
    found = fit(WEEK + noise() / 2 + height * (ROWS // length))
    assert changes(found) == [(Step, row) for row in range(length, 420, length)]
    assert [term.period for term in found.terms] == [7]


@pytest.mark.parametrize(
    ("y", "kind", "row"),
    [(0.2 * np.abs(ROWS - 180) + noise(), Bend, 180), (WEEK + noise() * np.where(ROWS < 200, 1, 4), Spread, 200)],
)
def test_a_bend_and_a_change_of_spread_are_told_from_a_step(fit, y, kind, row):
    assert changes(fit(y)) == [(kind, pytest.approx(row, abs=5))]


def test_an_outage_and_a_spike_are_pulses_and_no_changes(fit):
    found = fit(100 + WEEK + noise() - 40 * ((ROWS >= 200) & (ROWS < 210)) + 20 * (ROWS == 300))
    assert not changes(found)
    assert [(each.row, each.length) for each in found.of_kind(Pulse)] == [(200, 10), (300, 1)]


def test_a_change_in_a_control_is_none_in_the_series_given_it(fit, device):
    control = noise(1).cumsum() / 5 + 4 * (ROWS >= 100)
    y, term = 2 * control + noise() / 2 + 1.5 * (ROWS >= 300), Term.of(torch.tensor(control[None], device=device), [0])
    found = fit(y, term)
    assert changes(found) == [(Step, 300)]
    assert float(found.posterior.weights[0]) * found.scale.unit == pytest.approx(2, abs=0.05)


def test_a_season_that_scales_with_the_level_is_taken_in_logs(fit):
    months = np.arange(144)
    wave = np.sin(2 * np.pi * months / 12)
    assert fit(np.exp(3 + 0.015 * months + 0.3 * wave + 0.03 * noise(0, 144))).scale.is_logged
    assert not fit(50 + months + 20 * wave + noise(0, 144)).scale.is_logged


def test_sizes_and_rows_lie_within_their_intervals_under_any_noise(fit):
    errors, chances = [], []
    for seed, rho, walk in product(range(7), (0, 0.5), (0, 0.2)):
        wandering = lfilter([1], [1, -rho], noise(seed, 210)) + walk * noise(seed + 100, 210).cumsum()
        (step,) = step_estimates(fit(WEEK[:210] + wandering + 8 * (ROWS[:210] >= 90)))
        errors.append(abs(step.size - 8) / step.standard_error)
        chances.append(float(step.chances[90 - step.first_row]))
    assert np.mean(np.less(errors, 1.96)) >= 0.85  # the lowest 1% of 28 draws at 95%
    assert np.median(errors) > 0.35  # or they would be twice too wide
    assert min(chances) > 0.05


def test_the_seat_belt_law(shared, fit):
    (step,) = step_estimates(fit(pd.read_csv(shared.path("seasonal/uk_drivers.csv")).value))
    assert (step.row, np.expm1(step.size)) == (169, pytest.approx(-0.21, abs=0.03))  # Harvey and Durbin, 1986
