"""Use a stored fit on data again, with the columns and layers that it was fitted with."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from wsvd_cli.settings.commands import Impute, Project
from wsvd_cli.settings.resolve import amended

Settings = TypeVar("Settings", Impute, Project)


def inherit(settings: Settings, params: Mapping[str, Any], names: Iterable[str]) -> Settings:
    """`settings`, with the stored value for each of `names` that was not given."""
    given = settings.given | ({"se", "se_layer"} if settings.se is not None or settings.se_layer else set())
    stored = {name: stored_value(params, name) for name in names if name in params and name not in given}
    return amended(settings, stored)


def stored_value(params: Mapping[str, Any], name: str) -> Any:
    """A stored setting as Python holds it, whichever reader it came through."""
    value: Any = params.get(name)
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(value) if isinstance(value, list) else value
