from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import torchbayes as tb
from tests.checks import assert_close


def regress(command, table, *settings):
    table.to_csv("table.csv", index=False)
    return command.results("problem=regress", "data.path=table.csv", *settings)


def test_prices_with_gaps_get_positive_predictions_and_each_columns_effect(command):
    draw = np.random.default_rng(0)
    size, age, junk = draw.uniform(size=(3, 600))
    grade = draw.choice(["$a$", "<b>", "c"], 600)
    logs = 3 * size + np.sin(9 * age) + (grade == "c") * (1 + 2 * size) + 0.1 * draw.normal(size=600)
    table = pd.DataFrame({"size": size, "age": age, "junk": junk, "grade": grade, "price": np.exp(logs)})
    results = regress(command, table.assign(junk=table.junk.where(junk > 0.1)))
    assert (results["basis"], results["likelihood"]) == (str(tb.AdditiveBasis()), "lognormal")
    strong = {name for name, effect in results["effects"].items() if effect["log_bayes_factor"] > 10}
    assert strong == {"size", "age", "grade", "size*grade"}
    assert results["coverage"]["0.95"] > 0.9
    assert pd.read_csv("out/predictions.csv").lower_95.min() > 0
    assert {"effects.png", "pairs.png"} <= {file.name for file in Path("out/figures").iterdir()}
    page = Path("out/report.html").read_text("utf-8")
    assert "Numbers are missing in" in page
    assert "Coefficients" not in page


def test_daily_counts_follow_the_weekday(command):
    days = pd.date_range("2023-01-01", periods=400)
    means = np.where(days.day_of_week < 5, 30, 2)
    results = regress(command, pd.DataFrame({"day": days, "calls": np.random.default_rng(0).poisson(means)}))
    assert (results["likelihood"], next(iter(results["effects"]))) == ("negative_binomial", "day (weekday)")
    assert results["test_rmse"] < 1.2 * np.sqrt(means.mean())


@pytest.mark.parametrize("stream", ["true", "false"])
def test_a_column_of_many_levels_is_used_and_a_new_level_gets_their_spread(command, stream):
    draw = np.random.default_rng(0)
    effects, store = 10 * draw.normal(size=300), draw.integers(300, size=3000)
    table = pd.DataFrame({"store": [f"s{each}" for each in store], "y": effects[store] + draw.normal(size=3000)})
    assert regress(command, table, f"data.stream={stream}")["test_rmse"] < 1.2
    Path("new.csv").write_text("store\nS7\nunheard of\n")
    command.run("problem=predict", "model_path=out/model.safetensors", "data.path=new.csv", "out=new")
    found = pd.read_csv("new/predictions.csv")
    halves = (found.upper_95 - found.lower_95) / 2
    assert halves.tolist() == pytest.approx([1.96, 1.96 * effects.std()], rel=0.15)
    assert "more than 255 different texts" in command.error("problem=regress", "data.path=table.csv", "model.basis=rbf")


@pytest.mark.parametrize(
    "settings",
    [
        "model.basis=additive model.basis.interactions=null",
        "model.basis=additive model.noise_variance=0.5",
        "model.basis=additive model.alpha=ard",
        "model.basis=linear model.likelihood=negative_binomial",
        "model.basis=linear model.likelihood=auto",
        "model.likelihood=lognormal",
        "model.alpha=0",
        "model.noise_variance=varying",
    ],
)
def test_any_settings_beat_the_mean_and_save_what_they_report(command, settings):
    draw = np.random.default_rng(0)
    x = draw.uniform(size=120)
    table = pd.DataFrame({"x": x, "y": draw.poisson(np.exp(3 + 2 * x))})
    results = regress(command, table, *settings.split())
    assert results["test_rmse"] < results["mean_rmse"] / 2
    found, model = pd.read_csv("out/predictions.csv"), tb.load("out/model.safetensors")
    assert_close(model(table[["x"]].iloc[found.line - 2]), found.predicted)


def test_a_test_value_that_the_likelihood_rules_out_is_told(command):
    table = pd.DataFrame({"x": range(40), "y": [*np.exp(np.arange(39) / 9 + np.sin(np.arange(39)) / 9), 0]})
    split = ["train", "test"] * 20
    assert regress(command, table.assign(split=split), "model.likelihood=lognormal")["test_log_density"] == "-inf"
    assert "rules out" in command.capsys.readouterr().out


def test_a_date_as_the_target_is_refused(command):
    pd.DataFrame({"x": range(30), "due": pd.date_range("2024-01-01", periods=30)}).to_csv("table.csv", index=False)
    assert '"due" holds dates' in command.error("problem=regress", "data.path=table.csv")


def test_a_saved_classifier_gives_labels_and_probabilities(command):
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=60)})
    model = tb.BasisRegression(likelihood="categorical").fit(table, np.where(table.x > 0, "up", "down"))
    tb.save(model, "model.safetensors")
    table.to_csv("new.csv", index=False)
    command.run("problem=predict", "model_path=model.safetensors", "data.path=new.csv")
    found = pd.read_csv("out/predictions.csv")
    assert found.predicted.tolist() == model.predict(table).tolist()
    assert_close(found[["P(down)", "P(up)"]].to_numpy(), model.predict_proba(table))


def test_zeros_and_ones_are_called_classes_and_one_model_has_one_evidence(command):
    settings = "problem=regress", "data.bundled=birthwt", "data.target=low"
    found = command.results(*settings, "data.ignore=[bwt]")
    assert any("classes" in note and "problem=fit" in note and "problem=compare" in note for note in found["notes"])
    assert found["log_evidence"] == found["candidates"][0]["log_evidence"]
    assert command.results(*settings, "data.columns=[]")["log_evidence"] == pytest.approx(found["log_evidence"], abs=5)
    assert "data.columns is empty" in command.error("problem=fit", *settings[1:], "data.columns=[]")
