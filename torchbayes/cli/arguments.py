"""Command-line arguments as people type them -> as Hydra's grammar wants them."""

import re
from pathlib import Path

# Their values are names, to be taken letter for letter: "a,b.csv" is no sweep and "007" is no number.
PATHS = ("data.path", "data.test_path", "model_path", "out", "problem.state")
NAMES = (
    "data.target",
    "data.time",
    "data.variable",
    "data.sheet",
    "data.decimal",
    "data.encoding",
    "problem.positive",
    "data.group",
    "data.weight",
    "data.exposure",
)
LISTS = ("data.columns", "data.ignore", "data.categories", "data.numbers", "data.missing", "data.by", "data.covariates")
MAPPINGS = ("model.likelihood", "model.class_weight", "model.learner.monotone")
# Hydra picks from a nested config group with a slash; a dot is what people try first.
GROUPS = ("model.learner", "model.basis", "model.model")


def for_hydra(arguments: list[str]) -> list[str]:
    sweep = not {"-m", "--multirun", "hydra.mode=MULTIRUN"}.isdisjoint(arguments)
    return [_rewritten(argument, sweep) for argument in arguments]


def _rewritten(argument: str, sweep: bool) -> str:
    key, equals, value = argument.partition("=")
    if key.lstrip("+") in GROUPS:
        return key.replace(".", "/") + equals + value

    def among(*keys: str) -> bool:
        return any(key.lstrip("+") == name or key.endswith(f".{name}") for name in keys)

    if value in ("", "null", "[]") or (among("data.group") and value.lower() == "false"):
        return argument
    if re.fullmatch(r"""(['"]).*\1""", value):
        return argument
    if among(*LISTS) or (among("data.holidays") and value.lstrip("[")[:1].isdigit()):
        names = value[1:-1] if value[0] + value[-1] == "[]" else value
        return f"{key}=[" + ",".join(_listed(names)) + "]"
    if among(*MAPPINGS):
        return f"{key}={_mapping(value)}"
    is_path = among(*PATHS) or (among("problem.truth") and value.lower().endswith(".rttm"))
    if not (is_path or among(*NAMES)):
        return argument
    whole = not sweep or among("out") or value == "," or (is_path and Path(value).expanduser().exists())
    parts = [value] if whole else value.split(",")
    return f"{key}=" + ",".join(_quoted(str(Path(part).expanduser()) if is_path else part) for part in parts)


def _listed(names: str) -> list[str]:
    """Each in Hydra's quotes. A name that came in quotes may hold commas."""
    found = re.findall(r""",\s*(?:('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")\s*(?=,|$)|([^,]*))""", "," + names)
    return [quoted or _quoted(bare.strip()) for quoted, bare in found]


def _mapping(value: str) -> str:
    """Hydra's grammar has no way to quote a key, so a mapping with an awkward one goes to OmegaConf as YAML."""
    if not (value.startswith("{") and value.endswith("}")) or re.fullmatch(r"[\w{}:,. +-]*", value, re.ASCII):
        return value
    pairs = re.findall(r"\s*(.+?)\s*:\s*([\w.+-]+)\s*(?:,|$)", value[1:-1])
    entries = ", ".join(f"{_key(name)}: {setting}" for name, setting in pairs)
    return """'${oc.create:"{""" + entries + """}"}'""" if pairs else value


def _key(name: str) -> str:
    """A position, or a YAML string in which nothing is left that Hydra or OmegaConf would read."""
    if name.isascii() and name.isdigit():
        return name
    bare = re.sub(r"""^(['"])(.*)\1$""", r"\2", name)
    return '\\"' + re.sub(r"""['"$\\]""", lambda found: f"\\u{ord(found[0]):04x}", bare) + '\\"'


def _quoted(text: str) -> str:
    # Both OmegaConf (before an interpolation) and Hydra (before a quote) read backslashes in pairs.
    text = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    return "'" + re.sub(r"(\\*)('|\Z)", lambda found: 2 * found[1] + ("\\'" if found[2] else ""), text) + "'"
