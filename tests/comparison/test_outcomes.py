"""Trials, grades and times to an event; and an experiment's arms."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from scipy import special, stats
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight
from statsmodels.miscmodels.ordinal_model import OrderedModel

from tests.comparison.test_errors import errors_of

DRAW = np.random.default_rng(0)
X = DRAW.normal(size=(2_000, 3)) + DRAW.normal(size=(2_000, 1))
SIGNAL = X @ [0.5, -0.3, 0]
GRADES = np.digitize(DRAW.logistic(SIGNAL), [-1, 0, 1.5])
TIMES, EVENTS = DRAW.exponential(np.exp(-SIGNAL)) ** 0.7, DRAW.random(2_000) < 0.6


def estimates(found):
    return np.log([each.estimate for each in found.coefficients.values()])


@pytest.mark.parametrize("likelihood", ["auto", "cox"])
@pytest.mark.parametrize("times", [TIMES, np.ceil(TIMES * 4)], ids=["distinct", "tied"])
def test_hazard_ratios_are_those_of_statsmodels(compare, times, likelihood):
    peer = PHReg(times, X, EVENTS, ties="efron").fit()
    found = compare(X, times, None, likelihood, event=EVENTS, keep=[0, 1, 2])
    assert found.scale == "hazard ratio" and (np.abs(estimates(found) - peer.params) < peer.bse / 4).all()
    assert errors_of(found) == pytest.approx(peer.bse, rel=0.01 if likelihood == "cox" else 0.15)


@pytest.mark.parametrize("likelihood", ["auto", "ordinal"])
def test_odds_ratios_of_grades_are_those_of_statsmodels(compare, likelihood):
    peer = OrderedModel(GRADES, X, distr="logit").fit(method="bfgs", disp=0)
    found = compare(X, GRADES + 1, None, likelihood, keep=[0, 1, 2])
    assert found.grades == [1, 2, 3, 4] and (np.abs(estimates(found) - peer.params[:3]) < peer.bse[:3] / 4).all()
    assert errors_of(found) == pytest.approx(peer.bse[:3], rel=0.01 if likelihood == "ordinal" else 0.1)


@pytest.mark.parametrize("outcome", [{"y": GRADES + 1}, {"y": TIMES, "event": EVENTS}], ids=["grades", "times"])
def test_copies_of_a_row_in_one_group_add_nothing(compare, outcome):
    rows = np.arange(600).repeat(4)
    # Each group also has one row of another's, or it would be taken for a single row.
    rows[::4] = np.arange(600, 1_200)
    given, groups = {name: values[rows] for name, values in outcome.items()}, np.arange(2_400) // 4
    alone, grouped = (errors_of(compare(X[rows], **given, groups=each, keep=[0, 1, 2])) for each in (None, groups))
    named = compare(
        X[rows], **given, likelihood="cox" if "event" in given else "ordinal", groups=groups, keep=[0, 1, 2]
    )
    assert errors_of(named) == pytest.approx(grouped)
    assert grouped / alone == pytest.approx(np.sqrt((3**2 + 1) / 4), rel=0.12)


@pytest.mark.parametrize("prior", ["zellner-siow", "unit"])
@pytest.mark.parametrize("likelihood", ["cox", "ordinal"])
def test_the_evidence_agrees_with_numerical_integration(compare, likelihood, prior):
    x, slopes = stats.zscore(X[:80, 0]), np.linspace(-2, 3, 101)
    if likelihood == "cox":
        y, events, variance = TIMES[:80], EVENTS[:80], 1
        at_risk = np.log(np.exp(np.outer(slopes, x)) @ (y[:, None] >= y))
        logs = (np.outer(slopes, x) - at_risk) @ events
    else:
        y, events, variance = GRADES[:80].clip(1, 3) - 1, None, 4
        first, gap = (each.reshape(-1, 1, 1) for each in np.meshgrid(np.linspace(-2, 2, 30), np.linspace(0.3, 3.5, 30)))
        below = [special.expit(cut - np.outer(slopes, x)) for cut in (first, first + gap)]
        logs = special.logsumexp(np.log(np.choose(y, [below[0], below[1] - below[0], 1 - below[1]])).sum(2), 0)
    law = (stats.norm if prior == "unit" else stats.cauchy)(0, np.sqrt(variance))
    expected = special.logsumexp(logs + law.logpdf(slopes), b=0.05) - logs[40]
    found = compare(x, y, None, likelihood, prior, event=events)
    assert found.log_bayes_factors["0"] == pytest.approx(expected, abs=0.05)


def test_survival_curves_are_kaplan_and_meiers(compare):
    arm, times = X[:150, 0] > 0, np.ceil(TIMES[:150] * 10)
    found = compare({"arm": np.where(arm, "pill", "placebo")}, times, event=EVENTS[:150], treatment="arm")
    peer = SurvfuncRight(times[arm], EVENTS[:150][arm])
    assert list(found.survival) == ["arm=placebo", "arm=pill"]
    assert np.interp(peer.surv_times, *found.survival["arm=pill"]) == pytest.approx(peer.surv_prob)
    assert found.arms["pill"].probability_better < 0.01 and found.plot("survival").axes[0].get_lines()
    by_then = 1 - np.interp(found.measured_at, *found.survival["arm=pill"])
    assert found.arms["pill"].mean == pytest.approx(by_then, abs=0.05)


def test_totals_days_and_single_visits_give_one_answer(compare):
    draw = np.random.default_rng(0)
    visits = pd.DataFrame({"arm": np.resize(["control", "blue"], 28_000), "day": np.arange(28_000) // 2_000, "n": 1})
    visits["y"] = (draw.random(28_000) < np.where(visits.arm == "blue", 0.923, 0.898)).astype(int)
    days, totals = (visits.groupby(keys, as_index=False).sum() for keys in (["arm", "day"], ["arm"]))
    shares = totals.set_index("arm").y / 14_000
    difference, margin = shares.blue - shares.control, 1.96 * np.sqrt((shares * (1 - shares)).sum() / 14_000)
    for table, rel in ((visits, 0.02), (days, 0.25), (totals, 0.02)):
        found = compare(
            table[["arm", "n"]],
            table.y,
            treatment="arm",
            exposure=None if table is visits else "n",
            candidates={"arm": []},
        )
        arm = found.arms["blue"]
        assert (arm.mean, arm.control_mean, arm.difference) == pytest.approx((*shares, difference), abs=1e-4)
        assert np.diff(arm.difference_interval) == pytest.approx(2 * margin, rel=rel)
        assert found.summary().startswith("With arm=blue, the share") and f"{shares.blue:.1%} against" in str(found)
    found = compare(days[["arm", "n"]], days.y, exposure="n")
    assert found.likelihood == "binomial" and found.inclusion["arm"] > 0.99 and f"{shares.blue:.1%} with" in str(found)


def test_two_totals_of_rates_are_not_taken_for_dispersion(compare):
    found = compare({"arm": ["a", "b"], "years": [500.5, 500.5]}, [30, 60], exposure="years")
    assert found.coefficients["arm=b"][3:] == pytest.approx(2 * np.exp(np.array([0, -1.96, 1.96]) / 20**0.5), rel=0.04)


@pytest.mark.filterwarnings("ignore:Perfect separation")
def test_an_arm_without_a_success_gets_a_sane_interval(compare):
    arm = compare({"arm": ["a", "b"], "n": [5_000, 5_000]}, [30, 0], exposure="n", treatment="arm").arms["b"]
    assert arm.difference_interval == pytest.approx((-0.006 - 0.0022, -0.006 + 0.0022), abs=0.001)
    assert -100 <= arm.percent_interval[0] < arm.percent_interval[1] < -50 and arm.probability_better < 0.01


def test_other_columns_sharpen_each_arms_effect(compare):
    draw = np.random.default_rng(0)
    table = pd.DataFrame({"dose": draw.choice([0, 10, 20], 900), "before": draw.normal(50, 10, 900)})
    y = draw.normal(table.before + (table.dose == 20), 3)
    found, alone = (compare(columns, y, treatment="dose") for columns in (table, table[["dose"]]))
    peer = sm.OLS(y, sm.add_constant(np.c_[table.dose == 10, table.dose == 20, table.before])).fit()
    assert found.control == 0 and all("dose" in model.columns for model in found.models)
    for at, arm in enumerate(found.arms.values(), 1):
        assert (arm.difference, *arm.difference_interval) == pytest.approx(
            (peer.params[at], *peer.conf_int()[at]), abs=0.03
        )
        assert arm.percent == pytest.approx(100 * arm.difference / arm.control_mean)
        assert arm.probability_better == pytest.approx(stats.norm.cdf(peer.tvalues[at]), abs=0.01)
    assert np.diff(alone.arms[20].difference_interval) > 3 * np.diff(found.arms[20].difference_interval)
    assert list(found.to_frame().arm) == [10, 20]
    assert compare(table, y - 50, treatment="dose", order={"dose": [20]}).arms[0].percent_interval[1] < 0
    assert compare(table, y - 60, treatment="dose").arms[10].percent is None


WORDS = np.array(["poor", "fair", "good", "excellent"])


@pytest.mark.parametrize(
    ("y", "order"),
    [
        (WORDS[GRADES], None),
        (np.array(["9: no", "10: hm", "11: yes", "12: YES"])[GRADES], None),
        (pd.Categorical.from_codes(GRADES, list("zyxw"), ordered=True), None),
        (pl.Series(np.array(list("zyxw"))[GRADES], dtype=pl.Enum(list("zyxw"))), None),
        (np.array(list("zyxw"))[GRADES], {"y": list("zyxw")}),
    ],
    ids=["a usual scale", "numbered", "pandas", "polars", "named"],
)
def test_grades_follow_their_order(compare, y, order):
    assert estimates(compare(X, y, order=order)) == pytest.approx(estimates(compare(X, GRADES + 1)))


def test_the_reference_follows_an_ordered_dictionary_of_arrow(compare):
    sizes = pa.DictionaryArray.from_arrays((X[:, 0] > 0) * 1, ["small", "large"], ordered=True)
    assert compare(pa.table({"size": sizes}), SIGNAL).first_levels == ["size=small"]


def test_the_event_and_the_reference_follow_a_categoricals_order_and_are_named(compare):
    table = pd.DataFrame({"size": pd.Categorical.from_codes((X[:, 0] > 0) * 1, ["small", "large"])})
    found = compare(table, pd.Series(pd.Categorical.from_codes(GRADES // 2, ["poor", "good"], ordered=True)))
    assert found.event == "good" and found.coefficients["size=large"].low > 1
    assert '"y" = good' in found.summary() and '"size=small"' in found.summary()
