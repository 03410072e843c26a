import ast
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

import torchbayes

PACKAGE = Path(torchbayes.__file__).parent
MODELS = {"naive_bayes", "changepoint", "boosting", "regression"}
LAYERS = [
    {"core"},
    {"evidence", "kernels"},
    MODELS,
    {"ensemble", "series", "comparison"},
    {"speech", "storage", "sklearn", "evaluation"},
    {"report"},
    {"problems"},
    {"studies"},
    {"cli"},
    {"__main__"},
]
ALLOWED = {name: set().union(*LAYERS[:depth]) for depth, layer in enumerate(LAYERS) for name in layer}
ALLOWED["data"] = {"core"}
for reader in ("speech", "evaluation", "report", "problems", "studies", "cli"):
    ALLOWED[reader].add("data")
SOURCES = sorted(file.relative_to(PACKAGE) for file in PACKAGE.rglob("*.py") if file != PACKAGE / "__init__.py")


def imports(source):
    for node in nodes(source):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_one_way():
    for source in SOURCES:
        owner = source.parts[0].removesuffix(".py")
        used = {name[1] for name in imports(source) if name[0] == "torchbayes"}
        assert used <= ALLOWED[owner] | {owner}, source


def nodes(source):
    return ast.walk(ast.parse((PACKAGE / source).read_text("utf-8")))


def test_no_package_uses_anothers_private_members():
    """A private name may be used on another object only where it is defined too, or if it is not ours."""
    defined, used = defaultdict(set), []
    for source in SOURCES:
        for node in nodes(source):
            if isinstance(node, ast.FunctionDef):
                defined[source.parts[0]].add(node.name)
            elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
                defined[source.parts[0]].add(ast.unparse(node).removeprefix("self."))
            elif isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "super()"):
                used.append((source, node.attr))
        used += [(source, name[-1]) for name in imports(source)]
    of_libraries = {"_asdict", "_fields", "_replace", "_assert_async", "_buffers", "_modules", "_lbllist", "_exit"}
    inherited = {"_require_fit"}  # from core's Stateful, and used on a model of the same class
    private = [(source, name) for source, name in used if re.match("_[^_]", name)]
    assert len(private) > 20
    assert [use for use in private if use[1] not in defined[use[0].parts[0]] | of_libraries | inherited] == []


@pytest.mark.parametrize("library", ["hydra", "omegaconf"])
def test_only_the_command_line_knows_hydra(library):
    users = [source.as_posix() for source in SOURCES if any(name[0] == library for name in imports(source))]
    assert sorted(users) == ["cli/mistakes.py", "cli/program.py"]


def test_importing_the_package_is_light_and_sets_no_global_state():
    program = """
import sys, torch
def state(): return torch.get_default_dtype(), torch.get_num_threads(), torch.get_rng_state().tolist()
before = state()
from torchbayes import *
print(state() == before, *{"hydra", "matplotlib", "pandas", "sklearn", "scipy", "numba"} & set(sys.modules))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=PACKAGE.parent, text=True)
    assert printed.split() == ["True"]
