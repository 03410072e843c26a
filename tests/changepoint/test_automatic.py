import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import lfilter

import torchbayes as tb
from tests.checks import assert_close
from torchbayes.changepoint import covering, f1_score

QUIET = {
    "noise": lambda draw: draw.normal(size=500),
    "trend": lambda draw: draw.normal(size=500) + 0.05 * np.arange(500),
    "ramp": lambda draw: 3 + draw.random() * np.arange(500),
    "ar1": lambda draw: lfilter([1], [1, -0.9], draw.normal(size=700))[200:],
    "long_ar1": lambda draw: lfilter([1], [1, -0.8], draw.normal(size=20_000)),
    "heavy_tails": lambda draw: draw.standard_t(3, 500),
    "rare_counts": lambda draw: draw.poisson(0.3, 500),
    "constant": lambda draw: np.full(50, draw.random()),
}


@pytest.fixture
def find(device):
    def find(X):
        series = torch.tensor(np.asarray(X), device=device)
        with torch.device("meta"):
            return tb.find_changepoints(series).changepoints

    return find


@pytest.mark.parametrize("kind", QUIET)
def test_it_stays_silent_where_nothing_changes(find, kind):
    assert sum(bool(find(QUIET[kind](np.random.default_rng(seed)))) for seed in range(10)) <= 1


@pytest.mark.parametrize("ratio", [3, 100, 0.2])
def test_it_catches_a_pure_change_of_variance(find, ratio):
    assert_close(find(np.random.default_rng(0).normal(size=400) * np.repeat([1, ratio], 200)), [200], atol=6)


@pytest.mark.parametrize(("steps", "noise"), [(40, 0.1), (200, 0.1), (40, 0)])
@pytest.mark.parametrize("rising", [True, False])
def test_it_finds_every_step_of_a_staircase(find, steps, noise, rising):
    draw = np.random.default_rng(1)
    levels = np.cumsum(np.ones(steps) if rising else draw.choice([-1, 1], steps))
    assert find(np.repeat(levels, 50) + noise * draw.normal(size=50 * steps)) == list(range(50, 50 * steps, 50))


def test_it_finds_a_bend_and_steps_in_correlated_noise(find):
    draw = np.random.default_rng(2)
    assert_close(find(0.2 * np.abs(np.arange(300) - 180) + draw.normal(size=300)), [180], atol=8)
    assert find(np.repeat([0, 12, 0], 300) + lfilter([1], [1, -0.7], draw.normal(size=900))) == [300, 600]


def test_units_gaps_spikes_and_redundant_channels_move_nothing(find):
    x = np.repeat([0, 6, 2], 70) + np.random.default_rng(3).normal(size=210) / 2
    gappy, spiky = x.copy(), x.copy()
    gappy[10:30], spiky[[20, 100]] = np.nan, 500
    for series in (x, 1e9 + x, -1e-9 * x, x.astype(np.float32), gappy, spiky, np.c_[x, 0 * x, 2 * x + 1]):
        assert find(series) == [70, 140]


def test_scores_on_the_turing_series(shared, find):
    scores = []
    for name, people in json.loads(shared.path("tcpd/annotations.json").read_text()).items():
        series, marked = pd.read_csv(shared.path(f"tcpd/{name}.csv")), list(people.values())
        found = find(series)
        scores.append((f1_score(found, marked), covering(found, marked, len(series))))
    assert (np.mean(scores, axis=0) >= [0.80, 0.78]).all()


def test_the_metrics_give_the_published_values_for_finding_nothing_on_the_nile():
    marked = [[], [28], [], [28], [28]]
    assert (f1_score([], marked), covering([], marked, 100)) == pytest.approx((0.824, 0.758), abs=5e-4)


def test_a_found_change_is_used_once():
    assert f1_score([10], [9, 11], count_start=False) == pytest.approx(2 / 3)
    assert covering([2], [4], 8) == pytest.approx((4 * 2 / 4 + 4 * 4 / 6) / 8)
