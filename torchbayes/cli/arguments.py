"""Where the config files are, and command-line arguments as people type them -> as Hydra's grammar wants them."""

import re
from collections.abc import Iterable
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries conf/ inside the package; in a checkout it stands beside it.
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"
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
    "data.event",
    "problem.treatment",
)
LISTS = (
    "data.columns",
    "data.ignore",
    "data.categories",
    "data.numbers",
    "data.missing",
    "data.by",
    "data.covariates",
    "problem.keep",
)
MAPPINGS = ("model.likelihood", "model.class_weight", "model.monotone", "model.learner.monotone", "problem.costs")
# Hydra picks from a nested config group with a slash; a dot is what people try first.
GROUPS = ("model.learner", "model.basis", "model.model")
_NAME = r""",\s*(?:('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")\s*(?=,|$)|([^,]*))"""  # of a list: in quotes, or bare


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
    if among("problem.candidates"):
        return f"{key}={_named_lists(value)}"
    is_path = among(*PATHS) or (among("problem.truth") and value.lower().endswith(".rttm"))
    if not (is_path or among(*NAMES)):
        return argument
    whole = not sweep or among("out") or value == "," or (is_path and Path(value).expanduser().exists())
    parts = [value] if whole else value.split(",")
    return f"{key}=" + ",".join(_quoted(str(Path(part).expanduser()) if is_path else part) for part in parts)


def _names_in(names: str) -> list[str]:
    """With any quotes that they came in, inside which a name may hold commas."""
    return [quoted or bare.strip() for quoted, bare in re.findall(_NAME, "," + names)]


def _listed(names: str) -> list[str]:
    """Each in Hydra's quotes."""
    return [quoted or _quoted(bare.strip()) for quoted, bare in re.findall(_NAME, "," + names)]


def _mapping(value: str) -> str:
    """Hydra's grammar has no way to quote a key, so a mapping with an awkward one goes to OmegaConf as YAML."""
    if not (value.startswith("{") and value.endswith("}")) or re.fullmatch(r"[\w{}:,. +-]*", value, re.ASCII):
        return value
    pairs = re.findall(r"\s*(.+?)\s*:\s*([\w.+-]+)\s*(?:,|$)", value[1:-1])
    return _as_yaml(f"{_key(name)}: {setting}" for name, setting in pairs) if pairs else value


def _named_lists(value: str) -> str:
    """{name: [a, b], ...}, where Hydra would take the brackets of s(a) for a call."""
    entry = r"\s*([^\[\]]+?)\s*:\s*\[(.*?)\]\s*(?:,|$)"
    if re.sub(entry, "", inner := value.removeprefix("{").removesuffix("}")):
        return value
    lists = ((name, _names_in(items) if items.strip() else []) for name, items in re.findall(entry, inner))
    return _as_yaml(f"{_key(name)}: [{', '.join(map(_key, items))}]" for name, items in lists)


def _as_yaml(entries: Iterable[str]) -> str:
    return """'${oc.create:"{""" + ", ".join(entries) + """}"}'"""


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
