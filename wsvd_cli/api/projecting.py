"""Score new cells against a fitted reference."""

from dataclasses import replace
from typing import Any

import numpy as np

from wsvd_cli.api import slots
from wsvd_cli.api.design import build_design
from wsvd_cli.api.job import Job
from wsvd_cli.api.matching import match_genes
from wsvd_cli.api.matrix import Matrix, open_matrix, require_counts
from wsvd_cli.api.standard_errors import open_standard_errors
from wsvd_cli.api.stored import inherit, storable, stored_value
from wsvd_cli.engine.source import Array
from wsvd_cli.errors import DataError, UsageError
from wsvd_cli.events import log, stage
from wsvd_cli.io.dataset import Annotations, Dataset
from wsvd_cli.models import counts, gaussian
from wsvd_cli.models.result import Fit, Projection
from wsvd_cli.settings.commands import CountData, Project, StandardErrors
from wsvd_cli.settings.resolve import flag, setting_names

LEAST_OVERLAP = 0.25  # of the genes that the reference was fitted on

_COUNT_SETTINGS, _ERROR_SETTINGS = setting_names(CountData), setting_names(StandardErrors)
_APPLICABLE = {"poisson": _COUNT_SETTINGS, "wsvd": _ERROR_SETTINGS, "ppca": []}


def project(job: Job, settings: Project) -> Annotations:
    """The task of `project`."""
    if settings.reference is None:
        raise UsageError("Name the fitted data with --reference.")
    slots.check_key(job.dataset, settings.key_added)
    reference = job.open(settings.reference)
    record, fit = slots.load_record(reference, settings.key), slots.load_fit(reference, settings.key)
    if "reference" in record["params"]:
        raise DataError(f"{reference.name} is itself a projection. Give the data that was fitted instead.")
    settings = _as_the_reference(job.dataset, settings, record)
    gene_map = _gene_map(job.dataset, reference, fit)
    matrix = open_matrix(job, settings.layer)
    with stage("projecting"):
        if fit.model == "poisson":
            design = _design(matrix, settings, record)
            found = counts.project(job.runner, matrix.source, matrix.stats, design, fit, gene_map)
        else:
            errors = open_standard_errors(job, settings)
            found = gaussian.project(job.runner, matrix.source, matrix.stats, fit, gene_map, errors)
    log.info(f"Projected {found.cells_used.sum():,} cells onto {fit.scores.shape[1]} components.")
    params = storable(settings, ["reference", "key", "layer", *_APPLICABLE[fit.model]])
    projected = _on_the_query(fit, found, gene_map)
    return Annotations(slots.fit_values(job.dataset, projected, settings.key_added, {"params": params}))


def _as_the_reference(query: Dataset, settings: Project, record: dict[str, Any]) -> Project:
    """The settings, completed with the reference's columns, and its layers where the query has them too."""
    params, applicable = record["params"], _APPLICABLE[str(record["model"])]
    if foreign := settings.given & {*_COUNT_SETTINGS, *_ERROR_SETTINGS} - set(applicable):
        raise UsageError(f"{flag(min(foreign))} does not apply to the reference's model. Leave it out.")
    covariates = stored_value(params, "covariate") or ()
    if "covariate" in settings.given and len(settings.covariate) != len(covariates):
        raise UsageError(
            f"The reference's covariates are: {', '.join(covariates) or 'none'}. "
            "Give --covariate once for each, in that order, or not at all."
        )
    held = {"layer": "layers", "se_layer": "layers", "batch": "obs"}
    names = [name for name, group in held.items() if params.get(name) in query.keys(group)]
    return inherit(settings, params, [*names, "size_factors", "covariate", "allow_fractional"])


def _gene_map(query: Dataset, reference: Dataset, fit: Fit) -> Array:
    gene_map = match_genes(query, reference)
    shared, fitted = fit.genes_used[gene_map[gene_map >= 0]].sum(), fit.genes_used.sum()
    needed = max(fit.scores.shape[1], int(np.ceil(LEAST_OVERLAP * fitted)))
    overlap = f"{query.name} has {shared:,} of the {fitted:,} genes that {reference.name} was fitted on"
    if shared < needed:
        ours, theirs = (str(dataset.labels("var")[0]) for dataset in (query, reference))
        raise DataError(
            f"{overlap}, and at least {needed:,} are needed. Check that both name genes alike "
            f"({ours!r} and {theirs!r} come first), or fit the reference on the genes that they share."
        )
    log.info(f"{overlap}{'' if shared == fitted else '; the rest count as unobserved'}.")
    return gene_map


def _design(matrix: Matrix, settings: Project, record: dict[str, Any]) -> counts.Design:
    require_counts(matrix, settings.allow_fractional)
    design, _ = build_design(matrix.dataset, settings, matrix.stats.cell_total > 0, record["levels"])
    if settings.batch or "batch" not in record["params"]:
        return design
    log.info("The new cells have no column %r, so they count as one new batch.", record["params"]["batch"])
    one_batch = np.zeros(matrix.dataset.shape[0], np.int64)
    return replace(design, batch=one_batch, batch_levels=np.array(["(the projected cells)"]))


def _on_the_query(reference: Fit, found: Projection, gene_map: Array) -> Fit:
    """The reference's fit with the new cells, and a row for each of their genes: zero if it lacks one."""

    def mapped(per_gene: Array) -> Array:
        rows = per_gene[gene_map]
        rows[gene_map < 0] = 0
        return rows

    return replace(
        reference,
        scores=found.scores,
        cells_used=found.cells_used,
        cell_intercept=found.cell_intercept,
        loadings=mapped(reference.loadings),
        gene_intercept=mapped(reference.gene_intercept),
        genes_used=mapped(reference.genes_used),
        gene_sigma2=None if reference.gene_sigma2 is None else mapped(reference.gene_sigma2),
        per_gene={},
        state={"left_out": {"cells with nothing observed": int((~found.cells_used).sum())}},
    )
