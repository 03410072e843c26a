"""Write docs/reference.md from the public names' docstrings and from the comments in conf/."""

import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "reference.md"
MODULES = ["torchbayes", *(f"torchbayes.{name}" for name in ("data", "changepoint", "speech", "evidence", "sklearn"))]
INTRODUCTION = "`scripts/reference.py` writes this page. `help(name)` has the defaults, the methods and the rest."


def _entry(name: str, public: Any) -> Iterator[str]:
    """The call, the docstring's first paragraph, and its arguments. Only the library makes answers and errors."""
    summary, _, arguments = (inspect.getdoc(public) or "").partition("\nArgs:\n")
    is_called = not (hasattr(public, "summary") or (inspect.isclass(public) and issubclass(public, Exception)))
    parameters = inspect.signature(public).parameters.values() if is_called else []
    names = [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    described = re.findall(r"(?m)^    (\w[\w, ]*): (.*(?:\n        .*)*)", arguments)
    call = f"({', '.join(names)})" if names else ""
    yield f"**`{name}{call}`** " + " ".join(summary.split("\n\n")[0].split())
    if described:
        yield "\n".join(f"- `{argument}`: {' '.join(meaning.split())}" for argument, meaning in described)


def _names() -> Iterator[str]:
    seen = set()
    for module in map(import_module, MODULES):
        yield f"## {module.__name__}"
        for name in module.__all__:
            if not inspect.ismodule(public := getattr(module, name)) and public not in seen:
                seen.add(public)
                yield from _entry(name, public)


def _settings_of(file: Path) -> Iterator[tuple[str, str]]:
    """Each as `name=default`, with its comment."""
    text, folders = file.read_text("utf-8").partition("\nhydra:")[0], file.relative_to(ROOT / "conf").parts[:-1]
    package = re.match(r"# @package (\S+)", text)
    root = section = package[1].removeprefix("_global_") if package else ".".join(folders)
    for line in text.splitlines():
        if found := re.fullmatch(r"( *)([a-z]\w*):(?: (.+?))?(?: +# (.*))?", line):
            indent, key, default, comment = found.groups("")
            if not default:
                section = key
            elif "${" not in default:
                name = f"{section if indent else root}.{key}".lstrip(".")
                yield f"`{name}={default.replace(', ', ',')}`", comment


def _settings() -> Iterator[str]:
    yield "## Settings"
    yield "With their defaults. A file in `conf/problem` names the groups of `data` and `model` that its problem takes."
    explained = set[tuple[str, str]]()
    for file in [ROOT / "conf/config.yaml", *sorted((ROOT / "conf").glob("*/**/*.yaml"))]:
        if (settings := list(_settings_of(file))) and "torchbayes.studies" not in file.read_text("utf-8"):
            fresh = [each for each in settings if each[1] and each not in explained]
            explained.update(settings)
            plain = ", ".join(each[0] for each in settings if each not in fresh)
            yield f"**{file.relative_to(ROOT / 'conf').with_suffix('').as_posix()}** {plain}".rstrip()
            if fresh:
                yield "\n".join(f"- {setting}: {comment}" for setting, comment in fresh)


def page() -> str:
    return "\n\n".join(["# Reference", INTRODUCTION, *_names(), *_settings()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
