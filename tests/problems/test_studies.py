from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io

from torchbayes.data import bundled_path


def test_every_study_shows_what_it_is_for(command):
    results = command.results("studies.nursery.problem.halves=40")
    nursery, spam, bic, change, speakers, margins, motorcycle = results.values()
    assert nursery["repeated"]["test_accuracy"][-1] < 0.7 < 0.89 < nursery["test_accuracy"]
    assert min(nursery["repeated"]["tree"]) > 0.905
    # Each half is as likely to get each of the two rows of `recommend`: ML needs both, and MAP one.
    assert nursery["share_of_halves_impossible"] == pytest.approx({"ml": 0.75, "map": 0.25}, abs=0.2)
    assert spam["features_kept"] == sum(factor > 0 for factor in spam["log_bayes_factors"].values()) < 48
    assert abs(bic["laplace"][-1] - bic["log_evidence"][-1]) < 0.01 < 1 < abs(bic["bic"][-1] - bic["log_evidence"][-1])
    assert change["changepoints"] == [28]
    assert (speakers["hits"], speakers["false_alarms"]) == (2, [])
    assert len(speakers["second"]["false_alarms"]) > 3
    assert margins["svm"]["best_alpha"] == "inf"
    assert margins["labellings"]["share_reproduced"][-1] == 1
    assert margins["outliers"]["logistic"]["largest_weight"] < margins["outliers"]["exponential"]["largest_weight"]
    assert (motorcycle["train_rows"], motorcycle["test_rows"]) == (40, 53)
    assert motorcycle["test_rmse"] < 30 < motorcycle["polynomial"]["ml"]["19"]["test_rmse"]
    assert Path("out/report.html").read_text("utf-8").count("<img") == len(list(Path("out/figures").iterdir())) > 20


def test_the_courses_motor_file_reproduces_the_reference(command, shared):
    halves = shared.halves("motorcycle")
    scipy.io.savemat(
        "motor.mat",
        {f"{axis}{half}": np.c_[v] for half, pair in halves.items() for axis, v in zip("XY", pair, strict=True)},
    )
    results = command.results("problem=motorcycle", "data.path=motor.mat")
    for family in ("polynomial", "rbf"):
        for key, value in shared.reference("motorcycle")[family]["best_evidence_on_grid"].items():
            assert results[family]["chosen_by"]["evidence"][key] == pytest.approx(value, rel=1e-6)


def test_the_courses_nursery_file_gives_the_numbers_of_the_csv(command):
    table = pd.read_csv(bundled_path("nursery"))
    scipy.io.savemat(
        "nursery.mat", {"nursery": table.apply(lambda c: pd.factorize(c, sort=True)[0] + 1).to_numpy(float)}
    )
    from_csv, from_mat = (
        command.results("problem=nursery", "problem.halves=1", *path) for path in ([], ["data.path=nursery.mat"])
    )
    assert from_mat["map"]["test"] == pytest.approx(from_csv["map"]["test"])


def test_conclusions_follow_the_numbers(command):
    pd.DataFrame({"x": np.random.default_rng(0).normal(size=200)}).to_csv("noise.csv", index=False)
    assert command.results("problem=single_change", "data.path=noise.csv")["changepoints"] == []
    assert "prefers no change" in command.capsys.readouterr().out


def test_speakers_takes_a_matrix_of_cepstra(command):
    generator = np.random.default_rng(0)
    scipy.io.savemat("voices.mat", {"X": np.c_[generator.normal(size=(4, 150)), generator.normal(3, size=(4, 150))]})
    assert command.results("problem=speakers", "data.path=voices.mat", "problem.truth=[1.5]")["seconds"] == [1.5]
