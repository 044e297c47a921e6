"""A fit's settings, as they are stored with it and taken up again by later commands."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from wsvd_cli.settings.commands import Annotating, Impute, Project
from wsvd_cli.settings.resolve import amended

Settings = TypeVar("Settings", Impute, Project)


def storable(settings: Annotating, names: list[str]) -> dict[str, Any]:
    """Settings as uns can hold them: no None, tuples or paths."""
    stored: dict[str, Any] = {}
    for name in names:
        match getattr(settings, name):
            case None | ():
                pass
            case bool() | int() | float() | str() as value:
                stored[name] = value
            case tuple() as value:
                stored[name] = np.array(value, object)
            case value:
                stored[name] = str(value) if isinstance(value, Path) else "an AnnData"
    return stored


def inherit[Settings: (Impute, Project)](
    settings: Settings, params: Mapping[str, Any], names: Iterable[str]
) -> Settings:
    """`settings`, with the stored value for each of `names` that was not given."""
    given = settings.given | ({"se", "se_layer"} if settings.se is not None or settings.se_layer else set())
    stored = {name: stored_value(params, name) for name in names if name in params and name not in given}
    return amended(settings, stored)


def stored_value(params: Mapping[str, Any], name: str) -> Any:
    """A stored setting as Python holds it, whichever reader it came through."""
    value: Any = params.get(name)
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(value) if isinstance(value, list) else value
