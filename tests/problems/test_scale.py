"""Streams, ranks and sweeps give the results of one process with the table in memory."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import torchbayes as tb
from tests.checks import assert_close
from tests.samples import mixed_rows
from torchbayes.data import census

FRAME, Y = mixed_rows(900)
RUN = str(Path(__file__).parents[2] / "run.py")
PROBLEMS = {
    "classify": ["problem=classify"],
    "boost": ["problem=boost", "model.learner=stump", "model.rounds=10"],
    "trees": [
        "problem=boost",
        "model.learner=tree",
        "model.learner.depth=2",
        "model.loss=huber",
        "model.patience=2",
        "model.shrinkage=0.5",
    ],
    "regress": ["problem=regress", "model.basis=polynomial", "model.basis.order=2"],
}


@pytest.fixture
def files(command):
    table = FRAME.assign(grade=Y)
    table.to_csv("table.csv", index=False)
    Path("shards").mkdir()
    for number, start in enumerate(range(0, 900, 300)):
        table[start : start + 300].to_parquet(f"shards/part-{number}.parquet")


def assert_same_numbers(found, expected):
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, list):
        for one, other in zip(found, expected, strict=True):
            assert_same_numbers(one, other)
    else:
        assert found == (pytest.approx(expected, rel=1e-9, abs=1e-10) if isinstance(expected, float) else expected)


def assert_same_run(found, expected):
    assert_same_numbers(*(json.loads(Path(out, "results.json").read_text("utf-8")) for out in (found, expected)))
    for file in Path(expected).glob("*.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(Path(found, file.name)), pd.read_csv(file), rtol=1e-9)
    if Path(expected, "model.safetensors").exists():
        assert_close(*(tb.load(Path(out, "model.safetensors"))(FRAME) for out in (found, expected)), atol=1e-10)


def two_ranks(*arguments):
    """On loopback."""
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    settings = {"capture_output": True, "text": True, "timeout": 900, "env": os.environ | {"OMP_NUM_THREADS": "1"}}
    return subprocess.run([sys.executable, *launcher, *arguments], **settings)


@pytest.mark.parametrize("problem", PROBLEMS)
def test_a_stream_gives_the_run_in_memory(command, files, problem):
    stream = ["data.stream=true", "data.chunk_megabytes=0.005"]
    command.run(*PROBLEMS[problem], "data.path=table.csv", "out=whole")
    command.run(*PROBLEMS[problem], "data.path=table.csv", "out=streamed", *stream)
    assert_same_run("streamed", "whole")
    FRAME.assign(size=FRAME["size"].where(FRAME.index < 600), colour=FRAME.colour.replace("red", "=new")).to_csv(
        "new.csv", index=False
    )
    predict = ["problem=predict", "model_path=whole/model.safetensors", "data.path=new.csv"]
    command.run(*predict, "out=all")
    command.run(*predict, "out=chunks", *stream)
    assert_same_run("chunks", "all")
    assert Path("chunks/report.html").read_text("utf-8") == Path("all/report.html").read_text("utf-8")


def test_extrapolation_is_told_once_and_by_the_files_line(command, files):
    command.run(*PROBLEMS["regress"], "data.path=table.csv", "out=fit")
    FRAME.assign(size=np.where(FRAME.index % 400 == 399, 50, 0)).to_csv("new.csv", index=False)
    command.capsys.readouterr()
    command.run(
        "problem=predict",
        "model_path=fit/model.safetensors",
        "data.path=new.csv",
        "data.stream=true",
        "data.chunk_megabytes=0.002",
    )
    (warning,) = (line for line in command.capsys.readouterr().out.splitlines() if "Extrapolating" in line)
    assert 'new.csv, line 401, column "size": 50 is outside' in warning
    assert "of 900 rows" in warning


def test_a_column_of_too_many_texts_to_count_is_ignored(command, monkeypatch):
    monkeypatch.setattr(census, "MOST_COUNTED", 100)
    FRAME.assign(user=[f"u{row % 200}" for row in range(900)], grade=Y).to_csv("table.csv", index=False)
    assert (
        command.results("problem=classify", "data.path=table.csv", "data.stream=true")["likelihoods"]["user"]
        == "ignored"
    )
    assert "u17" not in Path("out/model.safetensors").read_text("latin-1")


def test_two_ranks_give_the_run_of_one(command, files):
    Path("series").mkdir()
    for step in (20, 30, 40):
        values = np.random.default_rng(step).normal(size=60) + 9 * (np.arange(60) >= step)
        pd.DataFrame({"x": values}).to_csv(f"series/{step}.csv", index=False)
    long = (pd.read_csv(f"series/{step}.csv").assign(t=range(60), shop=f"s{step}") for step in (20, 30, 40))
    pd.concat(long).to_csv("long.csv", index=False)
    wards = pd.read_csv("table.csv")
    wards.assign(ward=wards.index % 30, grade=wards.grade + wards.index % 30).to_csv("wards.csv", index=False)
    runs = {name: [*settings, "data.path=shards"] for name, settings in PROBLEMS.items()} | {
        "small": ["problem=classify", "data.path=table.csv"],
        "groups": ["problem=regress", "data.path=wards.csv", "data.group=ward", "model.basis=linear"],
        "cut": [
            "problem=regress",
            "data.path=table.csv",
            "data.columns=size",
            "data.stream=true",
            "data.chunk_megabytes=0.01",
        ],
        "predict": ["problem=predict", "model_path=one/classify/model.safetensors", "data.path=shards"],
        "segment": ["problem=segment", "data.path=series"],
        "forecast": ["problem=forecast", "data.path=long.csv", "data.by=shop", "problem.backtest=false"],
        "study": ["problem=single_change"],
    }
    for name, arguments in runs.items():
        command.run(*arguments, f"out=one/{name}")
    # One launch for all, since starting takes longer than running.
    Path("each.py").write_text(
        f"import sys, weakref\nsys.path.insert(0, {str(Path(RUN).parent)!r})\n"
        "import torch, torchbayes.cli.launch\nfrom torchbayes import cli\n"
        "leave, cli.launch.leave = cli.launch.leave, lambda: None\n"
        f"for name, arguments in {runs!r}.items():\n"
        "    sys.argv[1:] = [*arguments, f'out=two/{name}', 'device=cpu']\n    cli.main()\n"
        "group = weakref.ref(torch.distributed.group.WORLD)\nleave()\n"
        "assert group() is None, 'The threads of a group that outlives the run can abort the exit.'\n"
    )
    finished = two_ranks("each.py")
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.count("Report:") == len(runs)
    for name in runs:
        assert_same_run(f"two/{name}", f"one/{name}")
    found = json.loads(Path("two/segment/results.json").read_text())["changepoints"]
    assert found == {"20.csv": [20], "30.csv": [30], "40.csv": [40]}


def test_if_a_rank_dies_the_run_fails_and_writes_nothing(command, files):
    Path("dying.py").write_text(
        f"import os, sys\nsys.path.insert(0, {str(Path(RUN).parent)!r})\nfrom torchbayes import NaiveBayes, cli\n"
        "if os.environ['RANK'] == '1':\n    NaiveBayes.predict_proba = lambda *_: os._exit(0)\ncli.main()\n"
    )
    finished = two_ranks("dying.py", "problem=classify", "data.path=shards", "device=cpu")
    assert finished.returncode != 0
    assert "error: Rank 0 lost touch with another rank" in finished.stderr
    assert not Path("out").exists()


def test_a_sweep_runs_on_the_joblib_launcher(command, files):
    sweep = ["-m", "problem=classify", "data.path=table.csv", "model.prior=1,50"]
    command.run(*sweep, "out=serial")
    command.run(*sweep, "out=parallel", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
    for job in "01":
        assert_same_run(f"parallel/{job}", f"serial/{job}")
    assert Path("parallel/0/results.json").read_text() != Path("parallel/1/results.json").read_text()
