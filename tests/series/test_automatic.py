import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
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
    "ar1_of_2000": lambda draw: lfilter([1], [1, -0.8], draw.normal(size=2_000)),
    "heavy_tails": lambda draw: draw.standard_t(3, 500),
    "rare_counts": lambda draw: draw.poisson(0.3, 500),
    "overdispersed": lambda draw: draw.negative_binomial(0.3, 0.25, 400),
    "rising_counts": lambda draw: draw.poisson(np.linspace(1, 9, 500)),
    "seasonal_counts": lambda draw: draw.poisson(2 + 1.8 * np.sin(np.arange(500) / 8)),
    "yes_or_no": lambda draw: 1.0 * (draw.random(300) < 0.8),
    "zero_heavy": lambda draw: (draw.random(365) < 0.3) * draw.lognormal(4, 1, 365),
    "skewed": lambda draw: draw.lognormal(size=300),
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
    assert (np.mean(scores, axis=0) >= [0.80, 0.76]).all()


def test_the_metrics_give_the_published_values_for_finding_nothing_on_the_nile():
    marked = [[], [28], [], [28], [28]]
    assert (f1_score([], marked), covering([], marked, 100)) == pytest.approx((0.824, 0.758), abs=5e-4)


def test_a_found_change_is_used_once():
    assert f1_score([10], [9, 11], count_start=False) == pytest.approx(2 / 3)
    assert covering([2], [4], 8) == pytest.approx((4 * 2 / 4 + 4 * 4 / 6) / 8)


AFTER = np.arange(400) >= 250


@pytest.mark.parametrize(
    ("model", "series", "percent"),
    [
        ("Poisson", lambda draw: draw.poisson(0.5 + 1.5 * AFTER), 300),
        ("negative binomial", lambda draw: draw.poisson((6 - 4.5 * AFTER) * draw.gamma(2, 0.5, 400)), -75),
        ("Bernoulli", lambda draw: draw.random(400) < 0.9 - 0.6 * AFTER, -66.7),
        ("zero-heavy", lambda draw: (draw.random(400) < 0.3) * draw.gamma(4, 20 + 40 * AFTER), 200),
        ("zero-heavy", lambda draw: (draw.random(400) < 0.3 + 0.6 * AFTER) * draw.gamma(4, 20, 400), 200),
        ("Gaussian in logs", lambda draw: draw.lognormal(3 + 2 * AFTER, 0.8), 639),
    ],
)
def test_each_kind_of_data_gets_its_model_and_its_change_is_sized(device, model, series, percent):
    found = tb.find_changepoints(torch.tensor(series(np.random.default_rng(0)) * 1.0, device=device))
    assert found.models == [model]
    assert_close(found.changepoints, [250], atol=8)
    assert found.percent_intervals[0, 0, 0] < percent < found.percent_intervals[0, 0, 1]


def test_a_step_of_one_deviation_is_found_four_times_in_five(find):
    series = (np.random.default_rng(seed).normal(np.repeat([0, 1], 100)) for seed in range(200))
    assert np.mean([any(abs(row - 100) <= 15 for row in find(y)) for y in series]) >= 0.8


def test_a_gap_in_one_channel_costs_only_that_channel(device):
    X = np.random.default_rng(4).normal(size=(600, 3))
    X[300:, 0] += 5
    X[450:, 1] -= 5
    X[::2, 0], X[1::2, 1], X[:, 2], X[100] = np.nan, np.nan, np.nan, np.nan
    found = tb.find_changepoints(torch.tensor(X, device=device))
    assert (found.rows_left_out, found.models, found.periods) == (1, ["Gaussian", "Gaussian", "left out"], [])
    assert found.intervals == [(300, 301), (449, 450)]
    assert_close(found.sizes[:, :2], [[5, 0], [0, -5]], atol=0.4)


@pytest.mark.parametrize("seed", range(4))
def test_a_huge_step_in_a_channel_with_gaps_leaves_no_others(find, seed):
    draw = np.random.default_rng(seed)
    X = draw.normal(size=(300, 2))
    X[150:, 0] += 1e9
    X[np.r_[draw.choice(140, 60), 160 + draw.choice(140, 60), 150:155], 0] = np.nan
    assert_close(find(X), [152], atol=3)


def test_no_change_names_the_best_candidate_and_its_odds(device):
    y = np.random.default_rng(5).normal(np.repeat([0, 0.1], 40))
    scorer = tb.ChangepointScorer().to(device)
    found, curve = scorer.segment(y), scorer(y)
    assert found.best_candidate == (int(curve[1:].argmax()) + 1, pytest.approx(float(curve[1:].max() - curve[0])))
    assert (found.changepoints, found.sizes.shape) == ([], (0, 1))
    assert tb.find_changepoints(y).best_candidate.log_bayes_factor < 0


def test_a_log_bayes_factor_is_what_the_score_loses_without_the_change(device):
    y = np.random.default_rng(6).normal(np.repeat([10, 14, 11], 40))
    scorer = tb.ChangepointScorer(criterion="evidence").to(device)
    found = scorer.segment(y)
    first, second = found.changepoints
    assert_close(
        found.log_bayes_factors, torch.stack([found.score - scorer.score(y, [kept]) for kept in (second, first)])
    )
    low, high = stats.ttest_ind(y[first:second], y[:first], equal_var=False).confidence_interval()
    assert_close(found.size_intervals[0, 0], [low, high], atol=0.01)  # Student's quantile against the normal's
    assert found.best_candidate is None


def test_a_sentinel_is_a_spike_to_the_search_that_tunes_itself_and_an_error_to_the_scorer(find):
    y = np.random.default_rng(7).normal(np.repeat([0, 9], 50))
    y[20] = 1e308
    assert find(y) == [50]
    with pytest.raises(tb.InputError, match="make it NaN"):
        tb.ChangepointScorer().segment(y)
