"""A user's mistake -> one plain line."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.errors import HydraException, InstantiationException, MissingConfigException, OverrideParseException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from torchbayes.cli import INTERRUPTED
from torchbayes.cli.arguments import CONF, GROUPS, for_hydra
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
        sys.exit(INTERRUPTED)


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
        hint = suggestion(key, _setting_names(key))
        return f'There is no setting "{key}" for this problem.{hint} Add "--cfg job" to list them.'
    if several := re.match(r"Ambiguous value for argument '(.*?)'", message):
        return f'"{several[1]}" gives several values. To run each, add -m; for a list, write [a,b].'
    return message


def _setting_names(mistyped: str) -> set[str]:
    """Those of the problem and the parts that the command line chose."""
    keys = ((argument.partition("=")[0].replace("/", "."), argument) for argument in for_hydra(sys.argv[1:]))
    chosen = [argument.split(",")[0] for key, argument in keys if key in ("problem", *GROUPS) and key != mistyped]
    with suppress(HydraException), initialize_config_dir(str(CONF), version_base="1.3"):
        return set(_names_in(OmegaConf.to_container(compose("config", chosen)))) - {mistyped}
    return set()


def _names_in(settings: Any, prefix: str = "") -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _names_in(value, f"{prefix}{key}.")
        if key != "_target_" and (not isinstance(value, dict) or prefix + key in ("problem", *GROUPS)):
            yield prefix + key
