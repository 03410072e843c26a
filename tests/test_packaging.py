import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

import bootstrap

ROOT = Path(__file__).parents[1]


def run_a_study(arguments, folder, site):
    command = [sys.executable, *arguments, "problem=single_change", "device=cpu", f"out={folder / 'out'}"]
    subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(site)}, check=True)
    return json.loads((folder / "out/results.json").read_text())["changepoints"]


def test_the_wheel_runs_outside_the_checkout_and_does_not_break_run_py(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    site = tmp_path / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    assert (site / "torchbayes/py.typed").exists()
    assert sum(file.stat().st_size for file in (site / "torchbayes/data/bundled").iterdir()) < 2e6
    installed = f"from torchbayes.cli import main, arguments as a; assert a.CONF.is_relative_to({str(site)!r}); main()"
    assert run_a_study(["-c", installed], tmp_path, site) == [28]
    assert run_a_study([str(ROOT / "run.py")], tmp_path, site) == [28]


def test_set_up_takes_another_torch_only_where_the_tested_one_has_no_wheel(monkeypatch, tmp_path):
    monkeypatch.setattr(bootstrap, "ENVIRONMENT", tmp_path)
    monkeypatch.setattr(bootstrap, "has_wheel", lambda *requirement: True)
    tested = set(bootstrap.constraints().read_text().splitlines())
    monkeypatch.setattr(bootstrap, "has_wheel", lambda *requirement: "-c" not in requirement)
    (dropped,) = tested ^ set(bootstrap.constraints().read_text().splitlines())
    assert dropped.startswith("torch==")
    assert f'"{bootstrap.LEAST_TORCH}"' in (ROOT / "pyproject.toml").read_text()
    monkeypatch.setattr(bootstrap, "has_wheel", lambda *requirement: False)
    with pytest.raises(SystemExit, match="Intel Macs"):
        bootstrap.constraints()
