"""Find the fits that a data set holds, and read them back."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from wsvd_cli.api.models import MODELS, ModelKind
from wsvd_cli.api.storage import format1
from wsvd_cli.api.storage.encoding import Decoder, Layout, scalar
from wsvd_cli.api.storage.origin import Origin
from wsvd_cli.api.storage.params import restored
from wsvd_cli.api.storage.slots import Slots, holds
from wsvd_cli.errors import DataError, UsageError, suggestion
from wsvd_cli.io.dataset import Dataset, Slot
from wsvd_cli.models.result import Fit, Result

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Stored:
    """A fit or a projection in a data set. It may turn out not to be whole."""

    dataset: Dataset
    slots: Slots
    record: dict[str, Any]

    @property
    def version(self) -> int:
        return scalar(int, self.record["format_version"])

    @property
    def model(self) -> ModelKind:
        return MODELS[scalar(str, self.record["model"])]

    @cached_property
    def params(self) -> dict[str, Any]:
        """The settings that shaped it."""
        return restored(self.record["params"])

    @property
    def is_projection(self) -> bool:
        return "reference" in self.params

    @property
    def own_slots(self) -> list[Slot]:
        """Where its arrays lie, apart from the copies for scanpy."""
        if self.version == 1:
            return format1.own_slots(self.record, self.slots)
        stamps = [self.slots.of_field("id", axis) for axis in ("obs", "var")]
        return stamps + [tuple(entry["slot"]) for entry in self._layout.values() if "slot" in entry]

    def result(self) -> Result:
        """What users see of it."""
        if self.version == 1:
            return format1.read_result(self.dataset, self.slots, self.record)
        return self._decode(Result, self.record | {"trace": self.record})

    def fit(self) -> Fit[Any]:
        """All of it, if it is not a projection."""
        if self.version == 1:
            return format1.read_fit(self.dataset, self.slots, self.record)
        return self._decode(Fit, self.record | {"trace": self.record}, state=self.model.load().state)

    def origin(self) -> Origin:
        """What is known of the matrix that was fitted."""
        if self.version == 1:
            return Origin(scalar(bool, self.record["raw_counts"]))
        return self._decode(Origin, self.record.get("origin"), "origin")

    def checked(self) -> Stored:
        """Itself, if it is whole and describes every cell and gene."""
        dataset, record = self.dataset, self.record
        if self.version > FORMAT_VERSION:
            raise DataError(f"{dataset.name} was fitted by a newer version of wsvd. Upgrade to read it.")
        if self.version == 1:
            whole = format1.is_whole(dataset, self.slots, record)
        else:
            whole = {"id", "model", "params", "layout"} <= record.keys() and all(
                holds(dataset, slot) for slot in self.own_slots
            )
        if not whole:
            raise self._damaged()
        for axis, things in [("obs", "cells"), ("var", "genes")] if self.version > 1 else []:
            stamps = np.ravel(dataset.get(self.slots.of_field("id", axis)))
            if foreign := np.count_nonzero(stamps != scalar(int, record["id"])):
                raise DataError(
                    f"{foreign:,} of the {things} in {dataset.name} were not part of the fit that it holds, "
                    "as happens when data sets are concatenated. Fit them again, all together."
                )
        return self

    @cached_property
    def _layout(self) -> Layout:
        return json.loads(scalar(str, self.record.get("layout", "{}")))

    def _decode(self, kind: type, stored: Any, path: str = "", state: type | None = None) -> Any:
        try:
            return Decoder(self.dataset, self._layout, state).decode(kind, stored, path)
        except (KeyError, ValueError, TypeError) as error:
            if isinstance(error, DataError):
                raise
            raise self._damaged() from error

    def _damaged(self) -> DataError:
        return DataError(
            f"Part of the fit in {self.dataset.name} has been removed or overwritten, "
            "as happens when fits are concatenated. Fit it again."
        )


def stored_fits(dataset: Dataset) -> dict[str | None, Stored]:
    """The fits in a data set, by key. None stands for the standard slots."""
    marks = {*dataset.keys("obsm"), *(name.removesuffix("_used") for name in dataset.keys("obs"))}
    found: dict[str | None, Stored] = {}
    for name in dataset.keys("uns"):
        record = dataset.get(("uns", name)) if name == "wsvd" or name in marks else None
        if isinstance(record, dict) and "format_version" in record and record.keys() & {"keyed", "per_gene"}:
            keyed = scalar(bool, record.get("keyed", "variance" in record))
            key = name if keyed or name != "wsvd" else None
            found[key] = Stored(dataset, Slots(key), record)
    return found


def find_fit(dataset: Dataset, key: str | None = None, flag: str = "--key") -> Stored:
    """The fit that was asked for, else the standard one, else the only one."""
    fits = stored_fits(dataset)
    if key in fits:
        return fits[key].checked()
    names = sorted(name for name in fits if name)
    if key is None and len(names) == 1:
        return fits[names[0]].checked()
    if key is None and names:
        raise UsageError(f"{dataset.name} holds the fits {', '.join(names)}. Choose one with {flag}.")
    if key and fits:
        remedy = suggestion(key, names) if names else f"Leave out {flag} to use the one that it holds."
        raise UsageError(f"{dataset.name} holds no fit named {key!r}. {remedy}")
    raise DataError(f"{dataset.name} holds no fit. Run wsvd poisson-fit, fit or ppca on it first.")
