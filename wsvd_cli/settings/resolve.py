"""Turn what was given, a config file and the defaults into checked settings, in that order."""

import tomllib
from collections.abc import Mapping
from dataclasses import Field, fields, replace
from pathlib import Path
from typing import Any

from wsvd_cli.errors import UsageError, suggestion
from wsvd_cli.settings.commands import (
    PYTHON_ONLY,
    SECTIONS,
    About,
    Common,
    Impute,
    PoissonFit,
    Project,
    Report,
)


def declared(group: type) -> list[tuple[Field[Any], About]]:
    """The settings in a dataclass, in the order that help shows them."""
    settings = [(field, field.metadata["about"]) for field in fields(group) if field.init]
    return sorted(settings, key=lambda pair: (*SECTIONS, PYTHON_ONLY).index(pair[1].section))


def setting_names(group: type) -> list[str]:
    """The keywords of a dataclass of settings."""
    return [field.name for field, _ in declared(group)]


def flag(name: str) -> str:
    """A keyword as it is spelled on the command line."""
    return "--" + name.replace("_", "-")


def resolve[Settings: Common](command: type[Settings], given: Mapping[str, Any]) -> Settings:
    """The settings of a command. None stands for a setting that was not given."""
    about = {field.name: about for field, about in declared(command)}
    chosen = {
        name: _read(value, about[name], flag(name)) for name, value in given.items() if value is not None
    }
    if "config" in chosen:
        chosen = _read_config(chosen["config"], about) | chosen
    settings = command(**chosen)
    settings.given = frozenset(chosen)
    return settings


def amended[Settings: Common](settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """A copy with other defaults, which remembers what the user gave."""
    result = replace(settings, **changes)
    result.given = settings.given
    return result


def _read(value: Any, about: About, place: str) -> Any:
    try:
        return about.kind.read(value)
    except ValueError, TypeError:
        raise UsageError(f"{place} must be {about.kind.expected}, not {value!r:.80}.") from None


def _read_config(path: Path, about: Mapping[str, About]) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read the config file {path}: {error.strerror}.") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    allowed = [name for name in about if name != "config" and about[name].section != PYTHON_ONLY]
    chosen = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in allowed:
            raise UsageError(f"{path}: {_why_not(key, value, allowed)}")
        chosen[name] = _read(value, about[name], f"{path}: {key}")
    return chosen


def _why_not(key: str, value: Any, allowed: list[str]) -> str:
    name = key.replace("-", "_")
    if isinstance(value, dict):
        return f"settings go at the top of the file, not in a table. Remove the line [{key}]."
    if any(name in setting_names(command) for command in (Impute, PoissonFit, Project, Report)):
        return f"{key!r} does not apply to this command. Remove it."
    return f"there is no setting {key!r}. {suggestion(name, allowed)}"
