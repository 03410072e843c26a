"""problem=fit, and what it shares with the other problems that learn from a table."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from tests.checks import assert_close

PREDICT = ("problem=predict", "model_path=out/model.safetensors", "data.path=churn.csv", "out=new")


@pytest.fixture
def churn(command):
    draw, rows = np.random.default_rng(0), 600
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(draw.permutation(rows), "D")
    table = pd.DataFrame(
        {"joined": days, "calls": draw.normal(size=rows).round(2), "plan": draw.choice(["a", "<b>"], rows)}
    )
    table["left"] = np.where(2 * table.calls + 2 * (table.plan == "a") + draw.logistic(size=rows) > 4, "yes", "no")
    table.to_csv("churn.csv", index=False)
    return table


def test_classes_are_measured_as_scikit_learn_does_and_the_threshold_is_saved(command, churn):
    results = command.results("problem=fit", "data.path=churn.csv", "problem.threshold=0.2")
    assert "finds" in command.capsys.readouterr().out.splitlines()[1]  # a rare class, so not accuracy
    tested = pd.read_csv("out/predictions.csv")
    truth, chances = tested.actual == "yes", tested["P(yes)"]
    assert (tested.predicted == "yes").equals(chances >= 0.2)
    assert (results["rows_read"], results["task"], results["positive"]) == (600, "classify", "yes")
    assert_close(results["test_auc"], metrics.roc_auc_score(truth, chances))
    assert_close(results["test_log_loss"], metrics.log_loss(truth, chances))
    assert_close(results["test_accuracy"], metrics.accuracy_score(tested.actual, tested.predicted))
    for row in (row for row in results["by_threshold"] if row["flagged"]):
        expected = metrics.precision_recall_fscore_support(truth, chances >= row["threshold"], average="binary")
        assert_close([row["precision"], row["recall"]], expected[:2])
    for row in results["lift"]:
        assert_close(row["lift"], truth[chances.nlargest(round(row["top"] * len(truth))).index].mean() / truth.mean())
    bins = results["calibration_by_class"]["yes"]
    assert_close([np.dot(bins["rows"], bins[key]) for key in ("claimed", "observed")], [chances.sum(), truth.sum()])

    assert list(results["importances"]) == ["calls", "plan", "joined"]
    page = Path("out/report.html").read_text("utf-8")
    assert page.index("How good it is") < page.index("What matters") < page.index("Where it goes wrong")
    assert "rises from" in page
    assert '"<b>"' not in page

    command.run(*PREDICT)
    new = pd.read_csv("new/predictions.csv")
    assert (new.predicted == "yes").equals(new["P(yes)"] >= 0.2)
    # The saved model has seen the test rows, so it gives them more than the tested one did.
    assert metrics.log_loss(truth, new["P(yes)"].iloc[tested.line - 2]) < results["test_log_loss"]


def test_a_number_is_tested_on_the_latest_rows(command, churn):
    results = command.results("problem=fit", "data.path=churn.csv", "data.target=calls", "data.split=last")
    tested = pd.read_csv("out/predictions.csv")
    assert set(tested.line - 2) == set(churn.joined.nlargest(150).index)
    assert_close(results["test_rmse"], metrics.root_mean_squared_error(tested.actual, tested.predicted))
    assert 'Took "calls" for a number' in command.capsys.readouterr().out


def test_without_dates_the_latest_rows_are_the_last_streamed_or_not(command, churn):
    for stream in ("true", "false"):
        command.run(
            "problem=classify",
            "data.path=churn.csv",
            "data.ignore=[joined]",
            "data.split=last",
            f"data.stream={stream}",
        )
        assert len(pd.read_csv("out/predictions.csv")) == 150
    churn.drop(columns="joined").to_csv("churn.csv", index=False)
    command.run("problem=classify", "data.path=churn.csv", "data.split=last")
    assert pd.read_csv("out/predictions.csv").line.tolist() == list(range(452, 602))


@pytest.mark.parametrize(
    "settings",
    ["fit", "classify", "boost model.learner=tree", "boost model.rounds=60"],
)
def test_every_model_learns_from_all_rows_and_gives_reasons(command, churn, settings):
    results = command.results(*f"problem={settings}".split(), "data.path=churn.csv", "data.test_fraction=0")
    assert (results["train_rows"], results["test_rows"]) == (600, 0)
    command.run(*PREDICT, "problem.reasons=true")
    new = pd.read_csv("new/predictions.csv")
    extreme = new[(new.calls > 1.7) & (new.predicted == "yes")]
    assert len(extreme) > 5
    assert extreme.reason_1.str.match(r"calls is [\d.]+ \(odds up").mean() > 0.8


def test_so_do_a_regression_and_a_hard_margin(command, churn):
    churn.assign(left=3 * churn.calls + churn.index % 2).to_csv("churn.csv", index=False)
    command.run("problem=regress", "data.path=churn.csv", "data.test_fraction=0")
    command.run(*PREDICT, "problem.reasons=true")
    far = pd.read_csv("new/predictions.csv")[churn.calls.abs() > 1]
    sizes = far.reason_1.str.extract(r"calls is .* \((.*)\)")[0].astype(float)
    assert np.polyfit(far.calls, sizes, 1)[0] == pytest.approx(3, abs=0.1)
    churn.assign(left=churn.calls > 0)[churn.calls.abs() > 0.5][::5].to_csv("churn.csv", index=False)
    command.run("problem=boost", "data.path=churn.csv", "data.test_fraction=0", "model.learner=svm")
    command.run(*PREDICT, "problem.reasons=true")
    assert pd.read_csv("new/predictions.csv").reason_1.str.startswith("calls").all()


def test_a_leak_and_a_useless_model_are_warned_of(command, churn):
    churn.assign(refund=(churn.left == "yes") * (churn.calls + 9)).to_csv("leak.csv", index=False)
    command.run("problem=classify", "data.path=leak.csv", "data.target=left")
    assert '"refund" alone gives "left" away' in command.capsys.readouterr().out
    command.run("problem=classify", "data.path=churn.csv", "data.ignore=[calls,plan]")
    said = command.capsys.readouterr().out
    assert "no better than the baseline" in said
    assert "away" not in said


def test_of_two_common_classes_yes_is_the_one_looked_for(command, churn):
    churn.assign(left=churn.calls + (churn.plan == "a") > 0).to_csv("churn.csv", index=False)
    assert str(command.results("problem=classify", "data.path=churn.csv")["positive"]) == "True"
    assert "one of the classes" in command.error("problem=classify", "data.path=churn.csv", "problem.positive=maybe")


def test_a_wide_table_and_dates_that_mean_never(command):
    draw = np.random.default_rng(0)
    table = pd.DataFrame(draw.normal(size=(120, 210)).round(2)).add_prefix("g")
    table["until"] = np.where(np.arange(120) % 2, "9999-12-31", "2020-01-01")
    table["y"] = table.g7 - table.g150 + 3 * (np.arange(120) % 2) + draw.normal(0, 0.1, 120)
    table.to_csv("wide.csv", index=False)
    assert set(list(command.results("problem=fit", "data.path=wide.csv")["importances"])[:3]) == {"g7", "g150", "until"}
