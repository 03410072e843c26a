import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics

from torchbayes.data import bundled_path


def bundled(name):
    return f"data.path={bundled_path(name)}"


@pytest.fixture
def line(command):
    x = np.linspace(0, 1, 40)
    table = pd.DataFrame({"2024": 3 * x + 0.01 * np.sin(99 * x), "x": x})
    table.to_csv("line.csv", index=False)
    return table


def test_classify_writes_the_predictions_that_it_scored(command):
    results = command.results("problem=classify", bundled("nursery"), "data.target=decision")
    predictions = pd.read_csv("out/predictions.csv")
    assert results["rows_read"] == 12960
    assert (predictions.predicted == predictions.actual).mean() == pytest.approx(results["test_accuracy"])
    assert results["test_accuracy"] > 0.88
    lines = pd.read_csv(bundled_path("nursery")).decision[predictions.line - 2]
    assert lines.tolist() == predictions.actual.tolist()
    assert list(Path("out/figures").glob("*.png"))


def test_classify_reports_what_scikit_learn_measures_and_warns_of_repeats(command):
    draw = np.random.default_rng(0)
    y = draw.choice(["a", "b", "c"], 400)
    size, colour = draw.normal(size=400) + (y == "a"), np.where(draw.random(400) < 0.5, y, "z")
    table = {
        "id": range(400),
        "cm": size,
        "inches": size / 2.54,
        "colour": colour,
        "code": pd.factorize(colour)[0],
        "y": y,
    }
    pd.DataFrame(table).to_csv("t.csv", index=False)
    results = command.results("problem=classify", "data.path=t.csv", "model.likelihood={inches:binned}")
    rows = pd.read_csv("out/predictions.csv")
    assert list(results["likelihoods"].values()) == ["ignored", "gaussian", "binned", "categorical", "categorical"]
    assert results["confusion_matrix"] == metrics.confusion_matrix(rows.actual, rows.predicted).tolist()
    assert results["test_log_loss"] == pytest.approx(metrics.log_loss(rows.actual, rows.filter(like="P(")))
    precision, recall, _, _ = metrics.precision_recall_fscore_support(rows.actual, rows.predicted)
    assert [(row["precision"], row["recall"]) for row in results["by_class"].values()] == list(
        zip(precision, recall, strict=True)
    )
    assert '"inches" nearly repeats "cm"; "code" nearly repeats "colour"' in command.capsys.readouterr().out


def test_classify_a_folder_of_texts(command):
    for label, word in (("sport", "goal"), ("money", "bank")):
        Path("texts", label).mkdir(parents=True)
        for number in range(8):
            Path("texts", label, f"{number}.txt").write_text(f"The {word} of the day, number {number}")
    results = command.results("problem=classify", "data.path=texts")
    assert (results["rows_read"], results["test_accuracy"]) == (16, 1)
    assert results["strongest_words"]["text"]["money"][0] == "bank"
    assert pd.read_csv("out/predictions.csv").file.str.endswith(".txt").all()


def test_boost_follows_a_split_column(command, shared):
    results = command.results(
        "problem=boost",
        f"data.path={shared.path('banana.csv')}",
        "model.learner.beta=4",
        "model.loss=exponential",
    )
    assert 1 - results["test_accuracy"] == pytest.approx(
        shared.reference("banana")["exponential"]["after_rounds"]["100"]["test_error"], abs=0.003
    )


def test_boost_needs_no_settings_on_banana(command, shared):
    assert command.results("problem=boost", f"data.path={shared.path('banana.csv')}")["test_accuracy"] >= 0.885


def test_boost_points_at_a_mislabelled_row_among_three_classes(command):
    draw = np.random.default_rng(0)
    kind = np.arange(150) % 3
    table = pd.DataFrame(4 * kind[:, None] + draw.normal(size=(150, 2)), columns=["a", "b"]).assign(
        split=np.repeat(["train", "test"], 75), kind=kind
    )
    table.loc[9, "kind"] = 2
    table.to_csv("t.csv", index=False)
    results = command.results("problem=boost", "data.path=t.csv", "model.rounds=5", "model.shrinkage=0.5")
    assert pd.read_csv("out/heaviest_rows.csv").line[0] == 9 + 2
    assert results["test_error_by_round"][-1] == pytest.approx(1 - results["test_accuracy"])
    table.assign(a=table.a.mask(kind == 1)).to_csv("t.csv", index=False)
    assert "model.learner=stump" in command.error("problem=boost", "data.path=t.csv", "model.learner=svm")
    assert command.results("problem=boost", "data.path=t.csv")["test_accuracy"] > 0.9
    assert command.results("problem=boost", "data.path=t.csv", "model.learner=stump")["test_accuracy"] > 0.9


def test_segment_a_table_and_a_recording(command):
    assert command.results("problem=segment", bundled("nile"))["changepoints"] == [28]
    assert "1899" in command.capsys.readouterr().out
    assert pd.read_csv("out/segments.csv").stop.tolist() == [28, 100]
    results = command.results("problem=segment", bundled("hello"), "problem.method=exact")
    assert results["seconds"] == pytest.approx([0.786, 1.316], abs=0.1)


def test_dates_label_the_changes_and_gaps_keep_their_rows(command):
    level = np.repeat([5.0, 25], 40) + np.random.default_rng(0).normal(size=80)
    level[[3, 7]] = np.nan
    pd.DataFrame({"sales": level, "when": pd.date_range("2024-01-01", periods=80)}).to_csv("s.csv", index=False)
    results = command.results("problem=segment", "data.path=s.csv", "problem.truth=[38]")
    assert (results["changepoints"], results["times"], results["rows_left_out"]) == ([40], ["2024-02-10"], 2)
    assert (results["method"], results["f1"]) == ("auto", 1)
    assert results["covering"] == pytest.approx((38 * 38 / 40 + 42 * 40 / 42) / 80)
    assert pd.read_csv("out/segments.csv")["mean of sales"].tolist() == pytest.approx(
        [np.nanmean(level[:40]), level[40:].mean()]
    )
    results = command.results("problem=segment", "data.path=s.csv", "model.penalty=1")
    assert (results["method"], np.argmax(results["scores_by_count"])) == ("exact", 1)


def test_a_recording_gets_speaker_turns_in_both_formats(command):
    results = command.results("problem=segment", bundled("sentences"))
    assert results["seconds"] == pytest.approx([5.654, 12.866], abs=0.5)
    fields = [line.split() for line in Path("out/turns.rttm").read_text().splitlines()]
    labels = pd.read_csv("out/labels.txt", sep="\t", header=None)
    assert [(len(line), line[7]) for line in fields] == [(10, f"speaker_{n}") for n in range(3)]
    assert [float(line[3]) + float(line[4]) for line in fields] == pytest.approx(labels[1].tolist())


@pytest.mark.parametrize("basis", ["auto", "linear", "polynomial"])
def test_regress_on_a_column_named_like_a_number(command, line, basis):
    results = command.results("problem=regress", "data.path=line.csv", "data.target=2024", f"model.basis={basis}")
    predictions = pd.read_csv("out/predictions.csv")
    assert predictions.actual.tolist() == pytest.approx(line["2024"][predictions.line - 2].tolist())
    assert results["test_rmse"] == pytest.approx(np.sqrt(((predictions.actual - predictions.predicted) ** 2).mean()))
    assert results["test_rmse"] < 0.02


@pytest.mark.parametrize("name", ["données.csv", "data (1).csv", "a,b.csv", "~/x.csv", "it's [a]=${b}.csv"])
def test_paths_work_as_typed(command, line, tmp_path, name):
    command.monkeypatch.setenv("HOME", str(tmp_path))
    line.to_csv(name, index=False)
    assert command.results("problem=regress", f"data.path={name}")["rows_read"] == 40


def test_regress_reads_dates_and_categories_and_ignores_units(command):
    draw = np.random.default_rng(0)
    days, shop = np.arange(200), draw.choice(["north", "south"], 200)
    sales = 0.5 * days + 10 * (shop == "south") + draw.normal(size=200)
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    table = pd.DataFrame({"name": [f"sale {n}" for n in days], "date": dates, "shop": shop, "sales": sales})
    table.assign(blank=None).to_csv("a.csv", index=False)
    table.assign(date=dates.strftime("%d/%m/%Y"), sales=1e6 * sales + 1e9).to_csv("b.csv", index=False)
    plain, other = (command.results("problem=regress", f"data.path={name}.csv", "data.target=sales") for name in "ab")
    assert plain["basis"] == other["basis"] == plain["candidates"][0]["basis"] == "LinearBasis()"
    assert other["test_rmse"] == pytest.approx(1e6 * plain["test_rmse"])
    terms = {name: term["value"] for name, term in plain["coefficients"].items()}
    assert (terms["date"], terms["shop=south"] - terms["shop=north"]) == pytest.approx((0.5, 10), rel=0.03)
    table.assign(date=[f"01/0{n % 9 + 1}/2024" for n in days]).to_csv("c.csv", index=False)
    assert "data.dayfirst" in command.error("problem=regress", "data.path=c.csv")


def test_multirun_gives_each_job_a_folder(command):
    command.run("-m", "problem=boost", bundled("banana"), "model.learner=stump", "model.rounds=2,5", "out=my sweep")
    assert [json.loads(Path(f"my sweep/{job}/results.json").read_text())["rounds"] for job in (0, 1)] == [
        2,
        5,
    ]


def test_the_seed_decides_the_split(command, line):
    first, again, other = (
        command.results("problem=regress", "data.path=line.csv", f"seed={seed}") for seed in (1, 1, 2)
    )
    assert first == again != other


def test_a_problems_settings_are_printed_and_nothing_runs(command, capsys):
    command.run("--cfg", "job", "problem=forecast")
    assert "backtest: true" in capsys.readouterr().out and not Path("out").exists()


def test_help_names_every_problem(command):
    with pytest.raises(SystemExit, match="0"):
        command.run("--help")
    printed = command.capsys.readouterr().out
    for file in (Path(__file__).parents[2] / "conf/problem").iterdir():
        assert f"problem={file.stem} " in printed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("problem=clasify", 'Did you mean "classify"?'),
        ("problem=regress", "data.path=FILE"),
        ("problem=regress data.path=lime.csv", 'lime.csv: no such file. Did you mean "line.csv"?'),
        ("problem=regress data.path=line.csv data.target=y", 'no column "y"'),
        ("problem=regress data.pth=line.csv", 'Did you mean "data.path"?'),
        ("problem=regress data.path=line.csv +model.alfa=1", 'no setting "model.alfa"'),
        ("problem=regress data.path=line.csv model.basis=rbg", 'Did you mean "rbf"?'),
        ("problem=regress data.path=line.csv data.test_fraction=1", "below 1"),
        ("problem=regress data.path=line.csv out=line.csv", "Cannot write"),
        ("problem=motorcycle data.path=gap.csv", 'gap.csv, line 3, column "x": the value is missing'),
        ("problem=regress data.path=line.csv model.likelihood=categorical", "problem=classify"),
        ("problem=regress data.path=flat.csv", "constant"),
        ("problem=boost data.path=flat.csv data.target=x", "only one class"),
        ("problem=boost data.path=line.csv model.loss=exponental", 'Did you mean "exponential"?'),
        ("problem=boost data.path=line.csv model.learner.beta=-1", "beta must be"),
        ("problem=boost model.learner=tree model.monotone={x:1}", 'Did you mean "model.learner.monotone"?'),
        ("problem=fit model.class_weight=balanced", 'for this problem. Add "--cfg job"'),
        ("problem=boost data.path=line.csv model.rounds=1,2", "add -m"),
        ("problem=classify data.path=line.csv", "no column of classes"),
        ("problem=segment data.path=gap.csv", "4 rows with a value"),
        ("problem=segment data.path=line.csv model.min_size=30", "too short"),
        ("problem=segment data.path=line.csv seed=x", "seed"),
        ("device=gpu", '"cuda"'),
        ("device=cuda:99", "device=cuda:99 cannot be used"),
        ("line.csv", "name=value"),
    ],
)
def test_a_mistake_ends_in_a_plain_line(command, line, arguments, cause):
    Path("gap.csv").write_text("x,y\n1,2\n,3\n4,5\n6,7\n")
    Path("flat.csv").write_text("x,y\n1,2\n1,3\n1,5\n1,7\n")
    assert cause in command.error(*arguments.split())
    assert not Path("out").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_a_clear_error(command):
    assert "CUDA" in command.error("device=cuda")


@pytest.mark.parametrize("settings", ["model.learner=tree", "model.learner=rbf", "model.learner=stump model.rounds=40"])
def test_boost_predicts_a_number_and_so_does_its_saved_model(command, settings):
    draw = np.random.default_rng(0)
    table = pd.DataFrame({"x": draw.uniform(-2, 2, 400), "town": draw.choice(["a", "b"], 400)})
    table["y"] = (10 * np.sin(table.x) + 5 * (table.town == "a") + draw.normal(size=400)).round()
    table.assign(x=table.x.mask(table.index == 7)).to_csv("t.csv", index=False)
    results, automatic = (
        command.results("problem=boost", "data.path=t.csv", *settings.split()),
        "rounds" not in settings,
    )
    assert (results["loss"], bool(results["stop_reason"]), bool(results["coverage"])) == (
        "squared",
        automatic,
        automatic,
    )
    assert results["test_rmse"] < results["mean_rmse"] / 3
    assert "for a number" in command.capsys.readouterr().out
    tested = pd.read_csv("out/predictions.csv")
    command.run("problem=predict", "model_path=out/model.safetensors", "data.path=t.csv", "out=all")
    found = pd.read_csv("all/predictions.csv").iloc[tested.line - 2, 3:].reset_index(drop=True)
    pd.testing.assert_frame_equal(found, tested.iloc[:, 2:])


@pytest.mark.parametrize("name", ["größe", "net (m), it's 5%", "東京: ${x}"])
def test_awkward_names_are_taken_as_typed_in_a_mapping_and_after_a_plus(command, name):
    x = np.random.default_rng(0).normal(size=(80, 2))
    pd.DataFrame({name: x[:, 0], "b": x[:, 1], "y": x[:, 0] > 0}).to_csv("März, (1).csv", index=False)
    table = ("++data.path=März, (1).csv", "++data.target=y")
    results = command.results("problem=classify", *table, f"model.likelihood={{{name}:binned, 1:ignored}}")
    assert results["likelihoods"] == {name: "binned", "b": "ignored"}
    trees = ("problem=boost", "model.learner=tree", "model.rounds=5")
    assert command.results(*trees, *table, f"model.learner.monotone={{{name}:1}}")["test_accuracy"] > 0.8
    assert command.results("problem=classify", "+data.path=März, (1).csv")["rows_read"] == 80


@pytest.mark.parametrize("names", ["[a,'Weight, kg']", '["Weight, kg", a]', "a,'Weight, kg'"])
def test_a_name_in_quotes_may_hold_a_comma(command, names):
    pd.DataFrame({"a": [1, 2] * 9, "Weight, kg": [3, 4, 5] * 6, "b": 0, "y": ["u", "v"] * 9}).to_csv(
        "t.csv", index=False
    )
    found = command.results("problem=classify", "data.path=t.csv", f"data.columns={names}")
    assert set(found["likelihoods"]) == {"a", "Weight, kg"}
