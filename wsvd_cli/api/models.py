"""The models on offer. Each is imported only when it is used, to start sooner."""

from dataclasses import dataclass, fields
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

from wsvd_cli.models.interface import Model
from wsvd_cli.settings.commands import Annotating, CountModel, GaussianModel, WeightedModel
from wsvd_cli.settings.resolve import setting_names


@dataclass(frozen=True)
class ModelKind:
    """What the tasks know of a model without importing it."""

    name: str  # as it is stored
    title: str
    place: str
    group: type[Annotating]  # its settings
    needs_counts: bool = False
    explains: str = "variance"

    def load(self) -> Model[Any, Any]:
        return resolve_name(f"wsvd_cli.models.{self.place}")

    @cached_property
    def settings(self) -> list[str]:
        """The settings that shape a fit, and are stored with it."""
        general = set(setting_names(Annotating)) - {"layer"}
        return [name for name in setting_names(self.group) if name not in general]

    def options(self, settings: Annotating) -> Any:
        """The model's options. Those that `settings` lacks or has on auto keep the model's own default."""
        options = self.load().options
        names = {field.name for field in fields(options)} & set(self.settings)
        chosen = {name: getattr(settings, name, "auto") for name in names}
        return options(**{name: value for name, value in chosen.items() if value != "auto"})


COUNTS = ModelKind("poisson", "the count model", "counts:MODEL", CountModel, True, "deviance")
WEIGHTED = ModelKind("wsvd", "weighted SVD", "gaussian:WEIGHTED", WeightedModel)
PPCA = ModelKind("ppca", "probabilistic PCA", "gaussian:PPCA", GaussianModel)
MODELS = {model.name: model for model in (COUNTS, WEIGHTED, PPCA)}
