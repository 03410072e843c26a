import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io

from torchbayes.data import bundled_path

PARTS = [f"MIT-{number}{letter}" for number, letters in enumerate(["abcdef", "abc", "abcde"], 1) for letter in letters]
PARTS += [f"UBC-{number}.{part}" for number, parts in ((1, 5), (2, 9)) for part in range(1, parts + 1)]


def test_every_study_shows_what_it_is_for(command):
    results = command.results("studies.nursery.problem.halves=40")
    nursery, spam, bic, change, speakers, margins, motorcycle = results.values()
    assert nursery["repeated"]["test_accuracy"][-1] < 0.7 < 0.89 < nursery["test_accuracy"]
    assert min(nursery["repeated"]["tree"]) > 0.905
    # Each half is as likely to get each of the two rows of `recommend`: ML needs both, and MAP neither.
    assert nursery["share_of_halves_impossible"] == {"ml": pytest.approx(0.75, abs=0.2), "map": 0}
    assert nursery["half_on_which_ml_fails"]["ml"] == "-inf"
    assert -70_000 < nursery["half_on_which_ml_fails"]["map"] < -60_000
    assert all(shares[-1] < shares[0] / 1.5 for shares in margins["two_clouds"]["margin_errors"].values())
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
    page = Path("out/report.html").read_text("utf-8")
    assert page.count("image/png") == len(list(Path("out/figures").iterdir())) > 20
    assert page.count("image/svg") > 20
    assert "http" not in re.sub(r'base64,[^"]*|http-equiv', "", page)
    answers = dict(re.findall(r'<h3 class="question" id="([^"]+)">.+\?</h3>\s*<p>(.+)</p>', page))
    assert sorted(answers) == sorted(re.findall(r'href="#((?:MIT|UBC)[^"]+)"', page)) == PARTS
    assert all(len(answer) > 100 and re.search(r"\d", answer) for answer in answers.values())
    # With two classes and three words, C^-2 is the product of each Bernoulli's information.
    mail = pd.read_csv(bundled_path("spambase"))
    rates, shares = mail.iloc[:, :3].groupby(mail.label).mean(), mail.label.value_counts(normalize=True)
    information = shares.prod() * (rates * (1 - rates)).mul(shares, axis=0).to_numpy().prod()
    constant = float(re.search(r"([\d.]+) at n = 4,597", answers["MIT-1e"])[1])
    assert constant == pytest.approx(information**-0.5, rel=0.01)
    assert "Pauses are not shown to be a cause" in answers["MIT-2c"]
    assert all(f"{time:.2f} s" in answers["MIT-2c"] for time in speakers["second"]["seconds"])
    assert "noise where the classes overlap" in answers["MIT-3d"]
    assert re.search("beta = 4.0, the share.*do not carry over.*beta = 0.5.*still too simple", answers["MIT-3e"])
    assert f"{nursery['map']['test']['accuracy']:.2%}" in answers["UBC-1.4"]
    assert "do not hold the curve" in answers["UBC-2.9"]
    assert motorcycle["varying_noise"]["varying"] < motorcycle["varying_noise"]["constant"] and "scores worse" in page
    assert "ML is not possible" in answers["UBC-2.6"]
    assert "the RBF basis is better" in answers["UBC-2.5"]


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


@pytest.mark.parametrize(
    ("settings", "part", "said", "not_said"),
    [
        ("speakers model.penalty=50 problem.penalties=[50]", "MIT 2c", "finds nothing", "false"),
        ("nursery problem.halves=4 problem.repeats=1 model.prior=1", "UBC 1.4", "MAP is ML", "No probability is 0"),
        ("nursery problem.halves=1 problem.repeats=1 model.prior=100000", "UBC 1.5", "many answers", "few"),
        ("margins model.rounds=8", "MIT 3d", "Not clearly", "Yes"),
        ("single_change model.criterion=evidence", "MIT 2a", "instead", "inf"),
        ("motorcycle problem.size=6 problem.max_order=5", "UBC 2.6", "ML is possible", "not possible"),
        ("motorcycle problem.rbf_sizes=[2] problem.size=6", "UBC 2.5", "the polynomial basis is better", "overfits"),
    ],
)
def test_settings_that_reverse_the_numbers_reverse_the_words(command, settings, part, said, not_said):
    answer = command.results(*f"problem={settings}".split())["answers"][part]
    assert said in answer
    assert not_said not in answer


def test_speakers_takes_a_matrix_of_cepstra(command):
    generator = np.random.default_rng(0)
    scipy.io.savemat("voices.mat", {"X": np.c_[generator.normal(size=(4, 150)), generator.normal(3, size=(4, 150))]})
    assert command.results("problem=speakers", "data.path=voices.mat", "problem.truth=[1.5]")["seconds"] == [1.5]
