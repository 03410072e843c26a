"""The default's evidence, when the errors are not the textbook's."""

import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st

import torchbayes as tb

POSITIVE = math.log(3)


def errors_of(found):
    """The standard errors that the intervals imply."""
    ends = np.array(list(found.coefficients.values()))[:, 4:]
    return np.diff(ends if found.scale == "difference" else np.log(ends))[:, 0] / 3.92


def verdicts(found):
    return found.to_frame().set_index("column").verdict


@pytest.mark.parametrize("kind", ["unequal spread", "own slopes", "too much dispersion", "too little dispersion"])
def test_intervals_are_those_of_statsmodels_sandwich(compare, kind):
    draw, groups = np.random.default_rng(0), np.arange(300).repeat(20)
    X = np.c_[draw.random(6_000) < 0.2, draw.normal(size=6_000)]
    X[:, 1] += X[:, 0]
    design, named = sm.add_constant(X), {}
    if kind == "unequal spread":
        y = draw.normal(X[:, 1], 1 + 3 * X[:, 0])
        peer = sm.OLS(y, design).fit(cov_type="HC2")
    elif kind == "own slopes":
        y, named = draw.normal((X - X.mean(0))[:, 1] * draw.normal(size=300)[groups]), {"groups": groups}
        peer = sm.OLS(y, design).fit(cov_type="cluster", cov_kwds=named)
    else:
        chances = draw.beta(5, 5, 6_000) if "much" in kind else 0.5
        y = draw.binomial(40, chances) if "much" in kind else 15 + draw.binomial(10, chances, 6_000)
        X, named = np.c_[X, np.full(6_000, 40)], {"exposure": 2}
        peer = sm.GLM(np.c_[y, 40 - y], design, sm.families.Binomial()).fit(cov_type="HC0")
    assert errors_of(compare(X, y, keep=[0, 1], **named)) == pytest.approx(peer.bse[1:], rel=0.06)


def test_a_small_noisy_arm_seldom_shows_an_effect_that_is_not_there(compare):
    draw, arm = np.random.default_rng(0), np.arange(300) < 20
    targets = [draw.normal(0, 1 + 2 * arm) for _ in range(60)]
    robust, exact = ([compare(arm, y, None, named) for y in targets] for named in ("auto", "gaussian"))
    assert sum(found.log_bayes_factors["0"] > POSITIVE for found in robust) <= 3
    assert sum(found.log_bayes_factors["0"] > POSITIVE for found in exact) > 6
    assert sum(found.coefficients["0"][4] < 0 < found.coefficients["0"][5] for found in robust) >= 54
    assert all('the default, "auto", disagrees on "0"' in found.summary() for found in exact[:3])


@pytest.mark.parametrize("likelihood", ["gaussian", "bernoulli", "poisson"])
def test_where_the_textbook_is_true_the_default_agrees_with_it(compare, likelihood):
    draw = np.random.default_rng(0)
    X = draw.normal(size=(500, 4))
    signal = X @ [0.5, 0.15, 0.1, 0]
    y = {"gaussian": draw.normal(signal), "bernoulli": draw.logistic(signal) > 0}.get(likelihood)
    y = draw.poisson(np.exp(signal)) if y is None else y
    exact = compare(X, y, None, likelihood)
    assert compare(X, y).inclusion == pytest.approx(exact.inclusion, abs=0.07) and not exact.disputed


@given(st.integers(0, 100), st.sampled_from([1e-6, 1e9]))
def test_the_default_does_not_depend_on_units_or_on_the_order_of_rows(device, seed, unit):
    draw = np.random.default_rng(seed)
    X = draw.normal(size=(50, 3)) + draw.normal(size=(50, 1))
    y, order = draw.normal(X[:, 0] / 2, np.exp(X[:, 1] / 2)), draw.permutation(50)
    moved = tb.compare_models((X * [unit, 1, -3] + 7)[order], (y / unit)[order], device=device)
    assert moved.inclusion == pytest.approx(tb.compare_models(X, y, device=device).inclusion, abs=1e-4)


@pytest.mark.parametrize("wild", [999, 9_999])
def test_one_wild_count_is_named_and_changes_nothing(compare, wild):
    draw = np.random.default_rng(0)
    X = draw.normal(size=(200, 3))
    y = draw.poisson(np.exp(0.5 + X[:, 0] / 2))
    with pytest.warns(tb.ModelWarning, match=f"row 0.*: {wild}"):
        found = compare(X, np.r_[wild, y[1:]])
    assert found.inclusion == pytest.approx(compare(X[1:], y[1:]).inclusion)


def test_large_targets_that_a_column_or_a_tail_explains_are_kept(compare):
    draw, arm = np.random.default_rng(0), np.arange(400) < 3
    assert compare(arm, draw.normal(1_000 * arm)).coefficients["0"].estimate == pytest.approx(1_000, rel=0.01)
    assert compare(draw.normal(size=4_000), draw.pareto(1.2, 4_000)).rows == 4_000


def test_effects_within_and_between_groups_are_told_apart(compare):
    draw, groups = np.random.default_rng(0), np.arange(50).repeat(6)
    level, wobble = draw.normal(size=50)[groups], draw.normal(size=300) / 2
    y = draw.normal(level - wobble + draw.normal(size=50)[groups] / 2, 0.5)
    X = pd.DataFrame({"tax": level + wobble})
    within = sm.OLS(y, np.c_[X, pd.get_dummies(groups)].astype(float)).fit().params[0]
    between = np.polyfit(X.tax.groupby(groups).mean(), y.reshape(50, 6).mean(1), 1)[0]
    found = compare(X, y, groups=groups)
    assert found.coefficients["tax"].estimate == pytest.approx(within, rel=0.02)
    assert found.between_groups == pytest.approx({"tax": between}, rel=0.02)
    assert '"tax" within and between groups differ' in found.summary()
    assert not compare(X, draw.normal(X.tax + draw.normal(size=50)[groups]), groups=groups).between_groups


def test_no_effect_is_not_said_of_a_pair_or_a_curve_and_names_its_size(compare):
    draw = np.random.default_rng(0)
    X = pd.DataFrame({"a": np.resize(list("pq"), 400), "b": np.resize(list("ppqq"), 400)})
    X[["dose", "noise"]] = np.c_[np.linspace(-1, 1, 400), np.resize([1, 1, 1, 1, -1, -1, -1, -1], 400)]
    found = compare(X, draw.normal(2 * (X.a == X.b) + 3 * X.dose**2))
    assert found.pairs == [("a", "b"), ("dose", "dose")]
    assert list(verdicts(found)[["a", "b", "dose"]]) == ["matters in a pair"] * 2 + ["has a curved effect"]
    low, high = found.coefficients["noise"][4:]
    assert (
        f"no effect of noise ({found.inclusion['noise']:.2f}; none beyond differences of {low:.3g} to {high:.3g}"
        in str(found)
    )


def test_no_effect_is_not_said_of_a_column_whose_interval_leaves_out_none(compare):
    arm = np.arange(20_000) % 2
    y = np.resize([-1.1, -1.1, 1.1, 1.1], 20_000) + 0.034 * arm  # 2.2 standard errors
    found = compare(arm, y)
    assert found.log_bayes_factors["0"] < -POSITIVE and found.coefficients["0"].low_if_included > 0
    assert verdicts(found)["0"] == "too little evidence"


def test_no_effect_is_not_said_where_a_few_groups_leave_a_large_one_open(compare):
    draw, groups = np.random.default_rng(0), np.arange(4).repeat(200)
    x = draw.normal(size=800)
    found = compare(x, draw.normal(x * np.array([3, -1, 2, -3])[groups]), groups=groups)
    assert found.log_bayes_factors["0"] < -POSITIVE and verdicts(found)["0"] == "too little evidence"


def test_no_effect_is_not_said_of_near_copies_of_a_column_that_matters(compare):
    draw = np.random.default_rng(0)
    cause = draw.normal(size=300)
    found = compare(cause[:, None] + draw.normal(size=(300, 8)) / 50, draw.normal(cause))
    assert min(found.inclusion.values()) < 0.2 and set(verdicts(found)) == {"too little evidence"}


@pytest.mark.filterwarnings("ignore:Imputed the gaps")
@pytest.mark.parametrize("likelihood", ["auto", "gaussian"])
def test_gaps_that_depend_on_the_target_bias_nothing_and_cost_what_they_should(compare, likelihood):
    draw = np.random.default_rng(0)
    X = draw.normal(size=(3_000, 2)) + draw.normal(size=(3_000, 1))
    y = draw.normal(X @ [0.5, 0.5])
    gapped = X.copy()
    gapped[y > np.quantile(y, 2 / 3), 1] = np.nan
    complete = ~np.isnan(gapped[:, 1])
    found, whole, dropped = (
        compare(*each, None, likelihood) for each in ((gapped, y), (X, y), (X[complete], y[complete]))
    )
    assert found.coefficients["0"].estimate == pytest.approx(whole.coefficients["0"].estimate, abs=0.03)
    assert dropped.coefficients["0"].high < 0.45
    assert (errors_of(found) > 1.02 * errors_of(whole)).all() and (errors_of(found) < 2 * errors_of(whole)).all()


def test_a_ratio_of_a_column_in_small_units_is_for_a_stated_step(compare, tmp_path):
    draw = np.random.default_rng(0)
    dose = draw.uniform(3, 7, 200)
    y = draw.logistic(dose - 5) > 0
    found = compare({"mol": dose / 1e4}, y)
    assert found.units == {"mol": 1e-4} and "mol, for 0.0001" in found.report(tmp_path).read_text("utf-8")
    assert found.coefficients["mol"] == pytest.approx(compare({"mol": dose}, y).coefficients["mol"])
