"""Denoise counts or fill gaps, with the stored fit or a new one. No embedding is ever changed."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from wsvd_cli.api.choosing import Choice, choose_fit
from wsvd_cli.api.data import data_for, some_cells, values_for
from wsvd_cli.api.fitting import fit_model, stored_values
from wsvd_cli.api.job import Job
from wsvd_cli.api.matching import find_genes
from wsvd_cli.api.predicting import Fitted, check_not_input, prediction_dtype, reserve_dense
from wsvd_cli.api.storage.params import storable
from wsvd_cli.api.storage.slots import Slots, holds
from wsvd_cli.api.storage.writing import check_key, imputation_slots
from wsvd_cli.engine.source import Array
from wsvd_cli.errors import DataError
from wsvd_cli.events import log, stage
from wsvd_cli.io.dataset import Annotations, Dataset, LayerStream, Slot
from wsvd_cli.io.write.output import sd_path, write_table
from wsvd_cli.models.interface import Imputed, Request
from wsvd_cli.settings.commands import Impute

_TEXT_BYTES = {"float32": 12, "float64": 20}  # for one number in a table, with its separator
_CHECKED_CELLS, _MOST_MOVED = 256, 0.1


def impute(job: Job, settings: Impute) -> Annotations:
    """The task of `impute`, for an AnnData or an h5ad file."""
    dataset, slots = job.dataset, Slots(settings.key_added)
    request = _request(dataset, settings)
    choice = choose_fit(job, settings)
    if choice.is_first:
        check_key(dataset, slots.key)
    genes = None if request.genes is None else _with_earlier_genes(dataset, slots, request.genes)
    layers = {"value": slots.imputed} | ({"sd": slots.imputed_sd} if request.sd else {})
    check_not_input(choice.settings, layers.values())
    if holds(dataset, ("layers", slots.imputed)) and not holds(dataset, slots.imputation):
        log.warning("Replacing layer %r, which may be another tool's. Rename it to keep it.", slots.imputed)
    dtype = prediction_dtype(choice.matrix, choice.model)
    size = len(layers) * (dtype.itemsize + (0 if genes is None else 4))
    reserve_dense(job, "The imputed values", dataset.shape[1] if genes is None else len(genes), size)
    if genes is not None:
        job.runner.require(dataset.shape[0] * len(genes) * size)
    fitted = _fit_or_load(job, choice)
    values = _annotations(dataset, slots, choice, fitted)
    chunks = _predict(job, fitted, replace(request, genes=genes))
    if genes is not None:
        values |= _sparse_layers(dataset.shape, dtype, genes, layers, chunks)
        values[slots.imputed_genes] = np.isin(np.arange(dataset.shape[1]), genes)
        return Annotations(values)
    renamed = ({name: chunk[part] for part, name in layers.items()} for chunk in chunks)
    return Annotations(values, LayerStream(tuple(layers.values()), dtype, renamed))


def impute_to_table(job: Job, settings: Impute, path: Path) -> None:
    """Write the imputed values as a table, and any standard deviations as a second one beside it."""
    request, choice = _request(job.dataset, settings), choose_fit(job, settings)
    genes, size = request.genes, _TEXT_BYTES[prediction_dtype(choice.matrix, choice.model).name]
    n_genes = job.dataset.shape[1] if genes is None else len(genes)
    reserve_dense(job, "The imputed values", n_genes, (1 + request.sd) * size)
    fitted = _fit_or_load(job, choice)
    with stage("writing"):
        if request.sd:
            write_table(job.dataset, _part("sd", _predict(job, fitted, request)), sd_path(path), genes)
            log.info("Wrote the standard deviations to %s.", sd_path(path))
        write_table(
            job.dataset, _part("value", _predict(job, fitted, replace(request, sd=False))), path, genes
        )


def _request(dataset: Dataset, settings: Impute) -> Request:
    genes = find_genes(dataset, settings.only) if settings.only else None
    return Request(genes, settings.kind, settings.log_normalize, settings.sd, settings.corrected)


def _with_earlier_genes(dataset: Dataset, slots: Slots, genes: Array) -> Array | None:
    """Genes that were imputed before are imputed again, so that the layer is all of one kind. None is all."""
    if not holds(dataset, ("layers", slots.imputed)):
        return genes
    if not holds(dataset, slots.imputed_genes):
        if not holds(dataset, slots.imputation):
            return genes
        log.info(
            "Layer %r has every gene, so all are imputed again. Remove it to keep just these.", slots.imputed
        )
        return None
    earlier = np.setdiff1d(np.flatnonzero(np.asarray(dataset.column("var", slots.imputed) == 1)), genes)
    if len(earlier):
        log.info("The %s genes that were imputed before are imputed again with these.", f"{len(earlier):,}")
    return np.union1d(earlier, genes)


def _fit_or_load(job: Job, choice: Choice) -> Fitted:
    matrix, model, settings, stored = choice.matrix, choice.model, choice.settings, choice.stored
    if stored is None:
        return fit_model(job, matrix, settings, model)
    fit = stored.fit()
    if stored.version == 1:
        fitted = Fitted(model, fit, data_for(job, matrix, model, settings, fit.design))
        _check_factors(job, fitted, settings)
        return fitted
    return Fitted(model, fit, replace(values_for(job, matrix, model, settings), design=fit.design))


def _check_factors(job: Job, fitted: Fitted, settings: Impute) -> None:
    """Format 1 kept its factors in X_pca. Check that its cells project onto that, where they must."""
    fit, model = fitted.fit, fitted.model
    rows = np.flatnonzero(fit.cells_used)[:_CHECKED_CELLS]
    has_all_genes = np.isclose(np.square(fit.axes).sum(), fit.rank, rtol=1e-3)
    is_settled = fit.trace.converged and settings.penalty == "auto" and settings.solver == "als"
    if not (len(rows) and has_all_genes and is_settled):
        return
    data, genes = some_cells(job, fitted.data, rows), np.arange(len(fit.axes))
    found = model.load().project(job.runner, data, fit, genes, model.options(settings))
    moved = np.square(found.embedding - fit.embedding[rows])[found.cells_used].sum()
    if moved > _MOST_MOVED**2 * len(rows) * (fit.variance.sum() + 0.1 * model.needs_counts):
        raise DataError(
            f"The fit in {job.dataset.name} is from version 0.1.1, which kept its factors in the embedding, "
            "and that has been overwritten. Fit it again."
        )


def _annotations(dataset: Dataset, slots: Slots, choice: Choice, fitted: Fitted) -> dict[Slot, Any]:
    """How the values were made; and a first fit, whose embedding takes only a place that is free."""
    settings, model = choice.settings, choice.model
    values: dict[Slot, Any] = dict.fromkeys(imputation_slots(dataset, slots, settings.layer))
    values[slots.imputation] = storable(settings, ["kind", "log_normalize", "corrected"]) | {
        "model": model.name,
        "params": storable(settings, model.settings),
    }
    if not choice.is_first:
        return values
    taken = any(holds(dataset, slot) for slot in (*slots.embeddings, *slots.axes))
    return values | stored_values(dataset, fitted, settings, embed=not taken)


def _predict(job: Job, fitted: Fitted, request: Request) -> Imputed:
    with stage("imputing"):  # the gene side; the rows are computed as they are written
        return fitted.impute(job.runner, request)


def _part(name: str, chunks: Iterable[dict[str, Array]]) -> Iterator[Array]:
    return (chunk[name] for chunk in chunks)


def _sparse_layers(
    shape: tuple[int, int], dtype: Any, genes: Array, layers: dict[str, str], chunks: Imputed
) -> dict[Slot, Any]:
    """Layers that store the chosen genes' columns and nothing else."""
    dense = {part: np.empty((shape[0], len(genes)), dtype) for part in layers}
    with stage("imputing"):
        LayerStream(tuple(layers), dtype, chunks).pour(dense)
    columns, offsets = np.tile(genes.astype(np.int32), shape[0]), np.arange(shape[0] + 1) * len(genes)
    return {
        ("layers", name): sparse.csr_matrix((dense[part].ravel(), columns.copy(), offsets), shape)
        for part, name in layers.items()
    }
