"""A fit's settings, as they are stored with it and taken up again by later commands."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from wsvd_cli.settings.commands import Annotating, Impute, Project
from wsvd_cli.settings.resolve import amended, declared


def storable(settings: Annotating, names: Iterable[str]) -> dict[str, Any]:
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


def restored(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Stored settings as Python holds them, whichever reader they came through."""
    kinds = {field.name: about.kind for group in (Project, Impute) for field, about in declared(group)}
    params = {}
    for name, value in stored.items():
        items = np.ravel(value).tolist()
        value = items[0] if len(items) == 1 else items
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        params[name] = kinds[name].read(value) if name in kinds else value
    return params


def inherit[Settings: Annotating](
    settings: Settings, params: Mapping[str, Any], names: Iterable[str]
) -> Settings:
    """`settings`, with the stored value for each of `names` that was not given."""
    either = {"se", "se_layer"}
    given = settings.given | (either if settings.given & either else set())
    return amended(settings, {name: params[name] for name in names if name in params and name not in given})
