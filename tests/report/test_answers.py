import base64
import io
import json
import pickle
import re
from functools import cache
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import torchbayes as tb
from tests.storage.test_pickles import RELEASED

pytestmark = pytest.mark.filterwarnings("ignore::torchbayes.ModelWarning")
HOSTILE = "<img src=x onerror=f()>$\\oops$"


def series(name="sales", zone=None):
    """It rises by a half on 1 March 2024."""
    days = pd.date_range("2024-01-01", periods=100, name="day", tz=zone)
    return pd.Series(np.random.default_rng(0).normal(100, 4, 100) + 50 * (np.arange(100) >= 60), days, name=name).round(
        1
    )


def table(seed, name="area"):
    draw = np.random.default_rng(seed)
    X = pd.DataFrame({name: draw.uniform(20, 120, 120).round(1), "town": draw.choice(["Bergen", "Oslo"], 120)})
    rent = (10 * X[name] + 200 * (X.town == "Oslo") + draw.normal(0, 90, 120)).round(1)
    return X, rent.rename("rent"), rent.gt(800).map({True: "dear", False: "cheap"}).rename("band")


QUESTIONS = {
    "segment": lambda name: tb.find_changepoints(series(name)),
    "forecast": lambda name: tb.forecast(series(name), 5),
    "effect": lambda name: tb.estimate_effect(series(name), "2024-03-01"),
    "compare": lambda name: tb.compare_models(*table(0, name)[:2]),
    "evaluate": lambda name: tb.evaluate(tb.BasisRegression().fit(*table(0, name)[:2]), *table(1, name)[:2]),
}
FILES = {"segment": "changes", "forecast": "forecast", "effect": "effect", "compare": "inclusion"}


@cache
def answer_to(question, name="sales"):
    return QUESTIONS[question](name)


def printed_beside(answer, command):
    """The lines that the command printed and the library does not, after checking that it printed all of those."""
    _, *printed, _, _ = command.capsys.readouterr().out.splitlines()
    ours = answer.summary().splitlines()
    assert printed[0] == ours[0] and [line for line in printed if line in ours] == ours
    return [line for line in printed if line not in ours]


def assert_same_table(file, frame):
    pd.testing.assert_frame_equal(pd.read_csv(file), pd.read_csv(io.StringIO(frame.to_csv(index=False))), False)


@pytest.mark.parametrize(
    ("question", "settings"),
    [("segment", []), ("forecast", ["problem.horizon=5"]), ("effect", ["problem.start=2024-03-01"]), ("compare", [])],
)
def test_the_commands_summary_and_table_are_the_librarys(command, question, settings):
    rows = pd.concat(table(0, "sales")[:2], axis=1) if question == "compare" else series().reset_index()
    rows.to_csv("rows.csv", index=False)
    results, answer = command.results(f"problem={question}", "data.path=rows.csv", *settings), answer_to(question)
    assert all(line.startswith(("Read ", "problem.")) for line in printed_beside(answer, command))
    assert_same_table(f"out/{FILES[question]}.csv", answer.to_frame())

    assert answer.report("ours") == Path("ours/report.html")
    written = [{file.relative_to(folder) for file in Path(folder).rglob("*")} for folder in ("ours", "out")]
    assert written[0] == written[1] - {Path("settings.yaml")}
    assert json.loads(Path("ours/results.json").read_text()).keys() <= results.keys()


@pytest.mark.parametrize(
    ("problem", "target", "model", "settings"),
    [
        ("fit", 1, lambda: tb.Ensemble("regress"), ["model.task=regress"]),
        ("classify", 2, lambda: tb.NaiveBayes(prior="evidence", calibrate=True), []),
        ("boost", 2, lambda: tb.Booster(tb.StumpLearner(), rounds=9), ["model.learner=stump", "model.rounds=9"]),
        ("regress", 1, lambda: tb.BasisRegression(tb.LinearBasis()), ["model.basis=linear"]),
    ],
)
def test_a_command_on_a_table_gives_the_librarys_evaluation(command, device, problem, target, model, settings):
    train, test = ((parts[0], parts[target]) for parts in (table(0), table(1)))
    for name, parts in {"train": train, "test": test}.items():
        pd.concat(parts, axis=1).to_csv(f"{name}.csv", index=False)
    results = command.results(f"problem={problem}", "data.path=train.csv", "data.test_path=test.csv", *settings)
    found = tb.evaluate(model().to(device).fit(*train), *test)
    assert all(
        line.startswith(("Read ", "After the test", "The saved model")) for line in printed_beside(found, command)
    )
    assert_same_table("out/predictions.csv", found.to_frame().set_axis(range(2, 122)).reset_index(names="line"))
    for key in ("rmse", "r2", "bias") if target == 1 else ("accuracy", "log_loss", "auc"):
        assert results[f"test_{key}"] == pytest.approx(found.scores[key])

    saved = tb.evaluate(tb.load("out/model.safetensors"), *test)
    command.run("problem=predict", "model_path=out/model.safetensors", "data.path=test.csv", "problem.reasons=true")
    assert saved.summary().splitlines()[0] in command.capsys.readouterr().out
    added = saved.to_frame().drop(columns="actual").join(saved.reasons())
    assert_same_table("out/predictions.csv", pd.concat([*test, added], axis=1))


def texts_of(figure):
    figure.draw_without_rendering()
    return " ".join(text.get_text() for text in figure.findobj(Text))


@pytest.mark.parametrize("falling", [False, True])
def test_a_change_is_told_in_the_users_own_times_and_names(falling):
    found = tb.find_changepoints(series("visits", "Asia/Tokyo")[:: -1 if falling else 1])
    assert re.match(r"visits rose (4[789]|5[012])% .* on 1 March 2024", found.summary())
    (change,) = found.to_frame().to_dict("records")
    assert change["at"] == pd.Timestamp("2024-03-01", tz="Asia/Tokyo") and change["channel"] == "visits"
    assert change["size"] == pytest.approx(50, abs=3) and change["row"] == found.changepoints[0]
    assert re.search("Mar.*day|day.*Mar", texts_of(found.plot())) and "visits" in texts_of(found.plot())


def test_the_scorers_answer_shows_itself_too():
    found = tb.ChangepointScorer().segment(series().to_numpy())
    assert re.search(r"rose .* at row 60", found.summary()) and found.to_frame().row.tolist() == [60]


def test_a_year_is_shown_as_a_year():
    nile = tb.data.read_table(tb.data.bundled_path("nile"))
    assert ">1899<" in tb.find_changepoints(nile.flow, nile.year)._repr_html_()
    assert ">1971<" in tb.forecast(nile.flow, 1, time=nile.year)._repr_html_()


def test_a_forecast_and_an_effect_are_tabulated_by_date():
    ahead, effect = answer_to("forecast"), answer_to("effect")
    assert ahead.to_frame().time.tolist() == pd.date_range("2024-04-10", periods=5).tolist()
    assert ahead.to_frame()["mean"].tolist() == ahead.mean.tolist()
    rows = effect.to_frame().set_index("time")
    assert rows.actual.tolist() == series()["2024-03-01":].tolist() and rows.index[0] == pd.Timestamp("2024-03-01")
    assert rows.total.iloc[-1] == pytest.approx(effect.total)


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.text, self.attributes = "", []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("question", QUESTIONS)
def test_in_a_notebook_an_answer_shows_itself_and_the_users_text_stays_text(question):
    answer = answer_to(question, HOSTILE)
    page = Parsed(answer._repr_html_())
    assert HOSTILE in page.text and answer.summary().splitlines()[0] in page.text
    assert "onerror" not in dict(page.attributes)
    (image,) = (value for name, value in page.attributes if name == "src")
    assert base64.b64decode(image.removeprefix("data:image/png;base64,")).startswith(b"\x89PNG")
    assert str(answer) == answer.summary() and answer.summary().splitlines()[1:] == answer.notes


@pytest.mark.parametrize("question", QUESTIONS)
def test_a_pickled_answer_says_the_same(question):
    answer = answer_to(question)
    twin = pickle.loads(pickle.dumps(answer))
    assert twin.summary() == answer.summary() and twin.to_frame().equals(answer.to_frame())


def test_a_released_answer_shows_itself():
    released = [pickle.loads(content) for pickles in RELEASED.values() for content, _ in pickles.values()]
    released += [tb.load(Path(__file__).parents[1] / "storage/version_3/series.safetensors").changes]
    answers = [item for item in released if hasattr(item, "summary")]
    kinds = {tb.Segmentation, tb.Forecast, tb.Effect, tb.Comparison, tb.Backtest, tb.Evaluation, tb.Answers}
    assert {type(answer) for answer in answers} == kinds
    for answer in answers:
        assert "nan" not in answer.summary() and isinstance(answer.plot(), Figure)
        if isinstance(answer, tb.Segmentation):
            assert sorted(set(answer.to_frame().row)) == answer.changepoints


def test_a_figure_is_chosen_by_its_name():
    assert "difference in rent" in texts_of(answer_to("compare").plot("coefficients"))
    with pytest.raises(tb.InputError, match='no figure "cofficients", only "inclusion", "models", "coefficients"'):
        answer_to("compare").plot("cofficients")


def test_changing_the_frame_leaves_the_answer_as_it_was():
    del answer_to("evaluate").to_frame()["actual"]
    assert "actual" in answer_to("evaluate").to_frame()


def test_a_folder_in_use_gets_the_commands_error(command):
    Path("out").mkdir()
    Path("out/report.html").write_text("mine")
    with pytest.raises(tb.InputError) as refusal:
        answer_to("segment").report("out")
    assert command.error("problem=segment", "data.bundled=nile") == f"error: {refusal.value}\n"
    assert [file.read_text() for file in Path("out").iterdir()] == ["mine"]


def test_a_report_leaves_the_model_that_a_command_saved_there(command):
    command.run("problem=regress", "data.bundled=motorcycle", "model.basis=linear")
    saved = Path("out/model.safetensors").read_bytes()
    answer_to("segment").report("out")
    assert Path("out/model.safetensors").read_bytes() == saved and not Path("out/predictions.csv").exists()
