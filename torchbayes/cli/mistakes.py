"""A user's mistake -> one plain line."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from hydra.errors import HydraException, InstantiationException, MissingConfigException, OverrideParseException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from torchbayes.cli.paths import CONF
from torchbayes.core.errors import InputError
from torchbayes.core.ranks import LostRankError
from torchbayes.core.settings import listing, suggestion

SHOW_TRACEBACKS = os.environ.get("HYDRA_FULL_ERROR") == "1"


@contextmanager
def plain_errors() -> Iterator[None]:
    """A user's mistake ends in one plain line and exit status 2."""
    try:
        yield
    except (InputError, HydraException, OmegaConfBaseException) as error:
        if SHOW_TRACEBACKS:
            raise
        print(f"error: {_explained(error)}", file=sys.stderr)
        sys.exit(2)
    except LostRankError as error:
        print(f"error: {error} Nothing was written.", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)


def require_known(group: str, call: Callable[..., Any], settings: Iterable[str]) -> None:
    """Hydra lets `+key=value` add anything at all."""
    known = inspect.signature(call).parameters
    for key in settings:
        if key not in known:
            raise InputError(f'There is no setting "{group}.{key}".{suggestion(key, known)}')


def _explained(error: BaseException) -> str:
    """Hydra's errors, in one line and in the user's terms."""
    if isinstance(error, InstantiationException) and error.__cause__:
        return _explained(error.__cause__)
    if isinstance(error, MissingConfigException) and error.options:
        group, _, choice = str(error.missing_cfg_file).rpartition("/")
        options = error.options
        return f'{group} must be one of {listing(options, 20)}, not "{choice}".{suggestion(choice, options)}'
    if isinstance(error, OverrideParseException):
        return f'Cannot read the argument "{error.override}". Write settings as name=value.'
    message = " ".join(str(error).split())
    if mistyped := re.match(r"Could not override '(.*?)'", message):
        key = mistyped[1].replace("/", ".")
        hint = suggestion(key, _setting_names() - {key})
        return f'There is no setting "{key}" for this problem.{hint} Add "--cfg job" to list them.'
    if several := re.match(r"Ambiguous value for argument '(.*?)'", message):
        return f'"{several[1]}" gives several values. To run each, add -m; for a list, write [a,b].'
    return message


def _setting_names() -> set[str]:
    """Every setting that some problem has, for suggestions."""
    names = {"problem", *(f"model.{folder.name}" for folder in (CONF / "model").iterdir() if folder.is_dir())}
    for file in CONF.rglob("*.yaml"):
        group = [] if file.parent.name == "problem" else file.parent.relative_to(CONF).parts
        for key, value in cast(dict[str, Any], OmegaConf.to_container(OmegaConf.load(file))).items():
            inner = [[name] for name in value] if isinstance(value, dict) else [[]]
            names |= {".".join([*group, key, *rest]) for rest in inner}
    return {name for name in names if not re.search(r"_target_|defaults|hydra", name)}
