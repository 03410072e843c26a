from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import torchbayes as tb

BIRTHS = pd.read_csv(tb.data.bundled_path("birthwt"))


def test_the_report_has_the_librarys_answer_under_every_prior(command):
    found = command.results("problem=compare", "data.bundled=birthwt", "data.ignore=[bwt]")
    X, y = BIRTHS.drop(columns=["bwt", "low"]), BIRTHS.low
    assert found["inclusion"] == pytest.approx(tb.compare_models(X, y).inclusion)
    assert len(found["other_priors"]) == 3
    for other in found["other_priors"]:
        expected = tb.compare_models(X, y, prior=other["prior"], model_prior=other["model_prior"])
        assert other["inclusion"] == pytest.approx(expected.inclusion, abs=1e-4)
    verdicts = pd.read_csv("out/inclusion.csv", index_col=0).verdict
    assert (verdicts.ftv, verdicts.smoke) == ("evidence of no effect", "too little evidence")
    page = Path("out/report.html").read_text("utf-8")
    assert "None of this shows cause" in page and "odds ratio" in page and page.count("<img") == 3


def test_candidates_are_written_as_people_would(command):
    BIRTHS.rename(columns={"lwt": "<b>$w, é$", "ui": "=ui"}).to_csv("births.csv", index=False)
    candidates = "problem.candidates={the mother: [s(age), '<b>$w, é$'], habits:[smoke*race,=ui], none: []}"
    found = command.results("problem=compare", "data.path=births.csv", "data.target=bwt", candidates, "problem.keep=ht")
    named = {"the mother": ["s(age)", "lwt"], "habits": ["smoke*race", "ui"], "none": []}
    expected = tb.compare_models(BIRTHS, BIRTHS.bwt, named, keep=["ht"])
    assert {model["name"]: model["probability"] for model in found["models"]} == pytest.approx(
        {model.name: model.probability for model in expected.models}
    )
    assert "<b>$w" not in Path("out/report.html").read_text("utf-8")
    assert "\n=ui" not in Path("out/coefficients.csv").read_text("utf-8")


def test_groups_weights_exposure_and_gaps_come_from_the_file(command):
    draw = np.random.default_rng(0)
    table = pd.DataFrame({"town": np.arange(20).repeat(6), "x": draw.normal(size=120), "n": draw.integers(1, 3, 120)})
    table["years"] = draw.uniform(1, 3, 120)
    table["claims"] = draw.poisson(table.years * np.exp(0.3 * table.x + draw.normal(size=20)[table.town]))
    table.assign(claims=table.claims.mask(table.index == 0)).to_csv("claims.csv", index=False)
    settings = "data.group=town", "data.weight=n", "data.exposure=years", "problem.likelihood=poisson"
    found = command.results("problem=compare", "data.path=claims.csv", *settings)
    rows = table[1:]
    related = {"groups": "town", "exposure": "years", "sample_weight": rows.n}
    expected = tb.compare_models(rows[["town", "x", "years"]], rows.claims, likelihood="poisson", **related)
    assert list(found["coefficients"]["x"].values()) == pytest.approx(expected.coefficients["x"])
    assert found["notes"][0] == 'Read 120 rows. Left out 1 with no value of "claims".'


def test_a_trial_with_censored_times_opens_with_its_arms(command):
    draw = np.random.default_rng(0)
    table = pd.DataFrame({"arm": draw.choice(["<b>a", "=b"], 200), "age": draw.normal(60, 9, 200)})
    table["days"], table["died"] = draw.exponential(100, 200).round(), draw.choice(["yes", "no"], 200)
    table.to_csv("trial.csv", index=False)
    settings = "problem=compare", "data.path=trial.csv", "data.event=died", "problem.treatment=arm"
    found = command.results(*settings, "problem.order={arm: ['=b']}")
    expected = tb.compare_models(
        table.drop(columns="days"), table.days, event="died", treatment="arm", order={"arm": "=b"}
    )
    assert found["control"] == "=b" and found["arms"]["<b>a"]["difference"] == pytest.approx(
        expected.arms["<b>a"].difference
    )
    page = Path("out/report.html").read_text("utf-8")
    assert "Kaplan-Meier" in page and "<b>a" not in page and len(pd.read_csv("out/arms.csv")) == 1
    table.assign(days=table.days.mask(table.index == 4, -3)).to_csv("trial.csv", index=False)
    assert 'trial.csv, line 6, column "days": the time -3 is negative' in command.error(*settings)


def test_two_lines_of_totals_are_an_experiment(command):
    Path("ab.csv").write_text("page,visits,orders\nnew,14000,12922\noriginal,14000,12572\n")
    found = command.results("problem=compare", "data.path=ab.csv", "data.exposure=visits", "problem.treatment=page")
    assert (found["arms"]["new"]["mean"], found["arms"]["new"]["control_mean"]) == pytest.approx(
        (0.923, 0.898), abs=1e-4
    )


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("problem.candidates={a:[agee]}", 'Did you mean "age"'),
        ("problem.candidates=[age]", "names to lists"),
        ("data.target=race", '"race" has 3 values'),
        ("problem.prior=flat", "problem.prior must be"),
    ],
)
def test_mistakes_are_named(command, setting, cause):
    assert cause in command.error("problem=compare", "data.bundled=birthwt", setting)


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_a_typed_file_keeps_the_order_of_its_categoricals(command, suffix):
    draw = np.random.default_rng(0)
    arm, grade = np.arange(300) % 2, draw.integers(3, size=300)
    table = pd.DataFrame(
        {
            "arm": pd.Categorical.from_codes(arm, ["weekly", "daily", "unused"], ordered=True),
            "grade": pd.Categorical.from_codes(np.maximum(grade, arm), ["tin", "silver", "gold"], ordered=True),
        }
    )
    getattr(table, f"to_{suffix}")(f"trial.{suffix}")
    found = command.results("problem=compare", f"data.path=trial.{suffix}", "problem.treatment=arm")
    expected = tb.compare_models(table[["arm"]], table.grade, treatment="arm")
    assert (expected.control, list(expected.grades)) == ("weekly", ["tin", "silver", "gold"])
    assert found["arms"]["daily"]["difference"] == pytest.approx(expected.arms["daily"].difference)
