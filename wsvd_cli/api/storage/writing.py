"""The slots that store a fit or a projection, and those that it makes stale."""

import json
import zlib
from typing import Any

import numpy as np

from wsvd_cli.api.storage.encoding import Encoder
from wsvd_cli.api.storage.origin import Origin
from wsvd_cli.api.storage.reading import FORMAT_VERSION, stored_fits
from wsvd_cli.api.storage.slots import Slots, holds
from wsvd_cli.errors import UsageError
from wsvd_cli.events import log
from wsvd_cli.io.dataset import Dataset, Slot
from wsvd_cli.models.result import Result

_SCANPY_SMALL = 50  # with no more features than this, scanpy takes X itself for the embedding
_MAPS = ("umap", "tsne", "diffmap", "pca_harmony")  # scanpy 2 drops the X_
_DERIVED = {"neighbors": "uns"} | {prefix + name: "obsm" for name in _MAPS for prefix in ("X_", "")}


def check_key(dataset: Dataset, key: str | None) -> None:
    """Refuse a key whose slots belong to another fit in the data set."""
    ours = Slots(key)
    for other in stored_fits(dataset).values():
        if other.slots != ours and (shared := _main_slots(other.slots) & _main_slots(ours)):
            group, name = min(shared)
            raise UsageError(
                f"{group}[{name!r}] belongs to another fit in {dataset.name}. "
                "Choose a different name with --key-added."
            )


def fit_values(
    dataset: Dataset, slots: Slots, result: Result, model: str, params: dict[str, Any], origin: Origin | None
) -> dict[Slot, Any]:
    """A fit's own slots, with None in those that only an earlier fit under this key filled.

    Every cell and gene is stamped with the fit's number, so that strangers are noticed.
    """
    encoder = Encoder(slots)
    record = encoder.encode(result)
    record |= record.pop("trace")
    if origin is not None:
        record["origin"] = encoder.encode(origin, "origin")
    number = zlib.crc32(np.r_[result.variance, result.trace.objective, origin is None].tobytes()) >> 1
    record |= {
        "format_version": FORMAT_VERSION,
        "model": model,
        "params": params,
        "n_iter": len(result.trace.objective),
        "id": number,
        "keyed": slots.key is not None,
        "layout": json.dumps(encoder.layout),
    }
    stamps = {
        slots.of_field("id", axis): np.full((length, 1), number, np.int32)
        for axis, length in zip(("obs", "var"), dataset.shape, strict=True)
    }
    stale: dict[Slot, Any] = dict.fromkeys(_earlier_slots(dataset, slots, params.get("layer")))
    return stale | encoder.arrays | stamps | {slots.record: record}


def scanpy_values(dataset: Dataset, slots: Slots, result: Result, model: str) -> dict[Slot, Any]:
    """Copies of the embedding where scanpy keeps a PCA. Nothing reads them back."""
    name = slots.embeddings[0][1]
    if any(holds(dataset, slot) for slot in slots.embeddings):
        log.info("Replacing obsm[%r]; --key-added keeps both.", name)
        if derived := [
            f"{group}[{key!r}]" for key, group in _DERIVED.items() if holds(dataset, (group, key))
        ]:
            log.warning(
                "These were made before the new embedding, so compute them and any clusters again: %s.",
                ", ".join(derived),
            )
    if dataset.shape[1] <= _SCANPY_SMALL:
        log.warning(
            "With %d features or fewer, scanpy takes X itself in place of the embedding. "
            'Call sc.pp.neighbors(adata, use="obsm.%s").',
            _SCANPY_SMALL,
            name,
        )
    values: dict[Slot, Any] = dict.fromkeys(slots.embeddings, result.embedding.astype(np.float32))
    values |= dict.fromkeys(slots.axes, result.axes.copy())
    if slots.key is None:
        # A mask that names no column stops sc.tl.ingest, which would multiply new cells' counts by the axes.
        params = {"model": model, "n_comps": len(result.variance), "mask_var": "use wsvd project, not ingest"}
        variances = {"variance": result.variance.copy(), "variance_ratio": result.variance_ratio.copy()}
        values[slots.pca] = variances | {"params": params}
    return values


def imputation_slots(dataset: Dataset, slots: Slots, layer: str | None) -> list[Slot]:
    """What an earlier imputation under this key filled, except the input `layer`."""
    if not holds(dataset, ("layers", slots.imputed)):
        return []
    made = [("layers", slots.imputed), ("layers", slots.imputed_sd), slots.imputed_genes, slots.imputation]
    return [slot for slot in made if holds(dataset, slot) and slot != ("layers", layer)]


def _main_slots(slots: Slots) -> set[Slot]:
    return {*slots.embeddings, *slots.axes, slots.pca, slots.record}


def _earlier_slots(dataset: Dataset, slots: Slots, layer: str | None) -> list[Slot]:
    """What an earlier fit in these slots added, except the layer that is being fitted."""
    earlier = stored_fits(dataset).get(slots.key)
    if earlier is None:
        return []
    stale = earlier.own_slots + [("layers", slots.fitted)] * (layer != slots.fitted)
    stale += slots.labels * bool(earlier.params.get("labels"))
    if layer not in (slots.imputed, slots.imputed_sd) and (
        imputed := imputation_slots(dataset, slots, layer)
    ):
        if slots.imputation in imputed:
            log.warning("Removing layer %r, which was imputed from the earlier fit.", slots.imputed)
            stale += imputed
        else:
            log.warning("Layer %r does not come from the new fit. Impute again to renew it.", slots.imputed)
    return [slot for slot in stale if holds(dataset, slot)]
