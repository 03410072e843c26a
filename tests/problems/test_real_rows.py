"""Groups, later rows, weights and exposures on the command line, and what the summary and `predict` tell."""

import numpy as np
import pandas as pd
import pytest

from tests.checks import assert_close
from tests.ensemble.test_real_rows import daily, panel, plain

PROBLEMS = ["problem=fit", "problem=regress", "problem=boost model.learner=tree"]


def save(name, X, y):
    X.assign(y=y).to_csv(name, index=False)


@pytest.mark.parametrize("problem", [*PROBLEMS, "problem=classify"])
def test_whole_groups_are_tested_and_new_files_need_not_name_theirs(command, problem):
    X, y = panel(40)
    y = np.where(y > 0, "high", "low") if "classify" in problem else y
    save("t.csv", X, y)
    found = command.results(*problem.split(), "data.path=t.csv", "data.group=who")
    tested = X.who[pd.read_csv("out/predictions.csv").line - 2]
    assert set(tested.value_counts()) == {5}
    assert 'The test score is for new groups of "who": none of its 10 was in training.' in found["notes"]
    save("new.csv", X.drop(columns="who"), y)
    command.run(
        "problem=predict", "model_path=out/model.safetensors", "data.path=new.csv", "out=new", "problem.reasons=true"
    )
    assert pd.read_csv("new/predictions.csv").predicted.notna().all()


def test_repeats_are_kept_together_unless_overruled_and_an_identifier_is_pointed_out(command):
    X, y = plain(60)
    rows = np.arange(60).repeat(4)
    save("t.csv", X.assign(customer_id=np.arange(60)).iloc[rows], np.where(y.iloc[rows].index % 2, "yes", "no"))
    settings = "problem=boost", "model.learner=tree", "data.path=t.csv", "data.ignore=[customer_id]"
    found = command.results(*settings)
    assert found["test_accuracy"] < 0.75
    assert "data.group=false" in " ".join(found["notes"])
    assert "data.group=customer_id" in " ".join(found["notes"])
    assert command.results(*settings, "data.group=false")["test_accuracy"] > 0.8


@pytest.mark.parametrize("problem", PROBLEMS)
def test_a_shift_in_the_last_rows_is_told(command, capsys, problem):
    X, y = daily(300)
    save("t.csv", X, y - 0.1 * np.arange(300) + 6 * (X.index >= 225))
    found = command.results(*problem.split(), "data.path=t.csv", "data.time=day")
    rows = pd.read_csv("out/predictions.csv")
    assert rows.line.min() == 227
    assert found["test_r2"] == pytest.approx(1 - ((rows.actual - rows.predicted) ** 2).mean() / rows.actual.var(ddof=0))
    printed = " ".join(capsys.readouterr().out.split())
    assert "Warning: The 95% intervals hold only" in printed
    assert "too low on average" in printed


@pytest.mark.parametrize("problem", ["problem=regress model.basis=linear", "problem=classify model.calibrate=false"])
def test_a_weight_is_the_row_so_many_times(command, problem):
    X, y = plain(80)
    table = X.round().assign(n=np.arange(80) % 3 + 1, split=np.where(X.index < 50, "train", "test"))
    table["y"] = y if "regress" in problem else np.where(y > 0, "high", "low")
    table.to_csv("weighted.csv", index=False)
    table.loc[table.index.repeat(table.n)].drop(columns="n").to_csv("long.csv", index=False)
    keys = ["test_rmse", "mean_rmse", "test_r2"] if "regress" in problem else ["test_accuracy", "test_log_loss"]
    weighted = command.results(*problem.split(), "data.path=weighted.csv", "data.weight=n")
    long = command.results(*problem.split(), "data.path=long.csv")
    assert_close([weighted[key] for key in keys], [long[key] for key in keys], 1e-6)


@pytest.mark.parametrize("problem", PROBLEMS)
def test_a_saved_model_keeps_its_exposure(command, problem):
    draw = np.random.default_rng(0)
    X = pd.DataFrame({"x": draw.integers(2, size=400), "years": draw.uniform(0.5, 2, 400), "share": draw.random(400)})
    save("t.csv", X, draw.poisson(X.years * (1 + X.x)))
    command.run(*problem.split(), "data.path=t.csv", "data.exposure=years", "data.weight=share")
    pd.DataFrame({"x": 1, "years": [1, 10]}).to_csv("new.csv", index=False)
    command.run("problem=predict", "model_path=out/model.safetensors", "data.path=new.csv", "out=new")
    one, ten = pd.read_csv("new/predictions.csv").predicted
    assert (one, ten) == (pytest.approx(2, rel=0.2), pytest.approx(10 * one))


def test_predict_scores_a_file_that_has_the_target_and_names_what_drifted(command):
    X, y = plain(300)
    save("t.csv", X, y)
    command.run("problem=regress", "model.basis=linear", "data.path=t.csv", "out=model")
    X, y = plain(300, seed=1)
    settings = "problem=predict", "model_path=model/model.safetensors", "data.path=new.csv"
    save("new.csv", X, y.where(X.index > 9))
    found, rows = command.results(*settings), pd.read_csv("out/predictions.csv").dropna()
    assert found["rows_scored"] == 290
    assert found["test_rmse"] == pytest.approx(np.sqrt(((rows.y - rows.predicted) ** 2).mean()))
    assert found["coverage"]["0.95"] == pytest.approx(rows.y.between(rows.lower_95, rows.upper_95).mean())
    assert "drifted" not in " ".join(found["notes"])
    save("new.csv", X.assign(a=X.a / 60, b=np.nan), y)
    notes = " ".join(command.results(*settings)["notes"])
    assert 'The values of "a" have drifted' in notes
    assert 'Every row lacks "b"' in notes


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("problem=fit data.group=whom", 'no column "whom" (data.group)'),
        ("problem=fit data.group=one", "only one group"),
        ("problem=fit data.group=y data.target=y", '"y" is data.group'),
        ("problem=fit data.exposure=zero", 'line 4, column "zero": the exposure 0 is not positive'),
        ("problem=fit data.weight=a", 'column "a": the weight -'),
        ("problem=boost data.exposure=one data.stream=true", "data.exposure needs all the rows in memory"),
    ],
)
def test_a_mistake_is_named(command, arguments, cause):
    X, y = panel(10)
    save("t.csv", X.assign(one=1, zero=(X.index != 2) * 1), y.abs())
    assert cause in command.error(*arguments.split(), "data.path=t.csv")


def test_repeats_are_told_of_where_the_user_chose_the_test_rows(command):
    X, y = plain(60)
    rows = np.tile(np.arange(60), 3)
    save("t.csv", X.iloc[rows].assign(split=np.where(np.arange(180) < 120, "train", "test")), y.iloc[rows])
    assert "100% of the test rows are of groups" in " ".join(
        command.results("problem=regress", "data.path=t.csv")["notes"]
    )
    save("train.csv", X.iloc[rows], y.iloc[rows])
    found = command.results("problem=fit", "data.path=train.csv", "data.test_path=t.csv")
    assert "data.group=false" in " ".join(found["notes"])
