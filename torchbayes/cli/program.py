"""The Hydra entry point: config -> a problem's result -> files."""

import argparse
import atexit
import gc
import inspect
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from unittest import mock

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from hydra.utils import get_object, instantiate
from omegaconf import DictConfig, OmegaConf

from torchbayes.cli import launch
from torchbayes.cli.arguments import CONF, for_hydra
from torchbayes.cli.mistakes import plain_errors, require_known
from torchbayes.core.notes import collected_notes
from torchbayes.core.settings import whole_number
from torchbayes.problems.workspace import Builder

if TYPE_CHECKING:
    from torchbayes.data.source import DataSource
    from torchbayes.problems.workspace import Workspace
    from torchbayes.report.result import Result

_exit_statuses = list[int]()  # of each job of a sweep. Hydra hands none back


@contextmanager
def _help_as_text() -> Iterator[None]:
    """Hydra 1.3 gives argparse an object as the help of --shell-completion, which Python 3.14 refuses."""
    add_argument = argparse.ArgumentParser.add_argument

    def with_text(parser: argparse.ArgumentParser, *names: str, **options: Any) -> argparse.Action:
        if "--shell-completion" in names:
            options["help"] = "Install or uninstall shell completion"
        return add_argument(parser, *names, **options)

    with mock.patch.object(argparse.ArgumentParser, "add_argument", with_text):
        yield


@cache
def _spare_the_collector() -> None:
    """Searching the libraries' objects for cycles, during the run and again at exit, takes a second."""
    gc.freeze()
    atexit.register(gc.freeze)


@plain_errors()
def main() -> None:
    _spare_the_collector()
    _exit_statuses.clear()
    arguments = [sys.argv[0], *for_hydra(sys.argv[1:])]
    # Hydra reads both from the process; the variable makes it raise errors rather than print them.
    with mock.patch.object(sys, "argv", arguments), mock.patch.dict(os.environ, HYDRA_FULL_ERROR="1"), _help_as_text():
        hydra.main(str(CONF), "config", version_base="1.3")(_run)()
    launch.leave()
    if status := max(_exit_statuses, default=0):
        sys.exit(status)


def _run(config: DictConfig) -> None:
    # Imported late, so that --help and a mistyped option do not wait for matplotlib and pandas.
    from torchbayes.problems.workspace import Workspace
    from torchbayes.report.folder import require_writable, write_folder
    from torchbayes.report.rendering import print_summary, result_files
    from torchbayes.studies.together import together

    with plain_errors(), ExitStack() as until_told:  # here too, or Hydra adds a line of its own
        ranks, device = launch.join(config.device)
        whole_number("seed", config.seed, 0, 2**63 - 1)
        runtime = HydraConfig.get()
        folder = Path(runtime.runtime.output_dir if runtime.mode == RunMode.MULTIRUN else str(config.out))
        jobs = dict(config.studies) if "studies" in config else {"": config}
        sources = {name: _source(job.data) for name, job in jobs.items()}
        with ranks.in_step():  # rank 0 writes nothing unless every rank comes to the end
            require_writable(folder, ["report.html", "results.json", "settings.yaml"])  # before a long fit
            workspace = Workspace(device, ranks, folder, until_told)
            results = {name: _solve(job, sources[name], workspace) for name, job in jobs.items()}
        if ranks.index:
            return
        result = together(results) if "studies" in config else results[""]
        files = result_files(result) | {"settings.yaml": OmegaConf.to_yaml(config).encode()}
        inputs = [
            config.get("model_path"),
            *(truth for job in jobs.values() if isinstance(truth := job.problem.get("truth"), str)),
            *(path for source in sources.values() for path in (source.file, source.test_path)),
        ]
        write_folder(folder, files, [Path(str(path)).expanduser() for path in inputs if path is not None])
        print_summary(result, folder)
        _exit_statuses.append(result.exit_status)


def _source(config: DictConfig) -> "DataSource":
    # Not by `instantiate`, which resolves twice and so misreads a "${" in a file's name.
    settings = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))
    build = get_object(settings.pop("_target_"))
    require_known("data", build, settings)
    return build(**settings)


def _solve(job: DictConfig, source: "DataSource", workspace: "Workspace") -> "Result":
    from torchbayes.report.result import Result

    problem = instantiate(job.problem, _partial_=True, _convert_="all")
    require_known("problem", problem.func, problem.keywords)
    offered: dict[str, Any] = {"data": source, "device": workspace.device, "workspace": workspace}
    if "model" in job:
        model = instantiate(job.model, _partial_=True, _convert_="all")
        require_known("model", model.func, model.keywords)
        settings = {key: value for key, value in model.keywords.items() if value is not None}
        offered["model"] = Builder(model.func, settings, workspace.device)
        offered["model"]()  # a bad setting is refused before a large file is read
    given = {name: value for name, value in offered.items() if name in inspect.signature(problem.func).parameters}
    with collected_notes() as caught:
        result = problem(**given) if "workspace" in given or workspace.ranks.index == 0 else Result("", "")
    result.warnings.extend(chain(*workspace.ranks.gather(caught)))
    return result
