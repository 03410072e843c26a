"""Costs, and the checks of new rows, in the command and in the library."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import torchbayes as tb
from tests.checks import assert_close
from tests.problems.test_segment import printed


def loans(rows, seed=0, shift=0.0):
    draw = np.random.default_rng(seed)
    X = pd.DataFrame({"debt": draw.normal(shift, 1, rows), "term": draw.choice(["term_36", "term_60"], rows)})
    odds = 1.2 * X.debt + (X.term == "term_60") - 3
    return X.assign(bad=np.where(odds + draw.logistic(size=rows) > 0, "bad", "good"))


MODELS = {
    "fit": tb.Ensemble,
    "classify": tb.NaiveBayes,
    "boost": lambda: tb.Booster(tb.TreeLearner(), rounds="auto"),
    "regress": lambda: tb.BasisRegression(tb.AdditiveBasis(), likelihood="auto"),
}


@pytest.mark.parametrize(
    ("problem", "costs"), [("fit", "[1,9]"), ("classify", "{false_negative:9,false_positive:1}"), ("boost", "[2,18]")]
)
def test_costs_set_a_threshold_that_a_loaded_model_obeys(command, problem, costs):
    loans(400).to_csv("t.csv", index=False)
    assert command.results(f"problem={problem}", "data.path=t.csv", f"problem.costs={costs}")["threshold"] == 0.1
    assert "The saved model holds" in printed(command)
    model, X = tb.load("out/model.safetensors"), loans(200, 1).drop(columns="bad")
    assert model.predict(X).tolist() == np.where(model.predict_proba(X)[:, 0] >= 0.1, "bad", "good").tolist()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"costs": [1, 0]}, "In costs, false_negative must be"),
        ({"costs": 5}, "a false alarm and of a miss"),
        ({"costs": [1, 2], "threshold": 0.5}, "either costs or a threshold"),
    ],
)
def test_bad_costs_are_named(given, cause):
    X = loans(100)
    with pytest.raises(tb.InputError, match=cause):
        tb.evaluate(tb.NaiveBayes().fit(X.drop(columns="bad"), X.bad), X, X.bad, **given)


@pytest.mark.parametrize("name", MODELS)
def test_the_library_checks_new_rows_as_the_command_does(name):
    X = loans(300)
    model = MODELS[name]().fit(X.drop(columns="bad"), X.bad)
    assert_close(model({"debt": [1.0], "term": ["TERM_60 "]}), model({"debt": [1.0], "term": ["term_60"]}))
    with pytest.warns(tb.ModelWarning, match='"term" has values that training never saw.*"term_84"'):
        model.predict({"debt": [1.0], "term": ["term_84"]})
    rows = pd.DataFrame({"debt": [1.0, np.nan], "term": ["term_60", None]})
    with pytest.warns(tb.ModelWarning, match="1 row with no value at all.*row 1"):
        model.predict_proba(rows)
    assert sum("no value at all" in note for note in tb.evaluate(model, rows).notes) == 1


def test_drift_is_judged_on_the_predictions_and_reasons_on_the_class_that_is_looked_for():
    X = loans(2_000)
    model = tb.Ensemble().fit(X.drop(columns="bad"), X.bad)
    usual, moved = (tb.evaluate(model, loans(2_000, 1, shift)) for shift in (0, 0.55))
    assert "drifted" not in str(usual.warnings) and (moved.drift.moved < moved.drift.limit).all()
    assert 'the mean chance of "bad" is' in str(moved.warnings)
    assert "odds up" in usual.reasons({"debt": [1.0], "term": ["term_60"]}).reason_1[0]


def test_a_loans_number_is_left_out_and_its_grade_is_no_identifier(command):
    grades = [letter + digit for letter in "ABCDEFG" for digit in "12345"]
    loans(350).assign(loan_id=range(1_000, 1_350), grade=grades * 10).to_csv("t.csv", index=False)
    results = command.results("problem=fit", "data.path=t.csv", "data.target=bad")
    told = printed(command)
    assert "loan_id" not in results["drift"] and '"loan_id": it only numbers' in told and "identifier" not in told


def test_a_figure_of_many_levels_has_those_that_matter_and_counts_the_rest(tmp_path):
    codes = np.r_[np.arange(19).repeat(30), np.full(15, 19)]
    X, y = pd.DataFrame({"shop": [f"s{code}" for code in codes]}), 9.0 * (codes == 19) + np.sin(np.arange(585))
    found = tb.evaluate(tb.BasisRegression(tb.AdditiveBasis()).fit(X, y), X, y)
    assert "s19" in found.effects["shop"].index and "8 more are left out" in Path(found.report(tmp_path)).read_text()


@pytest.mark.parametrize("settings", [["data.ignore=[who]"], ["data.group=who", "data.stream=true"]])
def test_a_streams_copies_and_groups_stay_on_one_side(command, settings):
    table = pd.concat([loans(200).assign(who=range(200), noise=np.sin(np.arange(200)))] * 3).sample(
        frac=1, random_state=0
    )
    Path("parts").mkdir()
    table[:250].to_csv("parts/a.csv", index=False)
    table[250:].to_csv("parts/b.csv", index=False)
    results = command.results("problem=classify", "data.path=parts", "data.target=bad", *settings)
    tested = pd.read_csv("out/predictions.csv").groupby("P(bad)").size()
    assert results["test_rows"] == 150 and len(tested) == 50 and (tested == 3).all()


def test_a_folders_near_copies_stay_on_one_side(command):
    draw = np.random.default_rng(0)
    table = pd.DataFrame(draw.normal(size=(150, 6)).repeat(4, 0) + draw.normal(size=(600, 6)) / 1e3).add_prefix("x")
    table = table.assign(y=draw.choice(["no", "yes"], 150).repeat(4)).sample(frac=1, random_state=0)
    Path("parts").mkdir()
    table[:250].to_csv("parts/a.csv", index=False)
    table[250:].to_csv("parts/b.csv", index=False)
    results = command.results("problem=boost", "data.path=parts", "model.learner=tree", "model.rounds=30")
    assert "as whole groups" in results["notes"][0] and results["test_accuracy"] < 0.7
