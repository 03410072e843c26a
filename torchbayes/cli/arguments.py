"""Command-line arguments as people type them -> as Hydra's grammar wants them."""

import re
from pathlib import Path

# Their values are names, to be taken letter for letter: "a,b.csv" is no sweep and "007" is no number.
PATHS = ("data.path", "data.test_path", "model_path", "out")
NAMES = ("data.target", "data.time", "data.variable", "data.sheet", "data.decimal", "data.encoding", "problem.positive")
LISTS = ("data.columns", "data.ignore", "data.categories", "data.numbers", "data.missing", "data.by")
# Hydra picks from a nested config group with a slash; a dot is what people try first.
GROUPS = ("model.learner", "model.basis", "model.model")


def for_hydra(arguments: list[str]) -> list[str]:
    sweep = not {"-m", "--multirun", "hydra.mode=MULTIRUN"}.isdisjoint(arguments)
    return [_rewritten(argument, sweep) for argument in arguments]


def _rewritten(argument: str, sweep: bool) -> str:
    key, equals, value = argument.partition("=")
    if key in GROUPS:
        return key.replace(".", "/") + equals + value

    def among(keys: tuple[str, ...]) -> bool:
        return any(key == name or key.endswith(f".{name}") for name in keys)

    if equals and among(LISTS) and value not in ("", "null", "[]") and not re.match(r"""\[?['"]""", value):
        names = value[1:-1] if value[0] + value[-1] == "[]" else value
        return f"{key}=[" + ",".join(_quoted(name.strip()) for name in names.split(",")) + "]"
    if (
        among(("problem.truth",)) and not value.startswith("[") and Path(value).expanduser().is_file()
    ):  # otherwise a list
        return f"{key}={_quoted(str(Path(value).expanduser()))}"
    already_quoted = re.fullmatch(r"""(['"]).*\1""", value)
    if not equals or not among(PATHS + NAMES) or already_quoted or value in ("", "null"):
        return argument
    whole = not sweep or key == "out" or value == "," or (among(PATHS) and Path(value).expanduser().exists())
    parts = [value] if whole else value.split(",")
    return f"{key}=" + ",".join(_quoted(str(Path(part).expanduser()) if among(PATHS) else part) for part in parts)


def _quoted(text: str) -> str:
    # Both OmegaConf (before an interpolation) and Hydra (before a quote) read backslashes in pairs.
    text = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    return "'" + re.sub(r"(\\*)('|\Z)", lambda found: 2 * found[1] + ("\\'" if found[2] else ""), text) + "'"
