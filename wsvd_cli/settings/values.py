"""The kinds of value that settings take. Each reads a flag's text, or a value from TOML or Python."""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

_SIZE = re.compile(r"(\d+\.?\d*)[ .]?(?:([KMGT])(I?))?B?")
_LEAST_MEMORY = 10**6  # anything less is a number whose unit was forgotten


@dataclass(frozen=True)
class Kind:
    """`read` returns the value, or raises ValueError or TypeError if it is not what `expected` says."""

    metavar: str
    expected: str
    read: Callable[[Any], Any]


def choice(*words: str) -> Kind:
    """One of some words."""
    expected = f"{', '.join(words[:-1])} or {words[-1]}"
    return Kind("|".join(words), expected, lambda value: words[words.index(value)])


def either(kind: Kind, *words: str) -> Kind:
    """A value of `kind`, or one of some words."""
    return Kind(
        "|".join((kind.metavar, *words)),
        ", or ".join((kind.expected, *words)),
        lambda value: value if isinstance(value, str) and value in words else kind.read(value),
    )


def whole(least: int) -> Kind:
    """A whole number, `least` or more."""

    def read(value: Any) -> int:
        _require(isinstance(value, str | Integral) and not isinstance(value, bool) and int(value) >= least)
        return int(value)

    return Kind("N", f"a whole number from {least} up", read)


def text(metavar: str) -> Kind:
    """A name."""
    return Kind(metavar, "a name", _read_text)


def names(metavar: str) -> Kind:
    """One name or several. The flag can be repeated."""
    return Kind(metavar, "a name or a list of names", _read_names)


def path(metavar: str) -> Kind:
    """A file or folder."""
    return Kind(metavar, "a path", lambda value: Path(value).expanduser())


def data(metavar: str) -> Kind:
    """A file or, in Python, an AnnData."""
    return Kind(
        metavar,
        "a path or an AnnData",
        lambda value: value if hasattr(value, "obs_names") else path(metavar).read(value),
    )


def _read_samples(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: data("").read(item) for name, item in value.items()}
    return list(map(data("").read, value)) if isinstance(value, list | tuple) else path("").read(value)


def _require(holds: bool) -> None:
    if not holds:
        raise ValueError


def _read_switch(value: Any) -> bool:
    _require(value in (True, False))
    return bool(value)


def _read_amount(value: Any) -> float:
    _require(isinstance(value, str | Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf)
    return float(value)


def _read_text(value: Any) -> str:
    _require(isinstance(value, str) and value != "")
    return str(value)


def _read_names(value: Iterable[Any]) -> tuple[str, ...]:
    listed = [os.fspath(value)] if isinstance(value, str | Path) else value
    return tuple(dict.fromkeys(map(_read_text, listed)))


def _read_key(value: Any) -> str:
    _require(re.fullmatch(r"\w[\w.-]*", value) is not None)
    return str(value)


def _read_size(value: Any) -> int:
    match = _SIZE.fullmatch(str(value).strip().upper())
    if match is None:
        raise ValueError
    number, prefix, binary = match.groups()
    size = int(float(number) * (1024 if binary else 1000) ** " KMGT".index(prefix or " "))
    _require(size >= _LEAST_MEMORY)
    return size


def _read_scheduler(value: Any) -> Any:
    return value if hasattr(value, "scheduler_info") else _read_text(value)


SWITCH = Kind("", "true or false", _read_switch)
AMOUNT = Kind("VALUE", "a number from 0 up", _read_amount)
KEY = Kind("NAME", "a name of letters, digits, '_', '-' and '.'", _read_key)
SIZE = Kind("SIZE", "a size with its unit, such as 500MB, 2GB or 4GiB", _read_size)
SAMPLES = Kind("SHEET", "a sample sheet's path, or a list or dict of paths or AnnData", _read_samples)
SCHEDULER = Kind("ADDRESS", "a Dask scheduler's address, or a Client", _read_scheduler)
