import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import CubicSpline

import torchbayes as tb
from tests.comparison import by_hand

DRAW = np.random.default_rng(0)
X = pd.DataFrame({"a": DRAW.normal(size=80), "b": DRAW.uniform(1, 5, 80), "c": DRAW.choice(list("pqr"), 80)})
Y = (X.a + (X.b - 3) ** 2 + DRAW.normal(size=80)).rename("y")


def test_candidates_hold_products_and_curves_and_stand_beside_the_intercept(compare):
    found = compare(X, Y, {"curve": ["a", "s(b)"], "slopes": ["a*c"], "product": ["a:b"], "one": "b"}, "gaussian")
    levels = pd.get_dummies(X.c).to_numpy(float)
    knots = np.quantile(X.b, [0.05, 0.275, 0.5, 0.725, 0.95], method="nearest")
    spline, inside = CubicSpline(knots, np.eye(5), bc_type="natural"), X.b.clip(knots[0], knots[-1]).to_numpy()
    columns = {
        "curve": np.c_[X.a, spline(inside) + spline(inside, 1) * (X.b.to_numpy() - inside)[:, None]],
        "slopes": np.c_[levels, levels * X[["a"]].to_numpy()],
        "product": np.c_[X.a * X.b],
        "one": np.c_[X.b],
        "intercept alone": np.empty((80, 0)),
    }
    expected = {name: by_hand.linear(design, Y.to_numpy(), "zellner-siow") for name, design in columns.items()}
    assert {model.name: model.log_bayes_factor for model in found.models} == pytest.approx(expected, abs=1e-4)
    assert found.models[0].columns == ("a", "b", "s(b)") and sum(model[2] for model in found.models) == pytest.approx(1)
    assert set(found.coefficients) == {"a", "b", "c=q", "c=r", "a:c=q", "a:c=r", "a:b"}
    assert pickle.loads(pickle.dumps(found)) == found


def test_kept_columns_are_in_every_candidate_and_are_the_baseline(compare):
    found = compare(X, Y, {"curve": ["s(b)"]}, "gaussian", keep=["a"])
    assert [model[::3] for model in found.models] == [(("a", "b", "s(b)"), "curve"), (("a",), "kept columns alone")]
    assert found.models[1].log_bayes_factor == pytest.approx(by_hand.linear(np.c_[X.a], Y.values, "zellner-siow"))


def test_a_column_may_be_named_like_a_product(compare):
    assert list(compare(X.rename(columns={"b": "a:c"}), Y, {"one": ["a:c"]}).coefficients) == ["a:c"]


def test_no_columns_leave_the_intercept_alone(compare):
    assert [model[:3] for model in compare(X[[]], Y).models] == [((), 0, 1)]
    assert [model[:3] for model in compare(X, Y > 1, {"none": []}).models] == [((), 0, 1)]


def test_only_a_gap_in_the_target_costs_its_row(compare):
    gapped = X.assign(a=X.a.mask(X.index < 3), c=X.c.mask(X.index == 5))
    with pytest.warns(tb.ModelWarning) as told:
        assert compare(gapped, Y.mask(Y.index == 9)).rows == 79
    left_out, imputed = (str(warning.message) for warning in told)
    assert "Left out 1 of 80 rows" in left_out and '(3 in "a", 1 in "c")' in imputed
    assert compare(gapped, Y, {"b": ["b"]}).rows == 80
    assert compare(gapped, Y, {"b": ["b"]}) == compare(X, Y, {"b": ["b"]})


@pytest.mark.parametrize(
    ("cells", "why"),
    [
        (0.1, "the same in every row"),
        ("yes", "the same in every row"),
        (np.nan, "empty"),
        (np.where(X.index < 20, X.a**2, np.nan), "missing in most rows"),
        ([f"id{row}" for row in X.index], "texts that hardly repeat"),
    ],
)
@pytest.mark.parametrize("y", [Y, Y > 1], ids=["number", "yes or no"])
def test_a_useless_column_is_named_and_changes_nothing(compare, cells, why, y):
    with pytest.warns(tb.ModelWarning, match=f'Left out "d": {why}'):
        found = compare(X.assign(d=cells), y)
    expected = compare(X, y)
    assert found.inclusion == pytest.approx(expected.inclusion)
    assert np.allclose(list(found.coefficients.values()), list(expected.coefficients.values()))


@pytest.mark.parametrize("y", [Y + 2 * X.a, Y + 2 * X.a > 1], ids=["number", "yes or no"])
def test_collinear_columns_are_named_and_share_their_effect(compare, y):
    named = "bernoulli" if y.dtype == bool else "gaussian"
    alone, robust = compare(X[["a"]], y, None, named), compare(X[["a"]], y)
    with pytest.warns(tb.ModelWarning, match='"a", "twin" are collinear'):
        found, twins = (compare(X[["a"]].assign(twin=X.a + 7), y, None, each) for each in (named, "auto"))
    assert twins.models[0].log_bayes_factor == pytest.approx(robust.models[0].log_bayes_factor, rel=0.05)
    assert [model.log_bayes_factor for model in found.models[:3]] == pytest.approx([alone.models[0][1]] * 3, abs=1e-6)
    shared = found.coefficients["a"].estimate, found.coefficients["twin"].estimate
    together = np.prod(shared) if y.dtype == bool else sum(shared)
    assert together == pytest.approx(alone.coefficients["a"].estimate, rel=0.02)
    assert found.stand_ins == [("a", "twin")]


@pytest.mark.parametrize(
    ("y", "named"), [(X.a > 0, '"a"'), (X.a > X.b - 3, '"a", "b"'), ((X.c != "p") * DRAW.poisson(3, 80), '"c"')]
)
def test_separation_is_named_and_its_answer_is_finite(compare, y, named):
    with pytest.warns(tb.ModelWarning, match=f"Perfect separation.* from {named}\\."):
        found = compare(X, y)
    assert found.inclusion[named[1]] > 0.99 and np.isfinite(list(found.coefficients.values())).all()


def test_an_exact_fit_is_named(compare):
    with pytest.warns(tb.ModelWarning, match='follows exactly from "a", "b"'):
        found = compare(X, X.a + 2 * X.b)
    assert found.inclusion["c"] < 1e-6 and found.coefficients["b"].estimate == pytest.approx(2)


def test_more_columns_than_rows(compare):
    draw = np.random.default_rng(0)
    wide = draw.normal(size=(14, 18))
    with pytest.warns(tb.ModelWarning, match="18 columns and 14 rows, so a model has at most 11"):
        found = compare(wide, 3 * wide[:, 5] + 0.3 * draw.normal(size=14))
    assert found.models[0].columns == ("5",) and sorted(found.inclusion.values())[-2] < 0.5


@pytest.mark.parametrize(
    ("y", "likelihood"),
    [
        (DRAW.poisson(0.1, 80) + (X.index == 0) * 2, "poisson"),
        (DRAW.poisson(6, 80), "poisson"),
        (DRAW.negative_binomial(1, 0.02, 80), "negative_binomial"),
        (DRAW.normal(3000, 500, 80).round(), "gaussian"),
        (DRAW.binomial(4, 0.7, 80) + 1, "ordinal"),
        (np.random.default_rng(0).binomial(4, 0.6, 80), "ordinal"),
        (DRAW.integers(-2, 3, 80), "ordinal"),
        (DRAW.choice([1, 2], 80), "bernoulli"),
    ],
)
def test_the_likelihood_suits_the_target(compare, y, likelihood):
    assert compare(X[["a"]], y).likelihood == likelihood


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"candidates": {"m": ["a", "bb"]}}, 'Candidate "m": there is no column "bb".*Did you mean "b"'),
        ({"candidates": {"m": ["s(c)"]}}, '"c" is a category'),
        ({"candidates": {"m": ["a:c"]}}, r'needs "a" beside it.*a\*c'),
        ({"candidates": {"m": ["a", "b"], "n": ["b", "a"]}}, '"m" and "n" are the same model'),
        ({"candidates": [["a"]]}, "names to lists"),
        ({"keep": ["z"]}, 'keep: there is no column "z"'),
        ({"prior": "zellner"}, 'Did you mean "zellner-siow"'),
        ({"likelihood": "poisson"}, "no count"),
        ({"likelihood": "bernoulli"}, "more than two values"),
        ({"exposure": "b"}, "no count, as an exposure needs"),
        ({"y": X.c}, '"c" has 3 values.*list them from the lowest in order='),
        ({"order": {"c": ["z"]}}, 'column "c" has no level "z"'),
        ({"order": ["p"]}, "order= must give some columns' levels"),
        ({"event": X.a > 0}, 'row 3, column "y": the time -[.0-9]+ is negative'),
        ({"y": X.b, "event": X.a > 9}, "no event at all"),
        ({"y": X.b, "event": "c"}, 'row 0, column "c": "." is neither 1'),
        ({"y": X.b, "likelihood": "cox"}, "needs event="),
        ({"y": X.b.round(), "likelihood": "binomial"}, "needs the column of trials"),
        (
            {"X": X.assign(n=4), "y": np.arange(80), "likelihood": "binomial", "exposure": "n"},
            "row 5.*5 successes .* 4 trials",
        ),
        ({"X": X.assign(c="p"), "treatment": "c"}, '"c" has only one arm'),
        ({"treatment": "a"}, "80 values, and a treatment may have 50 arms"),
        ({"treatment": "c", "groups": "c"}, "cannot have another role"),
        ({"y": Y * 0}, "nothing to explain"),
        ({"y": Y[:-1]}, "80 rows but y has 79"),
        ({"y": Y * 1e200}, '"y" has numbers too large'),
        ({"y": Y * 1e-200}, '"y" has numbers too small'),
        ({"y": Y * np.nan}, "Every row has a gap"),
        ({"X": X.assign(b=X.b.mask(X.index == 7, np.inf))}, 'column "b".*row 7|row 7.*column "b"'),
        ({"X": X[:3], "y": Y[:3]}, "3 rows"),
        ({"X": np.ones((80, 5001))}, "5,001 coefficients"),
    ],
)
def test_bad_input_names_its_cause(compare, changes, cause):
    with pytest.raises(tb.InputError, match=cause):
        compare(**{"X": X, "y": Y} | changes)


def test_inclusion_probabilities_and_intervals_are_calibrated_under_the_prior(compare):
    draw, said, truths, held = np.random.default_rng(0), [], [], []
    for _ in range(150):
        columns = draw.normal(size=(12, 4)) + draw.normal(size=(12, 1))
        has = draw.random(4) < draw.random()
        centred, slopes = (columns - columns.mean(0))[:, has], np.zeros(4)
        slopes[has] = np.linalg.solve(np.linalg.cholesky(centred.T @ centred / 12).T, draw.normal(size=has.sum()))
        found = compare(columns, columns @ slopes + draw.normal(size=12), None, "gaussian", "unit")
        said += found.inclusion.values()
        truths += list(has)
        held += [
            coefficient[4] < slope < coefficient[5]
            for coefficient, slope in zip(found.coefficients.values(), slopes, strict=True)
            if slope
        ]
    runs = pd.DataFrame({"said": said, "truth": truths}).groupby(np.digitize(said, [0.25, 0.5, 0.9])).mean()
    assert (runs.said - runs.truth).abs().max() < 0.08
    assert np.mean(held) == pytest.approx(0.95, abs=0.03)
