import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def sales(command):
    draw = np.random.default_rng(0)
    town, size = draw.choice(["Köln", "Oslo"], 80), draw.normal(size=80).round(2)
    table = pd.DataFrame({"ref": [f"{n:04}x" for n in range(80)], "net size [m]": size, "town": town})
    table["sold"] = (size + 2 * (town == "Oslo") + draw.normal(size=80) > 1).astype(int)
    table.to_csv("sales.csv", index=False)
    return table


@pytest.mark.parametrize("problem", ["classify", "boost", "regress"])
def test_next_months_file_gets_the_same_predictions(command, sales, problem):
    command.run(f"problem={problem}", "data.path=sales.csv")
    tested = pd.read_csv("out/predictions.csv")
    rows = sales.iloc[tested.line - 2]
    later = pd.DataFrame(
        {"TOWN": rows.town.str.upper(), "memo": "=1+1", "code": "007", "Net Size [m]": rows["net size [m]"]}
    )
    later.to_csv("later.csv", index=False, sep=";", decimal=",")
    assert command.results("problem=predict", "model_path=out/model.safetensors", "data.path=later.csv")[
        "rows_predicted"
    ] == len(rows)
    found = pd.read_csv("out/predictions.csv", dtype={"code": str})
    assert list(found)[:4] == list(later)
    assert (found.TOWN.tolist(), found.memo[0], found.code[0]) == (later.TOWN.tolist(), "'=1+1", "007")
    assert not found["Net Size [m]"].str.startswith("'").any()
    pd.testing.assert_frame_equal(found.iloc[:, 4:], tested.iloc[:, 2:])
    assert Path("out/model.safetensors").exists()


def test_gaps_new_levels_and_absent_columns_are_told(command, sales):
    command.run("problem=regress", "data.path=sales.csv", "out=fit")
    predict = ("problem=predict", "model_path=fit/model.safetensors", "data.path=new.csv")
    Path("new.csv").write_text("town,net size [m]\nOslo,\nRome,0.5\n")
    command.run(*predict)
    assert pd.read_csv("out/predictions.csv").predicted.notna().all()
    assert re.search(r'"Rome"[\s\S]*1 row with a missing number', command.capsys.readouterr().out)
    sales.assign(sold=sales["net size [m]"] > 0).to_csv("apart.csv", index=False)
    command.run("problem=boost", "data.path=apart.csv", "model.learner=svm", "out=votes")
    command.run("problem=predict", "model_path=votes/model.safetensors", "data.path=new.csv")
    assert pd.read_csv("out/predictions.csv").predicted.isna().tolist() == [True, False]
    assert re.search(r'"Rome"[\s\S]*the first is new\.csv, line 2', command.capsys.readouterr().out)
    Path("new.csv").write_text("town,size\nOslo,1\n")
    assert '"net size [m]"' in command.error(*predict)
    assert "no torchbayes model" in command.error("problem=predict", "model_path=new.csv", "data.path=new.csv")


def test_columns_ignore_and_a_test_file(command, sales):
    sales[:60].assign(junk=[*range(59), "oops"]).to_csv("train.csv", index=False)
    sales[60:].iloc[:, ::-1].assign(town=sales.town.str.lower()).to_excel("test (new).xlsx", index=False)
    sales.assign(split=np.repeat(["train", "test"], [60, 20])).to_csv("both.csv", index=False)
    one = command.results("problem=classify", "data.path=both.csv", "data.columns=[net size [m],Town]")
    two = command.results(
        "problem=classify", "data.path=train.csv", "data.ignore=junk,ref", "data.test_path=test (new).xlsx"
    )
    (holdings,) = one.pop("notes")[1:]
    assert holdings.startswith("The saved model holds")
    assert '"köln" as "Köln"' in two.pop("notes")[1]
    assert one == two
    assert list(one["likelihoods"]) == ["net size [m]", "town"]


@pytest.mark.parametrize("stream", ["true", "false"])
def test_a_gap_in_the_test_file_is_placed_in_that_file(command, sales, stream):
    Path("test.csv").write_text("ref,net size [m],town,sold\na,1,Oslo,1\nb,,Oslo,0\n")
    message = command.error(
        "problem=boost", "model.learner=svm", "data.path=sales.csv", "data.test_path=test.csv", f"data.stream={stream}"
    )
    assert 'test.csv, line 3, column "net size [m]": the value is missing' in message


def test_newest_first_gives_the_same_changes(command):
    table = pd.DataFrame(
        {
            "when": pd.date_range("2024-01-01", periods=60),
            "x": np.repeat([0, 9], [20, 40]) + np.random.default_rng(0).normal(size=60),
        }
    )
    table.to_csv("up.csv", index=False)
    table[::-1].assign(remark="checked").to_csv("down.csv", index=False, date_format="%d.%m.%Y")
    down, up = (command.results("problem=segment", f"data.path={name}.csv") for name in ("down", "up"))
    assert ["put in the order" in " ".join(run.pop("notes")) for run in (down, up)] == [True, False]
    assert down == up


PROBE = """<iframe src="report.html" width="{width}" height="800" onload="
  const page = this.contentDocument, root = page.documentElement;
  document.title = ['overflow', root.scrollWidth > root.clientWidth, 'scripts', page.scripts.length,
    'fetched', this.contentWindow.performance.getEntriesByType('resource').length,
    'linked', page.querySelectorAll('[src]:not([src^=data]), link:not([href^=data])').length,
    'drawn', page.images.length > 0 && [...page.images].every(image => image.naturalWidth > 0)].join(' ')"></iframe>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on the PATH")
def test_a_report_fits_a_phone_and_fetches_nothing(command, sales, tmp_path):
    sales.rename(columns={"town": "<script>$x$</script>" + "long" * 30}).to_csv("sales.csv", index=False)
    command.run("problem=classify", "data.path=sales.csv")
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    )
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    for width in (375, 1280):
        Path("out/probe.html").write_text(PROBE.format(width=width))
        browser = [
            "chromium",
            *flags.split(),
            *as_root,
            f"--user-data-dir={tmp_path / 'profile'}",
            (tmp_path / "out/probe.html").as_uri(),
        ]
        shown = subprocess.run(browser, capture_output=True, text=True, timeout=120, check=True).stdout
        assert "<title>overflow false scripts 0 fetched 0 linked 0 drawn true</title>" in shown
