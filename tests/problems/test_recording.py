from itertools import pairwise
from pathlib import Path

import pytest

from torchbayes.data import bundled_path
from torchbayes.data.formats.audio import read_rttm
from torchbayes.speech import Turn, rttm

VOICES = ("problem=segment", f"data.path={bundled_path('sentences')}")


def test_true_turns_give_the_diarisation_error(command):
    Path("who, when.rttm").write_text(rttm([Turn(0, 5.65, 0), Turn(5.65, 12.87, 1), Turn(12.87, 18, 2)], "any"))
    results = command.results(*VOICES, "problem.speakers=3", "problem.truth=who, when.rttm")
    assert (results["speakers"], results["f1"]) == (3, 1)
    assert results["diarisation_error"]["confusion"] < 0.02
    assert "wrong speaker" in Path("out/report.html").read_text("utf-8")
    assert "input" in command.error(*VOICES, "problem.truth=out/turns.rttm")


@pytest.mark.parametrize("setting", ["problem.method=window", "problem.method=binary"])
def test_the_plain_scorer_writes_turns_that_change_only_at_its_cuts(command, setting):
    cuts = command.results(*VOICES, setting, "problem.speakers=3")["seconds"]
    turns = read_rttm("out/turns.rttm", "sentences")
    assert len(turns) > 1
    assert all(any(a[1] - 0.02 < cut < b[0] + 0.02 for cut in cuts) for a, b in pairwise(turns))
    assert len(Path("out/labels.txt").read_text().splitlines()) == len(turns)


@pytest.mark.parametrize("setting", ["problem.speakers=2", "problem.truth=a.rttm"])
def test_a_table_has_no_speakers(command, setting):
    assert "recording" in command.error("problem=segment", f"data.path={bundled_path('nile')}", setting)
