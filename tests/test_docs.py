import re
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda file: file.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in examples(page):
        exec(example, names)
    assert {"tb", "laplace"} & set(names)


@pytest.mark.parametrize("name", ["naive-bayes", "changepoints", "boosting", "regression"])
def test_a_lesson_runs_in_jupyter_and_its_answers_hold(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.chdir(tmp_path)
    lesson = nbclient.execute(nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", 4), timeout=300)
    assert any("image/png" in output.get("data", {}) for cell in lesson.cells for output in cell.get("outputs", []))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "torchbayes problem=" in page.read_text("utf-8")], ids=lambda file: file.name
)
def test_commands_have_only_settings_that_exist(page, command):
    """Their files are imaginary, so each is run as far as its settings. Slurm's launcher is not installed."""
    lines = page.read_text("utf-8").replace("\\\n", "")
    for line in re.findall(r"(?m)^(?:torchrun .*-m )?torchbayes (?:-m )?(problem=.*)", lines):
        first_of_sweep = [word.split(",")[0] for word in line.split() if not word.startswith("hydra")]
        command.run("--cfg", "job", *first_of_sweep)
        assert "_target_: torchbayes.problems." in command.capsys.readouterr().out


def test_a_segment_model_of_ones_own_takes_under_25_lines():
    (example,) = (text for text in examples(ROOT / "docs/segment-models.md") if "SegmentModel" in text)
    assert len(example.splitlines()) < 25


def test_links_lead_to_files():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
