import gzip
import re
import shlex
import shutil
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest

import torchbayes as tb
from scripts import reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NUMBER = r"\d[\d,]*\.?\d*"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def with_blocks(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda each: each.name
    )


def test_every_block_is_in_a_language_that_is_run():
    languages = {language for page in PAGES for language in re.findall(r"(?m)^```(\w+)", page.read_text("utf-8"))}
    assert languages == {"python", "sh", "console"}


@with_blocks("python")
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}.items():
        monkeypatch.setenv(name, value)  # as torchrun would
    names = {}
    for example in blocks(page, "python"):
        exec(example, names)
    assert "tb" in names


@pytest.mark.parametrize("lesson", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda file: file.stem)
def test_a_lesson_runs_in_jupyter_and_its_answers_hold(lesson, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.chdir(tmp_path)
    lesson = nbclient.execute(nbformat.read(lesson, 4), timeout=300)
    assert any("image/png" in output.get("data", {}) for cell in lesson.cells for output in cell.get("outputs", []))


def test_commands_print_what_is_shown(command):
    """The words exactly, and the numbers to within what another machine's rounding can move them."""
    printed = {}
    for page in PAGES:
        for block in blocks(page, "console"):
            for place, run in enumerate(re.split(r"(?m)^\$ ", block)[1:]):
                line, *shown = run.strip().splitlines()
                if (line, place) not in printed:
                    command.run(*shlex.split(line)[1:])
                    printed[line, place] = command.capsys.readouterr().out.splitlines()[:-2]
                lines = printed[line, place]
                if shown[-1] == "...":  # the answer alone
                    shown, lines = shown[:-1], lines[1:2]
                ours, theirs = "\n".join(lines), "\n".join(shown)
                assert re.sub(NUMBER, "#", ours) == re.sub(NUMBER, "#", theirs)
                values = [
                    [float(number.replace(",", "")) for number in re.findall(NUMBER, text)] for text in (ours, theirs)
                ]
                assert values[0] == pytest.approx(values[1], rel=0.03), line
    assert len(printed) >= 8


def write_the_readers_files():
    draw = np.random.default_rng(0)
    customers = pd.DataFrame({"calls": draw.poisson(3, 60), "spend": draw.normal(50, 10, 60)})
    customers["churned"] = np.where(draw.logistic(customers.calls - 3) > 0, "yes", "no")
    Path("shards").mkdir()
    for name in ("customers.csv", "april.csv", "points.csv", "shards/0.csv", "shards/1.csv"):
        customers.to_csv(name, index=False)
    customers.to_excel("april.xlsx", index=False)
    Path("events.csv.gz").write_bytes(gzip.compress(Path("customers.csv").read_bytes()))
    sales = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=60), "sales": draw.normal(100, 5, 60)})
    sales.to_csv("sales.csv", index=False)
    pd.concat([sales.assign(shop=shop) for shop in ("north", "south")]).to_csv("shops.csv", index=False)
    shop = {"orders": draw.poisson(30, 60), "visits": draw.poisson(900, 60), "price": draw.uniform(4, 6, 60)}
    sales[["day"]].assign(**shop).to_csv("shop.csv", index=False)
    shutil.copy(tb.data.bundled_path("sentences"), "call.wav")
    Path("call.rttm").write_text(tb.speech.rttm([tb.speech.Turn(0, 5.65, 0), tb.speech.Turn(5.65, 18, 1)], "call"))
    tb.save(tb.NaiveBayes().fit(customers[["calls", "spend"]], customers.churned), "earlier.safetensors")


def commands(page):
    """Without their launchers: torchrun and joblib have tests of their own, and Slurm is not installed."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "")
    found = re.findall(r"(?m)^(?:torchrun .*-m )?torchbayes (.*)", lines)
    words = ([word for word in shlex.split(line, comments=True) if not word.startswith("hydra")] for line in found)
    return list(dict.fromkeys(map(tuple, words)))


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda file: file.name)
def test_commands_on_the_readers_own_files_run(page, command):
    write_the_readers_files()
    for number, words in enumerate(commands(page)):
        words = [word.replace("out/model.", "earlier.") for word in words if not word.startswith("out=")]
        command.run(*words, f"out={number}")
        assert list(Path(str(number)).rglob("report.html")), words


def test_a_segment_model_of_ones_own_takes_under_25_lines():
    (example,) = (text for text in blocks(ROOT / "docs/models.md", "python") if "SegmentModel" in text)
    assert len(example.splitlines()) < 25


def test_the_reference_is_what_the_docstrings_and_settings_give():
    assert reference.PAGE.read_text("utf-8") == reference.page(), "Run python scripts/reference.py."


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
                assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings], (
                    page.name
                )
