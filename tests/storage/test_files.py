import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import torchbayes as tb
from tests.checks import assert_close, assert_same
from torchbayes.core.staging import staging_in

# Written by each format version, with the answers that they gave then. Never write these again: add a folder.
VERSION_1, VERSION_2, VERSION_3, VERSION_4 = (Path(__file__).with_name(f"version_{number}") for number in (1, 2, 3, 4))
MODELS = {
    "naive_bayes": lambda: tb.NaiveBayes({"note": "text", 0: "binned"}, "evidence", structure="tree"),
    "stumps": lambda: tb.Booster(rounds=4, class_weight={1: 2.0}),
    "rbfs": lambda: tb.Booster(tb.RBFLearner(), "exponential", 4, shrinkage=0.5),
    "regression": lambda: tb.BasisRegression(tb.RBFBasis(5), noise_variance="varying", input_range=(0, 1)),
    "relevance": lambda: tb.BasisRegression(tb.PolynomialBasis(2), "ard"),
    "changepoints": lambda: tb.ChangepointScorer("diagonal", "evidence", 2.0, 3),
}
SINCE_VERSION_2 = {
    "additive": lambda: tb.BasisRegression(tb.AdditiveBasis(), likelihood="auto"),
    "classes": lambda: tb.BasisRegression(tb.AdditiveBasis(None), likelihood="categorical"),
    "counts": lambda: tb.BasisRegression(tb.RBFBasis(5), likelihood="negative_binomial"),
    "trees": lambda: tb.Booster(tb.TreeLearner(2, monotone={"a": 1}), "huber", "auto", shrinkage=0.7, patience=2),
    "ensemble_of_numbers": lambda: tb.Ensemble("regress"),
}
CLASSIFIERS_SINCE_VERSION_2 = {"calibrated": lambda: tb.NaiveBayes(calibrate=True), "ensemble": tb.Ensemble}


def fitted(name, seed=0):
    draw = np.random.default_rng(seed)
    y = np.arange(45) % 3
    X = pd.DataFrame(
        {
            "a": (y + draw.random(45) * 3) / 5,
            "b": draw.random(45),
            "größe": np.array(list("SML"))[(y + (draw.random(45) < 0.3)) % 3],
        }
    )
    X["note"] = X["größe"] + " note"
    model = (MODELS | SINCE_VERSION_2 | CLASSIFIERS_SINCE_VERSION_2)[name]()
    return (model, X[["a", "b"]]) if name == "changepoints" else (model.fit(X, y), X)


@given(name=st.sampled_from([*MODELS, *SINCE_VERSION_2, *CLASSIFIERS_SINCE_VERSION_2]), seed=st.integers(0, 99))
def test_a_loaded_model_predicts_identically(tmp_path, device, name, seed):
    model, X = fitted(name, seed)
    tb.save(model.to(device), tmp_path / "m")
    loaded = tb.load(tmp_path / "m").to(device)
    assert_same(loaded(X), model(X))
    assert repr(loaded) == repr(model)


@pytest.mark.parametrize("name", MODELS)
def test_files_of_version_1_still_open(device, name):
    saved = json.loads((VERSION_1 / "answers.json").read_text("utf-8"))[name]
    model, X = tb.load(VERSION_1 / f"{name}.safetensors").to(device), pd.DataFrame(saved["X"])
    assert_close(model(X).nan_to_num(neginf=-1e300), saved["answer"], 1e-6)


@pytest.mark.parametrize("name", SINCE_VERSION_2)
def test_files_of_version_2_still_open(device, name):
    saved = json.loads((VERSION_2 / "answers.json").read_text("utf-8"))[name]
    model, X = tb.load(VERSION_2 / f"{name}.safetensors").to(device), pd.DataFrame(saved["X"])
    assert_close(torch.stack([model(X), *model.interval(X)]), saved["answer"], 1e-6)


@pytest.mark.parametrize("name", CLASSIFIERS_SINCE_VERSION_2)
def test_classifiers_of_version_2_still_open_with_what_they_remember(command, name):
    saved = json.loads((VERSION_2 / "answers.json").read_text("utf-8"))[name]
    pd.DataFrame(saved["X"]).to_csv("new.csv", index=False, sep=";", decimal=",")
    command.run(
        "problem=predict", f"model_path={VERSION_2 / name}.safetensors", "data.path=new.csv", "problem.reasons=true"
    )
    found = pd.read_csv("out/predictions.csv")
    assert_close(found.filter(like="P("), saved["answer"], 1e-6)
    assert (found.predicted == 2).equals(found["P(2)"] >= 0.1)
    assert found.reason_1.str.match("(a|b|größe|note) is").all()


def test_a_detector_and_a_segment_model_of_version_2_still_open(device):
    saved = json.loads((VERSION_2 / "answers.json").read_text("utf-8"))
    detector, scorer = (tb.load(VERSION_2 / f"{name}.safetensors").to(device) for name in ("detector", "segment_model"))
    for value in saved["detector"]["X"]:
        detector.update(value)
    assert_close(detector.alarms, saved["detector"]["answer"], 1e-6)
    assert_close(scorer.score(saved["segment_model"]["X"], [28]), saved["segment_model"]["answer"], 1e-6)


@pytest.mark.parametrize("name", ["regression", "relevance"])
def test_a_regression_of_version_1_takes_gaps_explains_itself_and_saves_again(tmp_path, name):
    model, X = tb.load(VERSION_1 / f"{name}.safetensors"), fitted(name)[1].assign(b=np.nan)
    assert_close(sum(model.explain(X).values()), model(X))
    tb.save(model, tmp_path / "m")
    assert_close(torch.stack(tb.load(tmp_path / "m").interval(X)), torch.stack(model.interval(X)))


@pytest.mark.parametrize("name", ["stumps", "rbfs"])
def test_a_booster_of_version_1_is_whole_learns_on_and_saves_again(tmp_path, name):
    old, (new, X), y = tb.load(VERSION_1 / f"{name}.safetensors"), fitted(name), np.arange(45) % 3
    assert repr(old) == repr(new)
    assert_close(old.margins(X, y), new.margins(X, y), 1e-6)
    tb.save(old.continue_fit(X, y, 2), tmp_path / "m")
    assert_close(tb.load(tmp_path / "m").predict_proba(X), new.continue_fit(X, y, 2).predict_proba(X), 1e-6)


def test_a_loaded_model_learns_on(tmp_path):
    model, X = fitted("naive_bayes")
    tb.save(model, tmp_path / "m")
    assert_same(tb.load(tmp_path / "m").partial_fit(X, [0] * 45)(X), model.partial_fit(X, [0] * 45)(X))


def test_the_users_own_parts_are_passed_in_and_never_looked_up(tmp_path):
    X, y, file = np.linspace(-1, 1, 20), np.arange(20) % 3 == 0, tmp_path / "m"

    def hinge(margin):
        return torch.relu(1 - margin) ** 2

    for model, part in (
        (tb.Booster(loss=hinge, rounds=3), {"loss": hinge}),
        (tb.BasisRegression(nn.Linear(1, 3)), {"basis": nn.Linear(1, 3)}),
    ):
        tb.save(model.fit(X, y), file)
        with pytest.raises(tb.InputError, match=rf"tb\.load\(path, {next(iter(part))}="):
            tb.load(file)
        assert_same(tb.load(file, **part)(X), model(X))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda content: content[:-9], "truncated"),
        (lambda content: b"", "truncated"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        (lambda content: pickle.dumps({"a": 1}), "no torchbayes model"),
        (lambda content: safetensors.torch.save({"w": torch.ones(1)}), "no torchbayes model"),
        (
            lambda content: content.replace(b'"format_version":"1"', b'"format_version":"9"'),
            "version 9, which is newer",
        ),
    ],
)
def test_a_bad_file_is_named(tmp_path, spoil, cause):
    (tmp_path / "m").write_bytes(spoil((VERSION_1 / "stumps.safetensors").read_bytes()))
    with pytest.raises(tb.InputError, match=cause):
        tb.load(tmp_path / "m")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "m").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(tb.InputError, match="No space left"):
        tb.save(tb.ChangepointScorer(), tmp_path / "m")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_a_file_is_staged_in_a_folder_with_the_usual_permissions(tmp_path):
    """On Windows, a file takes them from the folder in which it was made."""
    (tmp_path / "usual").mkdir()
    with staging_in(tmp_path) as staging:
        assert staging.stat().st_mode == (tmp_path / "usual").stat().st_mode
    assert not staging.exists()


def test_a_model_saves_to_the_same_bytes_and_keeps_the_file_private(tmp_path):
    model, file = fitted("naive_bayes")[0], tmp_path / "model"
    tb.save(model, file)
    file.chmod(0o600)
    first, mode = file.read_bytes(), file.stat().st_mode
    for _ in range(5):
        tb.save(model, file)
        assert (file.read_bytes(), file.stat().st_mode) == (first, mode)


@pytest.mark.parametrize("name", ["ensemble", "trees", "additive"])
@pytest.mark.parametrize("folder", [VERSION_3, VERSION_4], ids=lambda folder: folder.name)
def test_later_files_still_open_with_their_groups_zone_and_exposure(device, folder, name):
    saved = json.loads((folder / "answers.json").read_text("utf-8"))
    model, X = tb.load(folder / f"{name}.safetensors").to(device), pd.DataFrame(saved["X"])
    X["day"] = pd.to_datetime(X.day, utc=True)
    assert_close(torch.stack([model(X), *model.interval(X)]), saved[name], 1e-6)


def test_a_forecaster_of_version_4_still_opens():
    saved = json.loads((VERSION_4 / "answers.json").read_text("utf-8"))
    ahead = tb.load(VERSION_4 / "forecaster.safetensors").forecast()
    assert_close(torch.stack([ahead.mean, ahead.low, ahead.high]), saved["forecaster"], 1e-6)
    assert str(ahead.to_frame().time[0].date()) == "2024-03-21"


@pytest.mark.parametrize("folder", [VERSION_3, VERSION_4], ids=lambda folder: folder.name)
def test_a_stored_series_model_still_opens(folder):
    model = tb.load(folder / "series.safetensors")
    found = model.changes
    assert (model.holidays, list(model.parts)[:2]) == ("GB", ["trend", "season 7"])
    assert (found.changepoints, found.credible_intervals(0.9), found.pulses[0]["start"]) == ([40], [(40, 40)], 20)
    assert found.size_intervals[0, 0, 0] < 9 < found.size_intervals[0, 0, 1]


@pytest.mark.parametrize("folder", [VERSION_3, VERSION_4], ids=lambda folder: folder.name)
def test_a_monitors_state_still_opens_and_tells_only_what_came_since(command, folder):
    rows = np.arange(100)
    noise, days = rows**2.0 * 0.6180339887 % 1 - 0.5, pd.date_range("2024-01-01", periods=100)
    north = pd.DataFrame({"day": days, "shop": "north", "sales": 50 + 2 * noise + 9 * (rows >= 40)})
    south = north.assign(shop="süd", sales=50 - 3 * noise + 9 * (rows >= 60) + 20 * (rows >= 85))
    pd.concat([north, south]).to_csv("s.csv", index=False)
    shutil.copy(folder / "monitor.json", "seen.json")  # of the first 80 days
    found = command.results("problem=monitor", "data.path=s.csv", "data.by=shop", "problem.state=seen.json")
    rows_told = {name: [change["row"] for change in one["changes"]] for name, one in found["series"].items()}
    assert rows_told == {"north": [], "süd": [85]}
