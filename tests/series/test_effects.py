"""What an action did."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import torchbayes as tb
from tests.checks import assert_close
from tests.series.test_forecasts import DAYS, ROWS, SEASON, noise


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
        tb.estimate_effect(noise() + 8 * (ROWS >= 170) + 8 * (ROWS >= 200) + 30 * (ROWS >= 220), 220)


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
