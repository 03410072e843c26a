import gc
import json
import math
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from hydra._internal.hydra import Hydra
from hypothesis import HealthCheck, settings

from torchbayes import InputError, cli
from torchbayes.core.devices import choose_device
from torchbayes.core.notes import without_warning
from torchbayes.kernels import dispatch

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Configs and figures are many small objects, and the collector would search the whole heap for them again and again.
gc.set_threshold(50_000)


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where every model runs: cpu, cuda or cuda:N")


def pytest_configure(config):
    try:
        choose_device(config.getoption("--device"))
    except InputError as error:
        raise pytest.UsageError(str(error)) from error


@pytest.fixture(scope="session")
def device(request):
    return choose_device(request.config.getoption("--device"))


@pytest.fixture
def use_twins(monkeypatch):
    """Calling it makes all kernels run compiled, or all in torch, whatever the size of the work."""

    def use(twins):
        monkeypatch.setattr(dispatch, "_compiled", None)
        monkeypatch.setattr(dispatch, "LOADING_SECONDS", 0 if twins else math.inf)
        dispatch.expect(0, torch.empty(0, device="cpu"))

    return use


@pytest.fixture(params=["torch", "compiled"])
def either_path(request, use_twins):
    use_twins(request.param == "compiled")


class Shared:
    """Real data and reference values, which are kept beside the checkout and not in it."""

    def path(self, name):
        return SHARED / "data" / name

    def reference(self, name):
        return json.loads((SHARED / "reference" / f"{name}.json").read_text())

    def halves(self, name):
        table = pd.read_csv(self.path(f"{name}.csv"))
        parts = {half: table[table.split == half].iloc[:, 1:] for half in ("train", "test")}
        return {half: (part.iloc[:, :-1], part.iloc[:, -1]) for half, part in parts.items()}


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "reference").is_dir():
        pytest.skip("needs the reference data in ../shared, beside the checkout")
    return Shared()


class CommandLine:
    def __init__(self, monkeypatch, capsys, device):
        self.monkeypatch, self.capsys, self.device = monkeypatch, capsys, device

    def run(self, *arguments):
        named = any(argument.startswith("device=") for argument in arguments)
        self.monkeypatch.setattr(sys, "argv", ["torchbayes", *arguments, *[f"device={self.device}"] * (not named)])
        with pytest.MonkeyPatch.context() as patch:
            if not any(argument.startswith("hydra.mode") for argument in arguments):
                # Hydra composes the whole config once more just to read that setting.
                patch.setattr(Hydra, "get_mode", lambda *_, **__: None)
            cli.main()

    def results(self, *arguments):
        self.run(*arguments)
        return json.loads(Path("out/results.json").read_text("utf-8"), parse_constant=pytest.fail)

    def error(self, *arguments):
        """What a mistake prints, after checking that it ends as every mistake must."""
        self.capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            self.run(*arguments)
        message = self.capsys.readouterr().err
        assert stopped.value.code == 2
        assert 1 <= len(message.splitlines()) <= 2
        return message


@pytest.fixture(scope="session")
def saved_figures():
    return {}


@pytest.fixture(scope="session")
def drawn_texts():
    return set()


@pytest.fixture
def command(monkeypatch, capsys, tmp_path, device, request, saved_figures, drawn_texts):
    """The command line, in an empty folder.

    Saving figures is a quarter of its time. So after a test function's first few, an earlier file stands in for them.
    They are still drawn, with no layout and no pixels, unless a figure with the same texts has been.
    """
    from matplotlib.text import Text

    from torchbayes.report import rendering

    save, saved = rendering.png, saved_figures.setdefault(request.function, [])

    def png(figure):
        texts = tuple(text.get_text() for text in figure.findobj(Text))
        if len(saved) < 2:
            saved.append(save(figure))
        elif texts not in drawn_texts:
            figure.set_layout_engine("none")
            with without_warning("Glyph .* missing from font"):
                figure.draw_without_rendering()
        drawn_texts.add(texts)
        return saved[-1]

    monkeypatch.setattr(rendering, "png", png)
    monkeypatch.chdir(tmp_path)
    return CommandLine(monkeypatch, capsys, device)
