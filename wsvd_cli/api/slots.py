"""Where a fit lives in an AnnData: the one place that knows the names, for writing and for reading back."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wsvd_cli.engine.loop import Trace
from wsvd_cli.errors import DataError, UsageError, suggestion
from wsvd_cli.events import log
from wsvd_cli.io.dataset import Axis, Dataset, Slot
from wsvd_cli.models.result import Fit

FORMAT_VERSION = 1

_COLUMNS: dict[str, tuple[Axis, str]] = {
    "gene_intercept": ("var", "intercept"),
    "gene_sigma2": ("var", "sigma2"),
    "genes_used": ("var", "used"),
    "cell_intercept": ("obs", "intercept"),
    "cells_used": ("obs", "used"),
}


@dataclass(frozen=True)
class Slots:
    """The slots of one fit: scanpy's standard ones and "wsvd", or all named after `key`."""

    key: str | None = None

    @property
    def scores(self) -> Slot:
        return ("obsm", self.key or "X_pca")

    @property
    def loadings(self) -> Slot:
        return ("varm", self.key or "PCs")

    @property
    def pca(self) -> Slot:
        return ("uns", self.key or "pca")

    @property
    def record(self) -> Slot:
        return ("uns", self.key or "wsvd")

    @property
    def fitted(self) -> str:
        return self.named("fitted")

    @property
    def imputed(self) -> str:
        return self.named("imputed") if self.key else "imputed"

    @property
    def imputed_sd(self) -> str:
        return f"{self.imputed}_sd"

    @property
    def imputed_genes(self) -> Slot:
        return ("var", self.imputed)

    def named(self, name: str) -> str:
        """The name of one of this fit's columns, layers or arrays."""
        return f"{self.key or 'wsvd'}_{name}"


def check_key(dataset: Dataset, key: str | None) -> None:
    """Refuse a key whose slots belong to another fit in the data set."""
    ours = Slots(key)
    for other in map(Slots, stored_keys(dataset)):
        if other != ours and (shared := _main_slots(other) & _main_slots(ours)):
            group, name = min(shared)
            raise UsageError(
                f"{group}[{name!r}] belongs to another fit in {dataset.name}. "
                "Choose a different name with --key-added."
            )


def fit_values(dataset: Dataset, fit: Fit, key: str | None, provenance: dict[str, Any]) -> dict[Slot, Any]:
    """What to write for a fit, with None in the slots that only an earlier fit under this key filled.

    `provenance` joins the record. It holds "params" and whatever else later commands need to know.
    """
    slots = Slots(key)
    values: dict[Slot, Any] = dict.fromkeys(_earlier_slots(dataset, slots, provenance["params"].get("layer")))
    values[slots.scores] = fit.scores.astype(np.float32, copy=False)
    values[slots.loadings] = fit.loadings
    for attribute, (axis, name) in _COLUMNS.items():
        if (column := getattr(fit, attribute)) is not None:
            values[axis, slots.named(name)] = column
    for name, array in fit.per_gene.items():
        values["varm", slots.named(name)] = array[:, None] if array.ndim == 1 else array
    # No "zero_center" among the params: sc.tl.ingest needs it, and so fails where it would mislead.
    values[slots.pca] = {
        "variance": fit.variance,
        "variance_ratio": fit.variance_ratio,
        "params": {"model": fit.model, "n_comps": fit.scores.shape[1]},
    }
    values[slots.record] = (values[slots.pca] if key else {}) | _new_record(fit) | provenance
    return values


def earlier_imputation(dataset: Dataset, slots: Slots, layer: str | None) -> list[Slot]:
    """What would no longer describe the imputed layer once that is replaced, except the input `layer`."""
    if not _holds(dataset, ("layers", slots.imputed)):
        return []
    earlier = (("layers", slots.imputed_sd), slots.imputed_genes)
    return [slot for slot in earlier if _holds(dataset, slot) and slot != ("layers", layer)]


def stored_keys(dataset: Dataset) -> list[str | None]:
    """The keys of the whole fits in a data set. None stands for the standard slots."""
    candidates = (None, *dataset.keys("obsm"))
    return [key for key in candidates if _is_whole(dataset, Slots(key))]


def find_key(dataset: Dataset, key: str | None = None) -> str | None:
    """The key of the fit to read: the one asked for, else the standard one, else the only one."""
    keys = stored_keys(dataset)
    if key in keys:
        return key
    if key is None and len(keys) == 1:
        return keys[0]
    names = [name for name in keys if name]
    if key is None and names:
        raise UsageError(f"{dataset.name} holds the fits {', '.join(names)}. Choose one with --key.")
    if key and keys:
        remedy = suggestion(key, names) if names else "Leave out --key to use the one that it holds."
        raise UsageError(f"{dataset.name} holds no fit named {key!r}. {remedy}")
    if _record(dataset, Slots(key)):
        raise DataError(
            f"Part of the fit in {dataset.name} has been removed or overwritten, as sc.pp.pca does. "
            "Fit it again; --key-added keeps a fit apart from scanpy's PCA."
        )
    raise DataError(f"{dataset.name} holds no fit. Run wsvd poisson-fit, fit or ppca on it first.")


def load_record(dataset: Dataset, key: str | None = None) -> dict[str, Any]:
    """A stored fit's model, params, traces and the rest of its record in uns."""
    record = _record(dataset, Slots(find_key(dataset, key)))
    if record["format_version"] > FORMAT_VERSION:
        raise DataError(f"{dataset.name} was fitted by a newer version of wsvd. Upgrade to read it.")
    return record


def load_fit(dataset: Dataset, key: str | None = None) -> Fit:
    """Rebuild a stored fit whole."""
    slots = Slots(find_key(dataset, key))
    record, pca = load_record(dataset, slots.key), dataset.get(slots.pca)
    columns: dict[str, Any] = {
        attribute: dataset.column(axis, slots.named(name))
        for attribute, (axis, name) in _COLUMNS.items()
        if _holds(dataset, (axis, slots.named(name)))
    }
    per_gene = {}
    for name, dimensions in record["per_gene"].items():
        array = np.asarray(dataset.get(("varm", slots.named(name))))
        per_gene[name] = array[:, 0] if dimensions == 1 else array
    return Fit(
        model=str(record["model"]),
        scores=np.asarray(dataset.get(slots.scores)),
        loadings=np.asarray(dataset.get(slots.loadings)),
        variance=np.asarray(pca["variance"]),
        variance_ratio=np.asarray(pca["variance_ratio"]),
        trace=Trace(list(record["objective"]), list(record["sigma2"]), bool(record["converged"])),
        per_gene=per_gene,
        state=dict(record["state"]),
        **columns,
    )


def _new_record(fit: Fit) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "model": fit.model,
        "converged": bool(fit.trace.converged),
        "n_iter": len(fit.trace.objective),
        "objective": np.array(fit.trace.objective, np.float64),
        "sigma2": np.array(fit.trace.sigma2, np.float64),
        "per_gene": {name: array.ndim for name, array in fit.per_gene.items()},
        "state": fit.state,
    }


def _holds(dataset: Dataset, slot: Slot) -> bool:
    group, name = slot
    return name in dataset.keys(group)


def _main_slots(slots: Slots) -> set[Slot]:
    return {slots.scores, slots.loadings, slots.pca, slots.record}


def _record(dataset: Dataset, slots: Slots) -> dict[str, Any]:
    """The record of a fit in these slots, or an empty dict."""
    record: Any = dataset.get(slots.record) if _holds(dataset, slots.record) else None
    if not isinstance(record, dict) or not {"format_version", "model", "per_gene"} <= record.keys():
        return {}
    # uns["wsvd"] may also be the merged record of a fit whose key is "wsvd".
    return record if ("variance" in record) == (slots.key is not None) else {}


def _is_whole(dataset: Dataset, slots: Slots) -> bool:
    """Whether these slots hold a fit that nothing has since cut down or overwritten."""
    record = _record(dataset, slots)
    if not record:
        return False
    needed = [
        *_main_slots(slots),
        *(("var", slots.named(name)) for name in ("used", "intercept")),
        ("obs", slots.named("used")),
        *(("varm", slots.named(name)) for name in record["per_gene"]),
    ]
    if not all(_holds(dataset, slot) for slot in needed):
        return False
    return slots.key is not None or dataset.get(slots.pca).get("params", {}).get("model") == record["model"]


def _earlier_slots(dataset: Dataset, slots: Slots, layer: str | None) -> list[Slot]:
    """What an earlier fit in these slots added, except the layer that is being fitted."""
    record = _record(dataset, slots)
    if _holds(dataset, slots.scores):
        log.info("Replacing obsm[%r]; --key-added keeps both.", slots.scores[1])
    if not record:
        return []
    earlier: list[Slot] = [(axis, slots.named(name)) for axis, name in _COLUMNS.values()]
    earlier += [("varm", slots.named(name)) for name in record["per_gene"]]
    if layer != slots.fitted:
        earlier.append(("layers", slots.fitted))
    return [slot for slot in earlier if _holds(dataset, slot)]
