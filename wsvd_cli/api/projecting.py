"""Score new cells against a fitted reference."""

from dataclasses import replace
from typing import Any

import numpy as np

from wsvd_cli.api.data import data_for, of_real_cells
from wsvd_cli.api.job import Job
from wsvd_cli.api.mapping import judged, reference_labels
from wsvd_cli.api.matching import match_genes
from wsvd_cli.api.matrix import open_matrix
from wsvd_cli.api.models import ModelKind
from wsvd_cli.api.normalizing import as_stored, on_the_counts, plan_new_x, with_new_x
from wsvd_cli.api.storage.params import inherit, storable
from wsvd_cli.api.storage.reading import Stored, find_fit
from wsvd_cli.api.storage.slots import Slots
from wsvd_cli.api.storage.writing import check_key, fit_values, scanpy_values
from wsvd_cli.engine.source import Array
from wsvd_cli.errors import DataError, UsageError
from wsvd_cli.events import log, stage
from wsvd_cli.io.dataset import Annotations, Dataset
from wsvd_cli.models.axes import PerGene, field_types, map_rows
from wsvd_cli.models.design import Batches, Design
from wsvd_cli.models.result import Fit, Projection, Result
from wsvd_cli.settings.commands import CountData, Project, StandardErrors
from wsvd_cli.settings.resolve import amended, flag, setting_names

LEAST_OVERLAP = 0.25  # of the genes that the reference was fitted on
FEW_GENES = 0.6

_ABOUT_DATA = [*setting_names(CountData), *setting_names(StandardErrors)]


def project(job: Job, settings: Project) -> Annotations:
    """The task of `project`."""
    if settings.reference is None:
        raise UsageError("Name the fitted data with --reference.")
    check_key(job.dataset, settings.key_added)
    stored = find_fit(job.open(settings.reference), settings.key)
    if stored.is_projection:
        raise DataError(
            f"{stored.dataset.name} is itself a projection. Give the data that was fitted instead."
        )
    model, fit = stored.model, stored.fit()
    settings = _as_the_reference(job.dataset, settings, stored)
    labels = None if settings.labels is None else reference_labels(stored.dataset, fit, settings.labels)
    gene_map = _gene_map(job.dataset, stored.dataset, fit)
    if model.needs_counts or stored.origin().is_counts:
        settings = on_the_counts(job.dataset, settings)
    matrix = open_matrix(job, settings.layer)
    new_x = plan_new_x(job, matrix, settings) if settings.log_normalize else None
    with stage("projecting"):
        data = data_for(job, matrix, model, settings, fit.design)
        if "batch" not in settings.given:
            data = replace(data, design=_with_batches(data.design, stored, job.dataset.shape[0]))
        place, options = model.load().project, model.options(settings)
        found = of_real_cells(job, data, lambda cells: place(job.runner, cells, fit, gene_map, options))
    log.info(f"Projected {found.cells_used.sum():,} cells onto {fit.rank} components.")
    slots = Slots(settings.key_added)
    with stage("comparing"):
        found, columns = judged(job.runner, found, fit, labels, slots)
    params = storable(
        as_stored(settings, new_x), ["reference", "key", "layer", "labels", *_applicable(model)]
    )
    result = _on_the_query(fit, found, gene_map)
    values = fit_values(job.dataset, slots, result, model.name, params, None) | columns
    return with_new_x(Annotations(values | scanpy_values(job.dataset, slots, result, model.name)), new_x)


def _applicable(model: ModelKind) -> list[str]:
    return [name for name in _ABOUT_DATA if name in model.settings]


def _as_the_reference(query: Dataset, settings: Project, reference: Stored) -> Project:
    """The settings, completed with the reference's. Layers and batches apply where the query has them too."""
    params, applicable = reference.params, _applicable(reference.model)
    if foreign := settings.given & set(_ABOUT_DATA) - set(applicable):
        raise UsageError(f"{flag(min(foreign))} does not apply to the reference's model. Leave it out.")
    covariates = params.get("covariate", ())
    if "covariate" in settings.given and len(settings.covariate) != len(covariates):
        raise UsageError(
            f"The reference's covariates are: {', '.join(covariates) or 'none'}. "
            "Give --covariate once for each, in that order, or not at all."
        )
    layers = [name for name in ("layer", "se_layer") if params.get(name) in query.keys("layers")]
    settings = inherit(settings, params, {*applicable} - {"se", "se_layer"} | {*layers})
    if "batch" in settings.given:
        return settings
    return amended(settings, {"batch": tuple(name for name in settings.batch if name in query.keys("obs"))})


def _gene_map(query: Dataset, reference: Dataset, fit: Fit[Any]) -> Array:
    gene_map = match_genes(query, reference)
    shared, fitted, kept = fit.genes_used[gene_map[gene_map >= 0]].sum(), fit.n_genes, fit.genes_used.sum()
    needed = max(fit.rank, int(np.ceil(LEAST_OVERLAP * fitted)))
    if kept < needed:
        raise DataError(
            f"{reference.name} has kept {kept:,} of the {fitted:,} genes that it was fitted on, "
            f"and at least {needed:,} are needed. Give the reference with all of its genes."
        )
    overlap = f"{query.name} has {shared:,} of the {fitted:,} genes that {reference.name} was fitted on"
    if shared < needed:
        ours, theirs = (str(dataset.labels("var")[0]) for dataset in (query, reference))
        raise DataError(
            f"{overlap}, and at least {needed:,} are needed. Check that both name genes alike "
            f"({ours!r} and {theirs!r} come first), or fit the reference on the genes that they share."
        )
    if kept < fitted:
        log.warning(
            f"{reference.name} has lost {fitted - kept:,} of its fitted genes, which count as unobserved."
        )
    if shared < FEW_GENES * fitted:
        log.warning(f"Few genes match: {overlap}. Places, labels and novelty will be less sure.")
    else:
        log.info(f"{overlap}{'' if shared == fitted else '; the rest count as unobserved'}.")
    return gene_map


def _with_batches(design: Design, reference: Stored, n_cells: int) -> Design:
    """A grouping for each of the reference's. Where the new cells lack its column, they are one new batch."""
    batches = {batch.name: batch for batch in design.batches}
    for name in (names := reference.params.get("batch", ())):
        if name not in batches:
            log.info("The new cells have no column %r, so they count as one new batch.", name)
            batches[name] = Batches(name, np.zeros(n_cells, np.int32), np.array(["(the projected cells)"]))
    return replace(design, batches=tuple(batches[name] for name in names))


def _on_the_query(reference: Result, found: Projection, gene_map: Array) -> Result:
    """The reference's result with the new cells, and a row for each of their genes: zero if it lacks one."""

    def mapped(per_gene: Array) -> Array:
        rows = per_gene[gene_map]
        rows[gene_map < 0] = 0
        return rows

    parts = {name: getattr(reference, name) for name in field_types(Result)}
    parts |= {name: getattr(found, name) for name in field_types(Projection)}
    parts["left_out"] = {"cells with too little observed": int((~found.cells_used).sum())}
    return map_rows(Result(**parts), PerGene, mapped)
