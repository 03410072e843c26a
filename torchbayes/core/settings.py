"""Checks of settings, and the names and numbers in messages."""

import difflib
import math
import numbers
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import torch

from torchbayes.core.errors import InputError


def suggestion(word: object, options: Iterable[str]) -> str:
    """' Did you mean "x"?' if an option is close to the word, else ''."""
    by_folded = {option.casefold(): option for option in options}
    close = difflib.get_close_matches(str(word).casefold(), by_folded, n=1)
    return f' Did you mean "{by_folded[close[0]]}"?' if close else ""


def listing(names: Iterable[object], most: int = 12) -> str:
    """The first few names in quotes, for a message."""
    quoted = [f'"{name}"' for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


def column_position(column: object, names: Sequence[str] | None, width: int, setting: str = "") -> int:
    """A column of X by its name or, failing that, by its position."""
    if names and str(column) in names:
        return names.index(str(column))
    if isinstance(column, int | np.integer) and not isinstance(column, bool) and -width <= column < width:
        return int(column) % width
    there = f"Its columns are {listing(names)}" if names else f"Its columns are numbered 0 to {width - 1}"
    wanted = f'"{column}" ({setting})' if setting else f'"{column}"'
    raise InputError(f"X has no column {wanted}. {there}.{suggestion(column, names or [])}")


def matching(pattern: object, names: Sequence[str]) -> list[str]:
    """The names that a pattern such as region_* stands for. A name is itself, whatever it holds."""
    is_pattern = isinstance(pattern, str) and "*" in pattern and pattern not in names
    return [name for name in names if fnmatchcase(name, str(pattern).replace("[", "[[]"))] if is_pattern else []


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def rounded(value: float) -> str:
    """To three digits, for a sentence."""
    return f"{float(f'{value:.3g}'):,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def one_of(name: str, value: object, options: Collection[str]) -> str:
    if isinstance(value, str) and value in options:
        return value
    raise InputError(f"{name} must be one of {listing(options)}, not {value!r}.{suggestion(value, options)}")


def _plain(value: object) -> object:
    return value.item() if isinstance(value, torch.Tensor) and value.numel() == 1 else value


def whole_number(name: str, value: object, least: int, most: int | None = None) -> int:
    value = _plain(value)
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and float(value).is_integer():
        whole = int(value) if isinstance(value, numbers.Integral) else int(float(value))
        if whole >= least and (most is None or whole <= most):
            return whole
    bounds = f"of at least {least}" if most is None else f"from {least} to {most:,}"
    raise InputError(f"{name} must be a whole number {bounds}, not {value!r}.")


def positive_number(name: str, value: object, *, or_zero: bool = False, other: str = "") -> float:
    """The value as a float. `other` tells, for the message, what else the caller accepts."""
    value = _plain(value)
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and (number > 0 or (or_zero and number == 0)):
            return number
    wanted = "a finite number " + ("of at least 0" if or_zero else "above 0")
    if other:
        wanted += f" or {other}"
    raise InputError(f"{name} must be {wanted}, not {value!r}.")


def fraction(name: str, value: object) -> float:
    """A number above 0 and below 1."""
    share = positive_number(name, value)
    if share >= 1:
        raise InputError(f"{name} must be below 1, not {share:g}.")
    return share


def fractions(name: str, value: object) -> tuple[list[float], tuple[int, ...]]:
    """One or several of them, with the shape that they came in."""
    given = np.array(value, dtype=object)
    if not given.size:
        raise InputError(f"{name} is empty. Give a number between 0 and 1, or several.")
    return [fraction(name, each) for each in given.flat], given.shape


def number_or(words: Collection[str], name: str, value: object, *, or_zero: bool = False) -> float | None:
    """A positive number, or None for one of the words that leave the choice to the data."""
    if isinstance(value, str) and value in words:
        return None
    return positive_number(name, value, or_zero=or_zero, other=listing(words))


def several(setting: Any) -> list[Any]:
    """None, one or many as a list."""
    if setting is None:
        return []
    is_many = not isinstance(setting, str) and hasattr(setting, "__len__") and getattr(setting, "ndim", 1) > 0
    return list(setting) if is_many else [setting]
