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


def test_a_control_that_changed_too_is_told_of(stores):
    y, controls = stores
    with pytest.warns(tb.ModelWarning, match='control "market" changed at the start too'):
        tb.estimate_effect(y, 200, controls.market + 20 * (ROWS >= 200))


def test_placebos_with_effects_widen_the_interval_until_it_holds_them():
    effect = tb.estimate_effect(noise() + 8 * (ROWS >= 180) + 8 * (ROWS >= 220), 220)
    assert effect.widening > 3 and effect.total_interval[0] < 0 and "as the placebos called for" in effect.summary()


@pytest.mark.parametrize("rows", [slice(60, 63), slice(210, 213)])
def test_an_outage_of_a_control_is_named_and_does_not_move_the_answer(stores, rows):
    y, market = stores[0] * np.where(ROWS >= 200, 1.1, 1), stores[1].market.copy()
    market[rows] = 0
    with pytest.warns(tb.ModelWarning, match=f'"market" has odd values .* at "{DAYS[rows.start]:%F}"'):
        effect = tb.estimate_effect(y, 200, market, DAYS)
    assert effect.percent == pytest.approx(10, abs=0.6)


def test_a_campaign_ends_at_its_stop_whatever_follows(stores):
    y, controls = stores[0] * np.where(ROWS >= 214, 0.5, np.where(ROWS >= 200, 1.1, 1)), stores[1]
    effect = tb.estimate_effect(y, DAYS[200], controls, DAYS, stop=DAYS[213])
    assert effect.percent == tb.estimate_effect(y, 200, controls, DAYS, stop=214).percent == pytest.approx(10, abs=0.6)
    assert effect.to_frame().actual.tolist() == y[200:214].tolist() and "ending on 31 December" in str(effect)
    assert [text.get_text() for text in effect.plot().axes[0].get_legend().get_texts()] == ["actual", "counterfactual"]


def regions(seed, count=20, years=12):
    draw = np.random.default_rng(seed)
    sales = draw.lognormal(5, 1, (count, 1)) * np.exp(draw.normal(0, 0.1, years).cumsum())
    sales *= draw.lognormal(0, 0.02, sales.shape)
    names = np.repeat([f"r{at}" for at in range(count)], years)
    return pd.DataFrame({"region": names, "year": np.tile(2000 + np.arange(years), count), "sales": sales.ravel()})


def test_a_treated_series_has_the_others_for_controls_and_needs_eight_rows():
    table = regions(0)
    table.loc[(table.region == "r3") & (table.year >= 2008), "sales"] *= 1.15
    table.loc[(table.region == "r4") & (table.year < 2010), "sales"] = 0  # it opened late, and is no placebo
    effect = tb.estimate_effect(table[:-3], 2008, by="region", treated="r3")
    assert 5 < effect.percent_interval[0] < 15 < effect.percent_interval[1] < 30
    assert len(effect.covariates) == 18 and 'are no controls: "r19"' in effect.summary()
    both = tb.estimate_effect(table, 2008, by="region", treated=["r3", "r5"])
    assert list(both) == ["r3", "r5"] and both["r5"].percent_interval[0] < 0 and "r3" not in both["r5"].covariates
    with pytest.raises(tb.InputError, match='treated has "r99", but the series are "r0"'):
        tb.estimate_effect(table, 2008, by="region", treated="r99")


def test_more_controls_than_rows_seldom_show_an_effect_that_is_not_there():
    ends = [tb.estimate_effect(regions(seed, 41), 2009, by="region", treated="r0").total_interval for seed in range(8)]
    assert sum(low * high > 0 for low, high in ends) <= 1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"start": 240}, "start must be"),
        ({"stop": 150}, "From the start to the stop"),
        ({"treated": "a"}, "needs by"),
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
